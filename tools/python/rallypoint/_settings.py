"""Keyword arguments as the JSON that the library reads and checks."""

import contextlib
import json
import math
import numbers
import os
import sys
from collections.abc import Mapping

from rallypoint import _logs
from rallypoint._error import invalid


def to_json(settings: Mapping[str, object]) -> str:
    given = {name: _plain(name, value) for name, value in settings.items() if value is not None}
    if "log_level" not in map(str.lower, given) and not os.environ.get("RALLYPOINT_LOG_LEVEL"):
        given["log_level"] = _logs.wanted_level()
    return json.dumps(given)


def to_seconds(name: str, value: object, default: float) -> float:
    """For a wait that comes before the library has seen the setting."""
    text = "" if value is None else str(_plain(name, value)).strip()
    with contextlib.suppress(ValueError):
        if (seconds := float(text or default)) >= 0:
            return seconds
    raise invalid(f"the setting {name} must be a number of seconds, 0 or more, not {value!r}")


def _plain(name: str, value: object) -> object:
    if isinstance(value, str | bool):
        return value
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, numbers.Real):
        return float(value) if math.isfinite(value) else str(value)
    if (datetime := sys.modules.get("datetime")) and isinstance(value, datetime.timedelta):
        return value.total_seconds()
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, list | tuple):
        return [_plain(name, item) for item in value]
    raise invalid(f"the setting {name} cannot be of type {type(value).__name__}; give text or a number")
