"""Lets a program form its group more than once, although rank 0 serves PyTorch's store on a single port.

Left alone, a quick rank reaches the last group's store, and there reads old addresses or is cut off when rank 0 closes
it. So the store lasts as long as the process, like the one in torchrun's agent, and each group has keys of its own.
"""

import contextlib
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
                _first_store = store
            is_repeat = has_met and _groups_formed > 0
            yield dist.PrefixStore(f"rallypoint/init{_groups_formed}", store) if is_repeat else store, rank, size

    c10d.rendezvous = rendezvous
    try:
        yield
        _groups_formed += has_met
    finally:
        c10d.rendezvous = original
