"""What PyTorch gets when it asks for the backend "rallypoint"."""

import datetime
import os
import sys
from collections.abc import Mapping, Sequence
from types import FrameType
from typing import Any

import torch
import torch.distributed as dist
from torch._C import _distributed_c10d as c10d

from rallypoint._error import Error
from rallypoint.torch._errors import for_pytorch, unsupported
from rallypoint.torch._member import Member, join_group
from rallypoint.torch._methods import Methods
from rallypoint.torch._work import VERSION

_CPU = torch.device("cpu")


def create(options: Any, backend_options: object) -> object:
    """A dict in `pg_options` holds settings. Anything else there is meant for another device's backend."""
    try:
        if VERSION < (2, 7):
            raise unsupported(f"PyTorch {torch.__version__}", "install 2.7 or later")
        if getattr(options, "enable_reconfigure", False):
            raise unsupported("enable_reconfigure", "destroy the group and init again")
        backend = _backend_as_written()
        others = ",".join(part for part in backend.split(",") if part.rpartition(":")[2] != "rallypoint")
        if others and VERSION < (2, 16):
            remedy = "PyTorch would drop that backend; use 2.16 or later, or give it a group of its own with new_group"
            raise unsupported(f"a group that also has {others} on PyTorch {torch.__version__}", remedy)
        member = join_group(options, backend_options if isinstance(backend_options, Mapping) else {})
    except Error as error:
        raise for_pytorch(error) from None
    is_dispatched = VERSION >= (2, 16) and (":" in backend or _is_debugging())
    return Backend(member) if is_dispatched else ProcessGroup(member, options.store)


def _backend_as_written() -> str:
    """Such as "cpu:rallypoint,cuda:nccl". PyTorch does not tell a backend of the others in its group, so we look."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code.co_name != "_new_process_group_helper":
        frame = frame.f_back
    return "rallypoint" if frame is None else str(frame.f_locals["backend"]).lower()


def _is_debugging() -> bool:
    """Whether PyTorch has been asked for checks that it makes in its dispatcher."""
    return os.environ.get("TORCH_DIST_NAN_CHECK") == "1" or dist.get_debug_level() == dist.DebugLevel.DETAIL


class _Properties:
    _member: Member

    # PyTorch 2.14 crashes on reading one of these that is only inherited.
    supports_coalescing = supports_shrinking = supports_reconfigure = False
    supports_window = supports_abort_hooks = _supports_time_estimate = False
    supports_splitting = VERSION >= (2, 16)

    @property
    def options(self) -> Any:
        return c10d.Backend.Options("rallypoint", datetime.timedelta(seconds=self._member.timeout))

    def eager_connect_single_device(self, device: object) -> None:
        """A group opens its links in its first call."""

    def perform_nocolor_split(self, device: object) -> None:
        """Only a subgroup's members take part in making it."""


class Backend(Methods, _Properties, c10d.Backend):  # type: ignore[misc]
    """One device's part of a group, behind PyTorch's dispatcher. Possible from 2.14, and complete from 2.16."""

    def __init__(self, member: Member) -> None:
        c10d.Backend.__init__(self, member.rank, member.size)
        self._member = member

    def split(self, store: object, ranks: Sequence[int], options: Any) -> "Backend | None":
        """For `split_group`, which a device mesh prefers where the group's other backend has it."""
        if self._member.rank not in ranks:
            return None
        try:
            return Backend(self._member.subgroup(ranks, options.group_name, options._timeout.total_seconds()))
        except Error as error:
            raise for_pytorch(error) from None


class ProcessGroup(Methods, _Properties, dist.ProcessGroup):  # type: ignore[misc]
    """A group with no other backend. PyTorch's functions call it directly, which saves much of a short call's time."""

    def __init__(self, member: Member, store: object) -> None:
        if VERSION >= (2, 16):  # Older releases cannot give a subclass its store.
            dist.ProcessGroup.__init__(self, store, member.rank, member.size)
        else:
            dist.ProcessGroup.__init__(self, member.rank, member.size)
        self._member, self._store = member, store
        self._name = self._description = ""
        if VERSION >= (2, 14):  # C++ then expects a backend for each device that a group lists.
            self._backend = Backend(member)
            self._set_default_backend(self.BackendType.CUSTOM)
            self._register_backend(_CPU, self.BackendType.CUSTOM, self._backend)

    def get_group_store(self) -> object:
        return self._store

    def register_pre_hook(self, hook_id: int, hook: object) -> None:
        remedy = 'from PyTorch 2.16, name the backend "cpu:rallypoint", and calls will pass through them'
        raise for_pytorch(unsupported("a group's hooks under its plain name", remedy))

    register_post_hook = register_pre_hook

    # The base class keeps all these in its C++ backends, of which older releases let it have none.

    @property
    def _device_types(self) -> list[Any]:
        return [_CPU]

    def _get_backend(self, device: Any) -> object:
        if device.type != "cpu":
            raise for_pytorch(unsupported(f"the device {device}", "it has only the CPU"))
        return self

    def _set_group_name(self, name: str) -> None:
        self._name = name

    def _set_group_desc(self, description: str) -> None:
        self._description = description

    def getGroupName(self) -> str:
        return self._name

    def getGroupDesc(self) -> str:
        return self._description

    group_name, group_desc = property(getGroupName), property(getGroupDesc)
