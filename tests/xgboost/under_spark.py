"""Fits with xgboost.spark under `use_in_spark`, through a retry, and after it."""

import logging
import os
import signal

import numpy as np
import xgboost
from pyspark import BarrierTaskContext
from pyspark.ml.linalg import Vectors
from pyspark.sql import SparkSession
from xgboost.spark import SparkXGBRegressor

from rallypoint.xgboost import use_in_spark


class DieInTheFirstAttempt(xgboost.callback.TrainingCallback):
    def after_iteration(self, model, epoch, evals_log):
        task = BarrierTaskContext.get()
        if (task.partitionId(), task.attemptNumber(), epoch) == (1, 0, 1):
            os.kill(os.getpid(), signal.SIGKILL)
        return False


def fit(frame, **options):
    model = SparkXGBRegressor(num_workers=2, n_estimators=3, max_depth=3, **options).fit(frame)
    return model.get_booster().get_dump()


logging.basicConfig(level=logging.INFO)
builder = SparkSession.builder.master("local-cluster[2,1,1024]").config("spark.ui.enabled", "false")
with builder.config("spark.driver.host", "127.0.0.1").getOrCreate() as spark:
    rows = np.random.default_rng(0).normal(size=(1000, 4))
    frame = spark.createDataFrame([(Vectors.dense(row), float(row[0] * row[1])) for row in rows], ["features", "label"])
    with use_in_spark(log_level="info"):
        retried = fit(frame, callbacks=[DieInTheFirstAttempt()])
    assert fit(frame) == retried
