"""What the pytest files share: processes, trackers and private networks."""

from support.network import Host, Network
from support.processes import (
    BUILD_DIR,
    COMMAND,
    DEADLINE,
    SOURCE_DIR,
    Process,
    Processes,
    built,
    clean_environment,
    is_alive,
    unavailable,
    wait_until,
)
from support.tracker import Tracker

__all__ = [
    "BUILD_DIR",
    "COMMAND",
    "DEADLINE",
    "SOURCE_DIR",
    "Host",
    "Network",
    "Process",
    "Processes",
    "Tracker",
    "built",
    "clean_environment",
    "is_alive",
    "unavailable",
    "wait_until",
]
