"""BACKEND VICTIM FAULT PLACE STEP: trains with DDP, subgroups and messages, until one rank has that fault there."""

import itertools
import os
import signal
import sys
import threading
import time

import torch
import torch.distributed as dist

backend, victim, fault, faulty_place, faulty_step = sys.argv[1:]


def pass_by(place):
    if (str(rank), place, str(step)) != (victim, faulty_place, faulty_step):
        return
    print("fault at", time.monotonic())
    if fault == "sleep":
        time.sleep(3600)  # sleep
    elif fault == "lock":
        lock = threading.Lock()
        with lock, lock:  # lock
            pass
    elif fault == "loop":
        any(os.sched_yield() for _ in itertools.count())  # loop
    elif fault == "exception":
        raise ValueError("no rows")  # exception
    else:
        os.kill(os.getpid(), signal.SIGSTOP if fault == "freeze" else signal.SIGKILL)


def train():
    global step
    size = dist.get_world_size()
    pair, _ = dist.new_subgroups_by_enumeration([list(range(size))[first : first + 2] for first in range(0, size, 2)])
    model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Linear(8, 1))
    model[0].register_forward_hook(lambda *_: pass_by("forward"))
    model[0].weight.register_hook(lambda _: pass_by("backward"))
    model = torch.nn.parallel.DistributedDataParallel(model)
    for step in range(10):  # noqa: B007
        pass_by("loading")
        loss = model(torch.randn(4, 8)).sum()
        loss.backward()
        pass_by("subgroup")
        dist.all_reduce(loss.detach(), group=pair)
        pass_by("messages")
        sent = dist.isend(loss.detach(), (rank + 1) % size)
        dist.recv(torch.empty(()), (rank - 1) % size)
        sent.wait()
        pass_by("barrier")
        dist.barrier()


dist.init_process_group(backend)
rank, step = dist.get_rank(), None
try:
    train()
finally:
    dist.destroy_process_group()
