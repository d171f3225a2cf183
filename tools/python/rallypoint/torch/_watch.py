"""Watches a rank that runs on PyTorch's own backends: joins the launcher's tracker, and tells it how the rank fares."""

import contextlib
import inspect
import logging
import os
import sys
import threading
import urllib.parse
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import torch.distributed as dist

from rallypoint import _endings, _logs
from rallypoint.torch import _watch_store

if TYPE_CHECKING:
    from rallypoint.torch._watch_session import Session

# The process that is the rank. A child of it can form a group with the same rank and size, as for a checkpoint.
_RANK_PID = "RALLYPOINT_TORCH_RANK_PID"
_SECONDS_OF_A_SLOW_INIT = 1.0

_current: "Session | None" = None
_late_start: threading.Timer | None = None
_has_spoken = False


def enter_init(
    init: Callable[..., Any], args: tuple[Any, ...], kwargs: Mapping[str, Any]
) -> contextlib.AbstractContextManager[None]:
    """Joins before PyTorch waits for the other ranks, so that the tracker can say who is missing.

    Gives the context in which `init` is to run.
    """
    try:
        given = inspect.signature(init).bind(*args, **kwargs).arguments
    except TypeError:  # PyTorch is about to say so.
        return contextlib.nullcontext()
    if dist.is_initialized():
        return contextlib.nullcontext()
    if _current is not None:
        _current.follow_groups(False)
    rank, size = _rank_and_size(given)
    if size != os.environ.get("DMLC_NUM_WORKER", ""):
        return contextlib.nullcontext()
    if os.environ.setdefault(_RANK_PID, str(os.getpid())) != str(os.getpid()):
        return contextlib.nullcontext()
    backends = set(str(given.get("backend")).lower().replace(" ", "").split(","))
    # A fake group has no other ranks. All ranks must agree on the keys, even if only some have kept their numbers.
    if rank != os.environ.get("RALLYPOINT_TASK_ID", "") or "fake" in backends:
        return _watch_store.fresh_keys()
    if member := sys.modules.get("rallypoint.torch._member"):
        member._end_earlier_groups()  # One of our backend's may still have this task's place.
    if backends & {"rallypoint", "cpu:rallypoint"}:
        return _watched_if_slow()
    try:
        _start().follow_groups(True)
    except Exception as error:
        say_once(f"Rallypoint is not watching this rank: {error}")
    return _watch_store.fresh_keys()


@contextlib.contextmanager
def _watched_if_slow() -> Iterator[None]:
    """Our backend joins by itself, but only once all ranks have met in PyTorch's store."""
    global _late_start  # noqa: PLW0603
    _late_start = threading.Timer(_SECONDS_OF_A_SLOW_INIT, stand_in)
    _late_start.start()
    try:
        with _watch_store.fresh_keys():
            yield
    finally:
        _cancel_late_start()
    # After a failure the watcher stays, so that the tracker can name who never came.
    stop()


def stand_in() -> None:
    """Watches this rank until our backend joins."""
    with contextlib.suppress(Exception):  # The backend will say what is wrong.
        _start()


def settle_standing_in() -> bool:
    """Whether a watcher is waiting for a group to form. From now on none starts by itself."""
    _cancel_late_start()
    return _current is not None and not _current.ledger.has_had_a_group


def _cancel_late_start() -> None:
    global _late_start
    timer, _late_start = _late_start, None
    if timer is not None:
        timer.cancel()
        timer.join()


def _start() -> "Session":
    global _current  # noqa: PLW0603
    from rallypoint.torch._watch_session import Session

    # Only this rank may be trying a failed init again, and it must stay in the others' round.
    if _current is None or _current.ledger.has_had_a_group or not _current.ledger.is_open:
        _leave()
        _current = Session()
        _endings.note_watch(_current)
    return _current


def stop() -> None:
    """Leaves the tracker, if this process is being watched."""
    _cancel_late_start()
    _leave()


def _leave() -> None:
    global _current
    watch, _current = _current, None
    if watch is not None:
        _endings.note_watch(None)
        watch.leave()


def _rank_and_size(given: Mapping[str, Any]) -> tuple[str | None, str | None]:
    """Those of an init. Programs set RANK and WORLD_SIZE themselves, so they need not be the launcher's."""
    address = urllib.parse.urlparse(given.get("init_method") or "env://")
    query = dict(urllib.parse.parse_qsl(address.query))

    def value_of(name: str) -> str | None:
        if given.get(name, -1) != -1:
            return str(given[name])
        return query.get(name, os.environ.get(name.upper()) if address.scheme == "env" else None)

    return value_of("rank"), value_of("world_size")


def say_once(text: str) -> None:
    global _has_spoken  # noqa: PLW0603
    if not _has_spoken:
        _has_spoken = True
        _logs.emit(logging.WARNING, text)


def _forget_parent() -> None:
    global _current, _late_start
    if _current is not None:
        _current.ledger.is_open = False
    _current, _late_start = None, None


os.register_at_fork(after_in_child=_forget_parent)
