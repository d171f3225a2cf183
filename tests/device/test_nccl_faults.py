"""Faults that only the stand-in can inject."""

import signal

import pytest
from device_jobs import CONNECT, SHORT_TIMEOUT, STAGED, STAND_IN_DIR, failure_of, faults


@pytest.mark.parametrize(
    ("trouble", "culprit", "cause"),
    [
        ({"RALLYPOINT_NCCL_PATH": "/nowhere/libnccl.so.2"}, 1, "tried nccl_path (/nowhere/libnccl.so.2"),
        ({"RALLYPOINT_NCCL_PATH": STAND_IN_DIR / "libincomplete_nccl.so"}, 1, "lacks ncclGetErrorString"),
        ({"NCCL_COMM_BLOCKING": "1"}, 1, "NCCL_COMM_BLOCKING"),
        (faults("old_version"), 1, "is NCCL 2.21.5, and 2.26.2 or later is needed; run `pip install nvidia-nccl"),
        (faults("id_fails"), 0, "NCCL_SOCKET_IFNAME"),
        (faults("init_fails"), 2, "could not initialise"),
        (faults("init_fails_late"), 2, "could not initialise"),
        (faults("remote_error"), 1, "a remote error (result 6)"),
        (faults("unknown_result"), 1, "unknown result code"),
    ],
)
def test_one_ranks_trouble_reaches_all_without_a_timeout(job, trouble, culprit, cause):
    failure = job(*[CONNECT] * 3, env_of={culprit: trouble}).fails()
    assert (failure.code, failure.rank) == ("device", culprit)
    assert cause in failure.message


def test_a_rank_without_a_gpu_is_named(job):
    failure = job(*["nccl_communicator"] * 2, env_of={1: {"STAND_IN_GPUS": 0}}).fails()
    assert (failure.code, failure.rank) == ("device", 1)
    assert "no CUDA-capable device" in failure.message


def test_the_rank_with_the_odd_version_is_named(job):
    failure = job(*[CONNECT] * 3, env_of={0: faults("other_version")}).fails()
    assert (failure.code, failure.rank) == ("mismatch", 0)
    assert "has NCCL 2.27.3" in failure.message


@pytest.mark.parametrize("fault", ["init_stalls", "launch_stalls"])
def test_a_stalled_connection_names_the_usual_remedies(job, fault):
    failure = job(CONNECT, CONNECT, env=faults(fault) | SHORT_TIMEOUT).fails()
    assert failure.code == "timeout"
    for remedy in ("NCCL_SOCKET_IFNAME", "net.ipv4.ip_local_port_range", "device_transport=staged"):
        assert remedy in failure.message


@pytest.mark.parametrize("wait", ["synchronize", "wait_for_stream synchronize"])
def test_a_silent_stall_has_a_deadline_and_blames_no_one(job, wait):
    failure = job(*[f"allreduce {wait}"] * 2, env=SHORT_TIMEOUT, env_of={1: faults("stall", "abort_is_slow")}).fails()
    assert (failure.code, failure.rank) == ("timeout", -1)
    assert "to complete on GPU" in failure.message


def test_the_caller_gets_its_error_though_abort_hangs(job):
    ranks = job(CONNECT, "allreduce wait_for_input", env=faults("stall", "abort_stalls"))
    for worker in ranks.workers:
        worker.expect("done allreduce")
    ranks.workers[1].signal(signal.SIGKILL)
    assert failure_of(ranks.workers[0]).code == "peer_lost"
    ranks.workers[0].expect("NCCL has not aborted")


def test_an_abort_that_succeeded_is_not_reported_as_hanging(job):
    """The other kernel holds up the thread that frees memory, and that the queries of events."""
    script = f"{CONNECT} endless_kernel allreduce free_elsewhere synchronize"
    stuck = job(script, f"{CONNECT} wait_for_input", env=SHORT_TIMEOUT).workers[0]
    assert failure_of(stuck).code == "timeout"
    stuck.expect("CUDA still holds up")
    assert "NCCL has not aborted" not in stuck.stderr


def test_the_users_own_call_has_a_deadline_though_cuda_holds_up_the_caller(job):
    script = "own_allreduce free_elsewhere synchronize_stream"
    failure = job(script, script, env=faults("stall") | SHORT_TIMEOUT).fails()
    assert (failure.code, failure.rank) == ("timeout", -1)


def test_a_call_has_a_deadline_though_a_host_calls_callback_blocks_in_cuda(job):
    ranks = job(f"{CONNECT} allreduce block_callback barrier", f"{CONNECT} wait_for_input", env=SHORT_TIMEOUT)
    failure = ranks.fails(0)
    assert failure.code == "timeout"
    assert "to complete on GPU" in failure.message


def test_a_buffer_may_span_allocations_that_are_mapped_side_by_side(job):
    job(CONNECT, env=faults("mapped_in_pieces")).succeeds()


def test_a_stuck_finalize_costs_only_a_warning(job):
    ranks = job(CONNECT, CONNECT, env=faults("finalize_stalls") | SHORT_TIMEOUT)
    ranks.succeeds()
    assert "NCCL has not finalized" in ranks.workers[0].stderr


def test_a_rank_waits_only_once_for_peers_that_do_not_finalize(job):
    ranks = job(*[f"{CONNECT} @01.allreduce @10.allreduce"] * 2, env=faults("finalize_stalls") | SHORT_TIMEOUT)
    ranks.succeeds()
    assert ranks.workers[0].stderr.count("NCCL has not finalized") == 1


def test_the_communicators_of_all_groups_abort_at_the_same_time(job):
    """In the stand-in, each abort then waits for the others to begin. One that is lent does not begin by itself."""
    script = f"{CONNECT} @01.nccl_communicator @10.nccl_communicator"
    ranks = job(f"{script} barrier", f"{script} wait_for_input", env=faults("aborts_wait_for_each_other"))
    ranks.workers[0].expect("done nccl_communicator", count=2)
    ranks.workers[1].signal(signal.SIGKILL)
    assert ranks.fails(0).code == "peer_lost"
    assert "NCCL has not aborted" not in ranks.workers[0].stderr


def test_nccls_error_names_the_subgroup(job):
    failure = job(*["@21.allreduce @21.synchronize barrier"] * 3, env_of={2: faults("remote_error")}).fails()
    assert (failure.code, failure.rank) == ("device", 2)
    assert "g21" in failure.message


def test_a_wait_for_the_gpu_can_be_interrupted(job):
    ranks = job(f"{CONNECT} endless_kernel interrupt allreduce", f"{CONNECT} allreduce", env=STAGED)
    assert failure_of(ranks.workers[0]).code == "cancelled"
    assert ranks.fails(1).code == "aborted"


def test_an_error_from_the_interrupted_callback_fails_the_group(job):
    ranks = job(f"{CONNECT} endless_kernel interrupt_by_error allreduce", f"{CONNECT} allreduce", env=STAGED)
    failure = ranks.fails(1)
    assert (failure.code, failure.rank) == ("aborted", 0)
    assert "the callback's own error" in failure.message


def test_an_error_that_different_calls_cause_in_nccl_is_a_mismatch(job):
    scripts = [f"{CONNECT} allreduce={count} wait_for_stream synchronize" for count in (1000, 999)]
    assert job(*scripts, env=faults("mismatch_fails")).fails().code == "mismatch"


def test_nccls_error_is_a_mismatch_although_the_other_rank_does_not_stall(job):
    scripts = [f"{CONNECT} allreduce=1000 wait_for_stream synchronize", f"{CONNECT} allreduce=999 wait_for_input"]
    ranks = job(*scripts, env_of={0: faults("mismatch_fails"), 1: faults("mismatch_corrupts")})
    assert ranks.fails(0).code == "mismatch"


def test_a_list_is_one_launch(job):
    ranks = job(*["list=100 count_launches"] * 2)
    ranks.succeeds()
    assert "launches: 1\n" in ranks.workers[0].stdout


def test_layouts_are_compared_although_nobody_synchronizes(job):
    ranks = job(*["wide 1:tall allreduce calls=4096 wait_for_input"] * 2)
    assert ranks.fails().code == "mismatch"


def test_the_id_arrives_although_the_tracker_paused_while_it_was_relayed(job):
    ranks = job(*[f"barrier wait_for_input {CONNECT}"] * 2, heartbeat_timeout=2, env={"RALLYPOINT_LOG_LEVEL": "debug"})
    for worker in ranks.workers:
        worker.expect("done barrier")
    ranks.tracker.signal(signal.SIGSTOP)
    for worker in ranks.workers:
        worker.send("")
    for worker in ranks.workers:
        worker.expect("silent for")
    ranks.tracker.signal(signal.SIGCONT)
    ranks.succeeds()


def test_ranks_on_one_host_with_gpus_of_their_own_go_by_the_launchers_local_rank(job):
    """As in pods that share the host's network."""
    numbered = {rank: {"RALLYPOINT_LOCAL_RANK": rank % 2, "NCCL_HOSTID": f"pod{rank // 2}"} for rank in range(4)}
    ranks = job(*[f"{CONNECT} show_device"] * 4, env_of=numbered)
    ranks.succeeds()
    assert [worker.expect(r"^on GPU (\d)")[1] for worker in ranks.workers] == ["0", "1", "0", "1"]


def test_a_fixed_comm_id_gets_a_warning(job):
    ranks = job(CONNECT, env={"NCCL_COMM_ID": "127.0.0.1:1"})
    ranks.succeeds()
    assert "NCCL_COMM_ID" in ranks.workers[0].stderr


def test_more_calls_than_may_be_in_flight(job):
    job("burst=5000").succeeds()
