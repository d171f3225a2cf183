"""Watches a job's tasks for its tracker: reports how each one ended, and carries out restarts and evictions."""

import math
import pickle
import time
from collections.abc import Sequence
from typing import Any, Protocol

from rallypoint import _core
from rallypoint._error import Error, encodable
from rallypoint._job import POLL_INTERVAL, TRACEBACK_PATIENCE, Outcome
from rallypoint._tracker import Tracker


class Task(Protocol):
    def poll(self) -> Outcome | None:
        """None until it has ended."""

    def obey(self, order: str) -> None:
        """`order` is "restart", after an outcome that allowed it, or "evict", for one that has gone silent."""


class Supervisor:
    """Make it before any task starts. The tasks' ids are their indexes."""

    def __init__(self, tracker: Tracker, count: int) -> None:
        self._tracker = tracker
        self._launcher = _core.Launcher(tracker._native, count)
        self._tasks: Sequence[Task] = ()
        self._outcomes: dict[int, Outcome] = {}

    def close(self) -> None:
        self._launcher.close()

    def worker_env(self, index: int) -> dict[str, str]:
        """For a task that is a process of its own. The verdict then waits for that process's end."""
        return self._launcher.worker_env(str(index))

    def results_of(self, tasks: Sequence[Task]) -> list[Any]:
        """Waits for the verdict. Returns the results in rank order, or raises the first cause."""
        self._tasks = tasks
        try:
            while not self._tracker.wait(POLL_INTERVAL):
                self._collect()
                self._pass_on_orders()
        except Error as error:
            if error.task_id is None or not error.task_id.isdigit():
                raise
            culprit = self._outcome_of(int(error.task_id), 0 if error.code == "timeout" else TRACEBACK_PATIENCE)
            raise _with_traceback(error, culprit) from None
        workers = self._tracker.status()["workers"]
        members = [(each["rank"], int(each["task_id"])) for each in workers if each["state"] != "lost"]
        return [self._result_of(rank, index) for rank, index in sorted(each for each in members if each[0] is not None)]

    def _collect(self) -> None:
        for index, task in enumerate(self._tasks):
            if index in self._outcomes or (outcome := task.poll()) is None:
                continue
            self._outcomes[index] = outcome
            if outcome.result is None:
                self._launcher.report_failure(str(index), encodable(outcome.failure), outcome.can_restart)
            else:
                self._launcher.report_result(str(index))

    def _pass_on_orders(self) -> None:
        for order, task_id in self._launcher.take_orders():
            self._tasks[int(task_id)].obey(order)
            if order == "restart":
                del self._outcomes[int(task_id)]

    def _outcome_of(self, index: int, patience: float) -> Outcome | None:
        deadline = time.monotonic() + patience
        self._collect()
        while index not in self._outcomes and time.monotonic() < deadline:
            time.sleep(POLL_INTERVAL)
            self._collect()
        return self._outcomes.get(index)

    def _result_of(self, rank: int, index: int) -> Any:
        """The verdict does not wait for a task that runs elsewhere, so its result may yet be lost."""
        outcome = self._outcome_of(index, math.inf)
        assert outcome is not None
        if outcome.result is None:
            message = f"rank {rank} had left the group, but {outcome.failure} before it could return its result"
            raise _with_traceback(Error("peer_lost", message, rank=rank, task_id=str(index)), outcome)
        return pickle.loads(outcome.result)


def _with_traceback(error: Error, outcome: Outcome | None) -> Error:
    if outcome is not None and outcome.result is None:
        detail = outcome.traceback.rstrip() or outcome.failure
        error.args = (f"{error}\n\nTask {error.task_id}: {detail}",)
    return error
