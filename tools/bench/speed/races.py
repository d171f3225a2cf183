"""Who races whom, and the ratios of their times.

The machine's speed drifts by more than most changes are worth. So rivals run one right after the other, in an order
that rotates, and only times from the same round are divided.
"""

import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import median, quantiles
from typing import TypeVar

from .contenders import MPI_SHARED, MPI_TCP, OURS, Build, Contender, Rallypoint, run_task
from .markdown import number

TRANSPORTS = {"tcp": "TCP", "shm": "shared memory"}
# To save time, a peer leaves a cell if it was never within this factor of the fastest peer in the first rounds.
QUALIFYING_ROUNDS, QUALIFYING_FACTOR = 3, 1.3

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

    @property
    def entrants(self) -> tuple[Contender, ...]:
        return (*self.rivals, self.ours)

    @property
    def rivals_name(self) -> str:
        return self.rivals[0].name if len(self.rivals) == 1 else "the best peer of each cell"


@dataclass(frozen=True)
class Plan:
    """What the command line chose. Without a `baseline` the rivals are the peers; each part fills the other gaps."""

    rounds: int
    baseline: Build | None
    transport: str | None
    ranks: Sequence[int] | None
    sizes: Sequence[int] | None
    seconds: float | None

    @property
    def builds(self) -> list[Build]:
        return [self.baseline, OURS] if self.baseline else [OURS]

    def races(self, more_tcp_peers: Sequence[Contender] = ()) -> list[Race]:
        def on(build: Build, transport: str) -> Rallypoint:
            return Rallypoint(f"{build.name}, {TRANSPORTS[transport]}", build, "tcp" if transport == "tcp" else "auto")

        peers = {"tcp": (MPI_TCP, *more_tcp_peers), "shm": (MPI_SHARED,)}
        return [
            Race(on(OURS, transport), (on(self.baseline, transport),) if self.baseline else peers[transport])
            for transport in ([self.transport] if self.transport else TRANSPORTS)
        ]


class Times:
    """Seconds per call in each round. A cell is a collective and a size, such as "allreduce:1024"."""

    def __init__(self) -> None:
        self.samples: dict[tuple[Contender, int, str], list[float]] = defaultdict(list)

    def median_of(self, name: str, count: int, cell: str) -> float | None:
        """Where contenders share a name, as Gloo's algorithms do, the fastest counts."""
        medians = [
            median(values)
            for (contender, *place), values in self.samples.items()
            if values and contender.name == name and place == [count, cell]
        ]
        return min(medians, default=None)

    def finalists(self, race: Race, count: int, cell: str) -> list[Contender]:
        able = [rival for rival in race.rivals if rival.offers(cell.partition(":")[0])]
        early = {rival: self.samples[rival, count, cell][:QUALIFYING_ROUNDS] for rival in able}
        if any(len(times) < QUALIFYING_ROUNDS for times in early.values()):
            return able
        fastest = [min(times) for times in zip(*early.values(), strict=True)]
        return [rival for rival in able if min(ratios(early[rival], fastest)) <= QUALIFYING_FACTOR]

    def leads(self, race: Race, count: int, cell: str) -> list[float]:
        """Round by round, over the rival that comes closest in the median."""
        ours = self.samples[race.ours, count, cell]
        rivals = self.finalists(race, count, cell)
        return min((ratios(self.samples[rival, count, cell], ours) for rival in rivals), key=median)


def time_cells(races: Sequence[Race], ranks: Sequence[int], cells: Sequence[str], rounds: int, seconds: float) -> Times:
    times = Times()
    for index in each_round(rounds):
        for count in ranks:
            for race in races:
                for entrant in in_turn(race.entrants, index):
                    entered = [cell for cell in cells if entrant in (race.ours, *times.finalists(race, count, cell))]
                    figures = run_task(entrant, count, ["time", str(seconds), *entered]) if entered else {}
                    for cell in entered:
                        times.samples[entrant, count, cell] += figures[cell]
    return times
