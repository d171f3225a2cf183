"""`async_op=True`: waiting, callbacks, asyncio, and every way for a program to go on or end with a request open."""

import asyncio
import concurrent.futures
import os
import queue
import signal
import sys
import threading
import weakref

import numpy as np
import pytest

import rallypoint as rp
from support import DEADLINE, wait_until


@pytest.fixture
def tracker():
    with rp.Tracker(workers=2, host="127.0.0.1") as tracker:
        yield tracker


def failure_of(tracker):
    with pytest.raises(rp.Error) as caught:
        tracker.wait(DEADLINE)
    return caught.value


def test_requests_run_in_order_and_are_waited_for_in_any(any_group):
    def work(comm):
        arrays = [np.full(size, comm.rank + 1.0) for size in (1, 100_000, 7)]
        requests = [comm.allreduce(each, async_op=True) for each in arrays]
        assert comm.barrier(async_op=True).wait() is None
        assert all(isinstance(request, rp.Request) and request.done() for request in requests)
        for request, each in reversed(list(zip(requests, arrays, strict=True))):
            assert request.wait() is request.wait(0) is each and set(each) == {6}

    any_group(work)


def test_a_waits_own_limit_fails_nothing(any_group):
    def work(comm):
        if comm.rank:
            comm.recv_object(0)
            return comm.allreduce(1)
        request = comm.allreduce(1, async_op=True)
        for limit in (0, 0.01):
            with pytest.raises(TimeoutError, match="still going"):
                request.wait(limit)
        for limit in (-1, float("nan")):
            with pytest.raises(rp.Error, match="expected seconds"):
                request.wait(limit)
        assert not request.done()
        comm.send_object("go on", 1)
        return request.wait(float("inf"))

    assert any_group(work, 2) == [2, 2]


def test_a_failure_is_raised_by_every_wait(group):
    def work(comm):
        request = comm.allreduce(np.ones(2 + 2 * comm.rank)[::2], async_op=True)
        wait_until(request.done)
        with pytest.raises(rp.Error):
            request.wait()
        request.wait()

    assert [error.code for error in group(work, 2, catch=True)] == ["mismatch"] * 2


@pytest.mark.parametrize("stride", [1, 2])
def test_leave_raises_a_failure_that_nobody_waited_for(group, stride):
    errors = group(lambda comm: comm.allreduce(np.ones(4 + 2 * comm.rank)[::stride], async_op=True), 2, catch=True)
    assert [error.code for error in errors] == ["mismatch"] * 2


def test_a_dropped_request_keeps_its_array_until_it_ends(any_group):
    def work(comm):
        if comm.rank:
            comm.recv_object(0)
            return comm.allreduce(np.ones(100_000)).sum()
        values = np.ones(100_000)
        kept = weakref.ref(values)
        comm.allreduce(values, async_op=True)
        del values
        assert kept() is not None
        comm.send_object("go on", 1)
        return wait_until(lambda: kept() is None)

    assert any_group(work, 2)[1] == 200_000


def test_results_are_written_back_though_nobody_waits(any_group):
    def work(comm):
        values, totals = np.ones(4), {"rows": 1}
        comm.allreduce(values[::2], async_op=True)
        kept = comm.allreduce(totals, async_op=True)
        wait_until(lambda: values[2] == totals["rows"] == 3)
        totals["rows"] = "changed since"
        assert kept.wait() == {"rows": "changed since"}
        return values.tolist()

    assert any_group(work) == [[3, 1, 3, 1]] * 3


def test_threads_wait_for_one_request(group):
    def work(comm):
        request = comm.allgatherv(np.ones(2)[:: comm.rank + 1], async_op=True)
        with concurrent.futures.ThreadPoolExecutor(4) as pool:
            first, *others = pool.map(lambda _: request.wait(), range(4))
        assert all(each is first for each in others)
        return first[1]

    assert group(work) == [[2, 1, 1]] * 3


def test_callbacks_chain_calls_and_leave_waits_for_them(any_group):
    def work(comm):
        results, values = [], np.ones(4)
        request = comm.allreduce(values[::2], async_op=True)
        request.on_done(lambda done: results.append((done is request, comm.allreduce(values[0], async_op=True).wait())))
        comm.leave()
        return results

    assert any_group(work) == [[(True, 9)]] * 3


def test_a_callback_may_wait_for_another():
    with rp.join() as comm:
        request, second_ran, seen = comm.barrier(async_op=True), threading.Event(), queue.Queue()
        request.wait()
        request.on_done(lambda _: seen.put((second_ran.wait(DEADLINE), threading.get_ident())))
        comm.barrier(async_op=True).on_done(lambda _: second_ran.set())
        has_run, thread = seen.get(timeout=DEADLINE)
        assert has_run and thread != threading.get_ident()


def test_an_exception_in_a_callback_aborts_the_job(errors_of):
    def work(comm):
        if comm.rank == 0:
            comm.send(b"", 0, async_op=True).on_done(lambda _: {}["in the callback"])
        comm.recv_object(tag=1)

    assert all(error.code == "aborted" and "KeyError: 'in the callback'" in str(error) for error in errors_of(work))


def test_many_requests_are_awaited_without_a_thread_for_each(group):
    count, threads = 1000, []

    async def receive(comm):
        tasks = [asyncio.ensure_future(comm.recv_object(1, async_op=True)) for _ in range(count)]
        await asyncio.sleep(0)
        await comm.send_object("go on", 1, async_op=True)
        values = await asyncio.gather(*tasks)
        threads.append(len(os.listdir("/proc/self/task")))
        return values

    def work(comm):
        if comm.rank == 0:
            threads.append(len(os.listdir("/proc/self/task")))
            return asyncio.run(receive(comm))
        comm.recv_object(0)
        return [comm.send_object(number, 0) for number in range(count)]

    assert group(work, 2)[0] == list(range(count))
    assert threads[1] - threads[0] < 50


def test_a_request_outlives_a_cancelled_await_and_its_loop():
    async def give_up(request):
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(request, 0.01)

    with rp.join() as comm:
        request = comm.recv_object(async_op=True)
        asyncio.run(give_up(request))
        comm.send_object("late", 0)
        assert request.wait() == "late"


def test_a_communicator_that_only_its_request_holds_leaves_after_it(script, tracker):
    body = """
        import numpy
        rp.join().allreduce(numpy.ones(1000), async_op=True)
        print("dropped"), input()
    """
    dropping = script(body, tracker, 0)
    late = script("import numpy; comm = rp.join(); input(); comm.allreduce(numpy.ones(1000))", tracker, 1)
    dropping.expect("dropped")
    late.send("")
    assert tracker.wait(DEADLINE)
    dropping.send("")
    assert (dropping.wait(), dropping.stderr) == (0, "")


@pytest.mark.parametrize("ending", ["", "del comm", "raise SystemExit"])
def test_a_clean_exit_completes_the_open_requests(script, tracker, ending):
    body = f"""
        import numpy
        comm = rp.join()
        comm.allreduce(numpy.ones(200_000)[::2], async_op=True)
        comm.allgatherv(numpy.ones(1), async_op=True).on_done(lambda request: print(request.wait()[1]))
        print("exiting")
        {ending}
    """
    other = "import numpy; comm = rp.join(); input(); comm.allreduce(numpy.ones(100_000)); comm.allgatherv(b'')"
    exiting, late = script(body, tracker, 0), script(other, tracker, 1)
    exiting.expect("exiting")
    late.send("")
    assert tracker.wait(DEADLINE)
    assert (exiting.wait(), exiting.output) == (0, "exiting\n[1, 0]\n")


@pytest.mark.parametrize("source", ["1 - comm.rank", "None"])
def test_an_exit_with_a_receive_that_nobody_answers_is_no_success(script, tracker, source):
    body = f"comm = rp.join(); comm.recv_object({source}, async_op=True)"
    children = [script(body, tracker, rank) for rank in range(2)]
    assert failure_of(tracker).code == "mismatch"
    assert all(child.wait() >= 0 and "recv" in child.stderr for child in children)


@pytest.mark.parametrize("join", ["with rp.join() as comm", "if comm := rp.join()"])
def test_an_exception_with_requests_open_aborts_the_job(script, tracker, join):
    body = f"""
        import numpy
        {join}:
            kept = comm.subgroup([0, 1]).allgatherv(numpy.ones(9)[::2], async_op=True)
            comm.recv(numpy.ones(9)[::2], async_op=True).on_done(lambda request: request.wait())
            raise OSError("disk full")
    """
    failing = script(body, tracker, 0)
    script("comm = rp.join(); input()", tracker, 1)
    assert "disk full" in str(failure_of(tracker))
    assert failing.wait() == 1 and failing.stderr.count("Traceback") == 1


@pytest.mark.parametrize("wait", ["request.wait()", "request.wait(600)", "asyncio.run(main())", "comm.leave()"])
def test_ctrl_c_ends_a_wait_and_the_job(script, tracker, wait):
    body = f"""
        import asyncio
        async def main():
            await request
        comm = rp.join()
        request = comm.barrier(async_op=True)
        print("waiting")
        {wait}
    """
    waiting = script(body, tracker, 0)
    script("comm = rp.join(); input()", tracker, 1)
    waiting.expect("waiting")
    wait_until(lambda: any(worker["call"] for worker in tracker.status()["workers"]))
    waiting.signal(signal.SIGINT)
    assert waiting.wait() == -signal.SIGINT
    assert (failure_of(tracker).code, failure_of(tracker).rank) == ("aborted", 0)


def test_a_death_ends_every_request(script, tracker):
    body = """
        comm = rp.join()
        requests = [comm.barrier(async_op=True), comm.recv_object(async_op=True)]
        requests.append(comm.send(bytes(1 << 20), 1, async_op=True))
        print("started")
        for request in requests:
            try:
                request.wait()
            except rp.Error as error:
                print(error.code, error.rank)
    """
    waiting, victim = script(body, tracker, 0), script("comm = rp.join(); input()", tracker, 1)
    waiting.expect("started")
    victim.signal(signal.SIGKILL)
    waiting.expect("peer_lost 1", count=3)
    assert waiting.wait() == 0


def test_a_forked_child_neither_waits_for_nor_ends_its_parents_requests(script, tracker):
    body = """
        import os, sys
        comm = rp.join()
        kept, dropped = (comm.recv_object(async_op=True) for _ in range(2))
        if os.fork() == 0:
            del dropped
            for use in (kept.wait, kept.done, lambda: kept.on_done(print)):
                try:
                    use()
                except rp.Error as error:
                    print(error)
            sys.exit(7)
        assert os.waitstatus_to_exitcode(os.wait()[1]) == 7
        comm.barrier()
        for value in "ab":
            comm.send_object(value, 1 - comm.rank)
        assert (kept.wait(), dropped.wait()) == ("a", "b")
    """
    children = [script(body, tracker, rank) for rank in range(2)]
    assert [(child.wait(), child.stdout.count("forked from")) for child in children] == [(0, 3)] * 2
    assert tracker.wait(DEADLINE)


def test_a_request_made_after_the_exit_handler_neither_hangs_nor_succeeds(processes, script, tracker):
    program = """
import atexit
def late():
    global comm, kept
    comm = rp.join()
    kept = comm.allgatherv(b"x", async_op=True)
    kept.on_done(print)
    comm.recv_object(async_op=True)
atexit.register(late)
import rallypoint as rp
"""
    script("comm = rp.join(); input()", tracker, 1)
    processes.run(sys.executable, "-c", program, env={**tracker.worker_env(), "RALLYPOINT_TASK_ID": 0})
    assert failure_of(tracker).rank == 0
