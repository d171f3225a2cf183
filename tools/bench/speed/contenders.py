"""How to start a job with each library."""

import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO

from .hosts import BRIDGE_ADDRESS, Host

HERE = Path(__file__).parent
BUILD = Path(os.environ["RALLYPOINT_BENCH_BUILD"])
PEERS = Path(os.environ["RALLYPOINT_BENCH_PEERS"])
PYTHON = os.environ["RALLYPOINT_BENCH_PYTHON"]
PROGRAMS = BUILD / "tools/bench/speed"
PEERS_PYTHON = PEERS / "bin/python"
CPUS = len(os.sched_getaffinity(0))
JOB_TIME_LIMIT = 600
PEER_CELL_TIME_LIMIT = 40

Figures = dict[str, list[float]]


class TookTooLongError(Exception):
    """The handler of SIGALRM raises it, so that the job's processes are ended on the way out."""


@dataclass
class Launch:
    """One process to start."""

    command: Sequence[str]
    env: Mapping[str, str] = field(default_factory=dict)


@contextmanager
def running(
    launch: Launch, output: int = subprocess.PIPE, keep_open: Sequence[int] = (), stdin: int = subprocess.DEVNULL
) -> Iterator[subprocess.Popen[str]]:
    """Whatever of the process's group still runs at the end of the block is killed.

    It stays in our session: Linux may schedule each session as one, and a yield would then not reach the other ranks.
    """
    env = {**os.environ, **launch.env}
    with subprocess.Popen(
        launch.command, env=env, stdin=stdin, stdout=output, text=True, pass_fds=keep_open, process_group=0
    ) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)


def first_line(process: subprocess.Popen[str]) -> str:
    assert process.stdout is not None
    return process.stdout.readline()


@dataclass(frozen=True)
class Build:
    """A release build of Rallypoint."""

    name: str
    directory: Path

    @property
    def command(self) -> str:
        return str(self.directory / "tools/cli/rallypoint")

    @property
    def worker(self) -> str:
        return self.program("with_rallypoint")

    def program(self, name: str) -> str:
        return str(self.directory / "tools/bench/speed" / name)


def placed_on(hosts: Sequence[Host], launches: Sequence[Launch]) -> list[Launch]:
    return [Launch([*host.enter, *each.command], each.env) for host, each in zip(hosts, launches, strict=True)]


class Contender:
    name: str

    def offers(self, collective: str) -> bool:
        return True

    def workers(self, count: int, task: Sequence[str], cleanup: ExitStack) -> list[Launch]:
        """Starts whatever the workers meet at, and says how to start them."""
        raise NotImplementedError

    def workers_on(self, hosts: Sequence[Host], task: Sequence[str], cleanup: ExitStack) -> list[Launch]:
        """The same across hosts. `hosts` has that of each rank."""
        raise NotImplementedError


@dataclass(frozen=True)
class Rallypoint(Contender):
    name: str
    build: Build
    transport: str
    tracker_host: str = "127.0.0.1"
    tracker_flags: tuple[str, ...] = ()
    program: str = "with_rallypoint"

    def workers(self, count: int, task: Sequence[str], cleanup: ExitStack) -> list[Launch]:
        flags = ["-n", str(count), "--host", self.tracker_host, "--json", "--log-level", "error", *self.tracker_flags]
        tracker = cleanup.enter_context(running(Launch([self.build.command, "tracker", *flags])))
        env = {name: str(value) for name, value in json.loads(first_line(tracker)).items()}
        env["RALLYPOINT_TRANSPORT"] = self.transport
        program = [self.build.program(self.program), *task]
        return [Launch(program, {**env, "RALLYPOINT_TASK_ID": str(rank)}) for rank in range(count)]

    def workers_on(self, hosts: Sequence[Host], task: Sequence[str], cleanup: ExitStack) -> list[Launch]:
        return placed_on(hosts, replace(self, tracker_host=BRIDGE_ADDRESS).workers(len(hosts), task, cleanup))


@dataclass(frozen=True)
class Gloo(Contender):
    name: str
    algorithm: str

    def offers(self, collective: str) -> bool:
        # Its only reduce-scatter overwrites a block that it may still be sending, and so fails the check at times.
        return collective != "reduce_scatter"

    def workers_at(self, addresses: Sequence[str], task: Sequence[str], cleanup: ExitStack) -> list[Launch]:
        store = cleanup.enter_context(tempfile.TemporaryDirectory())
        env = {"BENCH_STORE": store, "BENCH_SIZE": str(len(addresses)), "BENCH_ALGORITHM": self.algorithm}
        return [
            Launch([str(PROGRAMS / "with_gloo"), *task], {**env, "BENCH_RANK": str(rank), "BENCH_ADDRESS": address})
            for rank, address in enumerate(addresses)
        ]

    def workers(self, count: int, task: Sequence[str], cleanup: ExitStack) -> list[Launch]:
        return self.workers_at(["127.0.0.1"] * count, task, cleanup)

    def workers_on(self, hosts: Sequence[Host], task: Sequence[str], cleanup: ExitStack) -> list[Launch]:
        return placed_on(hosts, self.workers_at([host.address for host in hosts], task, cleanup))


@dataclass(frozen=True)
class Xgboost(Contender):
    name: str = "XGBoost"
    tracker_host: str = "127.0.0.1"

    def offers(self, collective: str) -> bool:
        return collective in ("allreduce", "broadcast")

    def workers(self, count: int, task: Sequence[str], cleanup: ExitStack) -> list[Launch]:
        script = [sys.executable, str(HERE / "xgboost_tracker.py"), str(PEERS / "lib/libxgboost.so")]
        launch = Launch([*script, self.tracker_host, str(count)])
        config = json.loads(first_line(cleanup.enter_context(running(launch, stdin=subprocess.PIPE))))
        configs = [json.dumps({**config, "dmlc_task_id": f"{rank:06}"}) for rank in range(count)]
        return [Launch([str(PROGRAMS / "with_xgboost"), *task], {"BENCH_CONFIG": config}) for config in configs]

    def workers_on(self, hosts: Sequence[Host], task: Sequence[str], cleanup: ExitStack) -> list[Launch]:
        return placed_on(hosts, replace(self, tracker_host=BRIDGE_ADDRESS).workers(len(hosts), task, cleanup))


class Torch(Contender):
    name = "PyTorch, lazy Gloo"

    def workers(self, count: int, task: Sequence[str], cleanup: ExitStack) -> list[Launch]:
        env = {"TORCH_GLOO_LAZY_INIT": "1", "GLOO_SOCKET_IFNAME": "lo", "TORCH_CPP_LOG_LEVEL": "ERROR"}
        return [Launch([str(PEERS_PYTHON), str(HERE / "with_torch.py"), str(count), *task[1:]], env)]


OURS = Build("Rallypoint", BUILD)
GLOOS = [Gloo("Gloo", algorithm) for algorithm in ("ring", "bcube", "halving_doubling", "ring_chunked")]
# These come only with micromamba.
XGBOOSTS = [Xgboost()] if PEERS_PYTHON.exists() else []
TORCHES = [Torch()] if PEERS_PYTHON.exists() else []


@contextmanager
def job(launches: Sequence[Launch], keep_open: Sequence[int] = ()) -> Iterator[IO[str]]:
    """Gives the workers' joint output. At the end of the block they must all succeed."""
    with ExitStack() as cleanup:
        reader, writer = os.pipe()
        output = cleanup.enter_context(open(reader))
        with open(writer):
            processes = [cleanup.enter_context(running(launch, writer, keep_open)) for launch in launches]
        signal.alarm(JOB_TIME_LIMIT)
        cleanup.callback(signal.alarm, 0)
        yield output
        output.read()
        if failed := [process for process in processes if process.wait() != 0]:
            raise subprocess.CalledProcessError(failed[0].returncode, failed[0].args)


def each_figure(output: IO[str]) -> Iterator[tuple[str, float]]:
    """The lines that the measuring programs report, as they come."""
    for line in output:
        if match := re.search(r"= (\S+) (\S+)$", line):
            yield match[1], float(match[2])


def read_figures(output: IO[str], limit: int | None = None) -> Figures:
    """Stops once it has `limit` figures of one name."""
    figures: Figures = defaultdict(list)
    for name, value in each_figure(output):
        figures[name].append(value)
        if len(figures[name]) == limit:
            break
    return dict(figures)


def run_task(contender: Contender, count: int, task: Sequence[str]) -> Figures:
    with ExitStack() as cleanup, job(contender.workers(count, task, cleanup)) as output:
        return read_figures(output)


def time_rendezvous(contender: Contender, count: int) -> float:
    with ExitStack() as cleanup:
        gates = [os.pipe(), os.pipe()]
        start, finish = (cleanup.enter_context(open(writer, "wb")) for _, writer in gates)
        readers = [cleanup.enter_context(open(reader, "rb")).fileno() for reader, _ in gates]
        with job(contender.workers(count, ["rendezvous", *map(str, readers)], cleanup), readers) as output:
            read_figures(output, count)
            released = time.monotonic()
            start.close()
            done = read_figures(output, count).get("done", [])
            finish.close()
        return max(done) - released
