"""Where a stuck rank is: in the status, the log and the errors, with real processes."""

import json
import re
import signal
import sys
import textwrap
import time
import urllib.request

import pytest

from support import COMMAND, DEADLINE, built, wait_until

PROLOGUE = "import ctypes, os, queue, sys, threading, time\nimport rallypoint as rp\n"
HANGS = {
    "sleeps": "time.sleep(3600)",
    "loops": "while True: pass",
    "waits on a lock": "queue.Queue().get()",
}


class Job:
    """Runs one program on each rank. A line that ends in `# NAME` is `line(NAME)`."""

    def __init__(self, processes, tracker, path, text):
        self.processes, self.tracker, self.path = processes, tracker, path
        self.text = PROLOGUE + textwrap.dedent(text)
        path.write_text(self.text)

    def start(self, task, **settings):
        env = {f"RALLYPOINT_{name.upper()}": value for name, value in {"task_id": task, **settings}.items()}
        return self.processes.start(sys.executable, "-u", self.path, env=self.tracker.env | env, cwd=self.path.parent)

    def line(self, name):
        [number] = [index for index, line in enumerate(self.text.split("\n"), 1) if line.endswith(f"# {name}")]
        return number

    def stacks(self, *flags):
        return self.processes.run(COMMAND, "status", "--stacks", *flags, env=self.tracker.env).stdout

    def stacks_json(self):
        return json.loads(self.stacks("--json"))

    def wait_for_summary(self, words):
        return self.tracker.wait_for_status(lambda status: words in status["summary"])


@pytest.fixture
def job(processes, start_tracker, tmp_path):
    def start(text, workers=2, name="train.py", tracker=None, **settings):
        made = Job(processes, start_tracker(workers, **(tracker or {})), tmp_path / name, text)
        made.ranks = [made.start(task, **settings) for task in range(workers)]
        return made

    return start


def stuck_in(statement):
    return f"""
        def next_batch(password):
            {statement}  # stuck

        with rp.join() as comm:
            comm.barrier()
            if comm.rank == 1:
                next_batch("open " + "sesame")
            comm.barrier()  # waiting
        """


@pytest.mark.parametrize("hang", HANGS)
def test_s1_a_timeout_quotes_the_line_though_it_comes_before_the_tracker_has_asked(job, hang):
    job = job(stuck_in(HANGS[hang]).replace("comm.barrier()  #", "comm.barrier(timeout=1)  #"))
    assert job.ranks[0].wait() == 1
    assert f"its last was call 1; it is at train.py:{job.line('stuck')} in next_batch; if it is" in job.ranks[0].stderr


def test_s1_the_status_and_the_log_have_the_line_and_no_value(job):
    job = job(stuck_in(HANGS["waits on a lock"]), tracker={"heartbeat_timeout": 4})
    place = f"train.py:{job.line('stuck')} in next_batch"
    status = job.wait_for_summary(f"to enter call 2, barrier; it is at {place}.")
    assert status["workers"][1]["stack"]["place"] == place
    job.tracker.expect(f"it is at {place}. To look: rallypoint status")

    text = job.stacks()
    assert re.search(rf'rank 1, thread "MainThread":\n(    \w+\.py:\d+ in \w+\n)+  > {place}\n', text)
    assert f"  > train.py:{job.line('waiting')} in <module>\n" in text
    assert text.index("rank 1, thread") < text.index("rank 0, thread")
    assert "sesame" not in text + job.stacks("--json")
    assert "rallypoint-logs" not in text


def test_s2_a_rank_that_holds_the_interpreters_lock_is_reported_and_not_evicted(job):
    # PyDLL keeps the lock during a call.
    job = job(stuck_in("ctypes.PyDLL(None).getchar()"), tracker={"heartbeat_timeout": 3})
    job.wait_for_summary("it is probably in native code that holds the interpreter's lock")
    assert re.search(rf"rank 1 \(pid {job.ranks[1].pid} on .*\) is probably in native .* was call 1,", job.stacks())
    job.tracker.wait_for_status(lambda status: status["waits"][0]["call"]["elapsed"] > 4)
    job.ranks[1].send("")
    assert [process.wait() for process in (*job.ranks, job.tracker)] == [0, 0, 0]


def test_s3_a_mismatch_shows_each_call_with_its_line(job):
    job = job("""
        with rp.join() as comm:
            if comm.rank == 1:
                comm.allreduce(1.0)  # odd
            else:
                comm.barrier()  # usual
        """)
    lines = (
        f"rank 1 is at train.py:{job.line('odd')} in <module>; rank 0 is at train.py:{job.line('usual')} in <module>"
    )
    for rank in job.ranks:
        assert rank.wait() == 1
        assert re.search(f"made call 1 as allreduce.* as barrier.*; {lines}", rank.stderr)


def test_s3_a_cycle_of_calls_in_different_groups_shows_each_line(job):
    job = job("""
        with rp.join() as comm:
            rows = comm.subgroup([0, 1], "rows")
            if comm.rank == 0:
                rows.barrier()  # rows
            comm.barrier()  # whole
        """)
    places = [f"rank {rank} is at train.py:{job.line(name)} in <module>" for rank, name in enumerate(["rows", "whole"])]
    assert "in a cycle" in job.wait_for_summary("; ".join(places))["summary"]


def test_s3_watched_ranks_have_stacks_before_any_call_and_are_logged_in_different_calls(processes, tmp_path):
    job = Job(
        processes,
        None,
        tmp_path / "train.py",
        """
        watcher = rp._core.Watcher("{}")
        print("watched")
        while not os.path.exists("go"): time.sleep(0.01)  # unreported
        if os.environ["RANK"] == "1":
            watcher.note_call(0, 41, "all_reduce", "8 float32", True, True)
            time.sleep(3600)  # odd
        watcher.note_call(0, 41, "barrier", "", True, True)
        time.sleep(3600)  # usual
        """,
    )
    launcher = processes.start(COMMAND, "run", "--torch", "-n", 3, "--", sys.executable, "-u", job.path, cwd=tmp_path)
    launcher.expect("watched", count=3)
    stack = f'ranks 0-2, thread "MainThread":\n  > train.py:{job.line("unreported")} in'
    wait_until(lambda: stack in processes.run(COMMAND, "status", "--stacks").stdout)

    (tmp_path / "go").touch()
    launcher.expect(
        rf"in different calls: rank 1 .* in call 41, all_reduce\(8 float32\); it is at train.py:{job.line('odd')} in "
        rf"<module>; but ranks 0, 2 .* in call 41, barrier; ranks 0, 2 are at train.py:{job.line('usual')} in "
    )
    assert launcher.returncode is None


def test_s4_many_threads_deep_recursion_and_markup_give_a_short_answer_that_stays_text(job):
    job = job(
        """
        arrived, never = threading.Semaphore(0), threading.Event()

        def rest():
            arrived.release()
            never.wait()

        def descend(depth):
            descend(depth - 1) if depth else rest()  # recursion

        def ping(depth):
            pong(depth - 1) if depth else rest()

        def pong(depth):
            ping(depth)

        with rp.join() as comm:
            work = [(rest,)] * 500 + [(ping, 450)] + [(descend, depth) for depth in range(1, 60)]
            for function, *arguments in work:
                threading.Thread(target=function, args=arguments, name="\\x1b[2J\\udcff", daemon=True).start()
                arrived.acquire()
            comm.barrier()
            descend(900)
        """,
        name='<img src=x onerror="alert(1)">\x1b[31m.py',
    )
    file = r'<img src=x onerror="alert(1)">\x1b[31m.py'

    def settled():
        status = job.stacks_json()
        return (
            status["stacks"]
            and status["stacks"][0]["ranks"] == [0, 1]
            and "descend" in str(status["stacks"][0])
            and status
        )

    job.tracker.wait_for_status(lambda status: status["phase"] == "running")
    status = wait_until(settled)
    main = status["stacks"][0]
    frame = {"file": file, "line": job.line("recursion"), "function": "descend", "own": True, "omitted": 900}
    assert frame in main["frames"]
    assert sum(stack["threads"] for stack in status["stacks"]) + status["omitted_threads"] == 2 * 561
    assert max(stack["threads"] for stack in status["stacks"]) == 1000
    assert max(len(stack["frames"]) for stack in status["stacks"]) <= 64

    text = job.stacks()
    assert f"{file}:{job.line('recursion')} in descend\n    ... 900 more frames\n" in text
    assert all(line.isprintable() for line in text.split("\n"))
    assert len(text) < 50_000


def test_s6_nobody_is_blamed_while_all_are_busy_and_a_rank_that_saves_fails_nothing(job):
    job = job(
        """
        with rp.join() as comm:
            print("busy")
            input()  # working
            comm.barrier()
        """,
        workers=3,
        tracker={"heartbeat_timeout": 3},
    )
    for rank in job.ranks:
        rank.expect("busy")
    joined = job.tracker.status()["uptime"]
    status = job.tracker.wait_for_status(lambda status: status["uptime"] > joined + 4)
    assert status["summary"] == "3 ranks are running, and none is known to be waiting."
    assert (status["awaited"], status["stacks"], status["straggler"]) == ([], [], None)
    assert f'ranks 0-2, thread "MainThread":\n  > train.py:{job.line("working")} in <module>\n' in job.stacks()

    for rank in job.ranks[1:]:
        rank.send("")
    status = job.wait_for_summary(f"it is at train.py:{job.line('working')} in")
    assert (status["awaited"], status["straggler"]) == ([0], None)
    job.ranks[0].send("")
    assert [process.wait() for process in (*job.ranks, job.tracker)] == [0] * 4


def test_ranks_without_stacks_give_their_last_call_and_their_pid(processes, start_tracker, tmp_path):
    tracker = start_tracker(3)
    job = Job(processes, tracker, tmp_path / "train.py", "comm = rp.join()\nprint('joined')\ninput()")
    private, frozen = job.start(0, stacks="false"), job.start(1)
    native = processes.start(built("tests/faults/puppet"), env=tracker.env | {"RALLYPOINT_TASK_ID": 2})
    native.send('{"do": "join"}')
    frozen.expect("joined")
    frozen.signal(signal.SIGSTOP)
    text = job.stacks()
    assert re.search(rf"rank 0 \(pid {private.pid} on .*\) has stacks=false; it has reported no call", text)
    assert re.search(rf"rank 1 \(pid {frozen.pid} on .*\) did not answer", text)
    assert re.search(rf"rank 2 \(pid {native.pid} on .*\) cannot read its stacks", text)
    assert "train.py" not in text


def test_the_place_is_in_the_thread_that_joined_and_in_an_installed_program_too(job, tmp_path):
    packages = tmp_path / "lib/site-packages"
    (packages / "torch").mkdir(parents=True)
    (packages / "torch/__init__.py").write_text("def fetch():\n    print('stuck')\n    input()\n")
    (packages / "trainer.py").write_text(
        "import rallypoint, torch\ndef main():\n    c = rallypoint.join()\n    torch.fetch()"
    )
    job = job(
        f"""
        sys.path.insert(0, {str(packages)!r})
        import trainer
        if os.environ["RALLYPOINT_TASK_ID"] == "0":
            trainer.main()  # caller
        threading.Thread(target=trainer.main).start()
        time.sleep(3600)
        """
    )
    for rank in job.ranks:
        rank.expect("stuck")
    places = [worker["stack"]["place"] for worker in job.stacks_json()["workers"]]
    assert places == [f"train.py:{job.line('caller')} in <module>", "trainer.py:4 in main"]


def test_ranks_fork_and_exit_unharmed_while_they_are_asked_over_and_over(job):
    job = job(
        """
        comm = rp.join()
        print("joined")
        input()
        for _ in range(30):
            if (child := os.fork()) == 0:
                sys.exit(0)
            assert os.waitpid(child, 0)[1] == 0
        comm.barrier()
        """,
        tracker={"no_token": True},
    )
    for rank in job.ranks:
        rank.expect("joined")
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def ask():
        try:
            with direct.open(f"http://{job.tracker.address}/stacks", timeout=DEADLINE) as response:
                return json.load(response)["stacks"]
        except OSError:  # The tracker has ended with its job.
            return None

    assert ask()
    for rank in job.ranks:
        rank.send("")
    deadline = time.monotonic() + DEADLINE
    while any(rank.returncode is None for rank in job.ranks) and time.monotonic() < deadline:
        ask()
    assert [process.wait() for process in (*job.ranks, job.tracker)] == [0, 0, 0]


def test_the_rank_that_is_late_for_every_call_is_named_with_its_cost(job, processes):
    job = job(
        """
        with rp.join() as comm:
            while True:
                time.sleep(0.1 if comm.rank == 2 else 0.01)
                comm.barrier()
        """,
        workers=3,
        tracker={"heartbeat_timeout": 6},
    )
    straggler = job.tracker.wait_for_status(lambda status: status["straggler"])["straggler"]
    assert straggler["rank"] == 2
    assert 0.1 <= straggler["share"] <= 1
    text = processes.run(COMMAND, "status", env=job.tracker.env).stdout
    assert re.search(r"\nstraggler: rank 2 .* has lately been last into most calls, which costs \d+% of", text)
