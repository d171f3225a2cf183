"""What PyTorch gets when it asks for the backend "rallypoint"."""

import sys
from collections.abc import Mapping
from types import FrameType
from typing import Any

import torch
import torch.distributed as dist
from torch._C import _distributed_c10d as c10d

from rallypoint._error import Error
from rallypoint.torch._errors import for_pytorch, unsupported
from rallypoint.torch._member import Member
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
        others = _other_backends()
        if others and VERSION < (2, 16):
            remedy = "PyTorch would drop that backend; use 2.16 or later, or give it a group of its own with new_group"
            raise unsupported(f"a group that also has {others} on PyTorch {torch.__version__}", remedy)
        member = Member(options, backend_options if isinstance(backend_options, Mapping) else {})
    except Error as error:
        raise for_pytorch(error) from None
    import os
    return (Backend if others or os.environ.get("FACE") else ProcessGroup)(member, options)


def _other_backends() -> str:
    """Such as "cuda:nccl". PyTorch does not tell a backend of the others in its group, so this asks the caller's frame."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code.co_name != "_new_process_group_helper":
        frame = frame.f_back
    chosen = {} if frame is None else frame.f_locals["backend_config"].get_device_backend_map()
    return ",".join(f"{device}:{name}" for device, name in chosen.items() if name != "rallypoint")


class _Abilities:
    # PyTorch 2.14 crashes on reading one of these that is only inherited.
    supports_coalescing = supports_splitting = supports_shrinking = supports_reconfigure = False
    supports_window = supports_abort_hooks = _supports_time_estimate = False


class Backend(Methods, _Abilities, c10d.Backend):  # type: ignore[misc]
    """One device's part of a group. Python can make one from PyTorch 2.14, and it works in full from 2.16."""

    def __init__(self, member: Member, options: Any) -> None:
        c10d.Backend.__init__(self, options.group_rank, options.group_size)
        self._member = member


class ProcessGroup(Methods, _Abilities, dist.ProcessGroup):  # type: ignore[misc]
    """A group with no other backend. PyTorch's functions call it directly, which saves most of a short call's time."""

    def __init__(self, member: Member, options: Any) -> None:
        dist.ProcessGroup.__init__(self, options.group_rank, options.group_size)
        self._member = member
        self._name = self._description = ""
        if VERSION >= (2, 14):  # C++ then expects a backend for each device that a group lists.
            self._backend = Backend(member, options)
            self._set_default_backend(self.BackendType.CUSTOM)
            self._register_backend(_CPU, self.BackendType.CUSTOM, self._backend)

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
