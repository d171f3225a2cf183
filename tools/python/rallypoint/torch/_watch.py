"""Watches a rank that runs on PyTorch's own backends: joins the launcher's tracker, and tells it how the rank fares."""

import contextlib
import inspect
import logging
import os
import urllib.parse
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import torch.distributed as dist

from rallypoint import _endings, _logs
from rallypoint.torch import _watch_store

if TYPE_CHECKING:
    from rallypoint.torch._watch_session import Session

# The process that is the rank. A child of it can form a group with the same rank and size, as for a checkpoint.
_RANK_PID = "RALLYPOINT_TORCH_RANK_PID"

_current: "Session | None" = None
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
    if not _is_the_launchers_group(given) or os.environ.setdefault(_RANK_PID, str(os.getpid())) != str(os.getpid()):
        return contextlib.nullcontext()
    if _is_watchable(str(given.get("backend")).lower()):
        try:
            _start()
        except Exception as error:
            say_once(f"Rallypoint is not watching this rank: {error}")
    return _watch_store.fresh_keys()


def _start() -> None:
    global _current  # noqa: PLW0603
    from rallypoint.torch._watch_session import Session

    # Only this rank may be trying a failed init again, and it must stay in the others' round.
    if _current is None or _current.ledger.has_had_a_group:
        stop()
        _current = Session()
        _endings.note_watch(_current)
    _current.follow_groups(True)


def stop() -> None:
    """Leaves the tracker, if this process is being watched."""
    global _current
    watch, _current = _current, None
    if watch is not None:
        _endings.note_watch(None)
        watch.leave()


def _is_watchable(backend: str) -> bool:
    """Ours joins the tracker by itself, and a fake group has no other ranks."""
    return not {"rallypoint", "cpu:rallypoint", "fake"} & set(backend.replace(" ", "").split(","))


def _is_the_launchers_group(given: Mapping[str, Any]) -> bool:
    """Programs set RANK and WORLD_SIZE themselves, so those are no evidence of what the launcher started."""
    address = urllib.parse.urlparse(given.get("init_method") or "env://")
    query = dict(urllib.parse.parse_qsl(address.query))

    def value_of(name: str) -> str | None:
        if given.get(name, -1) != -1:
            return str(given[name])
        return query.get(name, os.environ.get(name.upper()) if address.scheme == "env" else None)

    launchers = os.environ.get("RALLYPOINT_TASK_ID", ""), os.environ.get("DMLC_NUM_WORKER", "")
    return (value_of("rank"), value_of("world_size")) == launchers


def say_once(text: str) -> None:
    global _has_spoken  # noqa: PLW0603
    if not _has_spoken:
        _has_spoken = True
        _logs.emit(logging.WARNING, text)


def _forget_parent() -> None:
    global _current  # noqa: PLW0603
    if _current is not None:
        _current.ledger.is_open = False
    _current = None


os.register_at_fork(after_in_child=_forget_parent)
