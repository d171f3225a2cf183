"""An unmodified XGBoost client, which imports nothing of ours. Arguments: its settings as JSON, and what to do."""

import json
import sys

import numpy as np
import xgboost
from xgboost import collective


def shard(seed):
    random = np.random.default_rng(seed)
    features = random.normal(size=(400, 6))
    return features, features[:, 0] * features[:, 1] + features[:, 2] + seed


def train():
    data = xgboost.DMatrix(*shard(collective.get_rank()))
    model = xgboost.train({"tree_method": "hist", "max_depth": 4, "nthread": 1}, data, num_boost_round=8)
    print("predictions", json.dumps(model.inplace_predict(shard(9)[0]).tolist()))


def sum_as_told():
    for line in sys.stdin:
        total = collective.allreduce(np.ones(int(line), np.float32), collective.Op.SUM)
        print("sum", total.min(), flush=True)


if __name__ == "__main__":
    with collective.CommunicatorContext(**json.loads(sys.argv[1])):
        {"train": train, "sum": sum_as_told}[sys.argv[2]]()
