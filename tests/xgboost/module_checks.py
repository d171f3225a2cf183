"""rallypoint.xgboost, in a process that has one release of XGBoost. test_stock_xgboost.py runs this."""

import inspect
import os
import threading
import time
import unittest
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import xgboost
from xgboost import collective
from xgboost.core import XGBoostError

from rallypoint.xgboost import RabitTracker, communicator_args


def work(args, task):
    with collective.CommunicatorContext(**args, dmlc_task_id=str(task)):
        return collective.broadcast(f"from task {task}", 1)


def threads_and_descriptors():
    return len(os.listdir("/proc/self/task")), len(os.listdir("/proc/self/fd"))


class RabitTrackerChecks(unittest.TestCase):
    def run_job(self):
        """As xgboost.dask and xgboost.spark do it: a thread holds the only reference, and nobody calls `free`."""
        tracker = RabitTracker(n_workers=2, host_ip="127.0.0.1", sortby="task")
        tracker.start()
        waiter = threading.Thread(target=tracker.wait_for)
        waiter.start()
        args = tracker.worker_args()
        del tracker
        with ThreadPoolExecutor(2) as pool:
            self.assertEqual(list(pool.map(work, [args] * 2, range(2))), ["from task 1"] * 2)
        waiter.join()

    def test_it_has_xgboosts_parameters_and_methods(self):
        for name in ("__init__", "start", "worker_args", "wait_for", "free"):
            ours, theirs = (
                [(one.name, one.default) for one in inspect.signature(getattr(tracker, name)).parameters.values()]
                for tracker in (RabitTracker, xgboost.RabitTracker)
            )
            self.assertEqual(ours[: len(theirs)], theirs)

    def test_jobs_leave_nothing_behind_in_the_tracker_or_in_long_lived_workers(self):
        self.run_job()
        threads, descriptors = threads_and_descriptors()
        for _ in range(5):
            self.run_job()
        deadline = time.monotonic() + 30
        while (now := threads_and_descriptors())[0] > threads or now[1] > descriptors:
            self.assertLess(time.monotonic(), deadline, f"{now} after {threads, descriptors}")
            time.sleep(0.01)

    def test_failures_are_xgboost_errors(self):
        with self.assertRaisesRegex(XGBoostError, "sort_by"):
            RabitTracker(2, "127.0.0.1", sortby="rank")
        tracker = RabitTracker(2, "127.0.0.1", timeout=0.1)
        with self.assertRaises(XGBoostError):
            RabitTracker(2, "127.0.0.1", tracker.worker_args()["dmlc_tracker_port"])
        with self.assertRaisesRegex(XGBoostError, "0 of 2 workers have joined"):
            tracker.wait_for(0.01)
        with self.assertRaises(XGBoostError):
            work(tracker.worker_args(), 0)
        with self.assertRaisesRegex(XGBoostError, "missing: task 1") as caught:
            tracker.wait_for()
        self.assertEqual((caught.exception.__cause__.code, caught.exception.__cause__.task_id), ("timeout", "1"))

    def test_free_stops_the_tracker_and_may_be_repeated(self):
        tracker = RabitTracker(2, "127.0.0.1")
        tracker.free()
        tracker.free()
        with self.assertRaises(XGBoostError) as caught:
            tracker.wait_for()
        self.assertEqual(caught.exception.__cause__.code, "cancelled")


class CommunicatorArgsChecks(unittest.TestCase):
    def args_under(self, **variables):
        with mock.patch.dict(os.environ, variables):
            return communicator_args()

    def test_the_environment_becomes_the_types_that_xgboost_demands(self):
        self.assertEqual(
            self.args_under(DMLC_TRACKER_URI="::1", DMLC_TRACKER_PORT=" 9091\r", DMLC_TASK_ID="", SLURM_PROCID="3"),
            {"dmlc_tracker_uri": "::1", "dmlc_tracker_port": 9091, "dmlc_task_id": "3"},
        )

    def test_it_runs_alone_only_outside_a_job(self):
        self.assertEqual(self.args_under(WORLD_SIZE="1"), {})
        self.assertEqual(self.args_under(DMLC_TRACKER_PORT="tcp://10.0.0.9:80"), {})
        self.assertEqual(self.args_under(RANK="0", WORLD_SIZE="1", SLURM_PROCID="0"), {})
        for name, value in {
            "WORLD_SIZE": "2",
            "RALLYPOINT_TASK_ID": "3",
            "JOB_COMPLETION_INDEX": "0",
            "DMLC_TRACKER_URI": "node1",
            "DMLC_TRACKER_PORT": "port",
        }.items():
            with self.assertRaisesRegex(XGBoostError, f"^{name} shows"):
                self.args_under(**{name: value})
