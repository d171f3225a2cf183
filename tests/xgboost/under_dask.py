"""Trains with xgboost.dask under `use_in_dask` and after it."""

import dask.array
import numpy as np
import xgboost.dask
from distributed import Client, LocalCluster

from rallypoint.xgboost import use_in_dask


def make_rows(seed):
    return np.random.default_rng(seed).normal(size=(500, 4))


def train(client):
    """Each worker always has the same rows, so that the models can be compared."""
    parts = [client.submit(make_rows, name, workers=[name], pure=False) for name in range(2)]
    rows = dask.array.concatenate([dask.array.from_delayed(part, (500, 4), float) for part in parts])
    data = xgboost.dask.DaskDMatrix(client, rows, rows[:, 0] * rows[:, 1])
    return xgboost.dask.train(client, {"max_depth": 3}, data, num_boost_round=3)["booster"].save_raw()


if __name__ == "__main__":
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**options) as cluster, Client(cluster) as client:
        with use_in_dask(client, log_level="info"):
            ours = train(client)
        assert train(client) == ours
