"""Rallypoint turns N processes into a group: a tracker gives them ranks, and a communicator runs collectives.

import rallypoint as rp

rp.run(lambda comm: comm.allreduce(comm.rank), workers=4)  # [6, 6, 6, 6]
"""

import json as _json
from typing import TYPE_CHECKING as _TYPE_CHECKING
from typing import Any as _Any

from rallypoint import _core
from rallypoint._communicator import Communicator
from rallypoint._error import Error
from rallypoint._joining import current, finalize, init, join
from rallypoint._request import Request
from rallypoint._run import run
from rallypoint._tracker import Tracker

__all__ = ["Communicator", "Error", "Request", "Stats", "Tracker", "current", "finalize", "info", "init", "join", "run"]
__version__ = _core.version()

if _TYPE_CHECKING:
    from rallypoint._stats import Stats
else:

    def __getattr__(name: str) -> object:
        if name != "Stats":
            raise AttributeError(f"module 'rallypoint' has no attribute '{name}'")
        from rallypoint._stats import Stats

        return Stats


def info() -> dict[str, _Any]:
    """What `rallypoint info` shows: the version, the features, the network interfaces and NCCL."""
    return dict(_json.loads(_core.info()))
