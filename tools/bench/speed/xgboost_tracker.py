"""Serves one job with XGBoost's own tracker until stdin closes: xgboost_tracker.py LIBRARY ADDRESS WORKERS

It calls the C API, since importing the Python package would add a second to every job.
"""

import ctypes
import json
import os
import sys

library = ctypes.CDLL(sys.argv[1])
library.XGBGetLastError.restype = ctypes.c_char_p


def check(status: int) -> None:
    if status != 0:
        sys.exit(library.XGBGetLastError().decode())


BY_TASK = 1
config = {"dmlc_communicator": "rabit", "host": sys.argv[2], "n_workers": int(sys.argv[3]), "sortby": BY_TASK}
tracker, arguments = ctypes.c_void_p(), ctypes.c_char_p()
check(library.XGTrackerCreate(json.dumps({**config, "port": 0, "timeout": 0}).encode(), ctypes.byref(tracker)))
check(library.XGTrackerRun(tracker, b"{}"))
check(library.XGTrackerWorkerArgs(tracker, ctypes.byref(arguments)))
print((arguments.value or b"").decode(), flush=True)
sys.stdin.read()
os._exit(0)  # Freeing the tracker would wait for a job that has failed.
