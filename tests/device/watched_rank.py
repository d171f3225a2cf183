"""BACKEND STORE-FILE STORY: one of two ranks for test_device_watching.py. It knows nothing of Rallypoint."""

import datetime
import os
import signal
import sys
import time

import torch
import torch.distributed as dist

backend, store, story = sys.argv[1:]
rank = int(os.environ["RANK"])
device = torch.device("cpu")
if backend == "nccl":
    os.environ["NCCL_HOSTID"] = f"host{rank // torch.cuda.device_count()}"
    device = torch.device("cuda", rank % torch.cuda.device_count())
    torch.cuda.set_device(device)


def check_sum(group=None):
    values = torch.ones(1024, device=device)
    dist.all_reduce(values, group=group)
    assert values.sum().item() == 2048


def healthy():
    check_sum(dist.new_group())
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1, bias=False).to(device))
    model(torch.tensor([2.0 * rank], device=device)).backward()
    assert model.module.weight.grad.item() == 1
    sent, got = torch.tensor([[rank], [-1]], device=device)
    pair = [dist.P2POp(dist.isend, sent, 1 - rank), dist.P2POp(dist.irecv, got, 1 - rank)]
    for request in dist.batch_isend_irecv(pair):
        request.wait()
    assert got.item() == 1 - rank
    if backend == "nccl":
        values, graph = torch.ones(8, device=device), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            dist.all_reduce(values)
            time.sleep(1)  # The watcher's thread looks at the calls meanwhile, which must not spoil the capture.
        graph.replay()
        assert values.tolist() == [2] * 8
        graph.reset()


dist.init_process_group(backend, f"file://{store}", rank=rank, world_size=2)
check_sum()
if story == "healthy":
    healthy()
else:
    dist.distributed_c10d._set_pg_timeout(datetime.timedelta(seconds=8))
    if rank == 1 and story == "kill":
        os.kill(os.getpid(), signal.SIGKILL)
    if rank == 1:
        time.sleep(3600)  # hang
    check_sum()
dist.destroy_process_group()
print("checked")
