"""Ends the communicators that the program leaves open: by aborting the job if it has failed, and else by leaving."""

import atexit
import contextlib
import functools
import logging
import os
import sys
import threading
import time
import weakref
from collections.abc import Callable
from typing import NamedTuple, Protocol

# The log's exit handler must be registered first, to run last.
from rallypoint import _core, _logs, _pool_exceptions, _uncaught
from rallypoint._error import Error, describe, is_clean_exit


class _Member(Protocol):
    @property
    def is_distributed(self) -> bool: ...
    def abort(self, message: str) -> None: ...
    def leave(self) -> None: ...


class _Watch(Protocol):
    def fail(self, exception: BaseException) -> None: ...
    def leave(self) -> None: ...


class _Origin(NamedTuple):
    thread: threading.Thread
    in_handler: bool


class _Kept(list[_Member]):
    """An attribute of an exception, which does not travel with it."""

    def __reduce__(self) -> tuple[object, ...]:
        return list, ()


# For a rank whose fault this one has only seen the echo of to be found dead, or to give its own reason.
_SECONDS_FOR_THE_FIRST_CAUSE = 1.0

_open: weakref.WeakKeyDictionary[_Member, _Origin] = weakref.WeakKeyDictionary()
_aborted: weakref.WeakSet[_Member] = weakref.WeakSet()
# Those that a request's callback was the last to hold.
_dropped: list[_Member] = []
_lock, _leaving = threading.RLock(), threading.RLock()
_watcher: _uncaught.Watcher | None = None
_ends_with_child = False
# Of a rank that runs on PyTorch's own backends.
_watch: _Watch | None = None
_last_step: Callable[[], None] | None = None


def note_join(comm: _Member) -> None:
    with _lock:
        _open[comm] = _Origin(threading.current_thread(), in_handler=sys.exc_info()[1] is not None)
        if comm.is_distributed:
            _notice_the_end()
            _pool_exceptions.on_task_failure(functools.partial(_abort_one, weakref.ref(comm)))


def note_watch(watch: _Watch | None) -> None:
    global _watch  # noqa: PLW0603
    with _lock:
        _watch = watch
        if watch is not None:
            _notice_the_end()


def after_clean_exit(step: Callable[[], None]) -> None:
    """`step` runs once this process has left its groups, unless an exception has ended the program."""
    global _last_step  # noqa: PLW0603
    _last_step = step


def _notice_the_end() -> None:
    global _watcher, _ends_with_child  # noqa: PLW0603
    _watcher = _watcher or _uncaught.Watcher(_abort_for)
    _watcher.watch()
    if _uncaught.in_multiprocessing_child() and not _ends_with_child:
        from multiprocessing.util import Finalize

        _ends_with_child = True
        Finalize(None, _leave_with_child, exitpriority=-sys.maxsize)


def note_end(comm: _Member) -> None:
    _open.pop(comm, None)


def note_abort(comm: _Member) -> None:
    _aborted.add(comm)


def keep_open_during(exception: BaseException, comm: _Member) -> None:
    vars(exception).setdefault("_rallypoint_open", _Kept()).append(comm)


def note_drop(comm: _Member, is_whole: bool) -> None:
    """If an exception is being handled, `comm` stays open for as long as that exists, since it may yet be fatal."""
    exception, origin = sys.exc_info()[1], _open.get(comm)
    if exception is not None and origin is not None and origin == (threading.current_thread(), False):
        keep_open_during(exception, comm)
    elif is_whole and _core.is_in_request_callback():
        # `leave` waits for callbacks, so it cannot be part of one.
        _dropped.append(comm)
        with contextlib.suppress(RuntimeError):  # The interpreter is exiting, and `_leave_all` will see to it.
            threading.Thread(target=_leave_dropped, name="rallypoint-leave", daemon=True).start()


def _report(comm: _Member, error: Error) -> None:
    """There is nobody to raise it to, and it may be that of a request which nobody waited for."""
    if comm not in _aborted and error.code != "invalid_argument":
        _logs.emit(logging.ERROR, str(error))


def _leave_dropped() -> None:
    with _leaving:
        while _dropped:
            try:
                _dropped[0].leave()
            except Error as error:
                _report(_dropped[0], error)
            note_end(_dropped.pop(0))


def _still_open() -> list[tuple[_Member, _Origin]]:
    # Unlike a loop over the dictionary, this is safe while other threads join and leave.
    members = filter(None, [reference() for reference in _open.keyrefs()])
    return [(comm, origin) for comm in members if (origin := _open.get(comm))]


def _abort_for(exception: BaseException) -> None:
    global _last_step  # noqa: PLW0603
    if is_clean_exit(exception):
        return
    from rallypoint._stacks import place_of

    text, origin = describe(exception), exception
    # Wrappers such as torch.multiprocessing.spawn's turn an exception into an exit status.
    if isinstance(exception, SystemExit) and exception.__context__ is not None:
        origin = exception.__context__
        text += f", after {describe(origin)}"
    text += place_of(origin)
    ending = threading.current_thread()
    ended = [comm for comm, origin in _still_open() if ending in (origin.thread, threading.main_thread())]
    if any(comm.is_distributed and comm not in _aborted for comm in ended) and _may_be_an_echo(exception):
        time.sleep(_SECONDS_FOR_THE_FIRST_CAUSE)
        text = f"PyTorch's own communication failed, so the cause may lie with another rank: {text}"
    for comm in ended:
        comm.abort(text)
    # A watched program outlives its other threads, and may yet succeed.
    if ending is threading.main_thread():
        _last_step = None
        if _watch is not None:
            _watch.fail(exception)


def _may_be_an_echo(exception: BaseException) -> bool:
    """As is a timeout in a Gloo group beside ours. The tracker sees none of that group's calls."""
    if "rallypoint.torch" not in sys.modules:
        return False
    from rallypoint.torch import _watch_errors

    return _watch_errors.is_from_pytorchs_communication(exception)


def _abort_one(reference: Callable[[], _Member | None], exception: BaseException) -> None:
    if (comm := reference()) is not None and not is_clean_exit(exception):
        comm.abort(describe(exception))


def _leave_all() -> None:
    with _leaving:
        for comm, _ in _still_open():
            try:
                comm.leave()
            except Error as error:
                _report(comm, error)
                comm.abort(f"the interpreter exited before this rank could leave: {error}")
        _leave_dropped()
        if _watch is not None:
            _watch.leave()
    if _last_step is not None:
        _last_step()


def _leave_with_child() -> None:
    """A forked child runs no exit handlers, and before Python 3.13 it comes here while its threads still work."""

    def others() -> list[threading.Thread]:
        workers = (each for each in threading.enumerate() if each.is_alive() and not each.daemon)
        return [each for each in workers if each is not threading.current_thread()]

    def leave_last() -> None:
        while working := others():
            working[0].join()
        _leave_all()

    if others():
        threading.Thread(target=leave_last, name="rallypoint-leave").start()
    else:
        _leave_all()


def _forget_parent() -> None:
    global _lock, _leaving, _ends_with_child, _watch, _last_step
    _open.clear()
    _dropped.clear()
    _lock, _leaving, _ends_with_child = threading.RLock(), threading.RLock(), False
    _watch, _last_step = None, None


os.register_at_fork(after_in_child=_forget_parent)
atexit.register(_leave_all)
