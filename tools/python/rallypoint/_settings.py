"""Keyword arguments as the JSON that the library reads and checks."""

import datetime
import json
import math
import numbers
import os
from collections.abc import Mapping

from rallypoint import _logs
from rallypoint._error import invalid


def to_json(settings: Mapping[str, object]) -> str:
    given = {name: _plain(name, value) for name, value in settings.items() if value is not None}
    if "log_level" not in map(str.lower, given) and not os.environ.get("RALLYPOINT_LOG_LEVEL"):
        given["log_level"] = _logs.wanted_level()
    return json.dumps(given)


def _plain(name: str, value: object) -> object:
    if isinstance(value, str | bool):
        return value
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, numbers.Real):
        return float(value) if math.isfinite(value) else str(value)
    if isinstance(value, datetime.timedelta):
        return value.total_seconds()
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, list | tuple):
        return [_plain(name, item) for item in value]
    raise invalid(f"the setting {name} cannot be of type {type(value).__name__}; give text or a number")
