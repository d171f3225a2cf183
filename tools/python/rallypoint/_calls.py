"""What all of a communicator's calls share: each blocks or gives a request, and keeps its arrays for long enough."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from types import FrameType
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypedDict

from rallypoint import _core
from rallypoint._error import Error, expect_integer, expect_op, expect_seconds, expect_text
from rallypoint._operands import ArraysInFlight
from rallypoint._request import Request, Unread

if TYPE_CHECKING:

    class Options(TypedDict, total=False):
        label: str
        timeout: float | None

    class Blocking(Options, total=False):
        async_op: Literal[False]

    class Started(Options):
        async_op: Literal[True]


class Argument(Protocol):
    """Data of the caller's, made ready for the library."""

    @property
    def is_on_device(self) -> bool: ...
    @property
    def writes_back(self) -> bool:
        """Whether `commit` changes something that the caller can see without waiting."""

    def commit(self) -> None:
        """After success."""

    def explain(self, error: Error) -> None:
        """After a failure: may add to the error, or raise a better one."""


class Calls:
    def __init__(self, native: _core.Communicator, whole: Calls | None = None) -> None:
        self._native = native
        self._in_flight = ArraysInFlight()
        self._whole = whole  # Dropping the whole group would end its subgroups.
        self._unread: Unread = Unread() if whole is None else whole._unread

    def _perform(
        self,
        call: Callable[..., Any],
        values: tuple[object, ...],
        arguments: Sequence[Argument],
        finish: Callable[[Any], Any],
        async_op: bool,
        request: type[Request[Any]] = Request,
    ) -> Any:
        """Gives `finish(call(*values))`, or a request for it. `values` are the native forms of `arguments`."""
        if async_op:
            try:
                return request(self, call(*values, (self, values, arguments)), arguments, finish)
            except TypeError:
                name_bad_argument()
                raise
        try:
            outcome = call(*values, None)
        except Error as error:
            for argument in arguments:
                argument.explain(error)
            raise
        except TypeError:
            name_bad_argument()
            raise
        finally:
            if arguments and arguments[0].is_on_device:
                self._in_flight.hold((values, arguments, finish), *self._native.stats()[-2:])
        for argument in arguments:
            argument.commit()
        return finish(outcome)

    def _may_recover_from(self, exception: BaseException) -> bool:
        return isinstance(exception, Error) and (self._whole or self)._native.can_recover_from(exception.code)


_CHECKS: dict[str, Callable[[str, Any], object]] = {
    **dict.fromkeys(("to", "tag", "root", "device"), expect_integer),
    "source": lambda name, value: value is None or expect_integer(name, value),
    "op": expect_op,
    "label": expect_text,
    "timeout": expect_seconds,
}


def name_bad_argument() -> None:
    """After a native call's `TypeError`: raises for the argument of the caller's that has the wrong type, if one has.

    The arguments are read from the public method's frame, so that a correct call pays nothing for these checks.
    """
    frame: FrameType | None = sys._getframe(1)
    while frame and (frame.f_code.co_name.startswith("_") or not isinstance(frame.f_locals.get("self"), Calls)):
        frame = frame.f_back
    if frame:
        for name in frame.f_code.co_varnames[: frame.f_code.co_argcount + frame.f_code.co_kwonlyargcount]:
            if name in _CHECKS:
                _CHECKS[name](name, frame.f_locals[name])


def unchanged(outcome: Any) -> Any:
    return outcome
