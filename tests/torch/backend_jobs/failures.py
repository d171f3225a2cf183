"""How groups form, fail and end. Each check forks a job, and this process adopts the trackers to see them end."""

import ctypes
import datetime
import itertools
import multiprocessing
import os
import signal
import socket
import sys
import threading
import time
from pathlib import Path

import forked
import pytest
import torch
import torch._dynamo  # DDP imports it, and so would each rank.
import torch.distributed as dist
from forked import VERSION
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks
from torch.nn.parallel import DistributedDataParallel

import rallypoint

PR_SET_CHILD_SUBREAPER = 36
SHORT = datetime.timedelta(seconds=0.3)
KILLED = -signal.SIGKILL
fork = multiprocessing.get_context("fork")
kept = []  # In PyTorch 2.7, a Gloo thread that frees a tensor during a destroy deadlocks with it.


def job(work, size, statuses=None):
    """Also waits for all that the ranks started, so that a tracker which lingers is a hang."""
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1)
    assert forked.fork_ranks(work, size, ends_together=statuses is None) == (statuses or [0] * size)
    with pytest.raises(ChildProcessError):
        while True:
            os.wait()


def fails(code, culprit, text, call, *arguments, **keywords):
    with pytest.raises(dist.DistBackendError, match=text) as caught:
        call(*arguments, **keywords)
    assert isinstance(caught.value, rallypoint.Error)
    assert (caught.value.code, caught.value.rank) == (code, culprit)
    return caught.value


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def sums_right(group=None):
    kept.append(total := torch.ones(1))
    dist.all_reduce(total, group=group)
    assert total == dist.get_world_size(group)


def check_that_any_death_is_named_and_the_rest_can_init_again():
    for victim in (0, 2):

        def work(rank, init, victim=victim):
            init()
            if rank == victim:
                dist.barrier()
                die()
            error = fails("peer_lost", victim, "went away without leaving", lambda: [dist.barrier(), sums_right()])
            assert (error.task_id, error.host) == (str(victim), socket.gethostname())
            dist.destroy_process_group()
            init(init_method="tcp://127.0.0.1:29400", rank=rank - (rank > victim), world_size=2)
            sums_right()

        job(work, 3, [KILLED * (rank == victim) for rank in range(3)])


def check_that_the_tracker_ends_when_all_are_killed():
    together = fork.Barrier(2)
    job(lambda rank, init: (init(), together.wait(), die()), 2, [KILLED] * 2)


def check_a_death_of_rank_0_while_the_group_forms():
    def work(rank, init):
        from rallypoint.torch import _forming

        if rank == 0:
            _forming._join_own = lambda *_: die()
            init()
        with pytest.raises(dist.DistBackendError, match=r"rank 0 ended|could not reach the tracker"):
            init(timeout=datetime.timedelta(hours=1))

    job(work, 2, [KILLED, 0])


def check_that_a_late_rank_learns_that_rank_0_gave_up():
    has_given_up = fork.Event()

    def work(rank, init):
        from rallypoint.torch import _forming, _roll_call

        if rank == 0:
            _forming._join_own = lambda *_: sys.exit()
            with pytest.raises(SystemExit):
                init()
            return has_given_up.set()
        wait = _roll_call.RollCall._await
        _roll_call.RollCall._await = lambda *given: (wait(*given), given[2] == "word" or has_given_up.wait())
        return fails("peer_lost", 0, "rank 0 ended or gave up", init)

    job(work, 2)


def check_a_frozen_rank():
    def work(rank, init):
        init(pg_options={"heartbeat_timeout": 2})
        dist.all_gather_object(ids := [None] * 2, os.getpid())
        if rank == 1:
            os.kill(ids[1], signal.SIGSTOP)
        fails("peer_lost", 1, "sent no heartbeat for 2 s", sums_right)
        os.kill(ids[1], signal.SIGKILL)

    job(work, 2, [0, KILLED])


def check_errors_inside_backward():
    backends = ["rallypoint"] + ["cpu:rallypoint"] * (VERSION >= (2, 16))
    for backend, hook in itertools.product(backends, (None, default_hooks.allreduce_hook)):
        ready = fork.Barrier(2)

        def work(rank, init, backend=backend, hook=hook, ready=ready):
            init(backend)
            model = DistributedDataParallel(torch.nn.Linear(2, 2))
            if hook:
                model.register_comm_hook(None, hook)
            loss = model(torch.ones(2)).sum()
            ready.wait()
            if rank == 1:
                dist.barrier(async_op=True).get_future().add_done_callback(lambda _: die())
                threading.Event().wait()
            with pytest.raises(dist.DistBackendError, match=r"barrier") as caught:
                loss.backward()
            assert caught.value.code == "mismatch"
            assert "all_reduce" in str(caught.value)

        job(work, 2, [0, KILLED])


def check_that_a_future_carries_the_error():
    def work(rank, init):
        init()
        started = dist.all_reduce(torch.ones(1 + rank), async_op=True)
        with pytest.raises(RuntimeError, match="every rank must make the same calls"):
            started.get_future().wait()
        assert not started.is_success()
        assert started.exception().code == "mismatch"

    job(work, 2)


def check_differing_types_and_shapes():
    calls = {
        r"float32.*int32|int32.*float32": lambda odd: dist.broadcast(
            torch.ones(2).to([torch.float, torch.int][odd]), 0
        ),
        r"\(3, 2\)": lambda odd: dist.all_reduce(torch.ones((3, 2) if odd else (2, 3))),
        r"\(1?5,\)": lambda odd: dist.all_reduce(torch.ones(4 + odd).to_sparse()),
    }
    for text, call in calls.items():

        def work(rank, init, text=text, call=call):
            init()
            fails("mismatch", 1, text, call, rank == 1)
            dist.destroy_process_group()

        job(work, 3)


def check_each_timeout():
    def on_group():
        group = dist.new_group(timeout=SHORT)
        return lambda: sums_right(group)

    def on_message():
        group = dist.new_group(timeout=SHORT)
        return lambda: dist.recv(torch.ones(1), 1, group)

    def on_barrier():
        options = dist.BarrierOptions()
        options.timeout = SHORT
        return lambda: dist.group.WORLD.barrier(options).wait()

    def on_monitored_barrier():
        return lambda: dist.group.WORLD.monitored_barrier(datetime.timedelta(0))

    for way in (on_group, on_message, on_barrier, on_monitored_barrier):
        has_failed = fork.Event()

        def work(rank, init, way=way, has_failed=has_failed):
            init()
            call = way()
            if rank == 0:
                fails("timeout", 1, r" 0(\.\d+)? s", call)
                has_failed.set()
            has_failed.wait()

        job(work, 2)


def check_that_a_message_may_stand_for_longer_than_the_timeout():
    def work(rank, init):
        init()
        group = dist.new_group(timeout=SHORT)
        mine = torch.full([1 << 18], rank)
        standing = dist.irecv(mine, 1, group) if rank == 0 else dist.isend(mine, 0, group, tag=1)
        fails("timeout", None, "goes on", standing.wait, 3 * SHORT)
        dist.barrier()
        group.set_timeout(forked.LIMIT)
        dist.recv(torch.empty_like(mine), 1, group, tag=1) if rank == 0 else dist.send(mine, 0, group)
        standing.wait()
        assert mine.min() == 1

    job(work, 2)


def check_that_a_timeout_of_a_message_blames_the_end_of_the_chain():
    for call in (dist.recv, dist.send):
        has_failed = fork.Event()

        def work(rank, init, call=call, has_failed=has_failed):
            init()
            hasty, large = dist.new_group(timeout=datetime.timedelta(seconds=1.5)), torch.ones(1 << 18)
            if rank < 2:
                fails("timeout", 2, r"after a wait of 1\.5 s", call, large, rank + 1, None if rank else hasty)
                has_failed.set()
            has_failed.wait()

        job(work, 3)


def check_that_unmatched_receives_hold_up_no_exit():
    for destroys, in_subgroup, from_any in itertools.product((False, True), repeat=3):

        def work(rank, init, destroys=destroys, in_subgroup=in_subgroup, from_any=from_any):
            init()
            dist.irecv(torch.ones(1), None if from_any else 1 - rank, dist.new_group() if in_subgroup else None)
            sums_right()
            if destroys:
                dist.destroy_process_group()

        job(work, 2)


def check_that_an_abrupt_exit_after_the_last_call_fails_no_other_rank():
    for abrupt, transport in itertools.product(({0}, {2}, {0, 1, 2}), ("auto", "tcp")):

        def work(rank, init, abrupt=abrupt, transport=transport):
            init(pg_options={"transport": transport})
            dist.all_reduce(total := torch.ones(1 << 20))
            if rank in abrupt:
                os._exit(0)
            assert total.min() == 3
            dist.destroy_process_group()

        job(work, 3)


def check_the_timeout_of_init():
    def work(rank, init):
        text = r"within 0\.3 s: rank 1 of 2 has" if rank == 0 else r"rank 0 of 2 has"
        fails("timeout", 1 - rank, text, init, init_method=None, store=dist.HashStore(), timeout=SHORT)

    job(work, 2)

    def then_in_calls(rank, init):
        init(timeout=SHORT)
        fails("timeout", 0, r"0\.3 s", dist.recv, torch.ones(1))

    job(then_in_calls, 1)


def check_that_stale_keys_mislead_nobody():
    """The first try leaves the keys of a rank that gave up, and the others those of groups that have ended."""
    has_given_up = fork.Event()

    def work(rank, init):
        store = dist.TCPStore("127.0.0.1", 29401, 3, is_master=rank == 0)
        if rank == 2:
            fails("timeout", 0, "ranks 0, 1 of 3 have not", init, init_method=None, store=store, timeout=SHORT)
            dist.distributed_c10d._world.group_count = 0  # As in a restarted process.
            has_given_up.set()
        has_given_up.wait()
        for turn in range(6):
            init(init_method=None, store=store, rank=(rank + turn) % 3)
            dist.all_gather_object(found := [None] * 3, rank)
            assert found == [(each - turn) % 3 for each in range(3)]
            dist.destroy_process_group()
        if rank == 0 and hasattr(store, "list_keys"):
            store.wait(["1", "2"])
            assert not [key for key in store.list_keys() if b"token" in store.get(key)]
        store.set(str(rank), "")
        store.wait(["1", "2"]) if rank == 0 else None

    job(work, 3)


def check_a_group_in_a_gloo_job():
    def work(rank, init):
        init("gloo")
        pair, alone = dist.new_group([1, 2], backend="rallypoint"), dist.new_group([0], backend="rallypoint")
        sums_right(alone if rank == 0 else pair)
        if rank != 0:
            with pytest.raises(dist.DistBackendError, match=r'task "2".*global ranks 1, 2'):
                dist.all_reduce(torch.ones(rank), group=pair)
        sums_right()
        dist.destroy_process_group()

    job(work, 3)


def check_that_a_group_outlives_a_rank_0_that_has_finished():
    first = fork.SimpleQueue()

    def work(rank, init):
        init()
        pair = dist.new_group([1, 2])
        if rank == 0:
            return first.put(os.getpid())
        if rank == 1:
            status = Path(f"/proc/{first.get()}")
            while status.exists():
                time.sleep(0.01)
        return sums_right(pair)

    job(work, 3)


def check_that_a_signal_to_the_job_leaves_time_to_save():
    def work(rank, init):
        if rank == 0:
            os.setpgid(0, 0)
        signal.signal(signal.SIGTERM, lambda *_: None)
        init()
        if rank == 0:
            os.killpg(os.getpid(), signal.SIGTERM)
        for _ in range(100):
            sums_right(dist.new_group())

    job(work, 2)


def check_that_an_exception_is_the_cause():
    def plainly():
        raise ValueError("no rows")

    def through_finally():
        try:
            plainly()
        finally:
            dist.destroy_process_group()

    def as_spawn_does():
        try:
            through_finally()
        except Exception:
            sys.exit(1)

    for ending in (plainly, through_finally, as_spawn_does):

        def work(rank, init, ending=ending):
            init()
            group = dist.new_group()
            if rank == 0:
                ending()
            fails("aborted", 0, "ValueError: no rows", sums_right, group)

        job(work, 2, [1, 0])


def check_that_a_handled_exception_fails_nobody():
    has_destroyed = fork.Event()

    def work(rank, init):
        init()
        pair = dist.new_group([1, 2])
        if rank == 0:
            try:
                next(iter([]))
            except StopIteration:
                dist.destroy_process_group()
                has_destroyed.set()
                init(init_method="tcp://127.0.0.1:29402")
        else:
            has_destroyed.wait()
            sums_right(pair)
            dist.destroy_process_group()
            init(init_method="tcp://127.0.0.1:29402")
        sums_right()

    job(work, 3)


def check_what_init_refuses():
    def work(rank, init):
        def anew(*arguments, **keywords):
            init(*arguments, init_method=None, store=dist.HashStore(), **keywords)

        fails("invalid_argument", None, "the nearest is heartbeat_timeout", anew, pg_options={"heartbeat_timeot": 1})
        if VERSION < (2, 16):
            for mixed in ("cpu:rallypoint,cuda:gloo", "cuda:gloo,cpu:rallypoint"):
                fails("unsupported", None, r"cuda:gloo.*use 2\.16", anew, mixed)
        else:
            fails("unsupported", None, "enable_reconfigure", anew, enable_reconfigure=True)
            anew("cpu:rallypoint,cuda:gloo")
            assert dist.group.WORLD._get_backend(torch.device("cuda")).name() == "gloo"
            dist.destroy_process_group()
        anew("cpu:rallypoint")
        sums_right()

    job(work, 1)


def check_pytorchs_hooks_and_checks():
    def work(rank, init):
        init()
        fails("unsupported", None, "cpu:rallypoint", dist.group.WORLD.register_pre_hook, 1, print)
        if VERSION < (2, 16):
            return
        seen, hooked = [], dist.new_group(backend="cpu:rallypoint")
        hooked.register_pre_hook(1, lambda call: seen.append(call.name.name))
        sums_right(hooked)
        assert seen == ["ALLREDUCE"]
        os.environ["TORCH_DIST_NAN_CHECK"] = "1"
        with pytest.raises(RuntimeError, match="NaN"):
            dist.all_reduce(torch.tensor([float("nan")]), group=dist.new_group())
        dist.set_debug_level(dist.DebugLevel.DETAIL)
        sums_right(dist.new_group())

    job(work, 2)


def check_that_one_host_listens_on_loopback_only():
    def work(rank, init):
        init()
        dist.barrier()
        tables = [Path("/proc/net", name).read_text().splitlines()[1:] for name in ("tcp", "tcp6")]
        listening = [line.split()[1] for table in tables for line in table if line.split()[3] == "0A"]
        assert {address.partition(":")[0] for address in listening} == {"0100007F"}
        dist.barrier()

    job(work, 2)


forked.run_each(globals())
