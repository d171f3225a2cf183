"""Makes the built package importable, here and in child processes."""

import concurrent.futures
import functools
import sys
import textwrap

import pytest

from support import BUILD_DIR, DEADLINE

PACKAGE_PATH = str(BUILD_DIR / "tools/python")
sys.path.insert(0, PACKAGE_PATH)


@pytest.fixture(autouse=True)
def _package_on_path(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", PACKAGE_PATH)


@pytest.fixture
def script(processes):
    """`script(text, tracker, task_id)` starts Python on a program that has `rp`."""

    def start(text, tracker=None, task_id=None):
        env = {**tracker.worker_env(), "RALLYPOINT_TASK_ID": task_id} if tracker else {}
        return processes.start(sys.executable, "-uc", "import rallypoint as rp\n" + textwrap.dedent(text), env=env)

    return start


def results_of(ranks):
    # A failed assertion reaches the other ranks as "aborted", which says less.
    failures = [rank.exception() for rank in ranks if rank.exception()]
    for failure in sorted(failures, key=lambda failure: getattr(failure, "code", None) == "aborted"):
        raise failure
    return [rank.result() for rank in ranks]


@pytest.fixture
def group():
    """`group(fn)` calls `fn(comm)` on threads that a real tracker has joined, and gives the results in rank order.

    With `catch`, a rank's exception is its result.
    """
    import rallypoint as rp

    def run(fn, workers=3, catch=False, **settings):
        def work(rank):
            with rp.join(**tracker.worker_args(), task_id=rank, timeout=DEADLINE, **settings) as comm:
                return fn(comm)

        with concurrent.futures.ThreadPoolExecutor(workers) as pool, rp.Tracker(workers, host="127.0.0.1") as tracker:
            ranks = [pool.submit(work, rank) for rank in range(workers)]
            concurrent.futures.wait(ranks)
        return [rank.exception() or rank.result() for rank in ranks] if catch else results_of(ranks)

    return run


@pytest.fixture(params=["shm", "tcp", "in-memory"])
def any_group(request, group):
    """`group`, over each transport."""
    import rallypoint as rp

    def in_memory(fn, workers=3):
        def work(rank):
            with rp.join(
                backend="in-memory", in_memory_world_size=workers, in_memory_rank=rank, timeout=DEADLINE
            ) as comm:
                return fn(comm)

        with concurrent.futures.ThreadPoolExecutor(workers) as pool:
            return results_of([pool.submit(work, rank) for rank in range(workers)])

    if request.param == "in-memory":
        return in_memory
    return functools.partial(group, transport="tcp" if request.param == "tcp" else "auto")


@pytest.fixture
def errors_of(group):
    """`errors_of(fn)` gives the error that each rank met, in `fn`, a barrier after it, or `leave`."""

    def run(fn, workers=3):
        return group(lambda comm: (fn(comm), comm.barrier()), workers, catch=True)

    return run
