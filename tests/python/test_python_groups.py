"""`split` and `subgroup`."""

import concurrent.futures
import os
import signal
import threading

import numpy as np
import pytest

import rallypoint as rp
from support import DEADLINE


def test_split_orders_by_key_and_leaves_out_ranks_with_no_color(any_group):
    def work(comm):
        half = comm.split(None if comm.rank == 4 else comm.rank % 2 == 1, key=-comm.rank)
        if half is None:
            return None
        with half:
            assert half.world_rank() == comm.rank
            assert half.allgather(comm.rank) == [half.world_rank(rank) for rank in range(half.world_size)]
            return half.rank, half.allreduce(comm.rank)

    assert any_group(work, 5) == [(1, 2), (1, 4), (0, 2), (0, 4), None]


def test_only_its_members_make_a_subgroup(any_group):
    def work(comm):
        if comm.rank != 1:
            pair = comm.subgroup(np.array([2, 0]), name="ends")
            assert pair.broadcast_object(comm.rank) == 2
            assert pair.subgroup([pair.rank]).world_rank(0) == comm.rank
            pair.send_object(comm.rank, 1 - pair.rank)
            assert pair.recv_object(with_source=True) == (2 - comm.rank, 1 - pair.rank)
        return comm.allreduce(1)

    assert any_group(work) == [3] * 3


def test_threads_use_their_own_groups_at_once(any_group):
    def work(comm):
        def count(index):
            with comm.subgroup(range(3), f"thread {index}") as own:
                return sum(own.allreduce(index) for _ in range(20))

        with concurrent.futures.ThreadPoolExecutor(3) as pool:
            return list(pool.map(count, range(3)))

    assert any_group(work) == [[0, 60, 120]] * 3


def test_a_subgroup_keeps_the_whole_group_and_is_ended_by_it():
    with rp.Tracker(1, host="127.0.0.1") as tracker:
        part = rp.join(**tracker.worker_args()).subgroup([0])
        assert part.allreduce(1) == 1 and not tracker.wait(0)
        del part
        assert tracker.wait(DEADLINE)
    with rp.join() as comm:
        part = comm.subgroup([0])
    with pytest.raises(rp.Error, match="left"):
        part.barrier()


def test_an_exception_that_drops_a_subgroup_is_no_failure(group):
    def work(comm):
        with pytest.raises(KeyError):
            comm.subgroup(range(3)).allreduce({}["key"])
        return comm.subgroup(range(3)).allreduce(np.ones(1), async_op=True).wait()

    assert group(work) == [3] * 3


def test_an_exception_in_a_subgroups_block_aborts_the_job(errors_of):
    def work(comm):
        with pytest.raises((KeyError, rp.Error)), comm.subgroup(range(3)) as part:
            part.barrier() if comm.rank else {}["the key"]

    assert all(error.code == "aborted" and "the key" in str(error) for error in errors_of(work))


def test_a_mismatch_in_a_subgroup_reaches_all_with_its_name(errors_of):
    errors = errors_of(lambda comm: comm.rank and comm.subgroup([1, 2], "pair").allreduce(np.ones(comm.rank)))
    assert all(error.code == "mismatch" and "pair" in str(error) and error.rank in (1, 2) for error in errors)


def test_recovery_makes_its_groups_again(tmp_path):
    def work(comm):
        old = []

        def body(_saved):
            for stale in old:
                with pytest.raises(rp.Error, match="again") as caught:
                    stale.barrier()
                assert caught.value.code == "invalid_argument"
            with comm.split(0) as part:
                old.append(part)
                if comm.rank == 1 and not (tmp_path / "died").exists():
                    (tmp_path / "died").touch()
                    os.kill(os.getpid(), signal.SIGKILL)
                pending = comm.recv(bytearray(1), comm.rank, async_op=True)
                pending.on_done(lambda request: request.wait())
                total = part.allreduce(1, async_op=True).wait()
                comm.send(b"x", comm.rank)
                pending.wait()
            return total

        return comm.recover(body)

    assert rp.run(work, 2, max_restarts=1) == [2, 2]


def test_a_callback_of_a_lost_generation_makes_no_call_in_the_next():
    def work(comm):
        outcomes = []

        def late(_request):
            # A `rejoin` that did not wait for this callback would be over long before this wait is.
            resumed.wait(1)
            try:
                outcomes.append(comm.allreduce(100))
            except rp.Error as error:
                outcomes.append(error.code)

        def body(_saved):
            if comm.generation == 0:
                if comm.rank == 1:
                    comm.recv(bytearray(1), 0)
                    os.kill(os.getpid(), signal.SIGKILL)
                request = comm.recv(bytearray(1), 1, async_op=True)
                request.on_done(late)
                comm.send(b"x", 1)
                request.wait()
            resumed.set()
            return comm.allreduce(1), outcomes

        resumed = threading.Event()
        return comm.recover(body)

    assert rp.run(work, 2, max_restarts=1) == [(2, ["peer_lost"]), (2, [])]


def test_bad_arguments_are_explained_and_cost_nothing(group):
    cases = [
        lambda comm: comm.subgroup([comm.rank, 2]),
        lambda comm: comm.subgroup([comm.rank, -1]),
        lambda comm: comm.subgroup([comm.rank, 2**32 + 1 - comm.rank]),
        lambda comm: comm.subgroup([comm.rank, comm.rank]),
        lambda comm: comm.subgroup([1 - comm.rank]),
        lambda comm: comm.subgroup([]),
        lambda comm: comm.subgroup([0.0, 1.0]),
        lambda comm: comm.split(-1),
        lambda comm: comm.split("red"),
        lambda comm: comm.world_rank(2),
        lambda comm: comm.subgroup([comm.rank]).checkpoint(b"x"),
        lambda comm: comm.subgroup([comm.rank]).recover(print),
    ]

    def work(comm):
        for call in cases:
            with pytest.raises(rp.Error) as caught:
                call(comm)
            assert caught.value.code == "invalid_argument"
        return comm.allreduce(1)

    assert group(work, 2) == [2, 2]
