"""`rallypoint.run`: a job in processes of this host."""

import contextlib
import os
import pickle
import secrets
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from typing import IO, TypeVar

from rallypoint._error import invalid
from rallypoint._job import Outcome, count_workers, split_settings
from rallypoint._pickles import to_pickle
from rallypoint._supervisor import Supervisor
from rallypoint._tracker import Tracker

T = TypeVar("T")

# A worker imports as this process does, also where a notebook has added to the path.
_BOOTSTRAP = "import sys; sys.path[:] = sys.argv[4:]; from rallypoint._process import main; main()"
_LONGEST_BACK_OFF = 5.0


def run(
    fn: Callable[..., T],
    workers: int | None = None,
    *,
    args: Sequence[object] = (),
    per_rank: Sequence[object] | None = None,
    **settings: object,
) -> list[T]:
    """Calls `fn(comm, *args)` in `workers` new processes on this host, and returns the results in rank order.

    With `per_rank`, the call is `fn(comm, per_rank[rank], *args)`, and `workers` may be left out. The function may
    come from a script or a notebook. The other keywords are settings, the tracker's or the workers'; with
    `max_restarts`, a process that dies or freezes is started again.

    Raises:
        Error: The job's first cause, with the failing rank's traceback. All the workers have been ended.
    """
    count = count_workers(workers, per_rank)
    if count is None:
        raise invalid("say how many processes to start, with workers or per_rank")
    for_tracker, for_workers = split_settings(settings, 0 if per_rank is None else count)
    with contextlib.ExitStack() as stack:
        tracker = stack.enter_context(Tracker(count, **{"host": "127.0.0.1", **for_tracker}))
        supervisor = stack.enter_context(contextlib.closing(Supervisor(tracker, count)))
        work = to_pickle((fn, tuple(args)))
        shared = _environment(count)
        processes = []
        for index in range(count):
            own = to_pickle(() if per_rank is None else (list(per_rank)[index],))
            order = stack.enter_context(tempfile.TemporaryFile())
            pickle.dump((work, own, {**for_workers, **tracker.worker_args(), "task_id": str(index)}), order)
            order.flush()
            environment = {**shared, **supervisor.worker_env(index), "RALLYPOINT_LOCAL_RANK": str(index)}
            processes.append(_Process(order, environment))
            stack.callback(processes[-1].end)
        return supervisor.results_of(processes)


def _environment(count: int) -> dict[str, str]:
    threads = max(1, len(os.sched_getaffinity(0)) // count)
    # With one seed, equal sets have the same order on all ranks, and so the same pickle.
    seed = secrets.randbits(32)
    return {"OMP_NUM_THREADS": str(threads), "PYTHONUNBUFFERED": "1", "PYTHONHASHSEED": str(seed), **os.environ}


class _Process:
    """One task. Its order and its outcome travel in files without a name, so neither side ever waits for the other."""

    def __init__(self, order: IO[bytes], environment: dict[str, str]) -> None:
        self._order = order
        self._environment = environment
        self._back_off = 0.0
        self._restart_at: float | None = None
        self._start()

    def _start(self) -> None:
        self._restart_at = None
        self._order.seek(0)
        self._outcome = tempfile.TemporaryFile()  # noqa: SIM115 (`end` closes it)
        files = (self._order.fileno(), self._outcome.fileno())
        self._child = subprocess.Popen(
            [sys.executable, "-c", _BOOTSTRAP, *map(str, (*files, os.getpid(), *sys.path))],
            stdin=subprocess.DEVNULL,
            env=self._environment,
            pass_fds=files,
        )

    def poll(self) -> Outcome | None:
        if self._restart_at is not None:
            if time.monotonic() >= self._restart_at:
                self._start()
            return None
        status = self._child.poll()
        if status is None:
            return None
        how = (
            f"exited with status {status}"
            if status >= 0
            else f"was ended by signal {-status} ({signal.strsignal(-status)})"
        )
        self._outcome.seek(0)
        try:
            outcome = Outcome(*pickle.load(self._outcome))
        except (EOFError, pickle.UnpicklingError):  # It died before or while writing.
            return Outcome(failure=how, can_restart=True)
        # What it wrote to files may have been lost with it.
        return Outcome(failure=how) if status != 0 and outcome.result is not None else outcome

    def obey(self, order: str) -> None:
        if order == "evict":
            self._child.kill()
            return
        self._outcome.close()
        self._restart_at = time.monotonic() + self._back_off
        self._back_off = min(2 * self._back_off + 0.1, _LONGEST_BACK_OFF)

    def end(self) -> None:
        self._child.kill()
        self._child.wait()
        self._outcome.close()
