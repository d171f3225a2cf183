"""The rendezvous task of measure.cpp for a whole PyTorch job: with_torch.py WORKERS START_GATE EXIT_GATE

The workers are forked after the import, which takes seconds and is no part of a rendezvous.
"""

import os
import sys
import time

import torch
import torch.distributed as dist

workers, start_gate, exit_gate = map(int, sys.argv[1:])


def work(rank: int) -> None:
    value = torch.ones(1)
    os.write(1, b"= ready 0\n")
    os.read(start_gate, 1)
    store = dist.TCPStore("127.0.0.1", server.port, is_master=False)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=workers)
    dist.all_reduce(value)
    if value.item() != workers:
        raise RuntimeError("the first allreduce gave a wrong result")
    os.write(1, f"= done {time.monotonic()}\n".encode())
    os.read(exit_gate, 1)


# Like the other libraries' trackers, the store is listening before the workers are released.
server = dist.TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)
for rank in range(workers):
    if os.fork() == 0:
        work(rank)
        os._exit(0)
os._exit(1 if any(os.wait()[1] for _ in range(workers)) else 0)
