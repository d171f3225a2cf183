"""The parts that measure requests and subgroups. They race no peer."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from statistics import median

from .contenders import Figures, Rallypoint, job, read_figures, run_task
from .markdown import MIB, Section, number, size_name, table
from .races import Plan, Spread, each_round, in_turn, ratios, time_job
from .shaped import shaped_hosts

PROGRAM = "measure_requests"
REQUEST_COUNTS = (2_500, 10_000, 40_000)
# Each task of measure_requests.cpp, with its title, its ranks and its counts.
CROWDS = {
    "subgroups": ("Unused subgroups", 8, (250, 1_000, 4_000)),
    "allreduces": ("Allreduces", 2, REQUEST_COUNTS),
    "sends_first": ("Messages, sends first", 2, REQUEST_COUNTS),
    "receives_first": ("Messages, receives first", 2, REQUEST_COUNTS),
}


def request(plan: Plan) -> Section:
    cases = [(each, count, size) for count in plan.ranks or (2, 4) for size in plan.sizes or [8] for each in plan.ours]
    samples: dict[tuple[Rallypoint, int, str], list[float]] = defaultdict(list)
    for index in each_round(plan.rounds):
        for contender, count, size in in_turn(cases, index):
            cells = in_turn([f"allreduce:{size}", f"request:{size}"], index)
            for cell, seconds in time_job(contender, count, cells, plan.seconds or 0.05).items():
                samples[contender, count, cell].append(seconds * 1e6)
    rows = []
    for contender, count, size in cases:
        blocking, started = (samples[contender, count, f"{call}:{size}"] for call in ("allreduce", "request"))
        added = Spread.of([slow - fast for slow, fast in zip(started, blocking, strict=True)])
        medians = (number(median(times)) for times in (blocking, started))
        rows.append([str(count), contender.name, size_name(size), *medians, str(added)])
    return Section(table(["Ranks", "Microseconds per call", "Size", "Blocking", "Request", "Added"], rows, labels=2))


def overlap(plan: Plan) -> Section:
    host_counts, sizes = plan.ranks or (2, 4), plan.sizes or [64 * MIB]
    contenders = [Rallypoint(build.name, build, "auto", program=PROGRAM) for build in plan.builds]
    cases = [(contender, count, size) for count in host_counts for size in sizes for contender in contenders]
    samples: dict[tuple[Rallypoint, int, int], list[Figures]] = defaultdict(list)
    with shaped_hosts(max(host_counts)) as hosts:
        for index in each_round(plan.rounds):
            for contender, count, size in in_turn(cases, index):
                task = ["overlap", str(size)]
                with ExitStack() as cleanup, job(contender.workers_on(hosts[:count], task, cleanup)) as output:
                    samples[contender, count, size].append(read_figures(output))
    rows = []
    for contender, count, size in cases:
        runs = samples[contender, count, size]
        times = [[max(run[name]) for run in runs] for name in ("allreduce", "computing", "both", "waiting")]
        hidden = [100 * (alone + computing - both) / alone for alone, computing, both, _ in zip(*times, strict=True)]
        label = f"{count} hosts, {size_name(size)}" + (f", {contender.name}" if plan.baseline else "")
        rows.append([label, *(number(median(each) * 1e3) for each in times), str(Spread.of(hidden))])
    return Section(table(["Milliseconds", "Allreduce", "Computing", "Both", "Of which in `wait`", "Hidden (%)"], rows))


def crowd_rows(counts: Sequence[int], runs: Sequence[Sequence[Figures]]) -> list[list[str]]:
    """`runs` holds the rounds of each count."""

    def each(name: str, place: int) -> list[float]:
        return [max(run[name]) / counts[place] for run in runs[place]]

    return [
        [
            f"{count:,}",
            number(median(each("seconds", place)) * 1e6),
            str(Spread.of(ratios(each("seconds", place), each("seconds", 0)))) if place > 0 else "",
            *(f"{median(each(name, place)):,.0f}" for name in ("heap", "resident")),
        ]
        for place, count in enumerate(counts)
    ]


def many(plan: Plan) -> Section:
    cases = [
        (replace(contender, program=PROGRAM), task, ranks, tuple(plan.counts or counts))
        for task, (_, own_ranks, counts) in CROWDS.items()
        for ranks in plan.ranks or [own_ranks]
        for contender in plan.ours
    ]
    samples: dict[tuple[Rallypoint, str, int, int], list[Figures]] = defaultdict(list)
    for index in each_round(plan.rounds):
        for contender, task, ranks, counts in cases:
            for count in in_turn(counts, index):
                samples[contender, task, ranks, count].append(run_task(contender, ranks, [task, str(count)]))
    rows = [
        [CROWDS[task][0], contender.name, str(ranks), *row]
        for contender, task, ranks, counts in cases
        for row in crowd_rows(counts, [samples[contender, task, ranks, count] for count in counts])
    ]
    header = ["Work", "Library", "Ranks", "Count", "µs each", "Growth", "Heap bytes each", "Resident bytes each"]
    return Section(table(header, rows, labels=2))
