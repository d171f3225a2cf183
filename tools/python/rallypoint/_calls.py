"""What all of a communicator's calls share: each blocks or gives a request, and keeps its arrays for long enough."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypedDict

from rallypoint import _core
from rallypoint._error import Error
from rallypoint._operands import ArraysInFlight
from rallypoint._request import Request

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

    def _perform(
        self,
        call: Callable[..., Any],
        values: tuple[object, ...],
        arguments: Sequence[Argument],
        finish: Callable[[Any], Any],
        async_op: bool,
    ) -> Any:
        """Gives `finish(call(*values))`, or a request for it. `values` are the native forms of `arguments`."""
        if async_op:
            return Request(self, call(*values, (self, values, arguments)), arguments, finish)
        try:
            outcome = call(*values, None)
        except Error as error:
            for argument in arguments:
                argument.explain(error)
            raise
        finally:
            if arguments and arguments[0].is_on_device:
                self._in_flight.hold((values, arguments, finish), *self._native.stats()[-2:])
        for argument in arguments:
            argument.commit()
        return finish(outcome)

    def _may_recover_from(self, exception: BaseException) -> bool:
        return isinstance(exception, Error) and (self._whole or self)._native.can_recover_from(exception.code)


def unchanged(outcome: Any) -> Any:
    return outcome
