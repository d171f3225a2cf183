"""Wraps the few parts of PyTorch that show what its hooks do not. Each passes its call on unchanged."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
import torch.distributed.distributed_c10d as c10d

from rallypoint.torch._watch_ledger import Ledger, unhook

_Function = Callable[..., Any]
_ledger: Ledger | None = None


def connect(ledger: Ledger | None) -> None:
    """The groups that are made from now on go into `ledger`."""
    global _ledger  # noqa: PLW0603
    if ledger is not None:
        _install()
    _ledger = ledger


@functools.cache
def _install() -> None:
    group = dist.ProcessGroup
    _replace(c10d, "_register_process_group", _tap_registration)
    _replace(dist.Work, "wait", _tap_wait)
    _replace(group, "send", _tap_call, "send", "dstRank")
    _replace(group, "recv", _tap_call, "recv", "srcRank")
    _replace(group, "recv_anysource", _tap_call, "recv", None)
    _replace(group, "monitored_barrier", _tap_call, "monitored_barrier", None)
    _replace(group, "shutdown", _tap_shutdown)
    _replace(group, "abort", _tap_shutdown)
    _hide_from_compiler(Ledger.before_issue)
    _hide_from_compiler(Ledger.after_issue)


def _replace(owner: Any, name: str, tap: Callable[..., _Function], *details: Any) -> None:
    original = getattr(owner, name)
    wrapper = tap(original, *details)
    # pybind11 knows by this name that a call from C++ has come back to the method that made it.
    wrapper.__code__ = wrapper.__code__.replace(co_name=name)
    _hide_from_compiler(wrapper)
    setattr(owner, name, functools.update_wrapper(wrapper, original, updated=()))


def _hide_from_compiler(function: _Function) -> None:
    """As `torch.compiler.disable` does, which would take seconds to import the compiler."""
    frames = torch._C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))
    vars(function)["_torchdynamo_disable"] = True


def _record(method: _Function, *args: Any) -> Any:
    ledger = _ledger
    if ledger is not None and ledger.is_open:
        try:
            return method(ledger, *args)
        except Exception as error:
            ledger.give_up(error)
    return None


def _hide_frame(error: BaseException) -> None:
    """A traceback that ended in a wrapper would point at the wrong library."""
    error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next


def _tap_registration(register: _Function) -> _Function:
    def wrapper(name: str, process_group: Any) -> None:
        register(name, process_group)
        _record(Ledger.add_group, process_group)

    return wrapper


def _tap_shutdown(shutdown: _Function) -> _Function:
    def wrapper(self: Any) -> None:
        _record(Ledger.before_shutdown, self)
        with contextlib.suppress(RuntimeError):
            unhook(self)
        shutdown(self)

    return wrapper


def _tap_wait(wait: _Function) -> _Function:
    def wrapper(self: Any, *args: Any, **kwargs: Any) -> Any:
        call = _record(Ledger.begin_wait_for, self)
        try:
            result = wait(self, *args, **kwargs)
        except BaseException as error:
            _record(Ledger.end_wait, call, isinstance(error, RuntimeError), False)
            _hide_frame(error)
            raise
        _record(Ledger.end_wait, call, False, True)
        return result

    return wrapper


def _tap_call(method: _Function, name: str, peer_keyword: str | None) -> _Function:
    def begin(ledger: Ledger, process_group: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if name == "monitored_barrier":
            return ledger.begin_own_call(process_group, name, (), None)
        given = dict(zip(("tensors", peer_keyword or "tag"), args, strict=False)) | kwargs
        tensors, peer = given.get("tensors"), given.get(peer_keyword) if peer_keyword else -1
        is_valid = isinstance(tensors, list) and all(isinstance(each, torch.Tensor) for each in tensors)
        if is_valid and isinstance(peer, int) and -1 <= peer < process_group.size():
            return ledger.begin_own_call(process_group, name, tensors, peer)
        return None

    def wrapper(self: Any, *args: Any, **kwargs: Any) -> Any:
        call = _record(begin, self, args, kwargs)
        try:
            work = method(self, *args, **kwargs)
        except BaseException as error:
            if call is not None:
                _record(Ledger.end_own_call, call, None, True)
            _hide_frame(error)
            raise
        if call is not None:
            _record(Ledger.end_own_call, call, work, False)
        return work

    return wrapper
