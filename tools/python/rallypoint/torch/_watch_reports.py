"""Tells the tracker where a watched rank stands in each group, and which of its calls have stalled.

A call has stalled only if the rank is held up by it. One that runs in the background while its thread is elsewhere
must not count, or a rank that hangs would pass for one that waits.
"""

import collections
import functools
import gc
import sys
import time
from collections.abc import Callable
from types import FrameType
from typing import Any

from rallypoint import _core
from rallypoint.torch import _watch_errors, _watch_nccl
from rallypoint.torch._watch_calls import STALL_SECONDS, Call, Group
from rallypoint.torch._watch_ledger import Ledger

# From these modules, PyTorch waits for collectives in C++.
_WAITING_MODULES = ("torch.autograd", "torch.nn.parallel", "torch.distributed.utils", "torch.futures", "torch._ops")
# A function that uses these waits for its work without `Work.wait`.
_WAITING_NAMES = {"get_future", "is_completed"}
# A slower rank may still be in a destroyed group's last call, and the tracker then asks whether this one has made it.
_DESTROYED_GROUPS_KEPT = 64


class Reporter:
    def __init__(self, watcher: _core.Watcher, ledger: Ledger) -> None:
        self.has_reported_failure = False
        self._watcher = watcher
        self._ledger = ledger
        self._has_watchdog = False
        self._ids: dict[Group, int] = {}
        self._noted: dict[Group, tuple[Call, bool, bool]] = {}
        self._destroyed: collections.deque[Group] = collections.deque()
        # The last calls to stall, and the ledger's latest call at the time.
        self._held: tuple[list[Call], Call | None] = [], None

    def report(self, is_failing: bool) -> None:
        """With `is_failing`, the calls that have failed count as stalled."""
        self.has_reported_failure |= is_failing
        ledger = self._ledger
        groups = [group for group in ledger.groups.copy() if self._know(group)]
        ledger.release_work()
        for group in groups:
            ledger.count_by_sequence(group)
        unfinished = {group: self._unfinished(group) for group in groups}
        stalled = self._stalled([call for calls in unfinished.values() for call in calls]) if ledger.is_open else []
        if stalled:
            self._held = stalled, ledger.latest
        if ledger.is_open and (is_failing or not stalled):
            stalled = self._failed(is_failing) or stalled
        for group in groups:
            self._note_collective(group, unfinished[group], [call for call in stalled if call.group is group])
        self._watcher.note_messages([self._describe(call) for call in stalled if call.peer is not None])
        self._drop_old_groups(groups)

    def _know(self, group: Group) -> bool:
        group.look_up()
        if group not in self._ids and group.ranks:
            self._ids[group] = 0 if group.is_default else self._watcher.add_group(group.ranks, group.name)
            if not self._has_watchdog and _watch_nccl.has_watchdog(group):
                self._has_watchdog = True
                self._watcher.note_watchdog()
        elif group not in self._ids and group.process_group() is None:
            self._ledger.groups.remove(group)
        return group in self._ids

    def _unfinished(self, group: Group) -> list[Call]:
        """Those known to be so."""
        backlog = functools.cache(lambda: _watch_nccl.backlog(group))
        running: list[Call] = []
        for calls in (group.collectives, group.messages):
            newest_first = reversed(calls.copy())
            for newer_calls, call in enumerate(each for each in newest_first if not each.is_forgotten):
                if 0 < call.number <= group.ended:
                    call.forget()
                elif (future := call.future) is not None:
                    running += [call] if self._is_running(call, future) else []
                elif call.is_on_device and newer_calls < (backlog() or 0):
                    running.append(call)
                elif call.is_on_device and backlog() is not None:
                    call.note_end()
                elif call.is_on_device or call is not self._ledger.latest:
                    call.forget()
        return running

    def _is_running(self, call: Call, future: Any) -> bool:
        if not future.done():
            return True
        if call.is_on_device and not _watch_nccl.has_succeeded(future) and _watch_nccl.are_errors_fatal():
            self._ledger.on_fatal_error(_watch_nccl.FATAL_ERROR)
            return True
        call.note_end()
        return False

    def _stalled(self, unfinished: list[Call]) -> list[Call]:
        ledger = self._ledger
        long_ago = time.monotonic() - STALL_SECONDS
        waits = ledger.waits.copy()
        frames = functools.cache(lambda: _of_all_threads(sys._current_frames))

        def holds_up_its_thread(call: Call) -> bool:
            if wait := waits.get(call.thread):
                return wait.call is None and wait.since <= long_ago
            return _is_waiting(frames().get(call.thread))

        stalled = [wait.call for wait in waits.values() if wait.call is not None and wait.since <= long_ago]
        latest = ledger.latest
        # Its end cannot be seen, so it counts as running while its thread waits for something.
        if latest and latest.number and latest.future is None and not (latest.is_forgotten or latest.is_on_device):
            unfinished = [*unfinished, latest]
        for call in unfinished:
            if call.since <= long_ago and (call.is_on_device or holds_up_its_thread(call)):
                stalled.append(call)
        for thread, call in ledger.issuing.copy().items():
            if call.since <= long_ago and _is_issuing(frames().get(thread)):
                stalled.append(call)
        return [call for call in dict.fromkeys(stalled) if call.group in self._ids]

    def _failed(self, is_failing: bool) -> list[Call]:
        """A rank that cleans up after a timeout is still the victim, while others time out on it in turn."""
        held, latest = self._held
        if latest is not self._ledger.latest:
            held = []
        if is_failing and not held and self._ledger.latest is not None:
            held = [self._ledger.latest]
        failed = [call for call in held if not call.has_succeeded and call.group in self._ids]
        return failed if is_failing or (failed and _is_handling_an_error()) else []

    def _note_collective(self, group: Group, unfinished: list[Call], stalled: list[Call]) -> None:
        """The oldest that holds the rank up, or else the last: nobody may think that it has yet to make that one."""
        stalled = [call for call in stalled if call.number]
        if not stalled and not group.collectives:
            return
        call = min(stalled, key=lambda each: each.number) if stalled else group.collectives[-1]
        state = call, bool(stalled) or call in unfinished, bool(stalled)
        if self._noted.get(group) != state:
            self._noted[group] = state
            self._watcher.note_call(self._ids[group], call.number, call.name, call.data(), *state[1:])

    def _describe(self, message: Call) -> tuple[int, bool, int, str]:
        peer = -1 if message.peer in (None, -1) else message.group.ranks[message.peer or 0]
        return self._ids[message.group], message.name == "send", peer, message.data()

    def _drop_old_groups(self, groups: list[Group]) -> None:
        self._destroyed += (
            group for group in groups if not group.is_default and group not in self._destroyed and not group.if_alive()
        )
        while len(self._destroyed) > _DESTROYED_GROUPS_KEPT:
            group = self._destroyed.popleft()
            self._ledger.groups.remove(group)
            self._noted.pop(group, None)
            self._watcher.drop_group(self._ids.pop(group))


def _module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _is_waiting(frame: FrameType | None) -> bool:
    if frame is None:
        return False
    return _module_of(frame).startswith(_WAITING_MODULES) or not _WAITING_NAMES.isdisjoint(frame.f_code.co_names)


def _is_issuing(frame: FrameType | None) -> bool:
    """NCCL connects inside a group's first call. Autograd's own threads make calls with no frame at all."""
    return frame is None or _module_of(frame).startswith(("torch.distributed", *_WAITING_MODULES))


def _is_handling_an_error() -> bool:
    handled = _of_all_threads(sys._current_exceptions).values()
    return any(_watch_errors.is_from_communication(each[1] if isinstance(each, tuple) else each) for each in handled)


def _of_all_threads(read: Callable[[], dict[int, Any]]) -> dict[int, Any]:
    """Before Python 3.12, a collection can start in there while the list of threads is locked, and deadlock."""
    if sys.version_info >= (3, 12) or not gc.isenabled():
        return read()
    gc.disable()
    try:
        return read()
    finally:
        gc.enable()
