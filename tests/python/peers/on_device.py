"""A rank for test_python_device.py. Its arrays have CuPy's interface, over the stand-in for the CUDA driver."""

import contextlib
import ctypes
import sys
import threading
import types
import weakref

import numpy as np
import pytest

import rallypoint as rp

driver = ctypes.CDLL("libcuda.so.1")
new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)
CAPSULE_NAMES = b"dltensor", b"dltensor_versioned"
CUDA, CUDA_MANAGED = 2, 13
PER_THREAD_STREAM = 2
stream = ctypes.c_void_p()


def call(function, *arguments):
    assert getattr(driver, function)(*arguments) == 0, function


class Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("dtype", ctypes.c_uint8 * 4),
        ("shape", ctypes.c_void_p),
        ("strides", ctypes.c_void_p),
        ("byte_offset", ctypes.c_uint64),
    )


class VersionedTensor(ctypes.Structure):
    _fields_ = (("version", ctypes.c_uint32 * 2), ("context_deleter_flags", ctypes.c_uint64 * 3), ("tensor", Tensor))


class DeviceArray:
    """Float32 values that are known only by DLPack."""

    def __init__(self, values):
        values = np.array(values, "float32")
        self.shape = values.shape
        self._address = ctypes.c_void_p()
        call("cuMemAlloc_v2", ctypes.byref(self._address), ctypes.c_size_t(max(1, values.nbytes)))
        call("cuMemcpyHtoD_v2", self._address, values.ctypes.data_as(ctypes.c_void_p), ctypes.c_size_t(values.nbytes))
        self._extents = np.array(self.shape, "int64")
        tensor = Tensor(self._address, self.__dlpack_device__(), values.ndim, (2, 32, 1, 0), self._extents.ctypes.data)
        self._versioned = VersionedTensor((1, 0), (0, 0, 0), tensor)

    def __dlpack_device__(self):
        return CUDA, ordinal

    def __dlpack__(self, stream, max_version):
        self.consumer_stream = stream
        return new_capsule(ctypes.addressof(self._versioned), CAPSULE_NAMES[1], None)

    def tolist(self):
        values = np.empty(self.shape, "float32")
        call("cuMemcpyDtoH_v2", values.ctypes.data_as(ctypes.c_void_p), self._address, ctypes.c_size_t(values.nbytes))
        return values.tolist()


class Managed(DeviceArray):
    """DLPack gives 0 as the device of managed memory, whichever GPU it belongs to."""

    def __dlpack_device__(self):
        return CUDA_MANAGED, 0


class LikeCuPy(Managed):
    """As CuPy 13.3 exports managed memory."""

    dtype = np.dtype("float32")
    itemsize = 4
    device = contextlib.nullcontext()

    def __dlpack__(self, stream):
        return new_capsule(ctypes.addressof(self._versioned.tensor), CAPSULE_NAMES[0], None)


sys.modules["cupy"] = types.SimpleNamespace(
    ndarray=LikeCuPy,
    empty=lambda shape, dtype: LikeCuPy(np.zeros(shape)),
    cuda=types.SimpleNamespace(get_current_stream=lambda: types.SimpleNamespace(ptr=stream.value)),
)


def collectives(comm):
    total = comm.allreduce(LikeCuPy([comm.rank, 1]))
    several = comm.allreduce([LikeCuPy([comm.rank]), LikeCuPy([2, -comm.rank])], "max")
    sent = comm.broadcast(LikeCuPy([comm.rank + 5]), root=1)
    stacked = comm.allgather(LikeCuPy([comm.rank]))
    rows, lengths = comm.allgatherv(LikeCuPy([comm.rank] * (comm.rank + 1)))
    block = comm.reduce_scatter(LikeCuPy([1, 2]), LikeCuPy([0]))
    unknown = comm.allreduce(DeviceArray([comm.rank + 1]))
    managed = comm.allreduce(Managed([comm.rank + 1]))
    taken_over, _ = comm.allgatherv(LikeCuPy([[3, 4]] * comm.rank))
    comm.synchronize()
    assert (managed.tolist(), taken_over.tolist()) == ([3], [[3, 4]])
    assert total.tolist() == [1, 2]
    assert [each.tolist() for each in several] == [[1], [2, 0]]
    assert sent.tolist() == [6]
    assert (type(stacked), stacked.tolist()) == (LikeCuPy, [[0], [1]])
    assert (rows.tolist(), lengths) == ([0, 1, 1], [1, 2])
    assert block.tolist() == [2 * comm.rank + 2]
    assert (unknown.tolist(), unknown.consumer_stream) == ([3], 1)


def stream_order(comm):
    """The call must return while the current stream is held, and must see what was put on that stream before it."""
    released = threading.Event()
    hold = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: released.wait())
    values = LikeCuPy([0, 0])
    call("cuLaunchHostFunc", stream, hold, None)
    call("cuMemsetD32Async", values._address, int(np.float32(4).view("uint32")), ctypes.c_size_t(2), stream)
    comm.allreduce(values)
    temporary = weakref.ref(comm.allreduce(LikeCuPy([1])))
    comm.allreduce(LikeCuPy([1]))
    assert comm.stats.device_calls_completed < comm.stats.device_calls_enqueued
    assert temporary() is not None, "its memory could be given to another array while the call is in flight"
    released.set()
    comm.synchronize()
    assert temporary() is None
    assert values.tolist() == [8, 8]
    assert comm.nccl_communicator(ordinal) != 0
    assert len(set(comm.allgather_object(comm.nccl_unique_id()))) == 1


def refusals(comm):
    with pytest.raises(rp.Error, match="all be on the host, or all on one device"):
        comm.allreduce([LikeCuPy([1]), np.ones(1, "float32")])
    with pytest.raises(rp.Error, match="must be on the host"):
        comm.checkpoint(LikeCuPy([1]))
    for refused in (
        lambda: comm.allreduce(LikeCuPy([1]), async_op=True),
        lambda: comm.send(LikeCuPy([1]), comm.rank),
        lambda: comm.recv(LikeCuPy([1])),
        lambda: comm.broadcast([LikeCuPy([1])]),
        lambda: comm.gatherv(LikeCuPy([1])),
        lambda: comm.scatterv(LikeCuPy([1, 2]), [1, 1]),
        lambda: comm.alltoallv(LikeCuPy([1, 2]), [1, 1]),
    ):
        with pytest.raises(rp.Error) as caught:
            refused()
        assert caught.value.code == "unsupported"


def blocks(comm):
    total = comm.reduce(LikeCuPy([comm.rank + 2]), "product")
    stacked = comm.gather(LikeCuPy([comm.rank]), root=1)
    mine = comm.scatter(LikeCuPy([7, 8]), LikeCuPy([0]))
    swapped = comm.alltoall(LikeCuPy([comm.rank, comm.rank + 2]))
    comm.synchronize()
    assert (stacked if comm.rank else total).tolist() == ([[0], [1]] if comm.rank else [6])
    assert (mine.tolist(), swapped.tolist()) == ([7 + comm.rank], [2 * comm.rank, 2 * comm.rank + 1])


def in_a_subgroup(comm):
    with comm.subgroup([1, 0]) as swapped:
        sent = swapped.broadcast(LikeCuPy([comm.rank + 5]))
        swapped.synchronize()
    assert sent.tolist() == [6]


with rp.join(device_transport=sys.argv[1]) as comm:
    ordinal = LikeCuPy.device.id = comm.local_rank
    context = ctypes.c_void_p()
    call("cuInit", 0)
    call("cuDevicePrimaryCtxRetain", ctypes.byref(context), ordinal)
    call("cuCtxSetCurrent", context)
    call("cuStreamCreate", ctypes.byref(stream), 1)
    collectives(comm)
    refusals(comm)
    blocks(comm)
    in_a_subgroup(comm)
    if sys.argv[1] == "nccl":
        stream_order(comm)
    stream.value = PER_THREAD_STREAM
    collectives(comm)
    print("checked")
