"""Joining, errors, logs, signals, forks and the interpreter's exit."""

import datetime
import logging
import pickle
import signal
import sys
import threading
import time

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


def test_a_program_with_no_tracker_runs_alone():
    with rp.join() as comm:
        assert (comm.rank, comm.world_size, comm.is_distributed) == (0, 1, False)
        assert comm.restore() is None
        comm.checkpoint(np.array([1, 2], "uint8"))
        assert comm.recover(lambda state: state) == b"\x01\x02"
    assert rp.info()["version"] == rp.__version__


def test_each_thread_has_its_own_current_communicator(monkeypatch):
    sums = {}

    def work(rank):
        rp.init(backend="in-memory", in_memory_world_size=2, in_memory_rank=rank)
        sums[rank] = rp.current().allreduce(rp.current().rank + 1)
        rp.finalize()

    threads = [threading.Thread(target=work, args=[rank]) for rank in range(2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sums == {0: 3, 1: 3}
    assert rp.current().world_size == 1


def test_current_does_not_pretend_to_be_alone_in_a_job(script, tracker):
    child = script("rp.current()", tracker)
    assert child.wait() == 1
    assert "rallypoint.Error" in child.stderr
    assert "init" in child.stderr


def test_settings_come_as_python_values(tmp_path):
    (tmp_path / "token").write_text("sixteen characters\r\n")
    settings = {"token_file": tmp_path / "token", "join_timeout": datetime.timedelta(minutes=1), "host": "127.0.0.1"}
    with rp.Tracker(np.int64(1), port=None, **settings) as tracker:
        assert tracker.wait(0) is False
        rp.join(tracker=tracker.address, timeout=" 2.5 ", **settings).leave()
        assert tracker.wait() is True
    with pytest.raises(rp.Error, match="join_timeout"):
        rp.join(join_timout=1)
    with pytest.raises(rp.Error, match="timeout cannot be of type dict"):
        rp.join(timeout={})


def test_an_error_has_fields_and_survives_pickling(group):
    with pytest.raises(rp.Error) as caught:
        group(lambda comm: comm.barrier(label="odd" if comm.rank == 2 else "even"))
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.code, error.rank, error.task_id) == ("mismatch", 2, "2")
    assert error.host == caught.value.host is not None
    assert error.other_rank in (0, 1)
    assert "odd" in str(error)


@pytest.mark.parametrize(
    ("ending", "text"),
    [
        ("with rp.join(): raise ValueError('no r\\udcffows')", "ValueError: no r"),
        ("with rp.join(): raise SystemExit(3)", "SystemExit: 3"),
        ("def main():\n comm = rp.join()\n {}['key']\nmain()", "KeyError: 'key'"),
    ],
)
def test_an_exception_aborts_the_job_with_its_text(script, tracker, ending, text):
    script(ending, tracker, 1)
    other = script("with rp.join() as comm: comm.barrier()", tracker, 0)
    error = failure_of(tracker)
    assert (error.code, error.rank) == ("aborted", 1)
    assert text in str(error)
    assert other.wait() == 1
    assert text in other.stderr


def test_a_clean_exit_leaves_the_group(script, tracker):
    children = [
        script("comm = rp.join(); comm.barrier()", tracker, 0),
        script("with rp.join() as comm: comm.barrier(); raise SystemExit", tracker, 1),
    ]
    assert tracker.wait(DEADLINE)
    assert [(child.wait(), child.output) for child in children] == [(0, ""), (0, "")]


def test_ctrl_c_ends_a_collective_and_the_job(script, tracker):
    waiting = script("rp.join().barrier()", tracker, 0)
    script("comm = rp.join(); input()", tracker, 1)
    wait_until(lambda: any(worker["call"] for worker in tracker.status()["workers"]))
    waiting.signal(signal.SIGINT)
    assert waiting.wait() == -signal.SIGINT
    assert waiting.stderr.endswith("KeyboardInterrupt\n")
    assert failure_of(tracker).rank == 0


def test_ctrl_c_ends_join_and_wait(script, tracker):
    joining = script("rp.join()", tracker, 0)
    serving = script("tracker = rp.Tracker(1, host='127.0.0.1'); print('serving'); tracker.wait()")
    wait_until(lambda: tracker.status()["workers"])
    serving.expect("serving")
    for child in (joining, serving):
        child.signal(signal.SIGINT)
        assert child.wait() == -signal.SIGINT


def test_a_signal_handler_that_returns_does_not_end_the_wait(script, tracker):
    body = "import signal; signal.signal(signal.SIGUSR1, lambda *_: print('handled')); rp.join().barrier()"
    waiting = script(body, tracker, 0)
    late = script("comm = rp.join(); input(); comm.barrier()", tracker, 1)
    wait_until(lambda: any(worker["call"] for worker in tracker.status()["workers"]))
    waiting.signal(signal.SIGUSR1)
    waiting.expect("handled")
    late.send("")
    assert tracker.wait(DEADLINE)


def test_a_slow_signal_handler_is_no_dead_network(script):
    body = """
        import signal, time
        signal.signal(signal.SIGUSR1, lambda *_: (print("handling"), time.sleep(4)))
        with rp.join(transport="tcp") as comm:
            comm.rank and input()
            comm.allreduce(1)
    """
    with rp.Tracker(2, host="127.0.0.1", heartbeat_timeout=2) as tracker:
        waiting, late = (script(body, tracker, rank) for rank in range(2))
        wait_until(lambda: any(worker["call"] for worker in tracker.status()["workers"]))
        waiting.signal(signal.SIGUSR1)
        waiting.expect("handling")
        late.send("")
        assert tracker.wait(DEADLINE)


def test_a_wait_off_the_main_thread_needs_no_gil(script, tracker):
    body = """
        import ctypes, numpy, threading
        comm = rp.join(transport="tcp")
        thread = threading.Thread(target=comm.allreduce, args=[numpy.ones(1 << 20)])
        thread.start()
        input()
        libc = ctypes.PyDLL(None)
        libc.write(1, b"holding\\n", 8), libc.read(0, ctypes.create_string_buffer(1), 1)  # Keeps the GIL.
        thread.join()
    """
    other = (
        "import numpy; comm = rp.join(transport='tcp'); input(); print('sum', comm.allreduce(numpy.ones(1 << 20))[0])"
    )
    holding, late = script(body, tracker, 0), script(other, tracker, 1)
    wait_until(lambda: any(worker["call"] for worker in tracker.status()["workers"]))
    holding.send("")
    holding.expect("holding")
    time.sleep(0.2)  # Long enough for the wait to ask about signals.
    late.send("")
    late.expect("sum 2")
    holding.send("")
    assert tracker.wait(DEADLINE)


def test_an_exit_handler_may_wait_for_a_thread_that_uses_the_package(processes):
    program = """
import atexit, threading
go = threading.Event()
thread = threading.Thread(target=lambda: (go.wait(), comm.leave(), print("left")), daemon=True)
atexit.register(lambda: (go.set(), thread.join()))
import rallypoint as rp
comm = rp.join()
thread.start()
"""
    assert processes.run(sys.executable, "-c", program).stdout == "left\n"


def test_the_interpreter_exits_while_daemon_threads_wait(script):
    child = script("""
        import threading, time
        tracker, empty = rp.Tracker(2, host="127.0.0.1"), rp.Tracker(2, host="127.0.0.1")
        def in_collective(rank):
            comm = rp.join(**tracker.worker_args(), task_id=rank)
            comm.barrier() if rank else threading.Event().wait()
        def busy():
            comm = rp.join()
            while True:
                comm.print("busy")
                time.sleep(0.001)
        for work in (lambda: in_collective(0), lambda: in_collective(1), empty.wait, busy,
                     lambda: rp.join(**empty.worker_args())):
            threading.Thread(target=work, daemon=True).start()
        while not any(worker["call"] for worker in tracker.status()["workers"]):
            time.sleep(0.01)
    """)
    assert child.wait() == 0


def test_heartbeats_and_logs_do_not_need_the_gil(script):
    body = """
        import ctypes
        with rp.join(log_level="debug") as comm:
            ctypes.PyDLL(None).sleep(4)  # Keeps the GIL.
            comm.barrier()
    """
    with rp.Tracker(1, host="127.0.0.1", heartbeat_timeout=2.5) as tracker:
        script(body, tracker, 0)
        assert tracker.wait(DEADLINE)


def test_a_forked_child_neither_uses_nor_ends_its_parents_job(script, tracker):
    body = """
        import os, sys
        comm = rp.join()
        if os.fork() == 0:
            try:
                comm.barrier()
            except rp.Error:
                rp.join(backend="solo").print("the child has logs of its own")
                sys.exit(7)
        assert os.waitstatus_to_exitcode(os.wait()[1]) == 7
        comm.barrier()
    """
    children = [script(body, tracker, rank) for rank in range(2)]
    assert [child.wait() for child in children] == [0, 0]
    assert "the child has logs of its own" in children[0].stderr
    assert tracker.wait(DEADLINE)


def test_logs_go_to_logging(caplog, capfd):
    def run_job():
        caplog.clear()
        with rp.Tracker(1, host="127.0.0.1") as tracker, rp.join(**tracker.worker_args()) as comm:
            comm.print("100% %s")
            wait_until(lambda: any("100% %s" in message for message in caplog.messages))
        return [record for record in caplog.records if record.name == "rallypoint"]

    assert len(run_job()) == 1
    caplog.set_level(logging.INFO)
    assert len(run_job()) > 1
    assert capfd.readouterr().err == ""


def test_a_paused_log_holds_print_back_and_loses_nothing(script):
    body = """
        import logging, sys, threading, time
        printed, shown, resumed = [], [], threading.Event()
        class Paused(logging.Handler):
            def emit(self, record):
                resumed.wait()
                shown.extend(word for word in record.getMessage().split() if word.startswith("#"))
        logging.getLogger("rallypoint").addHandler(Paused())
        def work():
            with comm:
                for line in range(2000):
                    comm.print(f"#{line} " + "." * 2000)
                    printed.append(f"#{line}")
        with rp.Tracker(1, host="127.0.0.1") as tracker:
            comm = rp.join(**tracker.worker_args())
            threading.Thread(target=work).start()
            before = None
            while before != (before := len(printed)) or before < 400:
                time.sleep(0.2)
            resumed.set()
            assert before < 1000, before
            tracker.wait()
        assert len(shown) == 2000 and shown == printed, len(shown)
    """
    assert script(body).wait() == 0


def test_leaving_the_trackers_block_cancels_the_job(script):
    with rp.Tracker(2, host="127.0.0.1") as tracker:
        child = script("try: rp.join()\nexcept rp.Error as error: print(error.code)", tracker, 0)
        wait_until(lambda: tracker.status()["workers"])
    child.expect("^cancelled$")


def test_the_package_carries_the_command(processes):
    job = "import rallypoint as rp; print('sum', rp.join().allreduce(1))"
    launcher = processes.run(sys.executable, "-m", "rallypoint", "run", "-n", 2, "--", sys.executable, "-c", job)
    assert launcher.stdout.count("sum 2") == 2


def test_recover_inside_recover_is_refused_and_commits_nothing(group):
    def work(comm):
        def body(_saved):
            with pytest.raises(rp.Error, match="inside recover"):
                comm.recover(lambda _saved: None)
            comm.checkpoint(b"still allowed")
            return comm.allreduce(1)

        return comm.recover(body)

    assert group(work) == [3] * 3
