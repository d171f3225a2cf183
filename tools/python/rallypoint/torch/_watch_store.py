"""Lets a program form its group more than once, although rank 0 serves PyTorch's store on a single port.

Left alone, a quick rank reaches the last group's store, and there reads old addresses or is cut off when rank 0 closes
it. So the store lasts as long as the process, like the one in torchrun's agent, and each group has keys of its own.
"""

import contextlib
import os
import socket
from collections.abc import Iterator
from typing import Any

import torch.distributed as dist
import torch.distributed.distributed_c10d as c10d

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
            is_repeat = has_met and _groups_formed > 0
            yield dist.PrefixStore(f"rallypoint/init{_groups_formed}", store) if is_repeat else store, rank, size

    c10d.rendezvous = rendezvous
    try:
        yield
        _groups_formed += has_met
    finally:
        c10d.rendezvous = original


def _is_an_earlier_programs(store: Any, rank: int) -> bool:
    """In `a.py && b.py`, rank 0 may still be in `a.py`. The store of an inner torchrun outlives every program."""
    if rank == 0 or "TORCHELASTIC_USE_AGENT_STORE" in os.environ:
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
