"""The parts that race allreduces between hosts, on links like a cloud's."""

import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from statistics import median

from .contenders import GLOOS, HERE, XGBOOSTS, Contender, Launch, Rallypoint, job, read_figures
from .hosts import Host
from .markdown import MIB, Section, number, size_name, table
from .mpis import MPIS_ACROSS_HOSTS, OPEN_MPIS_ACROSS_HOSTS
from .races import Plan, Spread, each_round, in_turn, ratios, run_cells
from .shaped import BITS_PER_SECOND, DELAYED_BITS_PER_SECOND, capped_hosts, delayed_hosts, shaped_hosts

# The links set the times, and do not drift as the CPUs do.
MOST_ROUNDS = 3
# After the first round, a peer that took this many times as long as the fastest leaves.
HOPELESS = 2
SMALLEST_FRAME = 54
TINY = 8
BOUND_TITLES = ("Bound (ms)", "Bound ÷ time", "Bytes sent ÷ least")
RATE_TITLES = ("From the dialler (Mbit/s)", "To the dialler (Mbit/s)")


@dataclass(frozen=True)
class Link:
    """What plain TCP gets between two hosts. The rates are in bits a second, from the dialler and to it."""

    round_trip: float
    rates: tuple[float, float]

    @staticmethod
    def measure(hosts: Sequence[Host], flows: int) -> "Link":
        def end(host: Host, role: str) -> list[Launch]:
            script = [sys.executable, str(HERE / "measure_link.py")]
            return [Launch([*host.enter, *script, role, hosts[0].address, str(flows)])]

        with job(end(hosts[0], "listen")) as listener:
            read_figures(listener, 1)
            with job(end(hosts[1], "dial")) as dialler:
                dialled = read_figures(dialler)
            return Link(dialled["round_trip"][0], (read_figures(listener)["rate"][0], dialled["rate"][0]))

    @property
    def megabits(self) -> list[str]:
        return [number(rate / 1e6) for rate in self.rates]


@dataclass
class Result:
    """One entrant's rounds."""

    seconds: list[float] = field(default_factory=list)
    # By the busiest host, for each call.
    bytes_sent: list[float] = field(default_factory=list)
    tcp: Counter[str] = field(default_factory=Counter)

    @property
    def mishaps(self) -> list[str]:
        """The shares of segments that were sent again, and that came out of order."""
        return [f"{self.tcp[name] / self.tcp['OutSegs']:.2%}" for name in ("RetransSegs", "TCPOFOQueue")]


# What a table shows of a result beside its time.
Columns = Callable[[Result], list[str]]
# Rows of a table: their label, each library's result, and their columns.
Group = tuple[str, dict[str, Result], Columns]


@dataclass(frozen=True)
class Course:
    """One allreduce on one network."""

    hosts: Sequence[Host]
    per_host: int
    size: int

    def run(self, entrant: Contender, result: Result, least_seconds: float) -> None:
        """Adds a round to `result`, or empties it if the entrant does not finish."""
        cell, placed = f"allreduce:{self.size}", [host for host in self.hosts for _ in range(self.per_host)]
        task = ["time" if self.size == TINY else "time_one_call", str(least_seconds)]
        before = [(host, host.bytes_sent(), host.tcp_counters()) for host in self.hosts]
        figures = run_cells(entrant, len(placed), task, [cell], placed)
        if cell not in figures:
            result.seconds.clear()
            return
        sent = [(host.bytes_sent() - start) / figures[f"{cell}:calls"] for host, start, _ in before]
        # Every element must leave every host, alone or in a sum.
        if min(sent) < max(self.size, SMALLEST_FRAME):
            sys.exit(f"{entrant.name} did not send {cell} over the links of all {len(self.hosts)} hosts")
        result.seconds.append(figures[cell])
        result.bytes_sent.append(max(sent))
        for host, _, start in before:
            result.tcp.update(host.tcp_counters())
            result.tcp.subtract(start)

    def race(self, plan: Plan, peers: Sequence[Contender]) -> dict[str, Result]:
        """By library, with ours last. Each peer keeps the settings that were its fastest in the first round."""
        builds = [Rallypoint(build.name, build, "auto") for build in plan.builds]
        entrants = [*([] if plan.baseline else peers), *builds]
        results: dict[Contender, Result] = defaultdict(Result)

        def first_time(entrant: Contender) -> float:
            return next(iter(results[entrant].seconds), float("inf"))

        chosen = {entrant.name: entrant for entrant in entrants}
        for index in each_round(min(plan.rounds, MOST_ROUNDS)):
            for entrant in in_turn(entrants, index):
                self.run(entrant, results[entrant], plan.seconds or 0.3)
            if index == 0:
                chosen = {name: min((e for e in entrants if e.name == name), key=first_time) for name in chosen}
            fastest = min(map(first_time, entrants[:-1]), default=0)
            going = [each for each in chosen.values() if results[each].seconds]
            entrants = [each for each in going if each in builds or first_time(each) <= HOPELESS * fastest]
        return {name: results[entrant] for name, entrant in chosen.items()}


def lead(results: dict[str, Result]) -> str:
    """Over the rival that comes closest."""
    *rivals, ours = results.values()
    leads = [ratios(rival.seconds, ours.seconds) for rival in rivals if rival.seconds]
    return Spread.of(min(leads, key=median)).as_lead() if leads else ""


def results_table(header: Sequence[str], groups: Sequence[Group]) -> str:
    """`header` names a group's label and then its own columns."""
    rows = []
    for label, results, columns in groups:
        for name, result in results.items():
            if result.seconds:
                rows.append([label, name, number(median(result.seconds) * 1e3), *columns(result), *result.mishaps])
            else:
                rows.append([label, name, "did not finish"])
        if len(results) > 1:
            rows.append([label, "**Lead**", lead(results)])
    titles = [header[0], "Library", "Time (ms)", *header[1:], "Sent again", "Out of order"]
    return table(titles, [[*row, *[""] * (len(titles) - len(row))] for row in rows], labels=2)


def against_bound(hosts: Sequence[Host], size: int, bits_per_second: int = BITS_PER_SECOND) -> Columns:
    least_bytes = 2 * (len(hosts) - 1) / len(hosts) * size
    bound = least_bytes * 8 / bits_per_second
    return lambda result: [
        number(bound * 1e3),
        f"{bound / median(result.seconds):.1%}",
        f"{max(result.bytes_sent) / least_bytes:.3f}",
    ]


def large_size(plan: Plan) -> int:
    if plan.sizes and (len(plan.sizes) > 1 or plan.sizes[0] < MIB):
        sys.exit("a part that runs across hosts takes one size, of at least 1M")
    return plan.sizes[0] if plan.sizes else 64 * MIB


def race_on_four(plan: Plan, hosts: Sequence[Host]) -> str:
    size, peers = large_size(plan), [*OPEN_MPIS_ACROSS_HOSTS, *GLOOS]
    groups = [
        (str(per_host), Course(hosts, per_host, size).race(plan, peers), against_bound(hosts, size))
        for per_host in plan.ranks or (1, 2)
    ]
    return results_table(["Ranks per host", *BOUND_TITLES], groups)


def shaped(plan: Plan) -> Section:
    with shaped_hosts(4) as hosts:
        return Section(race_on_four(plan, hosts))


def capped(plan: Plan) -> Section:
    with capped_hosts(4) as hosts:
        rows = [[str(flows), *Link.measure(hosts, flows).megabits] for flows in (1, 8)]
        return Section(table(["Plain TCP flows", *RATE_TITLES], rows) + "\n\n" + race_on_four(plan, hosts))


def delayed(plan: Plan) -> Section:
    peers, size, link_rows = [*MPIS_ACROSS_HOSTS, *GLOOS, *XGBOOSTS], large_size(plan), []

    def race(count: int, milliseconds: int, size: int, peers: Sequence[Contender]) -> Group:
        with delayed_hosts(count, milliseconds) as hosts:
            link, network = Link.measure(hosts, 1), f"{count} hosts, {milliseconds} ms"
            link_rows.append([network, number(link.round_trip * 1e3), *link.megabits])
            results = Course(hosts, 1, size).race(plan, peers)

        def in_delays(result: Result) -> list[str]:
            return [number(median(result.seconds) / (link.round_trip / 2))]

        columns = in_delays if size == TINY else against_bound(hosts, size, DELAYED_BITS_PER_SECOND)
        return f"{network}, {size_name(size)}", results, columns

    large = results_table(["Network", *BOUND_TITLES], [race(2, 10, size, peers)])
    # wirefilter's clock ticks in milliseconds, so only a longer delay counts the rounds exactly.
    small = results_table(["Network", "Time ÷ one-way delay"], [race(8, 1, TINY, peers), race(8, 10, TINY, [])])
    links = table(["One plain TCP flow", "Round trip (ms)", *RATE_TITLES], link_rows)
    return Section("\n\n".join([links, large, small]))
