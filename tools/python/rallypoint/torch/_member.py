"""This process's membership of one PyTorch group, from its forming to its end."""

from __future__ import annotations

import datetime
import logging
import sys
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from rallypoint import _core, _endings, _logs
from rallypoint._calls import unchanged
from rallypoint._communicator import Communicator
from rallypoint._error import Error, invalid, is_clean_exit
from rallypoint.torch._errors import DistBackendError, for_pytorch
from rallypoint.torch._forming import form_group
from rallypoint.torch._tensors import Staging, Tensor
from rallypoint.torch._work import Work


class Step(NamedTuple):
    """One call of the library's. `values` are its arguments before the timeout."""

    call: Callable[..., Any]
    values: tuple[object, ...]
    staging: Staging


# The default group, if it is ours. Other groups are then its subgroups.
_default: Member | None = None
# Whole groups that were destroyed while an exception was being handled, and are still open.
_undecided: weakref.WeakSet[Communicator] = weakref.WeakSet()


class Member:
    def __init__(self, options: Any, settings: Mapping[str, object]) -> None:
        """`options` are PyTorch's for a backend."""
        global _default  # noqa: PLW0603
        self.timeout: float = options.timeout.total_seconds()
        self.calls = 0
        self._comm: Communicator | None = None
        self._has_raised = False
        ranks = options.global_ranks_in_group
        self._whole = _default if ranks else None
        self._note = ""
        if self._whole is not None:
            if settings:
                raise invalid("a subgroup has the settings of the default group; give them to init_process_group")
            self._comm = self._whole._open().subgroup(ranks, options.group_id)
        elif ranks:
            if ranks != list(range(len(ranks))):
                self._note = f" (ranks count within the group of global ranks {', '.join(map(str, ranks))})"
            self._comm = self._form(options, settings)
        else:
            for comm in list(_undecided):
                self._leave(comm)
            self._comm, _default = self._form(options, settings), self
        self.native: _core.Communicator | None = self._comm._native

    def _form(self, options: Any, settings: Mapping[str, object]) -> Communicator:
        try:
            return form_group(options, settings)
        except Error as error:
            raise for_pytorch(error, self._note) from None

    def _open(self) -> Communicator:
        if self._comm is None:
            raise invalid("this process group has been destroyed")
        return self._comm

    def run(self, options: Any, outputs: Sequence[Tensor], plan: Callable[..., list[Step]], *arguments: Any) -> Work:
        """Runs the steps of `plan`: to their end if PyTorch's `options` say that the caller waits, else as requests.

        A plan checks all its arguments before any step starts, so that a refused call leaves the group usable.
        """
        async_op = getattr(options, "asyncOp", True)
        timeout = self.timeout_from(getattr(options, "timeout", None))
        try:
            comm = self._open()
            steps = plan(comm._native, *arguments)
            started = [comm._perform(call, (*values, timeout), [held], unchanged, async_op) for call, values, held in steps]
        except Error as error:
            raise self.raised(error) from None
        self.calls += len(steps)
        return Work(self, started if async_op else [], outputs)

    def timeout_from(self, limit: datetime.timedelta | None) -> float:
        """PyTorch leaves a call's own limit negative."""
        return self.timeout if limit is None or limit.days < 0 else limit.total_seconds()

    def raised(self, error: Error) -> DistBackendError:
        """What to raise to the program for an error of the library's."""
        if error.code not in ("invalid_argument", "unsupported"):
            (self._whole or self)._has_raised = True
        return for_pytorch(error, self._note)

    def abort(self) -> None:
        if self._comm is not None:
            (self._whole or self)._has_raised = True
            self._comm.abort("its process group was aborted")
        self.end()

    def end(self) -> None:
        """It never raises, since PyTorch would then keep the group and refuse another init."""
        global _default  # noqa: PLW0603
        comm, self._comm, self.native = self._comm, None, None
        if _default is self:
            _default = None
        if comm is None:
            return
        exception = sys.exc_info()[1]
        if exception is None or is_clean_exit(exception) or (self._whole or self)._has_raised:
            self._leave(comm)
            return
        # In a `finally`, the exception may yet end the program, and the others should then be told of it. In an
        # `except`, the program may go on, and the job has not failed. Only what happens next can tell which.
        _endings.keep_open_during(exception, comm)
        if self._whole is None:
            _undecided.add(comm)

    def _leave(self, comm: Communicator) -> None:
        _undecided.discard(comm)
        try:
            comm.leave()
        except Error as error:
            if not (self._whole or self)._has_raised:
                _logs.emit(logging.ERROR, str(self.raised(error)))
            if self._whole is None and error.code != "invalid_argument":
                _endings.note_end(comm)
