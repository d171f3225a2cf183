"""Jobs whose workers (puppet.cpp) do what a test tells them, one command at a time."""

import json
import os
import re
import signal
from pathlib import Path

from support import Process, Tracker, built, wait_until

# Far beyond the tests' own deadline: whatever a test sees under this limit, it did not get by waiting for it.
NEVER = 600
# For the limits that a test does wait out.
SHORT = 2
TOKEN = "a token for the fault tests"


def script(*commands):
    """A command line that makes a puppet follow `commands`, each a name or a dictionary, on its own."""
    objects = ({"do": command} if isinstance(command, str) else command for command in commands)
    return [built("tests/faults/puppet"), *map(json.dumps, objects)]


def announcement(process, topic, count=1, **options):
    """The facts in the `count`th line that a puppet printed under `topic`."""
    return json.loads(process.expect(rf"\b{topic} (\{{.*\}})$", count=count, **options)[1])


class Puppet(Process):
    def __init__(self, processes, **options):
        super().__init__(*script(), **options)
        processes.started.append(self)
        self._commands = 0

    def begin(self, command, **arguments):
        self._commands += 1
        self.send(json.dumps({"do": command, **arguments}))
        return self

    def is_busy(self):
        return f"reply {self._commands} " not in self.stdout

    def reply(self):
        """Waits for the answer to the latest command."""
        return announcement(self, f"reply {self._commands}")

    def result(self):
        reply = self.reply()
        assert "error" not in reply, self
        return reply

    def error(self):
        reply = self.reply()
        assert "error" in reply, self
        return reply["error"]

    def do(self, command, **arguments):
        return self.begin(command, **arguments).result()


def begin(workers, command, **arguments):
    return [worker.begin(command, **arguments) for worker in workers]


def results(workers):
    return [worker.result() for worker in workers]


def together(workers, command, **arguments):
    return results(begin(workers, command, **arguments))


def start_looping(workers):
    for worker in begin(workers, "loop", pause=0.001):
        announcement(worker, "looping")


def common_error(workers):
    """The error that the latest command gave on all of `workers`, which must be the same in every field."""
    errors = [worker.error() for worker in workers]
    assert all(error == errors[0] for error in errors), errors
    return errors[0]


def places(workers):
    return [(place["rank"], place["world_size"], place["generation"]) for place in results(workers)]


def restored(workers):
    return [reply["text"] for reply in together(workers, "restore")]


def finishes(job, workers):
    together(workers, "loop", calls=5)
    together(workers, "finish")
    together(workers, "leave")
    assert job.tracker.wait() == 0


def kill(*victims):
    for victim in victims:
        victim.signal(signal.SIGKILL)
    for victim in victims:
        wait_until(lambda victim=victim: victim.returncode is not None, "a killed process to end")


def freeze(victim):
    victim.signal(signal.SIGSTOP)
    os.waitid(os.P_PID, victim.pid, os.WSTOPPED | os.WNOWAIT)


def thread_statuses(process):
    return "".join(file.read_text() for file in Path(f"/proc/{process.pid}/task").glob("*/status"))


def await_wakeups(process, count):
    """Until its threads have woken and gone back to sleep this often, which shows that its timers have run."""

    def sleeps():
        return sum(map(int, re.findall(r"^voluntary_ctxt_switches:\s*(\d+)", thread_statuses(process), re.MULTILINE)))

    before = sleeps()
    wait_until(lambda: sleeps() >= before + count, "the process to wake and sleep")


def resident_mib(pid, field="VmRSS"):
    return int(re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


def is_sanitized(pid):
    """Sanitizers hold freed memory back, so a process's size then says nothing about the product."""
    return bool(re.search(r"lib[at]san", Path(f"/proc/{pid}/maps").read_text()))


class Job:
    """A tracker and its workers. Keywords are the tracker's settings; `on` is its host, and by default theirs too."""

    def __init__(self, processes, size, *, transport="auto", on=None, **settings):
        self.processes, self.size, self.transport, self.on = processes, size, transport, on
        self.settings = {"heartbeat_timeout": NEVER, **settings}
        if on:
            self.settings.setdefault("host", on.address)
        self.tracker = Tracker(processes, size, on=on, **self.settings)
        self.workers = []

    def puppet(self, task_id, *, on=None, env=None):
        """A process with this job's environment, which has not joined yet."""
        ours = {"RALLYPOINT_TASK_ID": task_id, "RALLYPOINT_TRANSPORT": self.transport}
        return Puppet(self.processes, env=self.tracker.env | ours | (env or {}), on=on or self.on)

    def arrive(self, task_id, *, on=None, env=None, **settings):
        """A process that has begun to join."""
        return self.puppet(task_id, on=on, env=env).begin("join", settings=settings)

    def form(self, hosts=None, **settings):
        hosts = hosts or [None] * self.size
        self.workers = [self.arrive(rank, on=host, **settings) for rank, host in enumerate(hosts)]
        assert [place["rank"] for place in results(self.workers)] == list(range(self.size))
        return self.workers

    def replace(self, rank, **options):
        self.workers[rank] = self.arrive(rank, **options)
        return self.workers[rank]

    def restart_tracker(self, **changes):
        """On the same port, which is sure to be free only on a host of the test's own."""
        same = {"port": self.tracker.port, "token": self.tracker.token}
        self.tracker = Tracker(self.processes, self.size, on=self.on, **(self.settings | same | changes))

    def all_but(self, *ranks):
        return [worker for rank, worker in enumerate(self.workers) if rank not in ranks]

    def await_members(self, *workers):
        """Until the tracker has admitted exactly these."""
        pids = sorted(worker.pid for worker in workers)
        return self.tracker.wait_for_status(lambda status: sorted(w["pid"] for w in status["workers"]) == pids)

    def await_blocked(self, workers):
        """Until the tracker knows that each of these waits in a call."""
        pids = {worker.pid for worker in workers}
        return self.tracker.wait_for_status(lambda status: pids <= {w["pid"] for w in status["workers"] if w["call"]})

    def await_time_in_call(self, worker, seconds):
        """Until the tracker has seen this worker wait that long in one call."""
        return self.tracker.wait_for_status(
            lambda status: any(
                w["pid"] == worker.pid and w["call"] and w["call"]["elapsed"] > seconds for w in status["workers"]
            )
        )

    def succeeds(self, workers=None):
        """Checks that every kind of collective is right, that all can leave, and that the tracker is content."""
        workers = workers or self.workers
        together(workers, "loop", calls=5)
        together(workers, "leave")
        assert self.tracker.wait() == 0

    def fails(self, workers, code, **fields):
        """Checks that these workers and the tracker all report one error, with these fields, and returns it."""
        error = common_error(workers)
        assert error | fields | {"code": code} == error, error
        assert self.tracker.wait() == 1
        assert code in self.tracker.stderr and error["message"] in self.tracker.stderr, self.tracker
        return error
