"""The tracker under xgboost.dask and xgboost.spark, on real local clusters."""

import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.full
HERE = Path(__file__).parent
GROUP_FORMED = "all 2 XGBoost workers have their ranks"


def test_dask_trains_the_same_model_and_gets_its_own_tracker_back(processes, isolated, newest_xgboost, tmp_path):
    script = HERE / "under_dask.py"
    run = processes.run(sys.executable, script, env=newest_xgboost, on=isolated, cwd=tmp_path, timeout=240)
    assert run.stderr.count(GROUP_FORMED) == 1


def test_spark_fits_the_same_model_and_retries_a_stage(processes, isolated, newest_xgboost, tmp_path):
    env = newest_xgboost | {"SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable}
    run = processes.run(sys.executable, HERE / "under_spark.py", env=env, on=isolated, cwd=tmp_path, timeout=280)
    assert 'rank 1 (task "1" on 127.0.0.1) was lost' in run.stderr
    assert run.stderr.count(GROUP_FORMED) == 3  # One fit, and both attempts of the stage.
