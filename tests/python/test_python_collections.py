"""Lists and dicts of arrays and numbers."""

import collections
import enum
import types

import numpy as np
import pytest

import rallypoint as rp

Pair = collections.namedtuple("Pair", "count values")


def test_dicts_are_matched_by_key_whatever_their_order(any_group):
    def work(comm):
        items = [("a", np.full(2, 1.0)), ("b", np.full(4, 10.0)[::2]), (7, comm.rank), (("x", None), 0.5)]
        mine = dict(items[comm.rank :] + items[: comm.rank])
        order = list(mine)
        assert comm.allreduce(mine) is mine and list(mine) == order
        assert (items[0][1].tolist(), items[1][1].tolist(), mine[7], mine["x", None]) == ([3, 3], [30, 30], 3, 1.5)
        assert comm.allreduce({}) == {}

    any_group(work)


def test_equal_keys_of_other_types_match(group):
    class Name(str, enum.Enum):
        LOSS = "loss"

    keys = [(1, "loss"), (np.int64(1), np.str_("loss")), (1.0, Name.LOSS)]
    assert group(lambda comm: comm.allreduce(dict.fromkeys(keys[comm.rank], 1))) == [{1: 3, "loss": 3}] * 3


def test_what_cannot_be_changed_gives_a_new_one(group):
    def work(comm):
        pair = comm.allreduce(Pair(1, np.ones(1)))
        assert (type(pair), pair.count, pair.values) == (Pair, 3, 3)
        assert comm.allreduce((comm.rank, 0.5, np.float32(2)), "mean") == (1, 0.5, 2)
        assert comm.broadcast(types.MappingProxyType({"n": comm.rank}), root=2) == {"n": 2}

    group(work)


def test_broadcast_gives_the_roots_numbers_and_arrays(any_group):
    numbers = [True, -(2**200), 0.1, np.float16(2), np.uint64(2**64 - 1), np.bool_(True), np.complex128(1j)]

    def work(comm):
        for async_op in (False, True):
            is_root = comm.rank == 1
            text, strided = np.array(["root" if is_root else "else"]), np.full(4, comm.rank)
            state = [
                *(numbers if is_root else [0] * len(numbers)),
                text,
                strided[::2],
                b"ab" if is_root else bytearray(2),
            ]
            result = comm.broadcast(state, root=1, async_op=async_op)
            assert (result.wait() if async_op else result) is state
            assert repr(state[: len(numbers)]) == repr(numbers)
            assert (text[0], strided.tolist(), state[-1]) == ("root", [1, comm.rank] * 2, b"ab")

    any_group(work)


@pytest.mark.parametrize("call", ["allreduce", "broadcast"])
@pytest.mark.parametrize(
    ("usual", "odd", "shown"),
    [
        ({"loss": 1.0, "acc": 1.0}, {"loss": 1.0, "auc": 1.0}, ["'acc', 'loss'", "'auc', 'loss'"]),
        ({"loss": 1.0}, {"loss": 1.0, "steps": 1}, ["keys 'loss' ", "'loss', 'steps'"]),
        ({"loss": 1.0}, {}, ["'loss'", "no keys"]),
        ({1: 1.0}, {"1": 1.0}, ["keys 1", "keys '1'"]),
        ({"loss": 1.0}, [1.0], ["'loss'"]),
        ([np.ones((2, 3))], [np.ones((3, 2))], ["(2, 3)", "(3, 2)"]),
        ([np.ones(2, "i8")], [1], ["int64", "Python"]),
    ],
)
def test_a_mismatch_shows_both_sides(errors_of, call, usual, odd, shown):
    errors = errors_of(lambda comm: getattr(comm, call)((odd if comm.rank == 2 else usual).copy()))
    assert [error.code for error in errors] == ["mismatch"] * 3
    assert all(text in str(error) for error in errors for text in shown), errors


def test_each_rank_shows_its_own_keys_where_they_are_many(errors_of):
    def work(comm):
        keys = [f"layer{number}.weight" for number in range(100)] + [f"z{comm.rank}"]
        comm.allreduce(dict.fromkeys(keys, 1.0), async_op=True).wait()

    errors = errors_of(work, 2)
    assert all(error.code == "mismatch" and f"'z{rank}'" in str(error) for rank, error in enumerate(errors))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda comm: comm.allreduce({"a": {"b": 1}}), "item 'a': this dict is not an array"),
        (lambda comm: comm.allreduce({object(): 1}), "cannot be matched"),
        (lambda comm: comm.allreduce({float("nan"): 1, float("nan"): 2}), "look alike"),
        (lambda comm: comm.allreduce([1, 2**63]), "item 1: the integer does not fit"),
        (lambda comm: comm.allreduce([0.5], "bit_or"), "bit_or"),
        (lambda comm: comm.broadcast([2**255]), "256 bits"),
        (lambda comm: comm.broadcast([np.str_("a")]), "not a number"),
        (lambda comm: comm.broadcast(dict.fromkeys("ab", np.ones(2))), "share memory"),
    ],
)
def test_what_cannot_be_done_is_explained_and_costs_nothing(call, message):
    with rp.join() as comm:
        with pytest.raises(rp.Error, match=message) as caught:
            call(comm)
        assert caught.value.code == "invalid_argument"
        assert comm.allreduce([7]) == [7]
