"""Imported on first use, since `dataclasses` would add a fifth to the time that a worker takes to start."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class Stats:
    """Totals since `join`. The time is in seconds."""

    __module__ = "rallypoint"

    calls: int
    bytes_sent: int
    bytes_received: int
    time_waiting: float
    device_calls_enqueued: int
    device_calls_completed: int
