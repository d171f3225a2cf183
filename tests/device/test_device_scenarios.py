"""What must hold on any NCCL. run_on_gpu runs this file on real GPUs; everywhere else it runs on the stand-in."""

import importlib.metadata
import json
import signal

import pytest
from device_jobs import (
    CONNECT,
    DEVICES,
    ON_GPU,
    SHORT_TIMEOUT,
    STAGED,
    WORKER,
    failure_of,
    faults,
    gpu_count,
    need_gpus,
    printed_ids,
)

from support import BUILD_DIR, COMMAND, SOURCE_DIR, built

WORLD = 2 if ON_GPU else 3
EVERYTHING = "reductions collectives=0 collectives=1 collectives=1001 burst=100 list=9 mixed_list"
BOTH_PATHS = pytest.mark.parametrize("path", [{}, STAGED], ids=["nccl", "staged"])


def run_threads(processes, backend, script, status=0, env=None):
    env = DEVICES | {"RALLYPOINT_BACKEND": backend} | (env or {})
    return processes.run(built(WORKER), *script.split(), env=env, status=status)


def run_command(processes, *arguments, path):
    return processes.run(COMMAND, *arguments, env=DEVICES | path)


def test_one_rank(job):
    job(EVERYTHING).succeeds()


@BOTH_PATHS
def test_every_collective_type_and_operator(job, path):
    job(*[EVERYTHING] * WORLD, env=path).succeeds()


@pytest.mark.parametrize(
    ("victim", "how", "wait"),
    [
        (0, signal.SIGKILL, "wait_for_stream"),
        (1, signal.SIGKILL, "free"),
        (1, signal.SIGSTOP, "wait_for_stream"),
        (1, signal.SIGSTOP, "free"),
        (1, signal.SIGSTOP, "free_elsewhere"),
    ],
)
def test_a_lost_rank_frees_a_survivor_that_is_blocked_in_cuda(job, victim, how, wait):
    scripts = [f"{CONNECT} allreduce {wait} synchronize"] * 2
    scripts[victim] = f"{CONNECT} wait_for_input"
    ranks = job(*scripts, heartbeat_timeout=2 if how == signal.SIGSTOP else None)
    ranks.workers[victim].expect("done synchronize")
    ranks.workers[1 - victim].expect("done allreduce", count=2)
    ranks.workers[victim].signal(how)
    failure = ranks.fails(1 - victim)
    assert (failure.code, failure.rank) == ("peer_lost", victim)
    assert "NCCL has not aborted" not in ranks.workers[1 - victim].stderr


def test_an_abort_frees_a_rank_that_is_blocked_in_cuda(job):
    ranks = job(f"{CONNECT} allreduce wait_for_stream synchronize", f"{CONNECT} wait_for_input abort barrier")
    ranks.workers[0].expect("done allreduce", count=2)
    ranks.workers[1].send("")
    failure = ranks.fails()
    assert (failure.code, failure.rank) == ("aborted", 1)


@pytest.mark.parametrize("wait", ["synchronize_stream", "free_elsewhere synchronize_stream"])
def test_a_lost_rank_ends_the_users_own_nccl_call(job, wait):
    ranks = job(f"{CONNECT} own_allreduce {wait}", f"{CONNECT} wait_for_input", heartbeat_timeout=2)
    ranks.workers[1].expect("done synchronize")
    ranks.workers[0].expect("done own_allreduce")
    ranks.workers[1].signal(signal.SIGSTOP)
    assert ranks.fails(0).code == "peer_lost"


# The ranks stall before they come to a host call, and the default timeout is far beyond the test's deadline.
STUCK_IN_DIFFERENT_CALLS = pytest.mark.parametrize(
    "script",
    [
        "0:allreduce 1:broadcast wait_for_stream synchronize",
        f"{CONNECT} broadcast 0:allreduce 1:broadcast wait_for_stream synchronize",
    ],
    ids=["first_call", "later_call"],
)


@STUCK_IN_DIFFERENT_CALLS
def test_ranks_that_are_stuck_in_different_calls_get_a_mismatch(job, script):
    failure = job(script, script, env=faults("mismatch_hangs")).fails()
    assert failure.code == "mismatch"
    assert "allreduce(1000 int32, sum)" in failure.message
    assert "broadcast(4000 bytes, root 0)" in failure.message


@STUCK_IN_DIFFERENT_CALLS
def test_threads_that_are_stuck_in_different_calls_get_a_mismatch(processes, script):
    need_gpus(2)
    done = run_threads(processes, "in-memory-nccl", f"threads=2 {script}", status=1, env=faults("mismatch_hangs"))
    assert done.stdout.count("error mismatch") == 2


def test_a_device_call_against_a_host_call_is_a_mismatch(job):
    failure = job(f"{CONNECT} allreduce wait_for_stream synchronize", f"{CONNECT} barrier").fails()
    assert failure.code == "mismatch"
    assert "barrier" in failure.message


@BOTH_PATHS
@pytest.mark.parametrize(("odd", "shown"), [("tall", "int32 (500, 2)"), ("dates", "date32 (2, 500)")])
def test_types_and_shapes_are_compared(job, path, odd, shown):
    script = f"allreduce wide allreduce 1:{odd} allreduce wide allreduce synchronize"
    failure = job(script, script, env=path).fails()
    assert (failure.code, failure.rank) == ("mismatch", 1)
    assert shown in failure.message
    assert "int32 (2, 500)" in failure.message


def test_a_rank_that_knows_no_layout_matches_any_but_hides_no_difference(job):
    failure = job(*[f"0:wide {CONNECT} 1:wide 2:tall 0:unknown {CONNECT}"] * 3).fails()
    assert failure.code == "mismatch"
    assert "device call 2," in failure.message


def test_the_layouts_of_an_allgatherv_are_compared(job):
    assert job("wide gather synchronize", "dates gather synchronize").fails().code == "mismatch"


@pytest.mark.parametrize("check", ["synchronize", ""], ids=["synchronize", "leave"])
def test_checkpoints_are_compared(job, check):
    failure = job(*[f"{CONNECT} checkpoint_rank allreduce {check}"] * 2, max_restarts=1).fails()
    assert failure.code == "mismatch"
    assert "checkpoint 1" in failure.message


@BOTH_PATHS
def test_the_per_thread_stream_is_ordered_before_and_after_a_call(job, path):
    held = "" if path else "behind_a_kernel"
    job(
        *[f"per_thread {CONNECT} {held} allreduce read_sums collectives=1001 synchronize_stream"] * 2, env=path
    ).succeeds()


@BOTH_PATHS
def test_managed_memory_serves_any_gpu(job, path):
    job("managed", "managed", env=path).succeeds()


def test_a_list_is_one_call(job):
    ranks = job(*["list=100 count_calls"] * 2)
    ranks.succeeds()
    assert "calls: 1\n" in ranks.workers[0].stdout


def test_a_staged_call_does_not_count_as_complete_before_an_earlier_one(job):
    job(*[f"{CONNECT} overtake"] * 2).succeeds()


def test_two_jobs_in_one_process_take_turns_to_launch(processes):
    env = {"NCCL_LAUNCH_ORDER_IMPLICIT": 1}
    assert run_threads(processes, "in-memory-nccl", "jobs=2 device=0 burst=500", env=env).stdout.count("left") == 2


def test_staging_goes_on_after_the_gpu_is_reset(processes):
    run_threads(processes, "in-memory", f"jobs=1 {CONNECT} reset {CONNECT}")


def test_staging_cuts_large_buffers_into_chunks(job):
    job(*["collectives=560001"] * 2, env=STAGED).succeeds()


def test_staged_ranks_share_a_gpu_and_need_no_nccl(job):
    job(*["device=0 " + CONNECT] * 3, env=STAGED | {"RALLYPOINT_NCCL_PATH": "/nowhere"}).succeeds()


def test_a_program_alone_needs_no_nccl(processes):
    env = DEVICES | {"RALLYPOINT_NCCL_PATH": "/nowhere"}
    processes.run(built(WORKER), *EVERYTHING.split(), env=env)


def test_threads_stage_through_the_host(processes):
    assert run_threads(processes, "in-memory", f"threads=3 device=0 {EVERYTHING}").stdout.count("left") == 3


def test_threads_with_a_gpu_each_use_nccl(processes):
    threads = min(gpu_count(), 3)
    done = run_threads(processes, "in-memory-nccl", f"threads={threads} {EVERYTHING} own_allreduce synchronize_stream")
    assert done.stdout.count("left") == threads


def test_threads_on_one_gpu_are_named(processes):
    done = run_threads(processes, "in-memory-nccl", "threads=2 device=0 allreduce", status=1)
    assert done.stdout.count("error device rank=1 other=0") == 2


def test_a_call_is_ordered_on_the_stream_and_does_not_block_the_host(job):
    job(*[f"{CONNECT} behind_a_kernel"] * 2).succeeds()


def test_bad_arguments_are_refused_and_leave_the_group_whole(job):
    ranks = job(f"bad_arguments {CONNECT}", CONNECT)
    ranks.succeeds()
    refusals = ranks.workers[0].stdout
    assert refusals.count("is in host memory") == 3
    assert refusals.count("ends before") == 2
    for cause in ("buffer 1 of the list", "there is no GPU", "another context", "being captured"):
        assert cause in refusals
    for cause in ("is on GPU 0, but the call names GPU 1", "the stream is on GPU 1, but the call names GPU 0"):
        assert (cause in refusals) == (gpu_count() > 1)


def test_calls_that_take_no_device_buffers_say_so_and_leave_the_group_whole(job):
    ranks = job(f"host_only_calls {CONNECT}", CONNECT)
    ranks.succeeds()
    for name in ("gatherv", "scatterv", "alltoallv", "a broadcast of a list", "send", "recv"):
        assert f"refused: {name} takes no device buffers" in ranks.workers[0].stdout
    assert "allreduce on device buffers has no request form" in ranks.workers[0].stdout


@BOTH_PATHS
def test_the_roots_of_a_reduce_are_compared(job, path):
    scripts = [f"reduce={root} synchronize" for root in range(2)]
    failure = job(*scripts, env=path | faults("mismatch_hangs")).fails()
    assert failure.code == "mismatch"
    assert "root 1" in failure.message


@pytest.mark.parametrize(("step", "code"), [("gather_into_nothing", "aborted"), ("gather_into_host", "device")])
def test_a_rank_with_no_room_for_an_allgatherv_is_named(job, step, code):
    failure = job("gather synchronize", step).fails()
    assert (failure.code, failure.rank) == (code, 1)


def test_users_drive_the_live_communicator(job):
    job(*[f"own_allreduce synchronize_stream {CONNECT} own_allreduce synchronize_stream"] * 2).succeeds()


def test_each_unique_id_is_fresh_and_shared(job):
    ranks = job(*["unique_id unique_id"] * 3)
    ranks.succeeds()
    first, *others = map(printed_ids, ranks.workers)
    assert len(set(first)) == 2
    assert others == [first, first]


def test_leaving_synchronizes(job):
    job("allreduce", "allreduce").succeeds()


def test_all_ranks_change_their_gpu_with_calls_in_flight(job):
    need_gpus(2)
    job(f"device=0 allreduce device=1 {CONNECT}", f"device=1 allreduce device=0 {CONNECT}").succeeds()


def test_one_rank_alone_changes_its_gpu(job):
    need_gpus(2)
    failure = job(f"{CONNECT} {CONNECT}", f"{CONNECT} device=0 {CONNECT}").fails()
    assert failure.code == "mismatch"
    assert "device set-up" in failure.message


def test_ranks_on_one_gpu_are_named(job):
    failure = job(*["device=0 allreduce"] * 2, env={"NCCL_HOSTID": None}).fails()
    assert (failure.code, failure.rank, failure.other_rank) == ("device", 1, 0)
    assert "same GPU" in failure.message


def test_host_ids_let_ranks_share_a_gpu(job):
    job(*["device=0 " + CONNECT] * 2, env_of={0: {"NCCL_HOSTID": "a"}, 1: {"NCCL_HOSTID": "b"}}).succeeds()


def test_ranks_must_agree_on_the_path(job):
    failure = job(*["allreduce"] * 3, env_of={1: STAGED}).fails()
    assert (failure.code, failure.rank) == ("mismatch", 1)
    assert "device_transport=staged" in failure.message
    assert "device_transport=nccl" in failure.message


@pytest.mark.parametrize(
    ("check", "outcome"),
    [("synchronize", "hangs"), ("synchronize", "corrupts"), ("barrier", "hangs"), ("", "corrupts")],
)
def test_different_calls_are_never_a_success(job, check, outcome):
    scripts = [f"{CONNECT} allreduce={count} {check}" for count in (1000, 999)]
    failure = job(*scripts, env=faults(f"mismatch_{outcome}")).fails()
    assert failure.code == "mismatch"
    if check == "synchronize":
        assert "allreduce(999 int32, sum)" in failure.message


def test_staged_calls_that_differ_only_in_their_last_chunk_fail_at_once(job):
    failure = job("allreduce=1200000", "allreduce=1200001", env=STAGED).fails()
    assert failure.code == "mismatch"
    assert "allreduce(1200001 int32, sum)" in failure.message


def test_a_rank_that_never_makes_its_first_call_is_named(job):
    failure = job("allreduce", "wait_for_input", env=SHORT_TIMEOUT).fails(0)
    assert (failure.code, failure.rank) == ("timeout", 1)


def test_a_rank_that_stops_making_calls_is_named(job):
    failure = job(f"{CONNECT} {CONNECT}", f"{CONNECT} wait_for_input", env=SHORT_TIMEOUT).fails(0)
    assert (failure.code, failure.rank) == ("timeout", 1)


def test_a_staged_call_behind_an_endless_kernel_names_its_own_rank(job):
    ranks = job(f"{CONNECT} wait_for_input", f"{CONNECT} endless_kernel allreduce", env=STAGED | SHORT_TIMEOUT)
    failure = failure_of(ranks.workers[1])
    assert (failure.code, failure.rank) == ("timeout", 1)
    assert "its own CUDA stream" in failure.message


def test_the_status_shows_calls_enqueued_and_completed(job):
    ranks = job(f"{CONNECT} {CONNECT}", f"{CONNECT} wait_for_input {CONNECT}", heartbeat_timeout=3)

    def counters(status):
        return [(rank["device_calls_enqueued"], rank["device_calls_completed"]) for rank in status["workers"]]

    ranks.tracker.wait_for_status(lambda status: counters(status) == [(2, 1), (1, 1)])
    ranks.workers[1].send("")
    ranks.succeeds()


def test_a_checkpoint_is_refused_until_device_work_is_synchronized(job):
    ranks = job(f"{CONNECT} checkpoint allreduce checkpoint")
    assert failure_of(ranks.workers[0]).code == "invalid_argument"
    assert ranks.workers[0].stdout.count("done checkpoint") == 1


@BOTH_PATHS
@pytest.mark.parametrize("replaced", [True, False], ids=["replaced", "shrunk"])
def test_rejoin_makes_a_new_communicator(job, path, replaced):
    recovery = {"max_restarts": 1} if replaced else {"min_workers": WORLD - 1}
    ranks = job(*["recover"] * WORLD, env=path, **recovery)
    for worker in ranks.workers:
        worker.expect("in generation 0")
    ranks.workers.pop(1).signal(signal.SIGKILL)
    if replaced:
        ranks.workers.append(ranks.start(1, "recover"))
    ranks.succeeds()
    for worker in ranks.workers:
        assert f"summed over {len(ranks.workers)} in generation 1" in worker.stdout


@BOTH_PATHS
def test_bench_measures_device_buffers(processes, path):
    if not path:
        need_gpus(2)
    done = run_command(
        processes, "bench", "-n", 2, "--device", "cuda", "--json", "--sizes", "8,64K", "--seconds", 0.02, path=path
    )
    report = json.loads(done.stdout)
    assert report["device"] == "cuda"
    assert [result["bytes"] for result in report["results"]] == [8, 65536]


@pytest.fixture
def example(processes, tmp_path):
    """Meson builds it only where there is a CUDA toolkit. Elsewhere PyPI's header and the stand-in will do."""
    if (program := BUILD_DIR / "examples/cuda/average_gradients").exists():
        return program
    if ON_GPU:
        pytest.skip("NOT TESTED: the kit was packed without a CUDA toolkit")
    cuda = importlib.metadata.distribution("nvidia-cuda-runtime").locate_file("nvidia/cu13")
    includes = [f"-I{root}/include" for root in (cuda, SOURCE_DIR / "common", SOURCE_DIR / "worker")]
    libraries = [built("librallypoint.so"), built("tests/device/stand_in/libcuda.so"), f"-Wl,-rpath,{BUILD_DIR}"]
    source = SOURCE_DIR / "examples/cuda/average_gradients.cpp"
    processes.run("c++", "-std=c++20", *includes, source, *libraries, "-o", tmp_path / "example")
    return tmp_path / "example"


@BOTH_PATHS
def test_the_example_picks_its_gpu_by_local_rank(processes, example, path):
    as_two_hosts = ["sh", "-c", 'NCCL_HOSTID=host$RALLYPOINT_TASK_ID exec "$0"'] if gpu_count() < 2 else []
    done = run_command(processes, "run", "-n", 2, "--", *as_two_hosts, example, path=path)
    for rank in range(2):
        assert f"rank {rank} on GPU {rank % gpu_count()}: the mean is 1.5" in done.stdout
