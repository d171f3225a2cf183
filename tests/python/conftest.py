"""Makes the built package importable, here and in child processes."""

import concurrent.futures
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
            failures = [rank.exception() for rank in ranks if rank.exception()]
        if catch:
            return [rank.exception() or rank.result() for rank in ranks]
        # A failed assertion reaches the other ranks as "aborted", which says less.
        for failure in sorted(failures, key=lambda failure: getattr(failure, "code", None) == "aborted"):
            raise failure
        return [rank.result() for rank in ranks]

    return run
