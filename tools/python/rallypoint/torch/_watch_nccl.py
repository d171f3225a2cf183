"""What differs on a GPU: a call ends on its stream, long after it has returned, and a failed one ends the process.

Nothing here asks CUDA about a call. From another thread, that would spoil a graph that is being captured.
"""

import json
import os
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed.distributed_c10d as c10d

from rallypoint.torch._watch_calls import Group

FATAL_ERROR = "a call on the GPU has failed or timed out, and PyTorch is ending the process"


def is_capturing() -> bool:
    """A captured call does not run now, and its replays pass no hook."""
    return bool(torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing())


def is_coalescing() -> bool:
    """The batch is launched later, and a member's own Work may never complete."""
    return bool(c10d._world.pg_coalesce_state)


def has_succeeded(result: Any) -> bool:
    """`result` is a future that the backend's watchdog completes with a WorkResult."""
    return bool(result.done() and result.value() == 0)


def are_errors_fatal() -> bool:
    """Otherwise the program gets an exception, which it may handle."""
    is_blocking = os.environ.get("TORCH_NCCL_BLOCKING_WAIT", os.environ.get("NCCL_BLOCKING_WAIT", "0")) != "0"
    return os.environ.get("TORCH_NCCL_ASYNC_ERROR_HANDLING", "3") in ("1", "3") and not is_blocking


def has_watchdog(group: Group) -> bool:
    """Whether a call that times out in it ends the process with SIGABRT."""
    return "nccl" in group.backends.values() and are_errors_fatal()


def on_teardown(process_group: Any, hook_id: int, hook: Callable[[], None]) -> None:
    """The first rank to time out is an innocent one, and its death must not be the first that the tracker hears."""
    if are_errors_fatal() and getattr(process_group, "supports_abort_hooks", False):
        process_group.register_abort_hook(hook_id, hook)


def forget_teardown(process_group: Any, hook_id: int) -> None:
    if getattr(process_group, "supports_abort_hooks", False):
        process_group.unregister_abort_hook(hook_id)


def backlog(group: Group) -> int | None:
    """How many of the group's newest calls have yet to end. The older ProcessGroupNCCL gives blocking calls no Work."""
    dump = getattr(torch._C._distributed_c10d, "_dump_nccl_trace_json", None)
    process_group = group.if_alive()
    if dump is None or process_group is None or group.backends.get("cuda") != "nccl":
        return None
    uid = getattr(process_group._get_backend(torch.device("cuda")), "uid", None)
    status = json.loads(dump(includeCollectives=False, onlyActive=True)).get("pg_status", {}).get(str(uid))
    if status is None:
        return None
    enqueued, completed = int(status["last_enqueued_collective"]), max(int(status["last_completed_collective"]), 0)
    # Messages are numbered apart from collectives, but in the same two fields.
    return 0 if enqueued in (completed, -1) else max(enqueued - completed, 1)
