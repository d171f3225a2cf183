"""A Python number's reduction is exact, or an error."""

import fractions
import math
import random

import numpy as np
import pytest

import rallypoint as rp
from rallypoint import _core

EDGES = [0, 1, -1, 2**53, 2**53 + 1, 2**62, 2**63 - 1, -(2**63), (2**63 - 1) // 21, (2**63 - 1) // 21 + 1]


def test_integers_of_any_size_add_exactly(group):
    draw = random.Random(1)
    cases = [[edge] * 3 for edge in EDGES] + [
        draw.choices(EDGES + [-each for each in EDGES[-2:]], k=3) for _ in range(60)
    ]

    def work(comm):
        for numbers in cases:
            mine = numbers[comm.rank]
            assert (total := comm.allreduce(mine)) == sum(numbers), numbers
            assert type(total) is int
            assert comm.allreduce(mine, "mean") == float(fractions.Fraction(sum(numbers), 3)), numbers
            assert (comm.allreduce(mine, "max"), comm.allreduce(mine, "min")) == (max(numbers), min(numbers))
            assert comm.allreduce(mine, "bit_xor") == numbers[0] ^ numbers[1] ^ numbers[2]

    group(work)


def test_integers_in_a_list_or_for_a_root_are_exact_too(group):
    draw = random.Random(2)
    cases = [draw.choices(EDGES, k=3) for _ in range(60)]

    def work(comm):
        mine = [numbers[comm.rank] for numbers in cases]
        assert comm.allreduce(list(mine), async_op=True).wait() == list(map(sum, cases))
        assert comm.allreduce(list(mine), "mean") == [float(fractions.Fraction(sum(each), 3)) for each in cases]
        assert comm.allreduce(list(mine), "min") == list(map(min, cases))
        assert [comm.reduce(number, root=1) for number in mine] == [
            sum(each) if comm.rank == 1 else None for each in cases
        ]

    group(work)


def test_a_product_of_integers_is_exact_or_an_error_on_every_rank(group):
    draw = random.Random(3)
    cases = [[2**30] * 3, [-(2**63), -1, 1], [2**63 - 1, 2**63 - 1, 0], [2**32, 2**32, 1], [3, -5, 7]]
    cases += [[draw.randrange(-(2**bits), 2**bits) for _ in range(3)] for bits in range(1, 31)]

    def work(comm):
        for numbers in cases:
            assert repr(comm.allreduce(numbers[comm.rank], "product")) == repr(math.prod(numbers))
            assert comm.reduce(numbers[comm.rank], "product", 2) == [None, None, math.prod(numbers)][comm.rank]
        with pytest.raises(rp.Error, match=r"product is above 2\*\*90"):
            comm.allreduce(2**31, "product")
        assert (comm.allreduce(1.5, "product"), comm.allreduce(np.int8(100), "product")) == (3.375, 10**6)

    group(work)


def test_a_numbers_request_matches_the_blocking_call(group):
    def work(comm):
        results = []
        for number, op in [(comm.rank, "sum"), (comm.rank, "mean"), (0.5, "sum"), (True, "max"), (4, "product")]:
            request = comm.allreduce(number, op, async_op=comm.rank == 1)
            results.append(request.wait() if comm.rank == 1 else request)
        request = comm.broadcast(comm.rank + 2**70, async_op=comm.rank == 1)
        with pytest.raises(rp.Error, match="put it in a list"):
            comm.allreduce(2**62, async_op=True)
        return repr([*results, request.wait() if comm.rank == 1 else request])

    assert group(work) == [repr([3, 1.0, 1.5, True, 64, 2**70])] * 3


def test_a_request_beside_a_large_integer_gets_an_error(errors_of):
    errors = errors_of(lambda comm: comm.allreduce(2**62) if comm.rank else comm.allreduce(1, async_op=True).wait())
    assert all(error.code == "mismatch" and "large Python integer" in str(error) for error in errors)


def test_numpys_scalars_do_not_wrap_either(group):
    def work(comm):
        assert comm.allreduce(np.uint8(200)) == 600
        assert comm.allreduce(np.uint64(2**64 - 1)) == 3 * (2**64 - 1)
        assert comm.allreduce(np.uint64(2**64 - 1 - comm.rank), "min") == 2**64 - 3
        assert repr(comm.allreduce(np.int8(5))) == repr(np.int8(15))
        assert comm.allreduce(np.float16(40000), "mean") == 40000

    group(work)


def test_a_mean_takes_integers_beside_floats(group):
    def work(comm):
        assert comm.allreduce([0.5, 0, 2.5][comm.rank], "mean") == 1
        assert comm.allreduce([2**62, 1.5, -(2**62)][comm.rank], "mean") == 0.5
        assert math.isnan(comm.allreduce([math.nan, 1, 2.0][comm.rank], "mean"))

    group(work)


def test_a_number_mixes_with_an_array_of_one(group):
    def work(comm):
        return [float(np.sum(comm.allreduce(number if comm.rank else np.array([number])))) for number in (5, 0.5)]

    assert group(work) == [[15, 1.5]] * 3


def test_a_nan_mixes_with_an_array_of_one(group):
    means = group(lambda comm: comm.allreduce(math.nan if comm.rank else np.ones(1), "mean"))
    assert all(np.isnan(mean) for mean in means)


@pytest.mark.parametrize(("op", "array"), [("sum", np.ones(1, np.int64)), ("mean", np.ones(1))])
def test_a_large_integer_beside_an_array_is_an_error_on_every_rank(group, op, array):
    returned = []
    errors = group(lambda comm: returned.append(comm.allreduce(2**63 - 1 if comm.rank else array, op)), catch=True)
    assert not returned and all(error.code == "mismatch" and "large Python integer" in str(error) for error in errors)


def allreduce_as_c_does(comm, values, op, shape):
    """The call that `rp_allreduce` makes, which states no element type."""
    view = _core.View(values)
    view.type, view.shape = "", shape
    comm._native.allreduce(view, op, "", None, None)
    return values[0]


@pytest.mark.parametrize("shape", ["", "(1,)"])
@pytest.mark.parametrize(("op", "dtype", "result"), [("sum", np.int64, 15), ("mean", np.float64, 5)])
def test_an_untyped_rank_gets_the_right_number_or_an_error(group, op, dtype, result, shape):
    returned = []

    def work(comm):
        for number in (5, 2**62):
            mine = np.array([5], dtype)
            returned.append(comm.allreduce(number, op) if comm.rank else allreduce_as_c_does(comm, mine, op, shape))

    errors = group(work, catch=True)
    assert returned == [result] * 3
    assert all(error.code == "mismatch" and "large Python integer" in str(error) for error in errors)
