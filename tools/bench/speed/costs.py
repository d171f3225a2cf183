"""The parts that measure what the library costs a program beside its collectives' time."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from statistics import median

from .collectives import RANKS, expect_equal_shares
from .contenders import HERE, PYTHON, Build, Contender, Launch, Rallypoint, job, run_task
from .markdown import MIB, Section, number, size_name, table
from .races import Plan, Spread, each_round, in_turn, ratios

# The calls for which it is easiest to keep a whole copy.
SCRATCH_CALLS = {
    "mean": "Allreduce, `mean`",
    "list": "Allreduce of a list of 64 KiB buffers",
    "reduce_scatter": "Reduce-scatter",
    "reduce_scatter_in_place": "Reduce-scatter in place",
}


def weigh(plan: Plan, contender: Contender, cell: str) -> list[float]:
    """MiB added to the peak and in shared memory, each in the worst rank of any job."""
    runs = [run_task(contender, count, ["weigh", cell]) for count in plan.ranks or RANKS]
    return [max(max(figures[name]) for figures in runs) / MIB for name in ("added", "shared")]


def memory(plan: Plan) -> Section:
    sizes = plan.sizes or (64 * MIB, 256 * MIB)
    expect_equal_shares("a reduce-scatter", sizes, plan.ranks or RANKS)
    variants = defaultdict(list)
    for contender in (entrant for race in plan.races() for entrant in race.entrants):
        variants[contender.name].append(weigh(plan, contender, f"allreduce:{sizes[0]}"))
    rows = [[name, *map(number, min(most))] for name, most in variants.items()]
    scratch = [
        [title, contender.name, *(number(weigh(plan, contender, f"{call}:{size}")[0]) for size in sizes)]
        for call, title in SCRATCH_CALLS.items()
        for contender in plan.ours
    ]
    tables = [
        table(["MiB, in the worst rank", "Added to the peak", "Shared memory in use"], rows),
        table(["MiB added to the peak", "Library", *(f"Of {size_name(size)}" for size in sizes)], scratch, labels=2),
    ]
    return Section("\n\n".join(tables))


def compare_builds(plan: Plan, title: str, measure: Callable[[Build], Mapping[str, float]]) -> Section:
    """For figures that no peer has. Each is a cost, so the lower is the better."""
    samples: dict[str, dict[Build, list[float]]] = defaultdict(lambda: defaultdict(list))
    for index in each_round(plan.rounds):
        for build in in_turn(plan.builds, index):
            for name, value in measure(build).items():
                samples[name][build].append(value)
    header = [title, *(build.name for build in plan.builds)]
    rows = [[name, *(number(median(values[build])) for build in plan.builds)] for name, values in samples.items()]
    if plan.baseline:
        theirs, ours = plan.builds
        header.append("Lead")
        for row, values in zip(rows, samples.values(), strict=True):
            row.append(Spread.of(ratios(values[theirs], values[ours])).as_lead())
    return Section(table(header, rows))


def checkpoint(plan: Plan) -> Section:
    def measure(build: Build) -> dict[str, float]:
        recovering = Rallypoint(build.name, build, "auto", tracker_flags=("--max-restarts", "1"))
        rows = {}
        for count in plan.ranks or [2]:
            for size in plan.sizes or [256 * MIB]:
                figures = run_task(recovering, count, ["checkpoint", str(size)])
                case = f"{count} ranks, {size_name(size)}"
                rows[f"{case}: the first (ms)"] = max(figures["first"]) * 1e3
                rows[f"{case}: each of the next six (ms)"] = max(figures["later"]) * 1e3
                rows[f"{case}: added to the peak memory ÷ the state"] = max(figures["added"]) / size
        return rows

    return compare_builds(plan, "Checkpoints, with recovery on", measure)


def python(plan: Plan) -> Section:
    def measure(build: Build) -> dict[str, float]:
        script = [PYTHON, str(HERE.parent / "python_overhead.py"), "3"]
        with job([Launch(script, {"PYTHONPATH": str(build.directory / "tools/python")})]) as output:
            lines = re.findall(r"^(.+?) +([\d.]+) us", output.read(), re.MULTILINE)
        return {f"`{statement}`": float(microseconds) for statement, microseconds in lines}

    return compare_builds(plan, "Microseconds per call, in a group of one", measure)
