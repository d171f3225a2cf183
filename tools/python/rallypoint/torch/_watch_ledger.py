"""Records a watched rank's calls as PyTorch makes them.

From PyTorch 2.14, hooks see every collective issued, those from C++ included. Before that, Gloo's sequence numbers at
least count them. The taps add what neither shows: messages, and which call a thread is waiting for.
"""

import atexit
import contextlib
import functools
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

from rallypoint.torch import _watch_nccl
from rallypoint.torch._watch_calls import STALL_SECONDS, Call, Group

HAS_HOOKS = hasattr(dist.ProcessGroup, "register_pre_hook")
_HOOK_ID = int.from_bytes(b"rally", "big")
# The forms of a collective share its name, since ranks may mix them. The first that fits counts.
_FAMILIES = {
    "ALLREDUCE": "all_reduce",
    "ALLGATHER": "all_gather",
    "ALLTOALL": "all_to_all",
    "REDUCE_SCATTER": "reduce_scatter",
    **{name.upper(): name for name in ("reduce", "broadcast", "barrier", "scatter", "gather")},
}
# A program that catches an error and then gives up does so within this time.
_SECONDS_TO_GIVE_UP = 1.0

_hooked: weakref.WeakSet[Any] = weakref.WeakSet()


class Wait(NamedTuple):
    call: Call | None  # None for work that is of no call in particular.
    since: float


@functools.cache
def _collective_names() -> dict[Any, str]:
    operations = torch._C._distributed_c10d.HookOpName.__members__
    families = reversed(_FAMILIES.items())
    return {value: name for start, name in families for key, value in operations.items() if key.startswith(start)}


class Ledger:
    """The methods that PyTorch's calls pass through never raise: after a fault, nothing more is recorded."""

    def __init__(self, on_fatal_error: Callable[[str], None]) -> None:
        self.on_fatal_error = on_fatal_error
        self.is_open = True
        self.fault: Exception | None = None
        self.has_had_a_group = False
        self.groups: list[Group] = []
        # Each by thread. PyTorch skips the second hook of a call that it rejects, which then stays in `issuing`.
        self.issuing: dict[int, Call] = {}
        self.waits: dict[int, Wait] = {}
        # What was last issued or waited for.
        self.latest: Call | None = None
        self._failed_at: float | None = None
        self._group_of: weakref.WeakKeyDictionary[Any, Group] = weakref.WeakKeyDictionary()
        self._call_of: weakref.WeakKeyDictionary[Any, Call] = weakref.WeakKeyDictionary()
        # A hook's Work becomes the caller's only if it lives until the call returns.
        self._newest_work: tuple[Any, Call] | None = None
        self._lacking: set[tuple[object, ...]] = set()

    def has_just_failed(self) -> bool:
        failed_at = self._failed_at
        return failed_at is not None and time.monotonic() - failed_at < _SECONDS_TO_GIVE_UP

    def give_up(self, error: Exception) -> None:
        self.fault = self.fault or error
        self.close()

    def close(self) -> None:
        self.is_open = False
        self._newest_work = None
        for group in self.groups:
            for call in (*group.collectives.copy(), *group.messages.copy()):
                call.forget()

    def add_group(self, process_group: Any) -> None:
        self.has_had_a_group = True
        # A backend that is written as a subclass passes no hook.
        if process_group.size() == 1 or type(process_group) is not dist.ProcessGroup:
            return
        self._group_of[process_group] = group = Group(process_group, is_default=not dist.is_initialized())
        self.groups.append(group)
        if HAS_HOOKS:
            _hooked.add(process_group)
            process_group.register_pre_hook(_HOOK_ID, functools.partial(self.before_issue, group))
            process_group.register_post_hook(_HOOK_ID, self.after_issue)
            _watch_nccl.on_teardown(process_group, _HOOK_ID, self._before_teardown)

    def before_issue(self, group: Group, operation: Any) -> None:
        try:
            if self.is_open and (name := _collective_names().get(operation.name)):
                group.look_up()
                call = Call(group, name, operation.input_tensors or operation.output_tensors)
                call.number = group.count + 1
                self.issuing[call.thread] = self.latest = call
            else:
                self.issuing.pop(threading.get_ident(), None)
        except Exception as error:
            self.give_up(error)

    def after_issue(self, operation: Any) -> None:
        try:
            if call := self.issuing.get(threading.get_ident()):
                self._follow(call, operation.work)
                call.group.add(call)
                del self.issuing[call.thread]
        except Exception as error:
            self.give_up(error)

    def begin_own_call(self, process_group: Any, name: str, tensors: Any, peer: int | None) -> Call | None:
        """For a call that no hook describes. NCCL connects inside it, and a monitored barrier does all its waiting."""
        group = self._group_of.get(process_group)
        if group is None:
            return None
        group.look_up()
        if not (HAS_HOOKS or _is_counted(group)):
            return None
        self.count_by_sequence(group)
        call = Call(group, name, tensors)
        call.peer = peer
        group.uncounted = None
        if peer is None:
            call.number = group.count + 1
            group.add(call)
        self.begin_wait(call)
        return call

    def end_own_call(self, call: Call, work: Any, has_raised: bool) -> None:
        group = call.group
        self.end_wait(call, has_failed=False, has_succeeded=call.peer is None and not has_raised)
        if not HAS_HOOKS and (process_group := group.if_alive()) is not None:
            group.uncounted = process_group._get_sequence_number_for_group() - group.count
        if call.is_on_device and not has_raised:
            self._follow(call, work)
            group.messages.append(call)
        elif work is not None:
            self._call_of[work] = call

    def begin_wait_for(self, work: Any) -> Call | None:
        newest = self._newest_work
        if newest is not None and newest[0] is work:
            self._newest_work = None
        call = self._call_of.get(work)
        self.begin_wait(call)
        return call

    def begin_wait(self, call: Call | None) -> None:
        self.waits[threading.get_ident()] = Wait(call, time.monotonic())
        self.latest = call or self.latest

    def end_wait(self, call: Call | None, has_failed: bool, has_succeeded: bool) -> None:
        self.waits.pop(threading.get_ident(), None)
        self._failed_at = time.monotonic() if has_failed else None
        if call is not None and has_succeeded:
            call.has_succeeded = True
            call.note_end()

    def count_by_sequence(self, group: Group) -> None:
        """Without hooks, a collective has no name, and any thread may have made it."""
        if HAS_HOOKS or not _is_counted(group) or (process_group := group.if_alive()) is None:
            return
        uncounted = group.uncounted
        sequence = process_group._get_sequence_number_for_group()
        if uncounted is not None and uncounted == group.uncounted and sequence - uncounted > group.count:
            call = Call(group, "collective")
            call.number, call.thread = sequence - uncounted, threading.main_thread().ident or 0
            group.add(call)
            self.latest = call

    def before_shutdown(self, process_group: Any) -> None:
        if group := self._group_of.get(process_group):
            group.look_up()
            self.count_by_sequence(group)

    def release_work(self) -> None:
        """Nobody in Python has waited for it, and it holds tensors and connections."""
        newest = self._newest_work
        if newest is not None and time.monotonic() - newest[1].since >= STALL_SECONDS:
            self._newest_work = None

    def _follow(self, call: Call, work: Any) -> None:
        if call.is_on_device and _watch_nccl.is_capturing():
            call.forget()
        elif work is not None and not (call.is_on_device and _watch_nccl.is_coalescing()):
            call.future = self._future_of(call, work)
            if not call.is_on_device:
                self._call_of[work] = call
                self._newest_work = work, call

    def _future_of(self, call: Call, work: Any) -> Any:
        """NCCL's `get_future` completes before its call does, and another backend's may do more than tell."""
        is_gloo = not call.is_on_device and call.group.backends.get("cpu") == "gloo"
        for getter in ("get_future_result", "get_future") if is_gloo else ("get_future_result",):
            if (kind := (getter, call.name, call.is_on_device, is_gloo)) not in self._lacking:
                with contextlib.suppress(RuntimeError):
                    return getattr(work, getter)()
                self._lacking.add(kind)
        return None

    def _before_teardown(self) -> None:
        with contextlib.suppress(Exception):
            calls = [call for group in self.groups for call in (*group.collectives.copy(), *group.messages.copy())]
            if any(call.future is not None and not _watch_nccl.has_succeeded(call.future) for call in calls):
                self.on_fatal_error(_watch_nccl.FATAL_ERROR)


def unhook(process_group: Any) -> None:
    """PyTorch may free a group after the interpreter has gone, and a Python hook would then crash the process."""
    if process_group in _hooked:
        _hooked.discard(process_group)
        process_group.unregister_pre_hook(_HOOK_ID)
        process_group.unregister_post_hook(_HOOK_ID)
        _watch_nccl.forget_teardown(process_group, _HOOK_ID)


@atexit.register
def _unhook_all() -> None:
    for process_group in list(_hooked):
        unhook(process_group)


def _is_counted(group: Group) -> bool:
    """What NCCL counts differs between releases."""
    return set(group.backends.values()) == {"gloo"}
