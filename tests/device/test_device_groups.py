"""Subgroups, each with an NCCL communicator of its own. run_on_gpu runs this file on real GPUs too."""

import signal

import pytest
from device_jobs import DEVICES, SHORT_TIMEOUT, STAGED, WORKER, faults, need_gpus, printed_ids

from support import built

BOTH_PATHS = pytest.mark.parametrize("path", [{}, STAGED], ids=["nccl", "staged"])


def in_each(groups, steps):
    """Each step in every group before the next step. The whole group is an empty string."""
    return " ".join(f"@{group}.{step}" if group else step for step in steps.split() for group in groups)


def connect(*groups):
    return in_each(groups, "allreduce synchronize")


@BOTH_PATHS
def test_groups_that_overlap_compute_apart_and_leave_with_calls_in_flight(job, path):
    groups = ["", "20", "12", "1"]
    ranks = job(*[in_each(groups, "allreduce allreduce synchronize collectives=33 allreduce")] * 3, env=path)
    ranks.succeeds()
    assert not [worker for worker in ranks.workers if "NCCL has not" in worker.stderr]


def test_threads_have_subgroups_too(processes):
    need_gpus(2)
    env = DEVICES | {"RALLYPOINT_BACKEND": "in-memory-nccl"}
    done = processes.run(built(WORKER), "threads=2", *connect("", "10", "1").split(), env=env)
    assert done.stdout.count("left") == 2


def test_each_group_has_an_id_of_its_own(job):
    ranks = job(*[in_each(["10", "12"], "unique_id")] * 3)
    ranks.succeeds()
    first, both, second = map(printed_ids, ranks.workers)
    assert both == first + second
    assert first != second


def test_leaving_a_subgroup_synchronizes_it_and_ends_only_its_communicator(job):
    job(*[f"{connect('', '10')} @10.allreduce @10.leave @10.read_sums {connect('', '01')}"] * 2).succeeds()


@pytest.mark.parametrize("wait", ["wait_for_stream", "free"])
@pytest.mark.parametrize("victim", [1, 2], ids=["member", "outsider"])
def test_a_lost_rank_aborts_every_communicator(job, victim, wait):
    groups = ["01", "10", ""]
    idle = f"{connect(*groups)} wait_for_input"
    ranks = job(f"{connect(*groups)} {in_each(groups, 'allreduce')} {wait} @10.synchronize", idle, idle)
    ranks.workers[0].expect("done allreduce", count=6)
    ranks.workers[victim].signal(signal.SIGKILL)
    failure = ranks.fails(0)
    assert (failure.code, failure.rank) == ("peer_lost", victim)
    assert "NCCL has not aborted" not in ranks.workers[0].stderr


def test_a_failure_in_one_group_aborts_the_handle_that_this_thread_has_of_another(job):
    """Otherwise the program's own kernel would hold up the freeing of its buffers for ever."""
    ranks = job(f"{connect('', '10')} own_allreduce @10.barrier", f"{connect('', '10')} wait_for_input")
    ranks.workers[0].expect("done own_allreduce")
    ranks.workers[1].signal(signal.SIGKILL)
    assert ranks.fails(0).code == "peer_lost"


def test_a_request_that_fails_in_the_background_leaves_the_users_handle_alone(job):
    own = "own_allreduce synchronize_stream"
    ranks = job(f"{own} failing_request poll_own_handle synchronize", f"{own} wait_for_input")
    ranks.workers[0].expect("started")
    ranks.workers[1].signal(signal.SIGKILL)
    assert ranks.fails(0).code == "peer_lost"
    assert "done poll_own_handle" in ranks.workers[0].stdout


@pytest.mark.parametrize(
    ("env", "wait"),
    [({}, ""), ({}, "wait_for_stream"), (STAGED, "")],
    ids=["synchronize", "stuck", "staged"],
)
def test_different_calls_in_a_subgroup_are_named(job, env, wait):
    script = f"{connect('21')} @21.broadcast 1:@21.allreduce 2:@21.broadcast {wait} @21.synchronize barrier"
    failure = job(*[script] * 3, env=env | faults("mismatch_hangs")).fails()
    assert (failure.code, {failure.rank, failure.other_rank}) == ("mismatch", {1, 2})
    for part in ("g21", "allreduce(1000 int32, sum)", "broadcast(4000 bytes, root 0)"):
        assert part in failure.message


def test_shapes_are_compared_in_a_subgroup(job):
    failure = job(*[f"@21.wide 1:@21.tall {connect('21')} barrier"] * 3).fails()
    assert (failure.code, {failure.rank, failure.other_rank}) == ("mismatch", {1, 2})
    for part in ("g21", "(2, 500)", "(500, 2)"):
        assert part in failure.message


def test_members_on_one_gpu_are_named_by_their_world_ranks(job):
    failure = job(*["device=0 @21.allreduce barrier"] * 3, env={"NCCL_HOSTID": None}).fails()
    assert (failure.code, failure.rank, failure.other_rank) == ("device", 1, 2)


@pytest.mark.parametrize("wait", ["@10.synchronize", "barrier"], ids=["same_group", "other_group"])
def test_a_member_that_stops_making_calls_is_named(job, wait):
    ranks = job(f"{connect('10')} @10.allreduce {wait}", f"{connect('10')} wait_for_input", env=SHORT_TIMEOUT)
    failure = ranks.fails(0)
    assert (failure.code, failure.rank) == ("timeout", 1)


def test_a_checkpoint_is_refused_until_every_group_is_synchronized(job):
    ranks = job("@0.allreduce synchronize checkpoint")
    ranks.workers[0].expect("error invalid_argument .*call synchronize first")


@BOTH_PATHS
def test_rejoin_makes_every_communicator_again(job, path):
    ranks = job(*["recover_in_groups"] * 3, env=path, min_workers=2)
    for worker in ranks.workers:
        worker.expect("in generation 0")
    ranks.workers.pop(1).signal(signal.SIGKILL)
    ranks.succeeds()
    for worker in ranks.workers:
        assert "summed over 2 in generation 1" in worker.stdout
