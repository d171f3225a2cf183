"""Lets a program form its group more than once, although rank 0 serves PyTorch's store on a single port.

Left alone, a quick rank reaches the last group's store, and there reads old addresses or is cut off when rank 0 closes
it. So the store lasts as long as the process, like the one in torchrun's agent, and each group has keys of its own.
At a clean exit, that process stays for as long as the other ranks may need the store for a new group.
"""

import contextlib
import json
import os
import socket
import subprocess
import time
from collections.abc import Iterator
from typing import Any

import torch.distributed as dist
import torch.distributed.distributed_c10d as c10d

from rallypoint import _endings

_PROGRAM = os.path.join(os.path.dirname(_endings.__file__), "rallypoint")
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.02, 1.0

_first_store: Any = None
_groups_formed = 0


@contextlib.contextmanager
def fresh_keys() -> Iterator[None]:
    """For an init of the launcher's whole group. One that fails does not count, as it may do so on one rank only."""
    global _groups_formed  # noqa: PLW0603
    original, has_met = c10d.rendezvous, False

    def rendezvous(url: str, *args: Any, **kwargs: Any) -> Iterator[tuple[Any, int, int]]:
        global _first_store  # noqa: PLW0603
        nonlocal has_met
        for store, rank, size in original(url, *args, **kwargs):
            has_met = url.startswith("env://")
            if has_met and _first_store is None:
                if _is_an_earlier_programs(store, rank):
                    _await_end(store)
                    yield from rendezvous(url, *args, **kwargs)
                    return
                _first_store = store
                if rank == 0 and size > 1 and not _is_the_agents():
                    _endings.after_clean_exit(_serve_the_others)
            is_repeat = has_met and _groups_formed > 0
            yield dist.PrefixStore(f"rallypoint/init{_groups_formed}", store) if is_repeat else store, rank, size

    c10d.rendezvous = rendezvous
    try:
        yield
        _groups_formed += has_met
    finally:
        c10d.rendezvous = original


def _is_the_agents() -> bool:
    """The store of an inner torchrun outlives every program."""
    return "TORCHELASTIC_USE_AGENT_STORE" in os.environ


def _serve_the_others() -> None:
    started = time.monotonic()
    while _may_be_needed():
        time.sleep(min(max((time.monotonic() - started) / 10, _SHORTEST_PAUSE), _LONGEST_PAUSE))


def _may_be_needed() -> bool:
    """The store's connections would not tell: a rank's children and its next program hold some too.

    A rank that waits for this one in a call fails only when this process has gone, and so must not keep it.
    """
    if not (tracker := os.environ.get("RALLYPOINT_TRACKER")):
        return False
    command = [_PROGRAM, "status", "--json", tracker]
    try:
        status = json.loads(subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False).stdout)
    except (OSError, ValueError):  # The tracker has gone, or was never within reach.
        return False
    workers = {worker["task_id"]: worker for worker in status["workers"]}
    own = workers.pop(os.environ.get("RALLYPOINT_TASK_ID"), None)
    if status["phase"] != "running" or own is None or own["rank"] in status["awaited"]:
        return False
    return any(worker["state"] == "running" for worker in workers.values())


def _is_an_earlier_programs(store: Any, rank: int) -> bool:
    """In `a.py && b.py`, rank 0 may still be in `a.py`."""
    if rank == 0 or _is_the_agents():
        return False
    return bool(store.add(f"rallypoint/programs/{rank}", 1) > 1)


def _await_end(store: Any) -> None:
    with (
        contextlib.suppress(ConnectionError, dist.DistError),
        socket.create_connection((store.host, store.port), store.timeout.total_seconds()) as idle,
    ):
        store.num_keys()  # It fails if that connection has reached the next store already.
        try:
            idle.recv(1)
        except TimeoutError:
            raise TimeoutError("rank 0 has not ended the program that came before this one") from None
