"""Collectives on every kind of host array: the right result, or an error that says what to do."""

import array
import ctypes

import numpy as np
import pytest

import rallypoint as rp

INTEGERS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
FLOATS = ["float16", "float32", "float64", "longdouble"]
REFERENCE = {
    "sum": np.add,
    "product": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
    "bit_and": np.bitwise_and,
    "bit_or": np.bitwise_or,
    "bit_xor": np.bitwise_xor,
}


class OnlyDLPack:
    def __init__(self, values):
        self.__dlpack__ = values.__dlpack__
        self.__dlpack_device__ = values.__dlpack_device__


def values_of(rank, dtype="float64"):
    return (np.arange(24) * (rank + 3) % 37 - 5).astype(dtype)


def test_every_type_and_operator_is_reduced_in_place(group):
    cases = [(dtype, op) for dtype in INTEGERS for op in REFERENCE]
    cases += [(dtype, op) for dtype in FLOATS for op in ("sum", "max", "min")]
    cases += [("bool", "max"), ("bool", "bit_and"), ("complex64", "sum"), ("complex128", "sum")]

    def work(comm):
        for dtype, op in cases:
            scale = 1 + 2j if dtype.startswith("complex") else 1
            inputs = [(values_of(rank, "int64") * scale).astype(dtype) for rank in range(3)]
            expected = REFERENCE[op].reduce(inputs, dtype=dtype)
            assert comm.allreduce(inputs[comm.rank], op) is inputs[comm.rank]
            np.testing.assert_array_equal(inputs[comm.rank], expected, err_msg=f"{op} of {dtype}")
        assert comm.allreduce(np.full(2, 3.0 * comm.rank), "mean").tolist() == [3, 3]

    group(work)


def unaligned(values):
    shifted = np.frombuffer(bytearray(values.nbytes + 1), values.dtype, offset=1).reshape(values.shape)
    shifted[...] = values
    return shifted


@pytest.mark.parametrize(
    "lay_out",
    [
        np.asfortranarray,
        lambda values: np.repeat(values, 2, axis=1)[:, ::2],
        lambda values: values[::-1].copy()[::-1],
        lambda values: values.astype(values.dtype.newbyteorder()),
        unaligned,
    ],
    ids=["fortran", "strided", "reversed", "byte-swapped", "unaligned"],
)
def test_one_ranks_odd_layout_changes_no_result(group, lay_out):
    plain = [values_of(rank).reshape(4, 6) for rank in range(3)]

    def work(comm):
        def mine():
            return (lay_out if comm.rank == 1 else np.copy)(plain[comm.rank].copy())

        np.testing.assert_array_equal(comm.allreduce(mine()), sum(plain))
        np.testing.assert_array_equal(comm.allreduce([mine(), mine()])[1], sum(plain))
        np.testing.assert_array_equal(comm.allgather(mine()), plain)
        np.testing.assert_array_equal(comm.allgatherv(mine())[0], np.concatenate(plain))
        np.testing.assert_array_equal(comm.reduce_scatter(np.tile(plain[0], (3, 1)), mine()), 3 * plain[0])
        for root in (0, 1):
            np.testing.assert_array_equal(comm.broadcast(mine(), root), plain[root])

    group(work)


def test_buffers_and_dlpack_need_no_framework(group):
    def work(comm):
        assert comm.allreduce(array.array("i", [comm.rank, 1])).tolist() == [3, 3]
        assert list(comm.allreduce((ctypes.c_double * 2)(comm.rank, 0.5))) == [3, 1.5]
        assert comm.broadcast(b"abc" if comm.rank == 2 else bytearray(3), root=2) == b"abc"
        assert comm.allgather(array.array("h", [comm.rank, 7])) == array.array("h", [0, 7, 1, 7, 2, 7])
        behind = np.full((2, 2), comm.rank, "float32")
        comm.allreduce(OnlyDLPack(behind))
        assert behind.tolist() == [[3, 3], [3, 3]]

    group(work)


def test_numbers(group):
    def work(comm):
        results = [
            comm.allreduce(comm.rank),
            comm.allreduce(comm.rank + 0.5, "max"),
            comm.allreduce(comm.rank, "mean"),
            comm.allreduce(comm.rank == 1, "max"),
            comm.allreduce(comm.rank > 0),
            comm.allreduce(np.float32(comm.rank)),
            comm.allreduce(np.int64(comm.rank), "mean"),
            comm.allreduce(np.bool_(comm.rank > 0)),
            comm.broadcast(10 + comm.rank, root=2),
        ]
        assert results == [3, 2.5, 1, True, 2, 3, 1, 2, 12]
        assert list(map(type, results[:6])) == [int, float, float, bool, int, np.float32]
        assert comm.allgather(comm.rank / 2) == [0, 0.5, 1]
        assert comm.allreduce(np.array(comm.rank)) == 3

    group(work)


def test_a_list_of_arrays_is_one_call(group):
    def work(comm):
        arrays = [np.full(size, comm.rank + size, "float32") for size in (5, 0, 70_000, 1)]
        before = comm.stats.calls
        assert comm.allreduce(arrays) is arrays
        assert comm.stats.calls == before + 1
        assert [set(each) for each in arrays] == [{18}, set(), {210_003}, {6}]
        mixed = comm.allreduce((np.ones(2, "int8"), np.ones(3)))
        assert [each.tolist() for each in mixed] == [[3, 3], [3, 3, 3]]

    group(work)


def test_gathering(group):
    def work(comm):
        stacked = comm.allgather(np.full((2, 1), comm.rank, "int16"))
        assert (stacked.dtype, stacked.tolist()) == ("int16", [[[0], [0]], [[1], [1]], [[2], [2]]])
        assert comm.allgather(np.empty((0, 4))).shape == (3, 0, 4)
        rows, lengths = comm.allgatherv(np.full((comm.rank, 2), comm.rank))
        assert (rows.tolist(), lengths) == ([[1, 1], [2, 2], [2, 2]], [0, 1, 2])
        assert comm.allgatherv(np.empty((0, 2)))[0].shape == (0, 2)
        for dtype in ("datetime64[D]", "U3", [("One", "i2"), ("two", "f8")]):
            everyone = np.arange(3).astype(dtype)
            np.testing.assert_array_equal(comm.allgather(everyone[comm.rank : comm.rank + 1])[:, 0], everyone)

    group(work)


def test_reduce_scatter(group):
    def work(comm):
        assert comm.reduce_scatter(np.arange(6.0), np.empty(2)).tolist() == [6 * comm.rank, 6 * comm.rank + 3]
        counts = [2, 0, 1]
        mine = comm.reduce_scatter(np.array([1j, 2, 3]), np.empty(counts[comm.rank], complex), counts=counts)
        assert mine.tolist() == [[3j, 6], [], [9]][comm.rank]

    group(work)


def test_objects_and_merged_values(group):
    def work(comm):
        assert comm.broadcast_object({"from": comm.rank} if comm.rank == 1 else None, root=1) == {"from": 1}
        assert comm.allgather_object("é" * comm.rank) == ["", "é", "éé"]
        return comm.allreducev(b"abc"[comm.rank : comm.rank + 1] * comm.rank, lambda left, right: left + right)

    first, *others = group(work)
    assert sorted(first) == sorted(b"bcc")
    assert others == [first, first]


def test_an_exception_in_merge_reaches_its_caller(group):
    with pytest.raises(ZeroDivisionError):
        group(lambda comm: comm.allreducev(b"x", lambda left, right: 1 // 0))


def test_a_view_of_some_fields_leaves_the_others_alone(group):
    def work(comm):
        records = np.full(2, comm.rank, "i4,i4,i4")
        comm.broadcast(records[["f0", "f2"]], root=1)
        assert records.tolist() == [(1, comm.rank, 1)] * 2

    group(work)


def test_subclasses_that_are_only_their_elements_work(group, tmp_path):
    class Named(np.ndarray):
        pass

    def work(comm):
        on_disk = np.memmap(tmp_path / str(comm.rank), "float64", "w+", shape=2)
        on_disk[:] = 1
        assert comm.allreduce([np.ones(2).view(Named), on_disk][comm.rank % 2]).tolist() == [3, 3]

    group(work)


class OwnMask(np.ma.MaskedArray):
    pass


class WithUnit(np.ndarray):
    def __array_finalize__(self, _):
        self.unit = "km"


class OldDLPack(OnlyDLPack):
    """A producer from before DLPack 1, such as PyArrow 24, which cannot say that its memory is read-only."""

    def __init__(self, values):
        super().__init__(values)
        self.__dlpack__ = lambda stream: values.__dlpack__(stream=stream)


def test_an_old_capsule_is_fine_as_an_input(group):
    assert group(lambda comm: comm.reduce_scatter(OldDLPack(np.ones(3)), np.empty(1))[0]) == [3, 3, 3]


def read_only():
    values = np.ones(4)
    values.flags.writeable = False
    return values


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda comm: comm.allreduce(read_only()), "read-only"),
        (lambda comm: comm.allreduce(read_only()[::2]), "read-only"),
        (lambda comm: comm.allreduce(b"abc"), "read-only"),
        (lambda comm: comm.allreduce(OnlyDLPack(read_only())), "read-only"),
        (lambda comm: comm.allreduce(OnlyDLPack(np.ones(4)[::2])), "not contiguous"),
        (lambda comm: comm.allreduce(memoryview(bytearray(4))[::2]), "not contiguous"),
        (lambda comm: comm.allreduce(np.lib.stride_tricks.as_strided(np.ones(1), [3], [0])), "repeats elements"),
        (lambda comm: comm.allreduce(np.array(["a"])), "<U1 cannot be reduced"),
        (lambda comm: comm.allreduce(np.ones(1, bool)), "bool cannot be reduced with sum"),
        (lambda comm: comm.allreduce(np.ones(1, complex), "max"), "complex128 cannot be reduced with max"),
        (lambda comm: comm.allreduce(np.ones(1, complex), "product"), "complex128 cannot be reduced with product"),
        (lambda comm: comm.allreduce(np.ma.masked_equal([1, 2], 1)), "mask"),
        (lambda comm: comm.allreduce(OwnMask([1, 2], mask=[0, 1])), "mask"),
        (lambda comm: comm.allgather(OwnMask([1, 2], mask=[0, 1])), "mask"),
        (lambda comm: comm.allreduce([np.ones(2).view(WithUnit)]), "its own unit"),
        (lambda comm: comm.allreduce(OldDLPack(np.ones(2))), "read-only"),
        (lambda comm: comm.allreduce(np.lib.stride_tricks.as_strided(np.ones(3), [2, 2], [8, 8])), "repeats elements"),
        (lambda comm: comm.broadcast(np.array([{}])), "Python objects"),
        (lambda comm: comm.allgather(np.zeros(1, [("a", "i4"), ("b", "O")])), "Python objects"),
        (lambda comm: comm.allreduce(None), "NoneType is not an array"),
        (lambda comm: comm.allreduce([1.0, "2"]), "item 1: this str is not an array"),
        (lambda comm: comm.allreduce([np.ones(3)] * 2), "share memory"),
        (lambda comm: comm.allreduce([np.ones(6)[::2]] * 2), "share memory"),
        (lambda comm: comm.allreduce(2**63), "64 bits"),
        (lambda comm: comm.allreduce(np.ones(1), "avg"), "no operator 'avg'; use sum, mean"),
        (lambda comm: comm.allreduce(np.ones(1), "bit_or"), "bit_or"),
        (lambda comm: comm.broadcast(np.ones(1), root=1), "root"),
        (lambda comm: comm.allgatherv(np.ones((2, 0))), "first axis"),
        (lambda comm: comm.reduce_scatter(np.ones(2), np.ones(3)), "world_size times"),
        (lambda comm: comm.reduce_scatter(np.ones(2), np.ones(2, "int64")), "same type"),
        (lambda comm: comm.reduce_scatter(np.ones(2), np.ones(3), counts=[3]), "more than its input"),
        (lambda comm: comm.reduce_scatter(np.ones(2), np.ones(1), counts=[2]), "this rank's count"),
    ],
)
def test_what_cannot_be_done_is_explained_and_costs_nothing(call, message):
    with rp.join() as comm:
        with pytest.raises(rp.Error, match=message) as caught:
            call(comm)
        assert caught.value.code == "invalid_argument"
        assert comm.allreduce(7) == 7
