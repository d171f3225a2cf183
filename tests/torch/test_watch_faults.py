"""Under `run --torch`, a job's last lines and its status name the rank at fault, and never one that only waits."""

import os
import signal
import textwrap

import pytest
from random_jobs import job_with_one_fault

from support import COMMAND

pytestmark = pytest.mark.full

PRELUDE = """\
import datetime, os, signal, sys, threading, time
import torch
import torch.distributed as dist

rank = int(os.environ["RANK"])
"""
both_backends = pytest.mark.parametrize("backend", ["gloo", "rallypoint"])


@pytest.fixture
def job(forked_job):
    return lambda body, *args, **options: forked_job(PRELUDE + textwrap.dedent(body), *args, **options)


@pytest.fixture
def has_hooks(torch_version):
    return torch_version >= (2, 14)


@pytest.mark.parametrize("seed", range(8))
def test_a_random_fault(preloaded, seed):
    job_with_one_fault(preloaded, seed)


@both_backends
def test_a_rank_that_skips_backward_is_named_with_its_line(job, backend):
    job = job(
        """
        dist.init_process_group(sys.argv[1], timeout=datetime.timedelta(seconds=8))
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4))
        loss = model(torch.ones(4)).sum()
        if rank != 1:
            loss.backward()
        time.sleep(3600)  # skipped
        """,
        backend,
    )
    verdict = job.verdict()
    assert verdict.startswith("rank 1 ") and "has not entered" in verdict
    assert job.line("skipped") in verdict


@both_backends
def test_a_rank_that_skips_its_last_backward_and_ends_is_named(job, backend):
    job = job(
        """
        dist.init_process_group(sys.argv[1])
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4))
        loss = model(torch.ones(4)).sum()
        if rank != 1:
            loss.backward()
        dist.destroy_process_group()
        """,
        backend,
    )
    assert job.verdict().startswith("rank 1 ")


def test_ranks_in_different_calls_are_both_shown_with_their_lines(job, has_hooks):
    job = job(
        """
        dist.init_process_group("gloo")
        if rank == 1:
            dist.barrier()  # barrier
        dist.all_reduce(torch.ones(1024))  # all_reduce
        """
    )
    if has_hooks:
        summary = job.status_where(lambda status: status["summary"].count("train.py:") == 2)["summary"]
        assert job.line("barrier") in summary and job.line("all_reduce") in summary
        assert "barrier" in summary and "all_reduce(1024 float32)" in summary
    else:
        job.status_with("call 1")
    places = [worker["stack"]["place"] for worker in job.status("--stacks")["workers"]]
    assert [place.rpartition("/")[2] for place in places] == [
        job.line(call) + "in <module>" for call in ("all_reduce", "barrier", "all_reduce")
    ]


def test_an_exception_is_named_though_the_others_lose_their_connections_first(job):
    job = job(
        """
        from torch.distributed.elastic.multiprocessing.errors import record

        @record
        def main():
            dist.init_process_group("gloo")
            try:
                dist.barrier()
                if rank == 2:
                    raise ValueError("no rows")  # raise
                dist.all_reduce(torch.ones(4))
            finally:
                dist.destroy_process_group()

        main()
        """
    )
    verdict = job.verdict()
    assert verdict.startswith("rank 2 ")
    assert f"ValueError: no rows (at {job.script.parent}/{job.line('raise')}in main)" in verdict
    assert 'raise ValueError("no rows")' in job.launcher.stderr
    assert "_watch" not in job.launcher.stderr


def test_a_failing_exit_is_named_and_the_exits_that_it_causes_are_not(job):
    job = job(
        """
        dist.init_process_group("gloo")
        dist.barrier()
        if rank == 1:
            dist.destroy_process_group()
            sys.exit(3)  # exit
        try:
            dist.all_reduce(torch.ones(4))
        except RuntimeError:
            sys.exit(4)
        """
    )
    verdict = job.verdict()
    assert verdict.startswith("rank 1 ") and "SystemExit: 3" in verdict and job.line("exit") in verdict


def test_a_rank_that_cleans_up_after_its_own_timeout_is_not_blamed_for_the_next(job):
    job = job(
        """
        dist.init_process_group("gloo")
        dist.barrier()
        front = dist.new_group([0, 1], timeout=datetime.timedelta(seconds=6))
        back = dist.new_group([1, 2], timeout=datetime.timedelta(seconds=3))
        dist.barrier()
        if rank == 2:
            time.sleep(3600)  # hang
        try:
            dist.all_reduce(torch.ones(4), group=back if rank == 1 else front)
        finally:
            if rank == 1:
                time.sleep(3600)
        """
    )
    verdict = job.verdict()
    assert verdict.startswith("rank 2 ") and job.line("hang") in verdict


def test_a_hung_rank_does_not_pass_for_waiting_because_of_its_unfinished_requests(job):
    job = job(
        """
        dist.init_process_group("gloo")
        side = dist.new_group()
        if rank == 1:
            requests = dist.irecv(torch.ones(1), 0), dist.all_reduce(torch.ones(4), group=side, async_op=True)
            time.sleep(3600)  # hang
        dist.barrier()
        """
    )
    assert job.status_with(job.line("hang"))["awaited"] == [1]


def test_of_several_messages_only_the_one_that_is_waited_for_counts(job):
    job = job(
        """
        dist.init_process_group("gloo")
        if rank == 0:
            requests = [dist.irecv(torch.ones(1), 1), dist.isend(torch.ones(1), 2)]
            requests[1].wait()
        time.sleep(3600)  # hang
        """
    )
    assert job.status_with(job.line("hang"))["awaited"] == [2]


def test_a_monitored_barrier_that_fails_names_the_late_rank(job):
    job = job(
        """
        dist.init_process_group("gloo")
        dist.barrier()
        if rank == 2:
            time.sleep(3600)  # hang
        dist.monitored_barrier(timeout=datetime.timedelta(seconds=3))
        """
    )
    verdict = job.verdict()
    assert verdict.startswith("rank 2 ") and "monitored_barrier" in verdict


def test_a_rank_that_never_comes_to_its_device_mesh_is_missing(job):
    job = job(
        """
        from torch.distributed.device_mesh import init_device_mesh

        if rank == 1:
            time.sleep(3600)
        init_device_mesh("cpu", (3,))
        """
    )
    assert job.status_with("2 of 3")["missing"] == ["1"]


@both_backends
def test_an_init_that_times_out_names_the_task_that_never_came(job, backend):
    job = job(
        """
        if rank == 1:
            time.sleep(3600)
        dist.init_process_group(sys.argv[1], timeout=datetime.timedelta(seconds=3))
        """,
        backend,
        ranks=2,
    )
    assert "before task 1 had come" in job.verdict()


def test_the_second_group_is_watched_too(job):
    job = job(
        """
        for backend in ("rallypoint", "gloo", "gloo"):
            if dist.is_initialized():
                dist.destroy_process_group()
            dist.init_process_group(backend)
            dist.barrier()
        if rank == 0:
            time.sleep(3600)  # hang
        dist.barrier()
        """
    )
    assert "call 2" in job.status_with(job.line("hang"))["summary"]


def test_a_call_on_a_device_stalls_while_its_host_runs_on_and_its_timeout_names_the_late_rank(job, has_hooks):
    """A stand-in for NCCL: the script plays PyTorch's part, with a tensor that is not on the CPU."""
    if not has_hooks:
        pytest.skip("calls on a GPU are watched from PyTorch 2.14")
    job = job(
        """
        from types import SimpleNamespace

        dist.init_process_group("gloo")
        dist.barrier()
        ledger = sys.modules["rallypoint.torch._watch"]._current.ledger

        def issue():
            result, tensors = torch.futures.Future(), [torch.ones(4, device="meta")]
            name = torch._C._distributed_c10d.HookOpName.ALLREDUCE
            ledger.before_issue(ledger.groups[0], SimpleNamespace(name=name, input_tensors=tensors))
            ledger.after_issue(SimpleNamespace(work=SimpleNamespace(get_future_result=lambda: result)))
            return result

        issue().set_result(0)
        if rank == 0:
            oldest, newest = issue(), issue()
            input()
            oldest.set_result(1)
        time.sleep(3600)  # hang
        """,
        ranks=2,
    )
    status = job.status_with(job.line("hang"))
    assert status["awaited"] == [1] and "call 3, all_reduce(4 float32)" in status["summary"]
    job.launcher.send("time out")
    verdict = job.verdict()
    assert verdict.startswith("rank 1 ") and "call 3" in verdict


def test_a_timeout_in_a_gloo_group_beside_ours_is_not_called_the_cause(job):
    job = job(
        """
        dist.init_process_group("rallypoint")
        side = dist.new_group(backend="gloo", timeout=datetime.timedelta(seconds=3))
        if rank == 1:
            time.sleep(3600)
        dist.all_reduce(torch.ones(1), group=side)
        """,
        ranks=2,
    )
    assert "the cause may lie with another rank: RuntimeError" in job.verdict()


def test_an_exception_is_named_though_a_gloo_group_beside_ours_fails_first(job):
    job = job(
        """
        dist.init_process_group("rallypoint")
        side = dist.new_group(backend="gloo")
        dist.barrier()
        if rank == 1:
            dist.destroy_process_group(side)
            del side
            time.sleep(0.2)
            raise ValueError("no rows")
        dist.all_reduce(torch.ones(1), group=side)
        """,
        ranks=2,
    )
    verdict = job.verdict()
    assert verdict.startswith("rank 1 ") and "aborted: ValueError: no rows" in verdict


@pytest.mark.parametrize(("backend", "handling", "blamed"), [("nccl", 3, 1), ("nccl", 0, 0), ("gloo", 3, 0)])
def test_only_with_a_watchdog_is_an_abort_during_a_wait_the_late_ranks_fault(job, backend, handling, blamed):
    """A stand-in for NCCL: the group only bears its name, and the test sends the watchdog's signal."""
    job = job(
        """
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        from rallypoint.torch._watch_calls import Group

        look_up = Group.look_up

        def rename(group):
            look_up(group)
            if group.name.endswith("side"):
                group.backends["cuda"] = sys.argv[1]

        Group.look_up = rename
        dist.init_process_group("gloo")
        side = dist.new_group(group_desc="side")
        if rank == 1:
            time.sleep(3600)  # hang
        dist.barrier()
        """,
        backend,
        ranks=2,
        env={"TORCH_NCCL_ASYNC_ERROR_HANDLING": handling},
    )
    os.kill(job.status_with(job.line("hang"))["workers"][0]["pid"], signal.SIGABRT)
    assert job.verdict().startswith(f"rank {blamed} ")


def test_a_python_that_is_killed_behind_a_shell_that_runs_on_is_named(torch_jobs):
    """With real interpreters. The launcher sees no task end."""
    body = """
        dist.init_process_group("gloo")
        dist.barrier()
        if rank == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        dist.barrier()
    """
    shell = ["sh", "-c", '"$@"; sleep 600', "-", torch_jobs.python, torch_jobs.script(PRELUDE + textwrap.dedent(body))]
    launcher = torch_jobs.start(COMMAND, "run", "--torch", "-n", 2, *shell)
    assert launcher.wait(120) == 1
    assert 'the job failed: rank 1 (task "1" ' in launcher.stderr
