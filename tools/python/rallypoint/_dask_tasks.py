"""Watches a job's Dask tasks for its tracker, and reports how each one ended."""

import functools
import math
import time
from collections.abc import Sequence
from typing import Any

from rallypoint import _core
from rallypoint._error import Error, describe, encodable
from rallypoint._job import POLL_INTERVAL, TRACEBACK_WAIT, Outcome, members_of, result_of, with_traceback
from rallypoint._tracker import Tracker

_ROLL_CALL_INTERVAL = 1.0


class Tasks:
    """Make it before any task starts. The tasks' ids are their indexes."""

    def __init__(self, client: Any, tracker: Tracker, places: Sequence[str]) -> None:
        self._tracker = tracker
        self._places = places
        self._launcher = _core.Launcher(tracker._native, len(places))
        self._present = functools.lru_cache(maxsize=1)(lambda _period: set(client.nthreads()))
        self._futures: Sequence[Any] = ()
        self._outcomes: dict[int, Outcome] = {}

    def close(self) -> None:
        self._launcher.close()

    def results_of(self, futures: Sequence[Any]) -> list[Any]:
        """Waits for the verdict. Returns the results in rank order, or raises the first cause."""
        self._futures = futures
        try:
            while not self._tracker.wait(POLL_INTERVAL):
                self._collect()
        except Error as error:
            if error.task_id is None or not error.task_id.isdigit():
                raise
            culprit = self._outcome_of(int(error.task_id), 0 if error.code == "timeout" else TRACEBACK_WAIT)
            raise with_traceback(error, culprit) from None
        # The verdict does not wait for a task that runs elsewhere, so its result may yet be lost.
        members = members_of(self._tracker.status())
        return [result_of(rank, task_id, self._outcome_of(int(task_id), math.inf)) for rank, task_id in members]

    def _poll(self, index: int) -> Outcome | None:
        future, worker = self._futures[index], self._places[index]
        # Dask lets a task wait for ever for the one worker that it may run on, so we ask which are still there.
        if worker not in self._present(time.monotonic() // _ROLL_CALL_INTERVAL):
            return Outcome(failure=f"was lost with the Dask worker {worker}")
        if not future.done() or future.status == "lost":
            return None
        try:
            return Outcome(*future.result())
        except Exception as exception:
            return Outcome(failure=f"could not be run by Dask: {describe(exception)}")

    def _collect(self) -> None:
        for index in range(len(self._futures)):
            if index in self._outcomes or (outcome := self._poll(index)) is None:
                continue
            self._outcomes[index] = outcome
            if outcome.result is None:
                self._launcher.report_failure(str(index), encodable(outcome.failure))
            else:
                self._launcher.report_result(str(index))

    def _outcome_of(self, index: int, time_limit: float) -> Outcome | None:
        deadline = time.monotonic() + time_limit
        self._collect()
        while index not in self._outcomes and time.monotonic() < deadline:
            time.sleep(POLL_INTERVAL)
            self._collect()
        return self._outcomes.get(index)
