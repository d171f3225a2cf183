"""Prints figures for run_on_gpu. On the stand-in they mean nothing, and only show that the programs work."""

import re
import signal
import statistics
import time

import pytest
from device_jobs import CONNECT, ON_GPU, failure_of, report_target

ROUNDS = 5 if ON_GPU else 1
BESIDE_BLOCKING_NCCL = [("enqueue blocking", 2), ("list blocking", 2)] if ON_GPU else []


def seconds_until_error(job, script, provoke, code):
    """Rank 0 has a kernel in flight that waits for rank 1. It prints its error once NCCL has aborted."""
    ranks = job(f"{CONNECT} {script}", f"{CONNECT} wait_for_input broadcast wait_for_input")
    ranks.workers[1].expect("done synchronize")
    ranks.workers[0].expect("done allreduce", count=2)
    start = time.monotonic()
    provoke(ranks.workers[1])
    assert failure_of(ranks.workers[0]).code == code
    return time.monotonic() - start


def report_times(name, times, target):
    median = statistics.median(times)
    report_target(f"{name}: median {median:.3f} s, worst {max(times):.3f} s of {len(times)}", median, target, "s")


def host_time_beside_bare_calls(job, figure, world):
    ranks = job(*[figure] * world, program="tests/device/device_figures")
    ranks.succeeds()
    return ranks.workers[0].expect(r"^\w.*, ratio \d.*")[0]


@pytest.mark.parametrize("figure", ["enqueue", "list"])
def test_host_time_beside_bare_nccl(job, figure):
    line = host_time_beside_bare_calls(job, figure, 2)
    report_target(line, float(re.search(r", ratio (\d+\.?\d*)", line)[1]), 1.2, "times")


def test_time_from_a_death_to_the_survivors_error(job):
    def kill(worker):
        worker.signal(signal.SIGKILL)

    script = "allreduce wait_for_stream synchronize"
    report_times("death to error", [seconds_until_error(job, script, kill, "peer_lost") for _ in range(ROUNDS)], 1)


def test_time_from_a_different_call_to_the_mismatch(job):
    def go_on(worker):
        worker.send("")

    script = "allreduce wait_for_stream synchronize"
    times = [seconds_until_error(job, script, go_on, "mismatch") for _ in range(ROUNDS)]
    report_times("different call to error", times, 2)


@pytest.mark.parametrize(("figure", "world"), [*BESIDE_BLOCKING_NCCL, ("staging", 1)])
def test_host_times_that_have_no_target(job, figure, world):
    print("figure:", host_time_beside_bare_calls(job, figure, world))
