"""Notices the exception that ends a task of one of the standard library's pools, which catch it for their caller."""

import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from rallypoint._uncaught import name_of

Report = Callable[[BaseException], None]

# For each kind of process pool: the function that runs its tasks, and the class in which it wraps their exceptions.
_WRAPPERS = {
    ("multiprocessing.pool", "worker"): "ExceptionWithTraceback",
    ("concurrent.futures.process", "_process_worker"): "_ExceptionWithTraceback",
}
_THREAD_POOL = ("concurrent.futures.thread", "run")

# A pool's process runs one task at a time, so only the newest can still fail.
_task: object = None
_reports: list[Report] = []
_watched: set[type] = set()


def on_task_failure(report: Report) -> None:
    """If this thread is in a pool's task, and that task raises, calls `report` with the exception."""
    global _task, _reports
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        name = name_of(frame)
        if name == _THREAD_POOL and (future := getattr(frame.f_locals.get("self"), "future", None)):
            future.add_done_callback(lambda done: None if done.exception() is None else report(done.exception()))
            return
        if name in _WRAPPERS:
            if _task != (task := _task_in(frame)):
                _task, _reports = task, []
            _reports.append(report)
            _watch(frame.f_globals[_WRAPPERS[name]])
            return
        frame = frame.f_back


def _task_in(frame: FrameType) -> object:
    names = frame.f_locals
    return names.get("job"), names.get("i"), getattr(names.get("call_item"), "work_id", None)


def _watch(wrapper: Any) -> None:
    if wrapper in _watched:
        return
    _watched.add(wrapper)
    previous = wrapper.__init__

    def wrap(self: object, exception: BaseException, *rest: object) -> None:
        if _task_in(sys._getframe(1)) == _task:
            for report in _reports:
                report(exception)
        previous(self, exception, *rest)

    wrapper.__init__ = wrap
