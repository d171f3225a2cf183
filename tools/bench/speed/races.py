"""Who races whom, and the ratios of their times.

The machine's speed drifts by more than most changes are worth. So rivals run one right after the other, in an order
that rotates, and only times from the same round are divided.
"""

import signal
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from statistics import median, quantiles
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
from .markdown import number
from .mpis import MPIS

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
        able = [rival for rival in race.rivals if rival.offers(cell.partition(":")[0])]
        going = [rival for rival in able if (rival, count, cell) not in self.unfinished]
        early = {rival: self.samples[rival, count, cell][:QUALIFYING_ROUNDS] for rival in able}
        if any(len(early[rival]) < QUALIFYING_ROUNDS for rival in going):
            return going
        qualifying = (times for times in early.values() if len(times) == QUALIFYING_ROUNDS)
        fastest = [min(times) for times in zip(*qualifying, strict=True)]
        return [rival for rival in going if min(ratios(early[rival], fastest)) <= QUALIFYING_FACTOR]

    def leads(self, race: Race, count: int, cell: str) -> list[float]:
        """Round by round, over the rival that comes closest in the median. Empty if no rival finished."""
        ours = self.samples[race.ours, count, cell]
        rivals = self.finalists(race, count, cell)
        return min((ratios(self.samples[rival, count, cell], ours) for rival in rivals), key=median, default=[])

    def lead(self, race: Race, count: int, cell: str) -> str:
        leads = self.leads(race, count, cell)
        return Spread.of(leads).as_lead() if leads else ""


def time_job(
    contender: Contender, count: int, cells: Sequence[str], seconds: float, must_use_tcp: bool = False
) -> dict[str, float]:
    """Seconds per call. A cell on which a peer runs out of time is left out, and a new job goes on with the next."""
    is_peer = not isinstance(contender, Rallypoint)
    time_limit = PEER_CELL_TIME_LIMIT if is_peer else JOB_TIME_LIMIT
    figures: dict[str, float] = {}
    left = list(cells)
    while left:
        try:
            with (
                ExitStack() as cleanup,
                job(contender.workers(count, ["time", str(seconds), *left], cleanup)) as output,
            ):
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
    times = {cell: figures[cell] for cell in cells if cell in figures}
    for cell in times if must_use_tcp and count > 1 else ():
        # Each call must move at least half its size, unless the library has gone round its settings.
        if figures[f"{cell}:loopback"] < figures[f"{cell}:calls"] * int(cell.partition(":")[2]) / 2:
            sys.exit(f"{contender.name} did not send {cell} over TCP with {count} ranks")
    return times


def time_cells(races: Sequence[Race], ranks: Sequence[int], cells: Sequence[str], rounds: int, seconds: float) -> Times:
    times = Times()
    for index in each_round(rounds):
        for count in ranks:
            for race in races:
                for entrant in in_turn(race.entrants, index):
                    entered = [cell for cell in cells if entrant in (race.ours, *times.finalists(race, count, cell))]
                    finished = time_job(entrant, count, entered, seconds, must_use_tcp=race.ours.transport == "tcp")
                    for cell in entered:
                        if cell in finished:
                            times.samples[entrant, count, cell].append(finished[cell])
                        else:
                            times.unfinished.add((entrant, count, cell))
    return times
