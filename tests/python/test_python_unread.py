"""A `recv_object` request that is dropped unread must not lose its message in silence."""

import asyncio
import contextlib
import signal

import pytest

import rallypoint as rp
from support import DEADLINE, wait_until


def abandon_await(comm):
    async def give_up():
        with contextlib.suppress(asyncio.TimeoutError):
            await asyncio.wait_for(comm.recv_object(0, async_op=True), 0.01)

    asyncio.run(give_up())
    comm.send_object("lost", 0)


def drop_when_ended(comm):
    request = comm.recv_object(0, async_op=True)
    comm.send_object("lost", 0)
    wait_until(request.done)


def drop_in_a_cycle(comm):
    cycle = [comm.recv_object(0, async_op=True)]
    cycle.append(cycle)
    comm.send_object("lost", 0)


def drop_after_its_subgroup(comm):
    with comm.subgroup([0]) as alone:
        request = alone.recv_object(0, async_op=True)
        alone.send_object("lost", 0)
        wait_until(request.done)


@pytest.mark.parametrize("lose", [abandon_await, drop_when_ended, drop_in_a_cycle, drop_after_its_subgroup])
def test_a_message_that_is_dropped_unread_fails_the_job(lose):
    with rp.Tracker(1, host="127.0.0.1") as tracker:
        with (
            pytest.raises(rp.Error, match="dropped before its value was read"),
            rp.join(**tracker.worker_args()) as comm,
        ):
            lose(comm)
        with pytest.raises(rp.Error, match="dropped before its value was read"):
            tracker.wait(DEADLINE)


def test_after_leave_a_value_can_be_read_and_a_loss_is_logged(script):
    child = script("""
        with rp.join() as comm:
            read, lost = (comm.recv_object(async_op=True) for _ in range(2))
            comm.send_object("first", 0), comm.send_object("second", 0)
        print(read.wait())
        del read, lost
    """)
    assert (child.wait(), child.stdout, child.stderr.count("the message is lost")) == (0, "first\n", 1)


def test_messages_of_work_that_is_done_again_may_be_dropped(script):
    body = """
        comm, kept = rp.join(), []
        def body(_):
            if comm.world_size == 2:
                dropped = comm.recv_object(comm.rank, async_op=True)
                kept.append(comm.recv_object(comm.rank, async_op=True))
                for _ in range(3):
                    comm.send_object(0, comm.rank)
                comm.recv_object(comm.rank)
                comm.barrier()
                print("ready")
                comm.recv_object(1 - comm.rank)
            kept.clear()
        comm.recover(body)
        comm.leave()
    """
    with rp.Tracker(2, host="127.0.0.1", min_workers=1, rejoin_timeout=0.1) as tracker:
        survivor, victim = (script(body, tracker, rank) for rank in range(2))
        survivor.expect("ready")
        victim.signal(signal.SIGKILL)
        assert survivor.wait() == 0
        assert tracker.wait(DEADLINE)
