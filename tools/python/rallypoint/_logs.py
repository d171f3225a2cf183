"""Carries the library's messages to the logger "rallypoint"."""

import atexit
import logging
import os
import threading
import traceback

from rallypoint import _core

_LEVELS = (logging.DEBUG, logging.INFO, logging.WARNING, logging.ERROR)
_logger = logging.getLogger("rallypoint")
_queue: _core.LogQueue | None = None
_lock = threading.RLock()


def wanted_level() -> str:
    """The `log_level` that gives the logger all that it would show."""
    if _logger.isEnabledFor(logging.DEBUG):
        return "debug"
    return "info" if _logger.isEnabledFor(logging.INFO) else "warning"


def start() -> None:
    """Begins to forward, unless this process already does. Importing the package starts no thread."""
    global _queue  # noqa: PLW0603
    with _lock:
        if _queue is None:
            _queue = _core.LogQueue.install()
            threading.Thread(target=_forward, args=[_queue], name="rallypoint-logs", daemon=True).start()


def flush() -> None:
    """Returns once everything logged so far has reached the logger."""
    with _lock:
        # One at a time, so that Ctrl-C loses none, and no more than there are now, so that a flood keeps nobody here.
        for _ in range(_queue.size() if _queue else 0):
            if _queue is None or (message := _queue.take()) is None:
                return
            emit(_LEVELS[message[0]], message[1])


def emit(level: int, text: str) -> None:
    try:
        _hand_to_logger(level, text)
    except Exception:  # If a filter's fault ended the forwarding thread, the library would wait for ever.
        traceback.print_exc()


def _hand_to_logger(level: int, text: str) -> None:
    # The library has filtered by `log_level`, which may ask for more than the level that the logger inherits.
    if _logger.manager.disable >= level or _logger.level > level:
        return
    record = _logger.makeRecord(_logger.name, level, "", 0, text, (), None)
    if _logger.hasHandlers():
        _logger.handle(record)
    elif logging.lastResort:
        logging.lastResort.handle(record)


def _forward(queue: _core.LogQueue) -> None:
    while True:
        queue.wait()
        flush()


def _forget_parent() -> None:
    global _queue, _lock
    _queue, _lock = None, threading.RLock()


def _stop() -> None:
    """A daemon thread that is caught writing to stderr at shutdown makes the interpreter abort."""
    if _queue is not None:
        _queue.close()
    flush()


os.register_at_fork(after_in_child=_forget_parent)
atexit.register(_stop)
