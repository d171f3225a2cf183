"""A Python number's reduction is exact, or an error."""

import fractions
import math
import random

import numpy as np
import pytest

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
    comm._native.allreduce(view, op, "", None)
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
