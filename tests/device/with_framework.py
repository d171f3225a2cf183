"""A rank for test_device_frameworks.py. Its first argument names one of the functions at the end."""

import contextlib
import os
import sys

import numpy as np
import pytest

import rallypoint as rp


def collectives(comm, upload):
    """`upload` makes the framework's device array from NumPy's."""
    ranks = range(comm.world_size)
    grids = [np.arange(12, dtype="float32").reshape(3, 4) * (rank + 1) for rank in ranks]
    mine, total = grids[comm.rank], np.sum(grids, axis=0)
    parts = [np.full((rank * 2, 3), rank, "int64") for rank in ranks]
    results = [
        (comm.allreduce(upload(mine)), total),
        (comm.allreduce(upload(mine).T), total.T),
        (comm.allreduce(upload(np.full(5, 40000, "float16")), "mean"), np.full(5, 40000)),
        (comm.allreduce(upload(np.array([1 << comm.rank], "int32")), "bit_or"), [2**comm.world_size - 1]),
        *zip(comm.allreduce([upload(mine), upload(mine.astype("int64"))], "max"), [grids[-1]] * 2, strict=True),
        (comm.broadcast(upload(mine), root=1), grids[1]),
        (comm.allgather(upload(mine)), np.stack(grids)),
        (comm.allgatherv(upload(parts[comm.rank]))[0], np.concatenate(parts)),
        (comm.reduce_scatter(upload(mine.ravel()), upload(np.zeros(6, "float32"))), total.reshape(2, 6)[comm.rank]),
    ]
    comm.synchronize()
    for result, expected in results:
        assert result.tolist() == np.asarray(expected).tolist()


def shapes_differ(comm, upload):
    with pytest.raises(rp.Error, match=r"\(3, 2\).*\(2, 3\)") as caught:
        comm.allreduce(upload(np.zeros((3, 2) if comm.rank else (2, 3), "float32")))
        comm.synchronize()
    assert caught.value.code == "mismatch"
    with contextlib.suppress(rp.Error):
        comm.leave()


def on_cupy(comm):
    import cupy

    cupy.cuda.Device(comm.local_rank % cupy.cuda.runtime.getDeviceCount()).use()
    for stream in (cupy.cuda.Stream.null, cupy.cuda.Stream(non_blocking=True), cupy.cuda.Stream.ptds):
        with stream:
            collectives(comm, cupy.asarray)
    with cupy.cuda.using_allocator(cupy.cuda.malloc_managed):
        collectives(comm, cupy.asarray)
    shapes_differ(comm, cupy.asarray)


def start_torch(comm):
    import torch

    torch.cuda.set_device(comm.local_rank % torch.cuda.device_count())
    return torch


def on_torch(comm):
    torch = start_torch(comm)

    def upload(array):
        return torch.tensor(array, device="cuda")

    for stream in (torch.cuda.default_stream(), torch.cuda.Stream()):
        with torch.cuda.stream(stream):
            collectives(comm, upload)
            # The call must wait for a long kernel, and the addition for the call.
            values = torch.zeros(8, dtype=torch.bfloat16, device="cuda")
            torch.cuda._sleep(100_000_000)
            later = comm.allreduce(values.add_(3)) + 1
            comm.synchronize()
            assert later.tolist() == [3 * comm.world_size + 1] * 8
    shapes_differ(comm, upload)


def beside_torch_distributed(comm):
    """Two communicators on one GPU, in the same order on all ranks. They overlap only where NCCL orders them."""
    torch = start_torch(comm)
    torch.distributed.init_process_group("nccl", f"file://{sys.argv[2]}", rank=comm.rank, world_size=comm.world_size)
    ours, theirs = torch.ones(2, 20, 1000, device="cuda")
    side_by_side = os.environ["NCCL_LAUNCH_ORDER_IMPLICIT"] == "1"
    pending = []
    for one, other in zip(ours, theirs, strict=True):
        pending.append(torch.distributed.all_reduce(other, async_op=side_by_side))
        comm.allreduce(one)
    comm.synchronize()
    for work in filter(None, pending):
        work.wait()
    assert ours.unique().tolist() == theirs.unique().tolist() == [comm.world_size]
    comm.leave()
    torch.distributed.destroy_process_group()


globals()[sys.argv[1]](rp.join())
print("checked")
