"""Ways to get a communicator, and the end of those that are still open when the interpreter exits."""

import atexit
import os
import sys
import threading
import weakref

from rallypoint import _core, _logs, _settings
from rallypoint._communicator import Communicator
from rallypoint._error import Error, describe, invalid

_open: weakref.WeakSet[Communicator] = weakref.WeakSet()


class _ThisThread(threading.local):
    joined: Communicator | None = None
    alone: Communicator | None = None


_this_thread = _ThisThread()


def join(**settings: object) -> Communicator:
    """Joins the job that the keywords or the environment name, and returns once the whole group has formed.

    The keywords are the worker's settings. With no tracker named, the program runs alone as rank 0 of 1.
    """
    _logs.start()
    try:
        comm = Communicator(_core.Communicator(_settings.to_json(settings)))
    finally:
        _logs.flush()
    _open.add(comm)
    return comm


def init(**settings: object) -> None:
    """Joins, and keeps the communicator as this thread's `current()`, for code that cannot pass it around."""
    if _this_thread.joined is not None:
        raise invalid("this thread has already called init; call finalize first")
    _this_thread.joined = join(**settings)


def current() -> Communicator:
    """This thread's communicator. Outside `init` and `finalize` it is a group of one, unless a job is named."""
    if _this_thread.joined is not None:
        return _this_thread.joined
    _core.require_solo()
    if _this_thread.alone is None:
        _this_thread.alone = join(backend="solo")
    return _this_thread.alone


def finalize() -> None:
    """Leaves the group that `init` joined, if any."""
    comm, _this_thread.joined = _this_thread.joined, None
    if comm is not None:
        comm.leave()


def _end_all() -> None:
    uncaught = None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)
    for comm in list(_open):
        if uncaught is not None:
            comm.abort(describe(uncaught))
            continue
        try:
            comm.leave()
        except Error as error:
            comm.abort(f"the interpreter exited before this rank could leave: {error}")


os.register_at_fork(after_in_child=_open.clear)
atexit.register(_end_all)
