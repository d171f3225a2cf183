"""A call that goes on without its caller."""

from __future__ import annotations

import contextlib
import gc
import logging
import sys
import threading
import traceback
import weakref
from collections.abc import Callable, Generator, Sequence
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from rallypoint import _core, _logs
from rallypoint._error import Error, expect_seconds, invalid

if TYPE_CHECKING:
    from rallypoint._calls import Argument, Calls

T_co = TypeVar("T_co", covariant=True)


class Request(Generic[T_co]):
    """What a call with `async_op=True` returns. Any threads may use it at once.

    The call's arrays are the library's until it has ended. Dropping a request does not cancel it: the call goes on,
    and its arrays are kept for as long. If it fails and nobody waits, the next call or `leave` raises the error.
    """

    __module__ = "rallypoint"
    __slots__ = ("__weakref__", "_arguments", "_comm", "_finish", "_lock", "_native", "_result")
    _result: T_co

    def __init__(
        self, comm: Calls, native: _core.Request, arguments: Sequence[Argument], finish: Callable[[Any], T_co]
    ) -> None:
        self._comm, self._native, self._arguments = comm, native, arguments
        self._finish: Callable[[Any], T_co] | None = finish
        self._lock = threading.RLock()
        if self._writes_back():
            native.on_done(self._settle_if, False)

    def wait(self, timeout: float | None = None) -> T_co:
        """Returns what the blocking call would have, or raises its error; and the same each time.

        If the call is still going after `timeout` seconds, this raises Python's `TimeoutError`, and the call goes on.
        """
        if timeout is not None:
            expect_seconds("timeout", timeout)
            if not timeout >= 0:
                raise invalid(f"timeout is {timeout}; expected seconds, or None for no limit")
        if self._finish is None:
            return self._result
        try:
            has_ended = self._native.wait(timeout)
        except Error as error:
            for argument in self._arguments:
                argument.explain(error)
            raise
        if not has_ended:
            raise TimeoutError(f"the call is still going after {timeout} s; it has not failed, and may be waited for")
        self._settle()
        return self._result

    def done(self) -> bool:
        """Whether the call has ended, in success or in failure. If so, `wait` returns at once."""
        if not self._native.done():
            return False
        if self._writes_back():
            with contextlib.suppress(Error):  # It is for `wait` to raise.
                self.wait()
        return True

    def on_done(self, callback: Callable[[Request[T_co]], object], /) -> None:
        """Runs `callback(request)` on a thread of the library's once the call has ended, even if it already has.

        The callback may start calls and wait for them, and `leave` waits for it. An exception from it aborts the job.
        """
        if not callable(callback):
            raise invalid(f"on_done takes a function, and this is {type(callback).__name__!r}")

        def run(succeeded: bool) -> None:
            try:
                self._settle_if(succeeded and self._writes_back())
                callback(self)
            except BaseException as exception:
                if not self._comm._may_recover_from(exception):
                    if succeeded or not isinstance(exception, Error):
                        traceback.print_exc()
                    raise

        self._native.on_done(run, True)

    def __await__(self) -> Generator[Any, None, T_co]:
        """Under asyncio. Cancelling the task that awaits does not cancel the call."""
        if not self._native.done():
            import asyncio  # The caller has already paid for it.

            loop, ended = asyncio.get_running_loop(), asyncio.Event()

            def wake(_succeeded: bool) -> None:
                with contextlib.suppress(RuntimeError):  # The loop has closed.
                    loop.call_soon_threadsafe(ended.set)

            self._native.on_done(wake, False)
            yield from ended.wait().__await__()
        return self.wait()

    def __reduce__(self) -> str:
        raise TypeError("a request belongs to the process that started it, and cannot be pickled")

    def _writes_back(self) -> bool:
        for argument in self._arguments:  # noqa: SIM110 (a generator would show in the time of a small call)
            if argument.writes_back:
                return True
        return False

    def _settle_if(self, succeeded: bool) -> None:
        if succeeded:
            self._settle()

    def _settle(self) -> None:
        """Only once, since the caller may change the arrays as soon as `wait` has returned."""
        with self._lock:
            if self._finish is None:
                return
            for argument in self._arguments:
                argument.commit()
            self._result = self._finish(self._native.result())
            self._finish, self._arguments = None, ()
            self._native.release()


_LOST = (
    "a recv_object request took a message and was dropped before its value was read, so the message is lost; "
    "a timeout or a cancelled await does not cancel the receive, so keep the request and wait for it again"
)


class Unread:
    """The `recv_object` requests, of a whole group and its subgroups, that have not given out their values."""

    def __init__(self) -> None:
        self.requests: weakref.WeakSet[ObjectRequest[Any]] = weakref.WeakSet()
        self.rejoins = 0
        self.has_left = False

    def find_dropped(self) -> None:
        """Before success is declared. A cancelled task's request is often in a cycle, and not yet finalized."""
        if self.requests:
            gc.collect()

    def forgive(self) -> None:
        """The work that these messages belonged to is done again."""
        self.rejoins += 1
        self.requests.clear()


class ObjectRequest(Request[T_co]):
    """The only holder of its message, which must not vanish from a job that succeeds."""

    __slots__ = ("_is_read", "_rejoins")

    def __init__(
        self, comm: Calls, native: _core.Request, arguments: Sequence[Argument], finish: Callable[[Any], T_co]
    ) -> None:
        self._is_read, self._rejoins = False, comm._unread.rejoins
        super().__init__(comm, native, arguments, finish)
        comm._unread.requests.add(self)

    def _settle(self) -> None:
        self._is_read = True  # Even if it cannot be unpickled, since the caller is told.
        self._comm._unread.requests.discard(self)
        super()._settle()

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if self._is_read or is_finalizing():
            return
        whole, rejoins = self._comm._whole or self._comm, self._rejoins

        def abort_if(succeeded: bool) -> None:
            if succeeded and not whole._native.can_rejoin() and rejoins == whole._unread.rejoins:
                whole._native.abort(_LOST)

        with contextlib.suppress(Error):  # The call has failed, or this is a forked child.
            if not whole._unread.has_left:
                self._native.on_done(abort_if, False)
            elif rejoins == whole._unread.rejoins and self._native.wait(0):
                _logs.emit(logging.ERROR, _LOST)
