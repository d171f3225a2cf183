"""The parts that measure from PyTorch, beside Gloo and torchrun."""

import math
import os
import secrets
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from statistics import median

from .collectives import SIZES, cells_of, means_table, places_by_race, times_table
from .contenders import HERE, OURS, Contender, Figures, Launch, job, read_figures
from .markdown import Section, number, table
from .races import Plan, Race, Spread, Times, ratios
from .shaped import shaped_hosts
from .starting import time_whole_jobs

PROGRAM = str(HERE / "measure_torch.py")
ENVIRONMENT = {
    "PYTHONPATH": str(OURS.directory / "tools/python"),
    # Our package then gets the bytecode that an installed one has.
    "PYTHONDONTWRITEBYTECODE": "",
    "OMP_NUM_THREADS": "1",
    "GLOO_SOCKET_IFNAME": "lo",
    "TORCH_CPP_LOG_LEVEL": "ERROR",
}
# A difference of 1% is well within the noise of one pair.
WATCHED_PAIRS_PER_ROUND = 6
# Otherwise a chance allocation decides whether each step's gradients go back to the kernel, which is worth far more.
STEADY_HEAP = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(1 << 30)}
OUR_LAUNCHER, TORCHRUN = "`rallypoint run --torch`", "torchrun"


class TorchGloo(Contender):
    name = "Gloo"


def torch_python() -> str:
    return os.environ["RALLYPOINT_TORCH_PYTHON"]


def describe_torch() -> str:
    asking = "from importlib.metadata import version; print(version('torch'))"
    return f"PyTorch is {subprocess.check_output([torch_python(), '-c', asking], text=True).strip()}."


def by_rallypoint(count: int, *flags: str) -> list[str]:
    """Through Python, as the wheel's command is."""
    run = [torch_python(), "-m", "rallypoint", "run", "--torch"]
    return [*run, "-n", str(count), "--log-level", "error", *flags]


def by_torchrun(count: int) -> list[str]:
    return [torch_python(), "-m", "torch.distributed.run", f"--nproc-per-node={count}"]


def measure(launchers: Sequence[list[str]], task: Sequence[object], env: Mapping[str, str] = {}) -> Figures:
    """`launchers` has the command for each node."""
    with job([Launch([*each, PROGRAM, *map(str, task)], {**ENVIRONMENT, **env}) for each in launchers]) as output:
        return read_figures(output)


def milliseconds(seconds: Sequence[float]) -> str:
    return number(median(seconds) * 1e3)


def lead(theirs: Sequence[float], ours: Sequence[float]) -> str:
    return Spread.of(ratios(theirs, ours)).as_lead()


def torch_allreduce(plan: Plan) -> Section:
    # Gloo has only TCP, and runs in both races so that each has its own pairs.
    races = [Race(race.ours, (TorchGloo(),)) for race in plan.races()]
    ranks, sizes = plan.ranks or (2, 4), plan.sizes or SIZES
    task = ["allreduce", plan.rounds, plan.seconds or 0.05, *sizes]
    times = Times()
    for race, count in [(race, count) for race in races for count in ranks]:
        figures = measure([by_rallypoint(count)], task, {"RALLYPOINT_TRANSPORT": race.ours.transport})
        for size in sizes:
            if race.ours.transport == "tcp" and count > 1 and figures[f"rallypoint:{size}:loopback"][0] < size:
                sys.exit(f"{race.ours.name} did not send {size} bytes over TCP with {count} ranks")
            for entrant, backend in zip(race.entrants, ("gloo", "rallypoint"), strict=True):
                times.samples[entrant, count, f"allreduce:{size}"] = figures[f"{backend}:{size}"]
    cells = cells_of("allreduce", sizes)
    means = means_table(times, places_by_race(races, ranks, cells))
    return Section(means + "\n\n" + times_table(times, races, ranks, cells))


def ddp_on_shaped_links(rounds: int) -> Figures:
    with shaped_hosts(2) as hosts:
        flags = ["--nodes", "2", "--tracker", f"{hosts[0].address}:29400", "--node-rank"]
        launchers = [[*host.enter, *by_rallypoint(2, *flags, str(node))] for node, host in enumerate(hosts)]
        env = {"RALLYPOINT_TOKEN": secrets.token_hex(16), "GLOO_SOCKET_IFNAME": "eth0"}
        return measure(launchers, ["ddp", rounds, 2], env)


def torch_ddp(plan: Plan) -> Section:
    runs = {
        race.ours.name.removeprefix(f"{OURS.name}, "): measure(
            [by_rallypoint(2)], ["ddp", plan.rounds, 5], {"RALLYPOINT_TRANSPORT": race.ours.transport}
        )
        for race in plan.races()
    }
    if plan.transport is None:
        runs["links of 1 Gbit/s"] = ddp_on_shaped_links(plan.rounds)
    rows = [
        [
            f"Over {links}",
            *(milliseconds(figures[name]) for name in ("alone", "gloo", "rallypoint")),
            lead(figures["gloo"], figures["rallypoint"]),
        ]
        for links, figures in runs.items()
    ]
    return Section(table(["Milliseconds per step", "Without DDP", "Gloo", "Rallypoint", "Lead"], rows))


def interval_of_median(values: Sequence[float]) -> tuple[float, float]:
    """At about 95%, whatever the distribution: the number of values below the true median is binomial."""
    outside = max(0, math.floor(len(values) / 2 - 0.98 * math.sqrt(len(values))) - 1)
    return sorted(values)[outside], sorted(values)[-1 - outside]


def torch_watched(plan: Plan) -> Section:
    figures = measure([by_rallypoint(2)], ["watched", plan.rounds * WATCHED_PAIRS_PER_ROUND, 8], STEADY_HEAP)
    added = [ratio - 1 for ratio in ratios(figures["watched"], figures["unwatched"])]
    row = [
        str(len(added)),
        *(milliseconds(figures[name]) for name in ("unwatched", "watched")),
        f"**{median(added):+.2%}**",
        "{:+.2%} to {:+.2%}".format(*interval_of_median(added)),
    ]
    return Section(table(["Pairs", "Unwatched (ms)", "Watched (ms)", "Added", "95% interval"], [row], labels=0))


def torch_init(plan: Plan) -> Section:
    rows = []
    for count in plan.ranks or [8]:
        for launcher, command in [(OUR_LAUNCHER, by_rallypoint(count)), (TORCHRUN, by_torchrun(count))]:
            figures = measure([command], ["init", plan.rounds])
            for which in ("first", "second"):
                pair = figures[f"gloo:{which}"], figures[f"rallypoint:{which}"]
                rows.append([str(count), launcher, which.capitalize(), *map(milliseconds, pair), lead(*pair)])
    return Section(table(["Ranks", "Started by", "Init", "Gloo (ms)", "Rallypoint (ms)", "Lead"], rows, labels=3))


def torch_launcher(plan: Plan) -> Section:
    count = (plan.ranks or [4])[0]
    with tempfile.NamedTemporaryFile(suffix=".py") as empty:
        launchers = {TORCHRUN: by_torchrun(count), OUR_LAUNCHER: by_rallypoint(count)}
        jobs = {name: [Launch([*command, empty.name], ENVIRONMENT)] for name, command in launchers.items()}
        return time_whole_jobs(jobs, plan.rounds)
