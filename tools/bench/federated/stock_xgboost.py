"""XGBoost's own federated server, or one of its clients timing allreduce. Arguments: `server` or `client`, and JSON."""

import json
import statistics
import sys
import threading
import time
from typing import Any

import numpy as np
from xgboost import collective, federated


def serve(settings: dict[str, Any]) -> None:
    tracker = federated.FederatedTracker(**settings)
    tracker.start()
    print("listening", flush=True)
    threading.Event().wait()  # It never finishes by itself.


def time_allreduce(size: int) -> float:
    """The median of several calls, in seconds."""
    values = np.full(size // 4, collective.get_rank() + 1, np.float32)
    times = []
    for _ in range(8 if size > 2**20 else 300):
        start = time.perf_counter()
        total = collective.allreduce(values, collective.Op.SUM)
        times.append(time.perf_counter() - start)
    if not (total == 6).all():
        sys.exit("the sum is wrong")
    return statistics.median(times[1:])


def measure(settings: dict[str, Any]) -> None:
    sizes = settings.pop("sizes")
    with collective.CommunicatorContext(dmlc_communicator="federated", **settings):
        print(json.dumps([time_allreduce(size) for size in sizes]))


if __name__ == "__main__":
    {"server": serve, "client": measure}[sys.argv[1]](json.loads(sys.argv[2]))
