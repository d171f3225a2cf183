"""Watching changes no result, ends no healthy job and blames nobody in one."""

import textwrap

import pytest

PRELUDE = """\
import datetime, os, subprocess, sys, threading, time
import torch
import torch.distributed as dist

rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])

# PyTorch 2.7 can deadlock in `destroy_process_group`, if Gloo's thread is the last to hold a tensor.
kept = []

def check_sum(group=None):
    kept.append(total := torch.ones(2))
    dist.all_reduce(total, group=group)
    assert total.tolist() == [dist.get_world_size(group)] * 2

def wait_for_file(name):
    while not os.path.exists(os.path.join(os.environ["RALLYPOINT_JOBS_DIR"], name)):
        time.sleep(0.05)
"""


@pytest.fixture
def job(forked_job):
    return lambda body, *args, **options: forked_job(PRELUDE + textwrap.dedent(body), *args, **options)


def release(job, name):
    (job.script.parent / name).touch()


@pytest.mark.ci
def test_an_unchanged_script_is_watched(torch_jobs):
    """With real interpreters, unlike the other tests."""
    launcher = torch_jobs.by_rallypoint(
        """
        from torch.distributed import all_reduce, get_rank, init_process_group
        import torch

        init_process_group("gloo")
        all_reduce(torch.ones(4))
        if get_rank() == 1:
            raise ValueError("no rows")
        all_reduce(torch.ones(4))
        """
    )
    assert launcher.wait() == 1
    assert 'the job failed: rank 1 (task "1" ' in launcher.stderr
    assert "aborted: ValueError: no rows (at " in launcher.stderr


@pytest.mark.full
def test_a_program_full_of_oddities_runs_in_silence(job):
    job(
        """
        dist.init_process_group("gloo")
        try:
            dist.init_process_group("gloo")
        except ValueError:
            pass
        try:
            dist.all_gather([torch.ones(1)], torch.ones(1))
        except (RuntimeError, ValueError):
            pass
        dist.all_reduce(torch.ones(2, 3) if rank else torch.ones(3, 2))
        dist.all_reduce(torch.eye(3).to_sparse())
        dist.reduce_scatter_tensor(torch.ones(1), torch.ones(size))
        dist.monitored_barrier()

        for ranks in ([0, 1], [0, 1], [1, 2], [2], *[[0, 2]] * 70):
            group = dist.new_group(ranks)
            if rank in ranks:
                check_sum(group)
                dist.destroy_process_group(group)

        got = torch.zeros(1)
        if rank == 0:
            assert sorted(dist.recv(got) for _ in range(2)) == [1, 2]
        else:
            dist.send(got, 0)
        ring = [(dist.isend, torch.tensor([float(rank)]), (rank + 1) % size), (dist.irecv, got, (rank - 1) % size)]
        for request in dist.batch_isend_irecv([dist.P2POp(*each) for each in ring]):
            request.wait()
        assert got.item() == (rank - 1) % size

        batches = torch.utils.data.DataLoader(range(4), num_workers=1, multiprocessing_context="fork")
        assert sum(batches).item() == 6
        if (child := os.fork()) == 0:
            (sys.exit if hasattr(dist.ProcessGroup, "register_pre_hook") else os._exit)(5)  # Older Gloos crash.
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 5
        thread = threading.Thread(target=sys.exit, args=[1])
        thread.start()
        thread.join()

        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1, bias=False))
        with model.join():
            for _ in range(1 + rank):
                model.zero_grad()
                model(torch.ones(1)).backward()
        assert rank > 0 or model.module.weight.grad.item() == 1
        check_sum()
        watch = sys.modules["rallypoint.torch._watch"]._current
        assert watch.ledger.is_open
        if hasattr(dist.ProcessGroup, "register_pre_hook"):  # Without hooks, no call is seen.
            assert watch.ledger.groups[0].count > 8
        """
    ).succeeds()


@pytest.mark.full
def test_ranks_may_end_in_any_way_and_at_any_time(job):
    job = job(
        """
        dist.init_process_group("gloo")
        pair = dist.new_group([0, 3])
        check_sum()
        dist.barrier()
        if rank == 1:
            os._exit(0)
        if rank == 2:
            dist.destroy_process_group()
            sys.exit(0)
        wait_for_file("go")
        check_sum(pair)
        """,
        ranks=4,
    )
    job.status_where(lambda status: [worker["state"] for worker in status["workers"]].count("left") == 2)
    release(job, "go")
    job.succeeds()


@pytest.mark.full
def test_groups_may_follow_each_other_while_rank_0_lags(job):
    job(
        """
        for backend in ("gloo", "gloo", "rallypoint", "gloo"):
            dist.init_process_group(backend)
            check_sum()
            if rank == 0:
                time.sleep(0.3)
            dist.destroy_process_group()
        if rank == 1:
            dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
            check_sum()
        """
    ).succeeds()


@pytest.mark.full
def test_a_child_with_the_same_rank_and_size_is_not_taken_for_the_rank(job):
    job(
        """
        dist.init_process_group("gloo")
        check_sum()
        dist.destroy_process_group()
        if (child := os.fork()) == 0:
            dist.init_process_group("gloo", init_method=f"file://{os.environ['RALLYPOINT_JOBS_DIR']}/store", rank=rank, world_size=size)
            check_sum()
            os._exit(sys.modules["rallypoint.torch._watch"]._current is not None)
        assert os.waitpid(child, 0)[1] == 0
        """,  # noqa: E501
        ranks=2,
    ).succeeds()


@pytest.mark.full
def test_only_a_rank_that_is_waited_for_is_awaited_and_waiting_is_no_failure(job):
    job = job(
        """
        dist.init_process_group("gloo")
        check_sum()
        for turn in range(2):
            if rank == 0:
                dist.send(torch.ones(1), 1)
            elif rank == 1:
                dist.recv(torch.ones(1), 0)
        early = dist.irecv(torch.ones(1), 0) if rank == 2 else None
        print("busy")
        wait_for_file("save")
        if rank == 0:
            wait_for_file("saved")  # saving
            dist.send(torch.ones(1), 2)
        dist.barrier()
        if early:
            early.wait()
        """
    )
    job.launcher.expect("busy", count=3)
    start = job.status()["uptime"]

    def is_long_calm(status):
        assert not status["awaited"] and not status["waits"], status["summary"]
        return status["uptime"] > start + 1.5

    job.status_where(is_long_calm)
    release(job, "save")
    status = job.status_with("; it is at ")
    assert status["awaited"] == [0] and "call 2" in status["summary"]
    release(job, "saved")
    assert job.launcher.wait() == 0


@pytest.mark.full
def test_a_timeout_that_is_caught_ends_nothing(job):
    job = job(
        """
        dist.init_process_group("gloo")
        side = dist.new_group()
        if rank == 0:
            try:
                dist.all_reduce(torch.ones(1), group=side, async_op=True).wait(datetime.timedelta(seconds=1))
            except RuntimeError:
                print("caught")
        wait_for_file("go")
        if rank != 0:
            dist.all_reduce(torch.ones(1), group=side)
        check_sum()
        """,
        ranks=2,
    )
    job.launcher.expect("caught")
    job.status_where(lambda status: not status["awaited"])
    release(job, "go")
    job.succeeds()


@pytest.mark.full
def test_the_compiler_sees_nothing_of_the_watching(job):
    job = job(
        """
        def step(values):
            work = dist.all_reduce(values * 2, async_op=True)
            work.wait()
            (dist.send if rank else dist.recv)(values, 1 - rank)
            return values + 1

        dist.init_process_group("gloo")
        assert torch.compile(step, backend="eager")(torch.full([2], float(rank))).tolist() == [2, 2]
        seen = [code.co_filename for code in torch._dynamo.convert_frame.input_codes.seen for code in [code()] if code]
        assert __file__ in seen and not [name for name in seen if "rallypoint/torch" in name], seen
        """,
        ranks=2,
    )
    job.succeeds()
    assert "rallypoint/torch" not in job.launcher.output


@pytest.mark.full
@pytest.mark.parametrize("wrong", [{"RALLYPOINT_TRACKER": "127.0.0.1:1"}, {"RALLYPOINT_RETRY": "often"}])
def test_a_rank_that_cannot_be_watched_says_so_once_and_runs(job, wrong):
    job = job(
        f"""
        os.environ.update({ {"RALLYPOINT_RETRY": "1"} | wrong })
        for _ in range(2):
            dist.init_process_group("gloo")
            wait_for_file("go")
            check_sum()
            dist.destroy_process_group()
        """,
        ranks=2,
    )
    job.launcher.expect("not watching this rank: ", count=2)
    release(job, "go")
    assert job.launcher.wait() == 0
    assert len(job.launcher.output.splitlines()) - job.launcher.output.count("[c10d]") == 2


@pytest.mark.full
@pytest.mark.parametrize("backend", ["gloo", "rallypoint"])
def test_the_store_serves_a_new_group_after_rank_0_has_ended(job, backend):
    job = job(
        """
        dist.init_process_group(sys.argv[1])
        check_sum()
        if rank != 0:
            wait_for_file("go")
        pair = dist.new_group([1, 2], backend="gloo")
        if rank != 0:
            check_sum(pair)
            dist.barrier(pair)
        if rank == 1 and sys.argv[1] == "gloo":
            os._exit(0)
        """,
        backend,
    )
    left = job.status_where(lambda status: "left" in [worker["state"] for worker in status["workers"]])["uptime"]
    job.status_where(lambda status: status["uptime"] > left + 1.5)
    release(job, "go")
    job.succeeds()


@pytest.mark.full
def test_gloo_may_replace_our_backend_while_an_exception_is_handled(job):
    job = job(
        """
        dist.init_process_group("rallypoint")
        check_sum()
        try:
            raise ValueError("no rows")
        except ValueError:
            dist.destroy_process_group()
            dist.init_process_group("gloo")
            if rank == 1:
                wait_for_file("go")
            check_sum()
        """
    )
    assert job.status_with("in wait_for_file")["awaited"] == [1]
    release(job, "go")
    job.succeeds()


@pytest.mark.full
def test_a_rank_that_is_late_for_our_backends_init_is_missing_until_it_comes(job):
    job = job(
        """
        for turn, earlier in enumerate((None, "gloo")):
            if earlier:
                dist.init_process_group(earlier)
                check_sum()
                dist.destroy_process_group()
            if rank == 1 - turn:
                wait_for_file(f"go{turn}")
            dist.init_process_group("rallypoint")
            check_sum()
            dist.destroy_process_group()
        """
    )
    job.status_where(lambda status: "2 of 3" in status["summary"] and status["missing"] == ["1"])
    release(job, "go0")
    start = job.status_where(lambda status: [each["state"] for each in status["workers"]].count("left") == 2)["uptime"]
    job.status_where(lambda status: status["uptime"] > start + 1.5)
    release(job, "go1")
    job.succeeds()


@pytest.mark.full
def test_a_watched_script_may_join_by_itself(job):
    job(
        """
        import rallypoint

        dist.init_process_group("gloo")
        check_sum()
        with rallypoint.join(backend="solo"):
            assert sys.modules["rallypoint.torch._watch"]._current is not None
        with rallypoint.join() as comm:
            assert (comm.rank, comm.world_size) == (rank, size)
            comm.barrier()
        check_sum()
        """
    ).succeeds()


@pytest.mark.full
@pytest.mark.parametrize("backend", ["gloo", "rallypoint"])
def test_a_later_init_may_renumber_only_some_ranks(job, backend):
    job(
        """
        for number in (rank, -rank % size, rank):
            dist.init_process_group(sys.argv[1], rank=number, world_size=size)
            check_sum()
            dist.destroy_process_group()
        """,
        backend,
    ).succeeds()
