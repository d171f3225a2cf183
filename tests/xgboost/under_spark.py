"""Fits with xgboost.spark under `use_in_spark` and after it, then has Spark retry a stage of XGBoost workers."""

import os
import signal
from pathlib import Path

import numpy as np
from pyspark import BarrierTaskContext
from pyspark.ml.linalg import Vectors
from pyspark.sql import SparkSession
from xgboost import collective
from xgboost.spark import SparkXGBRegressor

from rallypoint.xgboost import RabitTracker, use_in_spark


def fit(frame):
    return SparkXGBRegressor(num_workers=2, n_estimators=3, max_depth=3).fit(frame).get_booster().get_dump()


def sum_through_a_retry(spark):
    tracker = RabitTracker(2, "127.0.0.1", sortby="task", log_level="info")
    args = tracker.worker_args()
    marker = Path("failed once").absolute()

    def work(_):
        task = BarrierTaskContext.get()
        with collective.CommunicatorContext(**args, dmlc_task_id=str(task.partitionId())):
            if task.partitionId() == 1 and not marker.exists():
                marker.touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return collective.allreduce(np.array([task.partitionId() + 1]), collective.Op.SUM).tolist()

    # Spark retries a barrier stage only if a shuffle follows it, which is not so in xgboost.spark.
    sums = spark.sparkContext.parallelize(range(2), 2).barrier().mapPartitions(work).repartition(1).collect()
    tracker.wait_for()
    return sums


builder = SparkSession.builder.master("local-cluster[2,1,1024]").config("spark.ui.enabled", "false")
with builder.config("spark.driver.host", "127.0.0.1").getOrCreate() as session:
    rows = np.random.default_rng(0).normal(size=(1000, 4))
    data = session.createDataFrame(
        [(Vectors.dense(row), float(row[0] * row[1])) for row in rows], ["features", "label"]
    )
    with use_in_spark(log_level="info"):
        ours = fit(data)
    assert fit(data) == ours
    assert sum_through_a_retry(session) == [3, 3]
