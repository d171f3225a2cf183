"""The parts that time collectives and messages."""

import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from statistics import geometric_mean, median

from .chart import draw_leads
from .contenders import GLOOS, XGBOOSTS, Launch, run_task, running
from .markdown import KIB, MIB, Section, number, size_name, table
from .quota import limited_to_one_cpu
from .races import SETTLED, Plan, Race, Spread, Times, ratios, time_cells

RANKS = (2, 4, 8)
SIZES = (8, KIB, 64 * KIB, MIB, 16 * MIB, 64 * MIB)

# A race, a number of ranks and a cell.
Place = tuple[Race, int, str]


def cells_of(collective: str, sizes: Sequence[int]) -> dict[str, str]:
    """Each cell with its title."""
    return {f"{collective}:{size}": size_name(size) for size in sizes}


def race_rows(times: Times, race: Race, count: int, cells: Mapping[str, str]) -> list[list[str]]:
    rows = []
    for name in dict.fromkeys(entrant.name for entrant in race.entrants):
        variants = [entrant for entrant in race.entrants if entrant.name == name]
        rows.append([str(count), name, *(times.microseconds(variants, count, cell) for cell in cells)])
    rows.append([str(count), "**Lead**", *(times.lead(race, count, cell) for cell in cells)])
    if race.twin:
        rows.append([str(count), "Self-race", *(number(median(times.self_race(race, count, cell))) for cell in cells)])
    return rows


def times_table(times: Times, races: Sequence[Race], ranks: Sequence[int], cells: Mapping[str, str]) -> str:
    rows = [row for count in ranks for race in races for row in race_rows(times, race, count, cells)]
    return table(["Ranks", "Microseconds per call", *cells.values()], rows, labels=2)


def means_table(times: Times, groups: Mapping[str, Sequence[Place]]) -> str:
    """The mean is that of the cells' medians. The quartiles are of the means of the rounds that all of them ran."""
    rows = []
    for name, places in groups.items():
        if leads := [each for place in places if (each := times.leads(*place))]:
            medians = [median(each) for each in leads]
            rounds = Spread.of([geometric_mean(one_round) for one_round in zip(*leads, strict=False)])
            mean = Spread(rounds.lower, geometric_mean(medians), rounds.upper)
            lost = sum(each < 1 for each in medians)
            rows.append([name, f"{lost} of {len(leads)}", mean.as_lead(), number(min(medians)), number(max(medians))])
    return table(["Lead", "Cells lost", "Geometric mean", "Lowest", "Highest"], rows)


def places_by_race(races: Sequence[Race], ranks: Sequence[int], cells: Mapping[str, str]) -> dict[str, list[Place]]:
    return {
        f"{race.ours.name}, over {race.rivals_name}": [(race, count, cell) for count in ranks for cell in cells]
        for race in races
    }


def places_by_ranks(races: Sequence[Race], ranks: Sequence[int], cells: Mapping[str, str]) -> dict[str, list[Place]]:
    """Each race, then its 2-rank cells and then the others, since on two cores only those give each rank its own."""
    crowds = [count for count in ranks if count != 2]
    parts = {"2 ranks": [2], f"{' and '.join(map(str, crowds))} ranks": crowds} if crowds and 2 in ranks else {}
    groups: dict[str, list[Place]] = {}
    for race in races:
        groups |= places_by_race([race], ranks, cells)
        for title, counts in parts.items():
            groups[f"{race.ours.name}, {title}"] = [(race, count, cell) for count in counts for cell in cells]
    return groups


def noise_table(times: Times, races: Sequence[Race], ranks: Sequence[int], cells: Mapping[str, str]) -> str:
    def describe(place: Place) -> str:
        return f"{number(median(times.self_race(*place)))} ({place[1]} ranks, {cells[place[2]]})"

    rows = []
    for race in races:
        places = [(race, count, cell) for count in ranks for cell in cells]
        places.sort(key=lambda place: times.noise(*place))
        noisy = [place for place in places if times.noise(*place) > SETTLED]
        rounds = sorted(len(times.self_race(*place)) for place in places)
        within = f"{len(places) - len(noisy)} of {len(places)}"
        span = f"{rounds[0]} to {rounds[-1]}" if rounds[0] < rounds[-1] else str(rounds[0])
        rows.append([race.ours.name, within, span, describe(places[-1]), "; ".join(map(describe, noisy)) or "None"])
    return table(["Self-race", f"Cells within {SETTLED - 1:.0%}", "Rounds", "Worst cell", "Never within it"], rows)


def is_bound_by_copies(race: Race, count: int, cell: str) -> bool:
    """Large TCP calls of few ranks spend their time in the kernel's copies, and so move apart from the other cells."""
    return race.ours.transport == "tcp" and count <= 4 and int(cell.partition(":")[2]) >= MIB


def expect_equal_shares(collective: str, sizes: Sequence[int], ranks: Sequence[int]) -> None:
    if any(size % (4 * count) for size in sizes for count in ranks):
        sys.exit(f"the size of {collective} must give each rank the same whole number of floats")


def allreduce(plan: Plan) -> Section:
    races = [race.with_twin() for race in plan.races([*GLOOS, *XGBOOSTS])]
    ranks, sizes = plan.ranks or RANKS, plan.sizes or SIZES
    cells = cells_of("allreduce", sizes)
    times = time_cells(plan, races, ranks, list(cells))
    groups = places_by_ranks(races, ranks, cells)
    if plan.baseline:
        places = [place for group in places_by_race(races, ranks, cells).values() for place in group]
        groups["TCP, 1 MiB or more, up to 4 ranks"] = [place for place in places if is_bound_by_copies(*place)]
        groups["Every other cell"] = [place for place in places if not is_bound_by_copies(*place)]
    tables = [noise_table(times, races, ranks, cells), times_table(times, races, ranks, cells)]
    text = "\n\n".join([means_table(times, groups), *tables])
    if plan.baseline:
        return Section(text)
    leads = {
        f"{race.ours.name}, over {race.rivals_name}": {
            (count, size): Spread.of(each)
            for count in ranks
            for size in sizes
            if (each := times.leads(race, count, f"allreduce:{size}"))
        }
        for race in races
    }
    picture = "![Rallypoint's lead in each cell of the table below](allreduce.svg)\n\n"
    return Section(picture + text, {"allreduce.svg": draw_leads(leads, ranks, sizes)})


def others(plan: Plan) -> Section:
    races = [race.with_twin() for race in plan.races([GLOOS[0], *XGBOOSTS])]
    ranks, sizes = plan.ranks or RANKS, plan.sizes or (KIB, 16 * MIB)
    expect_equal_shares("an allgather or a reduce-scatter", sizes, ranks)
    cells = {
        cell: f"{collective.capitalize().replace('_', '-')}, {title}"
        for collective in ("allgather", "broadcast", "reduce_scatter")
        for cell, title in cells_of(collective, sizes).items()
    }
    small = [f"allreduce:{KIB}", f"broadcast:{KIB}"]
    times = time_cells(plan, races, ranks, list(cells), unraced=[cell for cell in small if cell not in cells])

    def small_ratio(race: Race, count: int) -> str:
        return str(Spread.of(ratios(*(times.samples[race.ours, count, cell] for cell in small))))

    rows = [[race.ours.name, *(small_ratio(race, count) for count in ranks)] for race in races]
    tables = [
        means_table(times, places_by_ranks(races, ranks, cells)),
        noise_table(times, races, ranks, cells),
        times_table(times, races, ranks, cells),
        table(["Allreduce's time ÷ broadcast's, 1 KiB", *(f"{count} ranks" for count in ranks)], rows),
    ]
    return Section("\n\n".join(tables))


def grid(plan: Plan, races: Sequence[Race], ranks: Sequence[int], cells: Mapping[str, str]) -> Section:
    times = time_cells(plan, races, ranks, list(cells))
    means = means_table(times, places_by_race(races, ranks, cells))
    return Section(means + "\n\n" + times_table(times, races, ranks, cells))


def alltoall(plan: Plan) -> Section:
    ranks, sizes = plan.ranks or RANKS, plan.sizes or (KIB, 64 * KIB, MIB, 16 * MIB)
    expect_equal_shares("an all-to-all", sizes, ranks)
    return grid(plan, plan.races(GLOOS[:1]), ranks, cells_of("alltoall", sizes))


def pingpong(plan: Plan) -> Section:
    """Always of two ranks."""
    sizes = plan.sizes or (8, KIB, 16 * KIB, 64 * KIB, 256 * KIB, MIB, 16 * MIB)
    return grid(plan, plan.races(), [2], cells_of("pingpong", sizes))


def waiting(plan: Plan) -> Section:
    races, ranks, cells = plan.races(), plan.ranks or [4], cells_of("allreduce", plan.sizes or (KIB, MIB))
    with ExitStack() as cleanup:
        for _ in range(2):
            cleanup.enter_context(running(Launch(["sh", "-c", "while :; do :; done"])))
        times = time_cells(plan, races, ranks, list(cells), 0.4)
    rows = []
    for race in races:
        idle = {entrant.name: f"{max(run_task(entrant, 4, ['wait'])['cpu']):.2%}" for entrant in race.entrants}
        rows += [[*row, idle.get(row[1], "")] for count in ranks for row in race_rows(times, race, count, cells)]
    titles = [f"Busy, {title} (µs)" for title in cells.values()]
    return Section(table(["Ranks", "Library", *titles, "Core used in a long wait"], rows, labels=2))


def limited(plan: Plan) -> Section:
    races, ranks, cells = plan.races(), plan.ranks or (2, 4), cells_of("allreduce", plan.sizes or (KIB, MIB))
    with ExitStack() as cleanup:
        try:
            cleanup.enter_context(limited_to_one_cpu())
        except OSError as error:
            return Section(f"Not measured, for want of a cgroup whose CPU limit may be set: {error}", is_measured=False)
        times = time_cells(plan, races, ranks, list(cells), 0.4)
    rows = [
        [name, *(times.lead(*place) for place in places)]
        for name, places in places_by_race(races, ranks, cells).items()
    ]
    return Section(table(["Lead", *(f"{count} ranks, {title}" for count in ranks for title in cells.values())], rows))
