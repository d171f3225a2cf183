"""Prints figures for run_on_gpu. On the stand-in they mean nothing, and only show that the programs work."""

import signal
import statistics
import time

import pytest
from device_jobs import CONNECT, ON_GPU, failure_of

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


def report(name, times):
    print(f"figure: {name}: median {statistics.median(times):.3f} s, worst {max(times):.3f} s of {len(times)}")


@pytest.mark.parametrize(("figure", "world"), [("enqueue", 2), ("list", 2), *BESIDE_BLOCKING_NCCL, ("staging", 1)])
def test_host_time_beside_bare_calls(job, figure, world):
    ranks = job(*[figure] * world, program="tests/device/device_figures")
    ranks.succeeds()
    print("figure:", ranks.workers[0].expect(r"^\w.*, ratio \d.*")[0])


def test_time_from_a_death_to_the_survivors_error(job):
    def kill(worker):
        worker.signal(signal.SIGKILL)

    script = "allreduce wait_for_stream synchronize"
    report("death to error", [seconds_until_error(job, script, kill, "peer_lost") for _ in range(ROUNDS)])


def test_time_from_a_different_call_to_the_mismatch(job):
    def go_on(worker):
        worker.send("")

    script = "allreduce wait_for_stream synchronize"
    report("different call to error", [seconds_until_error(job, script, go_on, "mismatch") for _ in range(ROUNDS)])
