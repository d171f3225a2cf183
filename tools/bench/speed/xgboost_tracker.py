"""Serves one job with XGBoost's own tracker until stdin closes: xgboost_tracker.py WORKERS"""

import json
import os
import sys

from xgboost.tracker import RabitTracker

tracker = RabitTracker(n_workers=int(sys.argv[1]), host_ip="127.0.0.1", sortby="task")
tracker.start()
print(json.dumps(tracker.worker_args()), flush=True)
sys.stdin.read()
os._exit(0)  # Freeing the tracker would wait for a job that has failed.
