"""Watches a rank that runs on PyTorch's own backends: joins the launcher's tracker, and tells it how the rank fares."""

import contextlib
import inspect
import logging
import os
import threading
import urllib.parse
from collections.abc import Callable, Mapping
from typing import Any

import torch.distributed as dist

from rallypoint import _core, _endings, _logs, _settings
from rallypoint.torch import _watch_errors, _watch_store, _watch_taps
from rallypoint.torch._watch_calls import STALL_SECONDS
from rallypoint.torch._watch_ledger import Ledger
from rallypoint.torch._watch_reports import Reporter

# The process that is the rank. A child of it can form a group with the same rank and size, as for a checkpoint.
_RANK_PID = "RALLYPOINT_TORCH_RANK_PID"


class _Watch:
    """From an init until the exit or the next init. It outlasts the group, since a rank can fail after that too."""

    def __init__(self) -> None:
        _logs.start()
        self._watcher = _core.Watcher(_settings.to_json({}), threading.main_thread().ident or 0)
        self.ledger = Ledger(on_fatal_error=self._explain)
        self._reporter = Reporter(self._watcher, self.ledger)
        self._reporting = threading.RLock()
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._report_until_end, name="rallypoint-watch", daemon=True)
        self._thread.start()

    def fail(self, exception: BaseException) -> None:
        """`exception` is ending the program."""
        if _watch_errors.is_from_communication(exception) or self.ledger.has_just_failed():
            self._explain(_watch_errors.reason(exception))
        elif not self._ended.is_set():
            self._ended.set()
            self._watcher.abort(_watch_errors.reason(exception))

    def leave(self) -> None:
        self._ended.set()
        self._thread.join()
        _watch_taps.connect(None)
        self.ledger.close()
        self._watcher.leave()

    def _explain(self, reason: str) -> None:
        with self._reporting:
            if not self._ended.is_set():
                self._ended.set()
                self._report(is_failing=True)
                self._watcher.explain(reason)

    def _report_until_end(self) -> None:
        while not self._ended.wait(STALL_SECONDS):
            if problem := self._watcher.problem():
                _say_once(f"this rank is not watched: {problem}")
                self.ledger.close()
                return
            with self._reporting:
                if not self._ended.is_set():
                    self._report(is_failing=False)
        with self._reporting:
            if not self._reporter.has_reported_failure:
                self._report(is_failing=False)

    def _report(self, is_failing: bool) -> None:
        try:
            self._reporter.report(is_failing)
        except Exception as error:
            self.ledger.give_up(error)
        if self.ledger.fault is not None:
            _say_once(f"this rank's calls are not watched: {self.ledger.fault!r}")


_current: _Watch | None = None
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
    _watch_taps.connect(None)
    if not _is_the_launchers_group(given) or os.environ.setdefault(_RANK_PID, str(os.getpid())) != str(os.getpid()):
        return contextlib.nullcontext()
    if _is_watchable(str(given.get("backend")).lower()):
        try:
            _start()
        except Exception as error:
            _say_once(f"this rank is not watched: {error}")
    return _watch_store.fresh_keys()


def _start() -> None:
    global _current  # noqa: PLW0603
    # Only this rank may be trying a failed init again, and it must stay in the others' round.
    if _current is None or _current.ledger.has_had_a_group:
        stop()
        _current = _Watch()
        _endings.note_watch(_current)
    _watch_taps.connect(_current.ledger)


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


def _say_once(text: str) -> None:
    global _has_spoken  # noqa: PLW0603
    if not _has_spoken:
        _has_spoken = True
        _logs.emit(logging.WARNING, text)


def _forget_parent() -> None:
    global _current  # noqa: PLW0603
    _current = None
    _watch_taps.connect(None)


os.register_at_fork(after_in_child=_forget_parent)
