"""What is known of a watched rank's groups and calls. Nothing here keeps a group or a GPU's tensors alive."""

import collections
import threading
import time
import weakref
from typing import Any

import torch.distributed.distributed_c10d as c10d

STALL_SECONDS = 0.25
# The host runs ahead of a GPU by about as many launches.
_CALLS_KEPT = 1024


class Call:
    """A collective, which has a number, or a message, which has a peer."""

    number = 0
    peer: int | None = None  # Its rank in the group, or -1 for any.
    # It completes with the call. PyTorch has none for some calls, and then only a thread that waits shows their end.
    future: Any = None
    is_forgotten = False
    has_succeeded = False  # Known only where Python has waited for it.

    def __init__(self, group: "Group", name: str, tensors: Any = ()) -> None:
        self.group = group
        self.name = name
        self.thread = threading.get_ident()
        self.since = time.monotonic()
        first = tensors[0] if tensors else None
        self.size = None if first is None else (first.numel(), first.dtype)
        self.is_on_device = group.runs_on_device(first)

    def data(self) -> str:
        return f"{self.size[0]} {str(self.size[1]).removeprefix('torch.')}" if self.size else ""

    def forget(self) -> None:
        self.is_forgotten, self.future = True, None

    def note_end(self) -> None:
        self.group.ended = max(self.group.ended, self.number)
        self.forget()


class Group:
    """The program's threads write to it and the reporter's reads it, with no lock that could hold the program up."""

    def __init__(self, process_group: Any, is_default: bool) -> None:
        self.process_group = weakref.ref(process_group)
        self.is_default = is_default
        # PyTorch's name is unique and the same on all members, but only a number or a hash.
        name, purpose = process_group.group_name[:8], process_group.group_desc
        self.name = name if purpose in ("", "undefined") else f"{name}: {purpose}"
        self.backends: dict[str, str] = {}
        self.ranks: list[int] = []
        # The numbers of the last collectives to be issued and to end. One that has ended speaks for all before it.
        self.count = self.ended = 0
        self.collectives: collections.deque[Call] = collections.deque(maxlen=_CALLS_KEPT)
        # Only those on a device. A message on the host is followed only while a thread waits for it.
        self.messages: collections.deque[Call] = collections.deque(maxlen=_CALLS_KEPT)
        # Without hooks: how much of PyTorch's sequence number is not collectives, or None while that is changing.
        self.uncounted: int | None = 0

    def if_alive(self) -> Any:
        """The process group, unless it has been destroyed."""
        process_group = self.process_group()
        return process_group if process_group in c10d._world.pg_names else None

    def look_up(self) -> None:
        """PyTorch records its ranks and backends a moment after it has registered a group."""
        if not self.ranks and (group_rank_of := c10d._world.pg_group_ranks.get(self.process_group())):
            configuration = c10d._world.pg_backend_config.get(self.process_group(), "")
            self.backends = dict(entry.partition(":")[::2] for entry in configuration.split(","))
            self.ranks = sorted(group_rank_of, key=group_rank_of.__getitem__)

    def runs_on_device(self, tensor: Any) -> bool:
        """Whether the call ends on a stream, so that no thread need wait for it."""
        if tensor is None:
            return "cpu" not in self.backends
        return not tensor.is_cpu and self.backends.get(tensor.device.type) != "gloo"

    def add(self, call: Call) -> None:
        self.count = call.number
        # Gloo's future holds the call's tensors.
        if self.collectives and not (last := self.collectives[-1]).is_on_device:
            future = last.future
            if future is not None and future.done():
                last.note_end()
        self.collectives.append(call)
