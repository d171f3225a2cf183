"""Who races whom, and the ratios of their times.

The machine's speed drifts by more than most changes are worth. So rivals run one right after the other, in an order
that rotates, and only times from the same round are divided.
"""

import signal
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from math import exp, log, pi, sqrt
from statistics import median, quantiles, stdev
from typing import TypeVar

from .contenders import (
    JOB_TIME_LIMIT,
    OURS,
    PEER_CELL_TIME_LIMIT,
    Build,
    Contender,
    Rallypoint,
    TookTooLongError,
    each_figure,
    job,
)
from .hosts import Host
from .markdown import number
from .mpis import MPIS

TRANSPORTS = {"tcp": "TCP", "shm": "shared memory"}
# To save time, a peer leaves a cell if in so many rounds it was never within this factor of the leading peer.
HEATS = {1: 5.0, 2: 2.0, 3: 1.3, 5: 1.0}
# A cell gets further rounds until our build and its twin are within this factor of each other.
SETTLED = 1.1

Entry = TypeVar("Entry")


@dataclass(frozen=True)
class Spread:
    lower: float
    median: float
    upper: float

    @staticmethod
    def of(values: Sequence[float]) -> "Spread":
        return Spread(*(quantiles(values, method="inclusive") if len(values) > 1 else [values[0]] * 3))

    def __str__(self) -> str:
        quartiles = f" ({number(self.lower)}, {number(self.upper)})" if self.lower != self.upper else ""
        return f"**{number(self.median)}**{quartiles}"

    def as_lead(self) -> str:
        """Marked where we lose."""
        return f"▼ {self}" if self.median < 1 else str(self)


def ratios(theirs: Sequence[float], ours: Sequence[float]) -> list[float]:
    """For the rounds that both ran, which must be the first."""
    return [their / our for their, our in zip(theirs, ours, strict=False)]


def each_round(rounds: int) -> Iterator[int]:
    for index in range(rounds):
        print(f"  round {index + 1} of {rounds}", file=sys.stderr, flush=True)
        yield index


def in_turn(entries: Sequence[Entry], round_index: int) -> list[Entry]:
    first = round_index % len(entries)
    return [*entries[first:], *entries[:first]]


@dataclass(frozen=True)
class Race:
    ours: Rallypoint
    rivals: tuple[Contender, ...]
    # Our build once more, to show how far the noise alone moves a ratio.
    twin: Rallypoint | None = None

    def with_twin(self) -> "Race":
        return replace(self, twin=replace(self.ours, name=f"{self.ours.name}, twin"))

    @property
    def entrants(self) -> tuple[Contender, ...]:
        return (*self.rivals, self.ours)

    @property
    def running_order(self) -> tuple[Contender, ...]:
        """The twin runs as far from our build as any rival does, so that it sees as much drift."""
        half = len(self.rivals) // 2
        return (*self.rivals[:half], self.twin, *self.rivals[half:], self.ours) if self.twin else self.entrants

    @property
    def rivals_name(self) -> str:
        return self.rivals[0].name if len(self.rivals) == 1 else "the best peer of each cell"


@dataclass(frozen=True)
class Plan:
    """What the command line chose. Without a `baseline` the rivals are the peers; each part fills the other gaps."""

    rounds: int
    most_rounds: int
    baseline: Build | None
    transport: str | None
    ranks: Sequence[int] | None
    sizes: Sequence[int] | None
    counts: Sequence[int] | None
    seconds: float | None

    @property
    def builds(self) -> list[Build]:
        return [self.baseline, OURS] if self.baseline else [OURS]

    @property
    def ours(self) -> list[Rallypoint]:
        """Each build on each transport, for a part that has no peers."""
        return [each for race in self.races() for each in race.entrants if isinstance(each, Rallypoint)]

    def races(self, more_tcp_peers: Sequence[Contender] = ()) -> list[Race]:
        def on(build: Build, transport: str) -> Rallypoint:
            return Rallypoint(f"{build.name}, {TRANSPORTS[transport]}", build, "tcp" if transport == "tcp" else "auto")

        peers = {"tcp": (*MPIS["tcp"], *more_tcp_peers), "shm": tuple(MPIS["shm"])}
        return [
            Race(on(OURS, transport), (on(self.baseline, transport),) if self.baseline else peers[transport])
            for transport in ([self.transport] if self.transport else TRANSPORTS)
        ]


class Times:
    """Seconds per call in each round. A cell is a collective and a size, such as "allreduce:1024"."""

    def __init__(self) -> None:
        self.samples: dict[tuple[Contender, int, str], list[float]] = defaultdict(list)
        self.unfinished: set[tuple[Contender, int, str]] = set()

    def microseconds(self, entrants: Sequence[Contender], count: int, cell: str) -> str:
        """The median of the fastest of these, which are one library with different settings."""
        places = {(entrant, count, cell) for entrant in entrants}
        if medians := [median(self.samples[place]) for place in places - self.unfinished if self.samples[place]]:
            return number(min(medians) * 1e6)
        return "did not finish" if places & self.unfinished else ""

    def finalists(self, race: Race, count: int, cell: str) -> list[Contender]:
        going = [rival for rival in race.rivals if rival.offers(cell.partition(":")[0])]
        for rounds, factor in HEATS.items():
            ran = {rival: self.samples[rival, count, cell][:rounds] for rival in going}
            early = {rival: times for rival, times in ran.items() if len(times) == rounds}
            if not early or any(rival not in early and (rival, count, cell) not in self.unfinished for rival in going):
                break
            leader = min(early.values(), key=median)
            going = [rival for rival, times in early.items() if min(ratios(times, leader)) <= factor]
        return [rival for rival in going if (rival, count, cell) not in self.unfinished]

    def self_race(self, race: Race, count: int, cell: str) -> list[float]:
        """Round by round, the twin's time divided by ours."""
        return ratios(self.samples[race.twin, count, cell], self.samples[race.ours, count, cell]) if race.twin else []

    def noise(self, race: Race, count: int, cell: str) -> float:
        """The factor between the self-race's median and 1, widened by that median's standard error.

        Without the error, rounds would stop as soon as chance brought a noisy cell's median near 1.
        """
        logs = [log(ratio) for ratio in self.self_race(race, count, cell)] or [0.0]
        error = sqrt(pi / 2) * stdev(logs) / sqrt(len(logs)) if len(logs) > 1 else 0.0
        return exp(abs(median(logs)) + error)

    def leads(self, race: Race, count: int, cell: str) -> list[float]:
        """Round by round, over the rival that comes closest in the median, even if it hung later."""
        ours = self.samples[race.ours, count, cell]
        hung = [rival for rival in race.rivals if (rival, count, cell) in self.unfinished]
        leads = (
            ratios(self.samples[rival, count, cell], ours) for rival in (*self.finalists(race, count, cell), *hung)
        )
        return min(filter(None, leads), key=median, default=[])

    def lead(self, race: Race, count: int, cell: str) -> str:
        leads = self.leads(race, count, cell)
        return Spread.of(leads).as_lead() if leads else ""


def run_cells(
    contender: Contender, count: int, task: Sequence[str], cells: Sequence[str], hosts: Sequence[Host] = ()
) -> dict[str, float]:
    """A cell on which a peer runs out of time is left out, and a new job goes on with the next."""
    is_peer = not isinstance(contender, Rallypoint)
    time_limit = PEER_CELL_TIME_LIMIT if is_peer else JOB_TIME_LIMIT
    workers = partial(contender.workers_on, hosts) if hosts else partial(contender.workers, count)
    figures: dict[str, float] = {}
    left = list(cells)
    while left:
        try:
            with ExitStack() as cleanup, job(workers([*task, *left], cleanup)) as output:
                signal.alarm(time_limit)
                for name, value in each_figure(output):
                    figures[name] = value
                    if name in left:
                        left.remove(name)
                        signal.alarm(time_limit)
            if left:
                sys.exit(f"{contender.name} ended without a time for {left[0]}")
        except TookTooLongError:
            if not is_peer:
                raise
            del left[:1]
    return figures


def time_job(
    contender: Contender,
    count: int,
    cells: Sequence[str],
    seconds: float,
    must_use_tcp: bool = False,
    task: str = "time",
) -> dict[str, float]:
    """Seconds per call, of the cells that it finished."""
    figures = run_cells(contender, count, [task, str(seconds)], cells)
    times = {cell: figures[cell] for cell in cells if cell in figures}
    for cell in times if must_use_tcp and count > 1 else ():
        # Each call must move at least half its size, unless the library has gone round its settings.
        if figures[f"{cell}:loopback"] < figures[f"{cell}:calls"] * int(cell.partition(":")[2]) / 2:
            sys.exit(f"{contender.name} did not send {cell} over TCP with {count} ranks")
    return times


def time_round(
    times: Times, race: Race, count: int, cells: Sequence[str], index: int, seconds: float, unraced: Sequence[str] = ()
) -> None:
    """Only our build runs the cells of `unraced`."""
    entering = {cell: (race.ours, race.twin, *times.finalists(race, count, cell)) for cell in cells}
    # Every job checks a call before it times any. One more, after them, is a quarter of a large cell's time.
    task = "time" if index == 0 else "time_again"
    for entrant in in_turn(race.running_order, index):
        entered = [*(unraced if entrant == race.ours else ()), *(cell for cell in cells if entrant in entering[cell])]
        finished = time_job(entrant, count, entered, seconds, race.ours.transport == "tcp", task)
        for cell in entered:
            if cell in finished:
                times.samples[entrant, count, cell].append(finished[cell])
            else:
                times.unfinished.add((entrant, count, cell))


def time_cells(
    plan: Plan,
    races: Sequence[Race],
    ranks: Sequence[int],
    cells: Sequence[str],
    seconds: float = 0.05,
    unraced: Sequence[str] = (),
) -> Times:
    """`seconds` is the least length of a batch, unless the plan has its own."""
    times, seconds = Times(), plan.seconds or seconds
    jobs = [(race, count) for count in ranks for race in races]
    for index in each_round(plan.rounds):
        for race, count in jobs:
            time_round(times, race, count, cells, index, seconds, unraced)
    for index in range(plan.rounds, plan.most_rounds):
        noisy = {each: [cell for cell in cells if times.noise(*each, cell) > SETTLED] for each in jobs}
        if not any(noisy.values()):
            break
        print(f"  round {index + 1}, for noisy cells: {sum(map(len, noisy.values()))}", file=sys.stderr, flush=True)
        for race, count in jobs:
            time_round(times, race, count, noisy[race, count], index, seconds)
    return times
