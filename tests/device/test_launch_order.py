"""Several communicators on each of the stand-in's GPUs."""

import pytest
from device_jobs import CONNECT, SHORT_TIMEOUT, STAND_IN, WORKER, faults

from support import built

IMPLICIT_ORDER = {"NCCL_LAUNCH_ORDER_IMPLICIT": 1}
SHARED_GPU = faults("new_version") | {"NCCL_MULTI_RANK_GPU_ENABLE": 1}
BOTH_CONNECT = f"{CONNECT} b.allreduce b.synchronize"
BOTH_END = "synchronize b.synchronize b.leave"
BOTH_WAYS_TO_ORDER = pytest.mark.parametrize(
    ("streams", "env"), [("share_stream", {}), ("", IMPLICIT_ORDER)], ids=["one_stream", "implicit_order"]
)


@pytest.fixture
def two_threads(processes):
    def run(script, env, status=0):
        env = STAND_IN | {"RALLYPOINT_BACKEND": "in-memory-nccl"} | env
        done = processes.run(built(WORKER), "threads=2", *script.split(), env=env, status=status)
        assert "broken rule" not in done.stderr
        return done.stdout

    return run


@BOTH_WAYS_TO_ORDER
def test_two_jobs_in_the_same_order_complete(two_threads, streams, env):
    script = f"second_job {streams} {BOTH_CONNECT} {'allreduce b.allreduce ' * 20} {BOTH_END}"
    assert two_threads(script, env).count("left") == 2


@BOTH_WAYS_TO_ORDER
def test_two_jobs_in_opposite_orders_get_a_timeout(two_threads, streams, env):
    script = f"second_job {streams} {BOTH_CONNECT} 0:allreduce b.allreduce 1:allreduce {BOTH_END}"
    assert two_threads(script, env | SHORT_TIMEOUT, status=1).count("error timeout") == 2


def test_a_late_peer_of_one_job_does_not_hold_up_another(two_threads):
    """The second job's first allreduce has to connect, and rank 1 comes to it only after a call of the first job."""
    late = f"0:b&allreduce barrier {CONNECT} 1:b.allreduce 0:join_helper"
    script = f"second_job 0:b.device=0 1:b.device=1 {CONNECT} b.nccl_communicator barrier {late} {BOTH_END}"
    assert two_threads(script, {}).count("left") == 2


def test_threads_share_a_gpu_where_nccl_allows_it(two_threads):
    assert two_threads(f"device=0 {CONNECT}", SHARED_GPU).count("left") == 2


def test_threads_that_share_a_gpu_are_refused_under_implicit_order(two_threads):
    output = two_threads(f"device=0 {CONNECT}", SHARED_GPU | IMPLICIT_ORDER, status=1)
    assert output.count("error device rank=1 other=0") == 2
    assert "NCCL_LAUNCH_ORDER_IMPLICIT" in output


def test_processes_share_a_gpu_under_implicit_order(job):
    job(*[f"device=0 {CONNECT}"] * 2, env=SHARED_GPU | IMPLICIT_ORDER).succeeds()
