"""Messages between two ranks."""

from __future__ import annotations

import pickle
from typing import TYPE_CHECKING, Any, overload

from rallypoint import _objects
from rallypoint._arrays import PLAIN_CLASSES
from rallypoint._calls import Calls, name_bad_argument, unchanged
from rallypoint._operands import Operand
from rallypoint._pickles import to_pickle
from rallypoint._request import ObjectRequest

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from rallypoint._calls import Blocking, Started
    from rallypoint._request import Request


class Messages(Calls):
    @overload
    def send(self, data: Any, /, to: int, tag: int = ..., **options: Unpack[Blocking]) -> None: ...
    @overload
    def send(self, data: Any, /, to: int, tag: int = ..., **options: Unpack[Started]) -> Request[None]: ...
    def send(
        self,
        data: Any,
        /,
        to: int,
        tag: int = 0,
        *,
        label: str = "",
        timeout: float | None = None,
        async_op: bool = False,
    ) -> Any:
        """Sends an array to rank `to`. Up to 64 KiB are usually copied; a larger one waits for the receive."""
        try:
            if type(data) in PLAIN_CLASSES and not async_op and self._native.try_send(data, to, tag, label, timeout):
                return None
        except TypeError:
            name_bad_argument()
            raise
        array = Operand(data)
        return self._perform(self._native.send, (array.view, to, tag, label, timeout), [array], unchanged, async_op)

    @overload
    def recv(self, buffer: Any, /, source: int | None = ..., tag: int = ..., **options: Unpack[Blocking]) -> int: ...
    @overload
    def recv(
        self, buffer: Any, /, source: int | None = ..., tag: int = ..., **options: Unpack[Started]
    ) -> Request[int]: ...
    def recv(
        self,
        buffer: Any,
        /,
        source: int | None = None,
        tag: int = 0,
        *,
        label: str = "",
        timeout: float | None = None,
        async_op: bool = False,
    ) -> Any:
        """Fills `buffer` with the oldest message with this tag from `source`, or from any rank. Returns the sender."""
        kind = type(buffer)
        if kind in PLAIN_CLASSES and not async_op:
            try:
                sender = self._native.try_recv(buffer, PLAIN_CLASSES[kind], source, tag, label, timeout)
            except TypeError:
                name_bad_argument()
                raise
            if sender is not None:
                return sender
        array = Operand(buffer, written=True)
        return self._perform(self._native.recv, (array.view, source, tag, label, timeout), [array], unchanged, async_op)

    @overload
    def sendrecv(
        self, data: Any, /, to: int, buffer: Any, source: int | None, tag: int = ..., **options: Unpack[Blocking]
    ) -> int: ...
    @overload
    def sendrecv(
        self, data: Any, /, to: int, buffer: Any, source: int | None, tag: int = ..., **options: Unpack[Started]
    ) -> Request[int]: ...
    def sendrecv(
        self,
        data: Any,
        /,
        to: int,
        buffer: Any,
        source: int | None,
        tag: int = 0,
        *,
        label: str = "",
        timeout: float | None = None,
        async_op: bool = False,
    ) -> Any:
        """`send` and `recv` at once, so that ranks in a ring cannot block each other. Returns the sender."""
        kind = type(buffer)
        if kind in PLAIN_CLASSES and type(data) in PLAIN_CLASSES and not async_op:
            try:
                sender = self._native.try_sendrecv(data, to, buffer, PLAIN_CLASSES[kind], source, tag, label, timeout)
            except TypeError:
                name_bad_argument()
                raise
            if sender is not None:
                return sender
        sent, received = Operand(data), Operand(buffer, written=True)
        values = sent.view, to, received.view, source, tag, label, timeout
        return self._perform(self._native.sendrecv, values, [sent, received], unchanged, async_op)

    @overload
    def send_object(self, value: object, /, to: int, tag: int = ..., **options: Unpack[Blocking]) -> None: ...
    @overload
    def send_object(self, value: object, /, to: int, tag: int = ..., **options: Unpack[Started]) -> Request[None]: ...
    def send_object(
        self,
        value: object,
        /,
        to: int,
        tag: int = 0,
        *,
        label: str = "",
        timeout: float | None = None,
        async_op: bool = False,
    ) -> Any:
        """Sends a pickle of `value`, as it is now, in one message."""
        values = _objects.view_of(to_pickle(value)), to, tag, label, timeout
        return self._perform(self._native.send, values, (), unchanged, async_op)

    def recv_object(
        self,
        source: int | None = None,
        tag: int = 0,
        *,
        with_source: bool = False,
        label: str = "",
        timeout: float | None = None,
        async_op: bool = False,
    ) -> Any:
        """The value of a `send_object` from `source`, or from any rank. `with_source` gives `(value, sender)`.

        A request that takes a message and is dropped without giving out its value aborts the job.
        """

        def finish(message: tuple[bytes, int]) -> Any:
            value = pickle.loads(message[0])
            return (value, message[1]) if with_source else value

        values = _objects.TYPE, source, tag, label, timeout
        return self._perform(self._native.recv_bytes, values, (), finish, async_op, ObjectRequest)
