"""Trains with one XGBoost worker in each of N threads, and prints the model's hash: stock_training.py PORT N"""

import hashlib
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import xgboost
from xgboost import collective

port, workers = map(int, sys.argv[1:])


def train(task):
    features = np.random.default_rng(task).normal(size=(300, 4))
    tracker = {"dmlc_tracker_uri": "127.0.0.1", "dmlc_tracker_port": port}
    with collective.CommunicatorContext(**tracker, dmlc_task_id=str(task)):
        data = xgboost.DMatrix(features, label=features[:, 0] * features[:, 1] + task, nthread=1)
        model = xgboost.train({"max_depth": 3, "max_bin": 16, "nthread": 1}, data, num_boost_round=3)
        return collective.get_rank(), hashlib.sha256(model.save_raw()).hexdigest()


with ThreadPoolExecutor(workers) as pool:
    print(list(pool.map(train, range(workers))))
