"""`reduce`, the gathers, the scatters and the all-to-alls."""

import array
import itertools

import numpy as np
import pytest

import rallypoint as rp

RECORD = [("a", "i2", 2), ("b", "f8")]


class Waiting:
    """Makes each call as a request."""

    def __init__(self, comm):
        self._comm, self.rank = comm, comm.rank

    def __getattr__(self, name):
        return lambda *args, **keywords: getattr(self._comm, name)(*args, **keywords, async_op=True).wait()


def same(found, expected):
    np.testing.assert_array_equal(found, expected, strict=True)


def every_call(comm, dtype, lay_out):
    rank = comm.rank
    table = np.arange(3 * 6 * 2).reshape(3, 6, 2).astype(dtype)
    mine, cuts = lay_out(table[rank]), [0, 4, 4, 6]
    counts, own = np.diff(cuts), slice(cuts[rank], cuts[rank + 1])

    def room(rows):
        return lay_out(np.zeros((rows, 2), dtype))

    same(comm.allgather(mine), table)
    for root in (0, 1):
        stacked, joined = comm.gather(mine, root), comm.gatherv(mine[own], root)
        if rank == root:
            same(stacked, table)
            same(joined[0], np.concatenate([table[0, :4], table[2, 4:]]))
            assert joined[1] == [4, 0, 2]
        else:
            assert stacked is joined is None
        given = mine if rank == root else None
        same(comm.scatter(given, room(2), root), table[root, 2 * rank : 2 * rank + 2])
        same(comm.scatterv(given, counts if rank == root else None, root=root), table[root, own])
        same(comm.scatterv(given, counts, room(counts[rank]), root), table[root, own])
    for output in (None, room(6)):
        same(comm.alltoall(mine, output), np.concatenate(table[:, 2 * rank : 2 * rank + 2]))
    for output in [(), (room(3 * counts[rank]), [counts[rank]] * 3)]:
        rows, lengths = comm.alltoallv(mine, counts, *output)
        same(rows, np.concatenate(table[:, own]))
        assert lengths == [counts[rank]] * 3


def test_every_call_gives_numpys_answer(any_group):
    def work(comm):
        for dtype, lay_out in itertools.product(["int16", "complex64", "U3", RECORD], [np.copy, np.asfortranarray]):
            every_call(comm, dtype, lay_out)
            every_call(comm if comm.rank == 2 else Waiting(comm), dtype, lay_out)

    any_group(work)


def test_reduce_changes_only_the_root(any_group):
    def work(comm):
        for calls in (comm, Waiting(comm)):
            values = np.full(6, comm.rank + 2.0)
            values.flags.writeable = comm.rank == 1
            every_other = values[::2]
            assert calls.reduce(every_other, "product", root=1) is (every_other if comm.rank == 1 else None)
            assert values.tolist() == [24 if comm.rank == 1 else comm.rank + 2, comm.rank + 2] * 3
            assert calls.reduce(comm.rank / 2, "max") == (1 if comm.rank == 0 else None)
            assert calls.reduce_scatter(np.arange(3), np.empty(1, int)) == 3 * comm.rank

    any_group(work)


def test_objects(any_group):
    def work(comm):
        for calls in (comm, Waiting(comm)):
            assert calls.gather_object("é" * comm.rank, root=2) == (["", "é", "éé"] if comm.rank == 2 else None)
            assert calls.gather(comm.rank) == ([0, 1, 2] if comm.rank == 0 else None)
            values = [None, {"k": 1}, b"x" * 200_000]
            assert calls.scatter_object(values if comm.rank == 1 else None, root=1) == values[comm.rank]
            assert calls.alltoall_object((comm.rank, to) for to in range(3)) == [(each, comm.rank) for each in range(3)]
            assert calls.broadcast_object(values if comm.rank == 2 else None, root=2) == values
            assert calls.allgather_object(values[comm.rank]) == values

    any_group(work)


def test_empty_parts_take_the_others_type_and_shape(group):
    def work(comm):
        whole = np.arange(6, dtype="int8").reshape(3, 2)
        for calls in (comm, Waiting(comm)):
            mine = whole if comm.rank == 2 else np.array([])
            if joined := calls.gatherv(mine):
                same(joined[0], whole)
            same(calls.alltoallv(mine, [2, 0, 1] if comm.rank == 2 else [0] * 3)[0], np.split(whole, [2, 2])[comm.rank])
            same(calls.scatterv(mine, [3, 0, 0], root=2), whole if comm.rank == 0 else whole[:0])
            same(calls.scatterv(whole[:0] if comm.rank == 0 else None, [0] * 3), whole[:0])
            calls.scatterv(mine, [0, 0, 3], whole.copy() if comm.rank == 2 else np.array([]), root=2)

    group(work)


def test_bytes_and_plain_arrays_need_no_framework(group):
    def work(comm):
        assert comm.alltoall(bytes([comm.rank] * 3)) == b"\0\1\2"
        assert comm.alltoallv(b"abc", [2, 0, 1]) == [(b"ababab", [2] * 3), (b"", [0] * 3), (b"ccc", [1] * 3)][comm.rank]
        assert comm.scatterv(None if comm.rank else b"abc", [1, 2, 0]) == [b"a", b"bc", b""][comm.rank]
        assert comm.scatter(array.array("h", [4, 5, 6]), array.array("h", [0])).tolist() == [4 + comm.rank]
        assert comm.scatter(np.arange(3, dtype="<u2"), bytearray(2)) == bytes([comm.rank, 0])

    group(work)


@pytest.mark.parametrize(
    ("call", "shown"),
    [
        (lambda comm, odd: comm.gather(np.ones(2, "int64" if odd else "float64")), ["int64", "float64"]),
        (lambda comm, odd: comm.gatherv(np.ones((2, 4 if odd else 2))), ["(4,)", "(2,)"]),
        (lambda comm, odd: comm.scatter(np.ones((3, 2, 3)), np.ones((3, 2) if odd else 6)), ["(3, 2)", "2, 3)"]),
        (lambda comm, odd: comm.scatterv(np.ones(3), [1] * 3, np.ones(1, "i8" if odd else "f8")), ["int64", "float64"]),
        (lambda comm, odd: comm.alltoall(np.ones((3, 2) if odd else (6, 1))), ["(3, 2)", "(6, 1)"]),
        (lambda comm, odd: comm.alltoallv(np.ones(3, "M8[s]" if odd else "M8[D]"), [1] * 3), ["[s]", "[D]"]),
        (lambda comm, odd: comm.alltoallv(np.ones(3), [1] * 3, np.ones(3), [2, 0, 1] if odd else [1] * 3), []),
        (lambda comm, odd: comm.reduce(2, "product", root=int(odd)), ["for rank 0", "for rank 1"]),
        (lambda comm, odd: comm.alltoall_object([1] * 3) if odd else comm.alltoallv(b"abc", [1] * 3), ["_object"]),
        (lambda comm, odd: (Waiting(comm) if odd else comm).broadcast_object(1), ["async_op"]),
    ],
)
def test_a_mismatch_shows_both_sides_on_every_rank(errors_of, call, shown):
    errors = errors_of(lambda comm: call(comm, comm.rank == 2))
    assert [error.code for error in errors] == ["mismatch"] * 3
    assert all(text in str(error) for error in errors for text in shown), errors


def test_a_request_says_why_its_result_could_not_be_made(errors_of):
    errors = errors_of(lambda comm: Waiting(comm).allgatherv(np.array(["a"]) if comm.rank else array.array("d")))
    assert errors[0].code == "mismatch"
    assert all("cannot take the others' rows" in str(error) for error in errors)


def test_bad_arguments_are_explained_and_cost_nothing(group):
    six = np.ones(6)
    cases = [
        (lambda comm: comm.gather(six, 2), "root is 2"),
        (lambda comm: comm.reduce(six, root=-1), "root is -1"),
        (lambda comm: comm.broadcast(six, 2**40), "root is 1099511627776"),
        (lambda comm: comm.reduce(b"ab", root=comm.rank), "read-only"),
        (lambda comm: comm.scatter(None, six, comm.rank), "NoneType is not an array"),
        (lambda comm: comm.scatter(np.ones(5), six, comm.rank), "2 equal blocks"),
        (lambda comm: comm.scatter(six, np.ones(2), comm.rank), r"shape \(2,\); expected \(3,\)"),
        (lambda comm: comm.scatter(six, np.ones(3, int), comm.rank), "same type"),
        (lambda comm: comm.scatter(six, bytearray(3), comm.rank), "one block for each rank"),
        (lambda comm: comm.scatterv(six, None, root=comm.rank), "list of integers"),
        (lambda comm: comm.scatterv(six, [3, 3], np.ones(2), comm.rank), ""),
        (lambda comm: comm.alltoall(np.ones((3, 2))), "2 equal blocks"),
        (lambda comm: comm.alltoall(np.ones((2, 3)), np.ones((3, 2))), r"expected \(2, 3\)"),
        (lambda comm: comm.alltoall(six, six), "overlap"),
        (lambda comm: comm.alltoallv(six, [6]), "expected 2, one for each rank"),
        (lambda comm: comm.alltoallv(six, [7, -1]), "negative"),
        (lambda comm: comm.alltoallv(six, [3, 2]), "add up to 5, but the array has 6 rows"),
        (lambda comm: comm.alltoallv(six, [3.0, 3.0]), "list of integers"),
        (lambda comm: comm.alltoallv(six, [3, 3], np.ones(6)), "both output and output_counts"),
        (lambda comm: comm.alltoallv(six, [3, 3], np.ones(6), [3, 4]), "output_counts of alltoallv add up to 7"),
        (lambda comm: comm.alltoallv(six, [3, 3], np.ones((6, 2)), [3, 3]), "must have the same"),
        (lambda comm: comm.alltoallv(six, [3, 3], six, [3, 3]), "overlap"),
        (lambda comm: comm.alltoall_object([1]), "got 1 values; expected 2"),
        (lambda comm: comm.alltoall_object({0: "a", 1: "b"}), "takes a list"),
        (lambda comm: comm.scatter_object(None, comm.rank), "takes a list"),
    ]

    def work(comm):
        for (call, message), calls in itertools.product(cases, (comm, Waiting(comm))):
            with pytest.raises(rp.Error, match=message or None) as caught:
                call(calls)
            assert caught.value.code == "invalid_argument"
        return comm.allreduce(1)

    assert group(work, 2) == [2, 2]
