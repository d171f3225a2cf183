"""The parts that measure what a launcher costs while its job runs."""

import os
import re
import secrets
import sys
import time
from collections import Counter
from collections.abc import Iterable
from contextlib import ExitStack
from itertools import islice
from pathlib import Path

from .contenders import Build, Launch, running
from .markdown import KIB, Section, number, table
from .races import Plan

LINES = 100_000
WRITERS = {
    "In blocks, by `seq`": ["seq", "-f", "line %.0f", str(LINES)],
    "Text and line break apart, by Python": [
        sys.executable,
        "-Sc",
        f"for i in range({LINES}): print(f'line {{i + 1}}')",
    ],
}
IDLE_SECONDS = 10


def peak_mebibytes(pid: int) -> float:
    """0 once it has exited."""
    match = re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(match[1]) / KIB if match else 0.0


def relay_lines(build: Build, count: int, writer: list[str]) -> list[str]:
    worker = ["sh", "-c", '"$@" && exec "$0" meet >/dev/null', build.worker, *writer]
    newest: Counter[str] = Counter()
    right, peak, start = 0, 0.0, time.monotonic()
    with running(Launch([build.command, "run", "-n", str(count), "--log-level", "error", "--", *worker])) as launcher:
        assert launcher.stdout
        for index, line in enumerate(launcher.stdout):
            task, _, text = line.partition("] line ")
            if text[:-1].isdecimal():
                right += int(text) > newest[task]
                newest[task] = int(text)
            if index % 10_000 == 0:
                peak = max(peak, peak_mebibytes(launcher.pid))
        if launcher.wait() != 0:
            sys.exit("the job failed")
    return [f"{count * LINES - right:,}", number(peak), number(time.monotonic() - start)]


def output(plan: Plan) -> Section:
    rows = [
        [name + (f", {build.name}" if plan.baseline else ""), str(count), *relay_lines(build, count, writer)]
        for count in plan.ranks or [64]
        for name, writer in WRITERS.items()
        for build in plan.builds
    ]
    return Section(table(["Written", "Workers", "Lines lost or torn", "Launcher's peak, MiB", "Seconds"], rows))


def cpu_seconds(pids: Iterable[int]) -> float:
    threads = (thread for pid in pids for thread in Path(f"/proc/{pid}/task").iterdir())
    return sum(int((thread / "schedstat").read_text().split()[0]) for thread in threads) / 1e9


def idle_shares(build: Build, count: int) -> list[str]:
    with ExitStack() as cleanup:
        (start, starter), (finish, finisher), (results, reporter) = os.pipe(), os.pipe(), os.pipe()
        for descriptor in (start, finish):
            cleanup.callback(os.close, descriptor)
        os.close(starter)
        gate = cleanup.enter_context(open(finisher, "wb"))
        # The port is free, since we have a network namespace to ourselves.
        run = [build.command, "run", "-n", str(count), "--nodes", str(count), "--tracker", "127.0.0.1:29500"]
        run += ["--join-timeout", "120"]
        # Each launcher warns that its nodes share a loopback address.
        quietly = ["bash", "-c", 'exec "$@" 2> >(grep -v "loopback address" >&2)', "-"]
        worker = [build.worker, "rendezvous", str(start), str(finish)]
        env = {"RALLYPOINT_TOKEN": secrets.token_hex(16)}
        launches = [Launch([*quietly, *run, "--node-rank", str(node), "--", *worker], env) for node in range(count)]
        launchers = [cleanup.enter_context(running(launch, reporter, [start, finish])) for launch in launches]
        pids = [launcher.pid for launcher in launchers]
        os.close(reporter)
        arrivals = (line for line in cleanup.enter_context(open(results)) if "= done" in line)
        if len(list(islice(arrivals, count))) < count:
            sys.exit("the job failed")
        time.sleep(2)
        groups = pids[:1], pids[1:]
        before = [cpu_seconds(group) for group in groups]
        time.sleep(IDLE_SECONDS)
        used = [cpu_seconds(group) - earlier for group, earlier in zip(groups, before, strict=True)]
        gate.close()
        if any(launcher.wait() != 0 for launcher in launchers):
            sys.exit("the job failed")
    return [number(100 * seconds / IDLE_SECONDS) for seconds in used]


def idle(plan: Plan) -> Section:
    rows = [
        [f"{count} launchers" + (f", {build.name}" if plan.baseline else ""), *idle_shares(build, count)]
        for count in plan.ranks or [250]
        for build in plan.builds
    ]
    return Section(table(["Percent of a core", "Node 0, with the tracker", "All other launchers together"], rows))
