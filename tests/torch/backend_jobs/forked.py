"""Runs a script's checks on forked ranks, since importing PyTorch takes longer than all of them."""

import datetime
import multiprocessing
import multiprocessing.connection
import sys
import tempfile

import torch
import torch.distributed as dist

VERSION = tuple(int(part) for part in torch.__version__.split(".")[:2])
LIMIT = datetime.timedelta(seconds=60)


def fork_ranks(work, size, *, ends_together=True):
    """Calls `work(rank, init)` in each, where `init(**keywords)` makes the default group. Gives the exit statuses."""

    def rank_main(rank):
        def init(backend="rallypoint", **keywords):
            defaults = {"init_method": f"file://{folder}/store", "rank": rank, "world_size": size, "timeout": LIMIT}
            dist.init_process_group(backend, **defaults | keywords)

        work(rank, init)

    with tempfile.TemporaryDirectory() as folder:
        ranks = [multiprocessing.get_context("fork").Process(target=rank_main, args=[rank]) for rank in range(size)]
        for process in ranks:
            process.start()
        while running := [process.sentinel for process in ranks if process.exitcode is None]:
            multiprocessing.connection.wait(running, timeout=1)
            if ends_together and any(process.exitcode for process in ranks):
                for process in ranks:
                    process.kill()
    return [process.exitcode for process in ranks]


def checks_in(names):
    """The functions named check_*, or those that the command line names."""
    chosen = [word for word in sys.argv[1:] if word.startswith("check_")]
    return [names[name] for name in chosen or names if name.startswith("check_")]


def run_in_one_group(names, size, backend):
    """Each check takes the rank and the size."""

    def work(rank, init):
        init(backend)
        for check in checks_in(names):
            check(rank, size)
            dist.barrier()
            if rank == 0:
                print("passed", check.__name__)
        dist.destroy_process_group()

    assert fork_ranks(work, size) == [0] * size


def run_each(names):
    """Each check forks a job of its own."""
    for check in checks_in(names):
        check()
        print("passed", check.__name__)
