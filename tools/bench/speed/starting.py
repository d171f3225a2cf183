"""The parts that measure how a job starts."""

import subprocess
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from statistics import median

from .contenders import (
    HERE,
    PYTHON,
    TORCHES,
    XGBOOSTS,
    Contender,
    Launch,
    job,
    read_figures,
    time_rendezvous,
)
from .markdown import Section, number, table
from .mpis import OPEN_MPI_SHARED
from .races import Plan, Spread, each_round, in_turn, ratios


def rendezvous(plan: Plan) -> Section:
    counts, races = plan.ranks or (4, 16, 64, 256, 1024), plan.races()
    ours = [race.ours for race in races]
    rivals = [race.rivals[0] for race in races] if plan.baseline else [*XGBOOSTS, *TORCHES]
    samples: dict[tuple[Contender, int], list[float]] = defaultdict(list)
    for index in each_round(plan.rounds if plan.baseline else min(plan.rounds, 3)):
        for count in counts:
            # With 1,024 workers XGBoost needs minutes, and PyTorch more memory than many machines have.
            entered = rivals if plan.baseline or count < 1024 else XGBOOSTS if index == 0 else []
            for contender in in_turn([*entered, *ours], index):
                samples[contender, count].append(time_rendezvous(contender, count))

    def lead(rival: Contender, count: int) -> str:
        """Over a peer, it is that of our slower transport."""
        opponents = [race.ours for race in races if rival in race.rivals] or ours
        leads = min((ratios(samples[rival, count], samples[each, count]) for each in opponents), key=median)
        return Spread.of(leads).as_lead()

    rows = [
        [each.name, *(number(median(samples[each, n]) * 1e3) if (each, n) in samples else "" for n in counts)]
        for each in [*rivals, *ours]
    ]
    for rival in rivals:
        rows.append([f"**Lead over {rival.name}**", *(lead(rival, n) if (rival, n) in samples else "" for n in counts)])
    return Section(table(["Milliseconds, by workers", *(f"{count:,}" for count in counts)], rows))


def scale(plan: Plan) -> Section:
    paragraphs = []
    for build in plan.builds:
        program = build.directory / "tests/sim/scale_bench"
        paragraphs += [f"{build.name}:"] if plan.baseline else []
        paragraphs += [subprocess.check_output([program, mode], text=True).strip() for mode in ("clients", "simulated")]
    return Section("\n\n".join(paragraphs))


def time_whole_jobs(jobs: Mapping[str, Sequence[Launch]], rounds: int) -> Section:
    """Of two jobs, the rival's first."""
    samples = defaultdict(list)
    for index in each_round(rounds):
        for name in in_turn(list(jobs), index):
            start = time.monotonic()
            with job(jobs[name]):
                pass
            samples[name].append(time.monotonic() - start)
    rows = [[name, number(median(values) * 1e3)] for name, values in samples.items()]
    lead = Spread.of(ratios(*samples.values()))
    return Section(table(["Whole job", "Milliseconds"], [*rows, ["**Lead**", lead.as_lead()]]))


def launcher(plan: Plan) -> Section:
    with ExitStack() as cleanup:
        commands = {} if plan.baseline else {"`mpirun -n 4`": OPEN_MPI_SHARED.workers(4, ["meet"], cleanup)}
        for build in plan.builds:
            name = "`rallypoint run -n 4`" + (f", {build.name}" if plan.baseline else "")
            commands[name] = [
                Launch([build.command, "run", "-n", "4", "--log-level", "error", "--", build.worker, "meet"])
            ]
        return time_whole_jobs(commands, plan.rounds)


def python_start(plan: Plan) -> Section:
    """Each build races the pool, whatever the plan's rival."""
    rows = []
    for build in plan.builds:
        script = [PYTHON, str(HERE.parent / "python_start.py"), str(plan.rounds)]
        with job([Launch(script, {"PYTHONPATH": str(build.directory / "tools/python")})]) as output:
            figures = read_figures(output)
        pool, joined, ours = figures["with_pool"], figures["with_joined_pool"], figures["with_rallypoint"]
        rows += [
            ["A `multiprocessing` spawn pool", number(median(pool) * 1e3)],
            ["The same pool, closed and joined", number(median(joined) * 1e3)],
            ["`rp.run`" + (f", {build.name}" if plan.baseline else ""), number(median(ours) * 1e3)],
            ["**Lead over the pool**", Spread.of(ratios(pool, ours)).as_lead()],
            ["**Lead over the joined pool**", Spread.of(ratios(joined, ours)).as_lead()],
        ]
    return Section(table(["A trivial function on 4 processes", "Milliseconds"], rows))
