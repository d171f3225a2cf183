"""The parts of the benchmark. Each measures in interleaved rounds, and returns its section of the page."""

import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from statistics import geometric_mean, median

from .chart import draw_leads
from .contenders import (
    BUILD,
    COMMAND,
    GLOOS,
    MPI_SHARED,
    MPI_TCP,
    OURS_SHARED,
    OURS_TCP,
    PROGRAMS,
    TORCHES,
    XGBOOSTS,
    Contender,
    Launch,
    Rallypoint,
    job,
    read_figures,
    run_task,
    running,
    time_rendezvous,
)
from .markdown import KIB, MIB, number, size_name, table
from .quota import limited_to_one_cpu
from .shaped import BITS_PER_SECOND, BRIDGE_ADDRESS, shaped_hosts

RANKS = (2, 4, 8)
SIZES = (8, KIB, 64 * KIB, MIB, 16 * MIB, 64 * MIB)
TCP_PEERS = list(dict.fromkeys(peer.name for peer in [MPI_TCP, *GLOOS, *XGBOOSTS]))

# Seconds per call, by contender's name, ranks and cell.
Times = dict[tuple[str, int, str], float]


@dataclass
class Section:
    text: str
    files: Mapping[str, str] = field(default_factory=dict)
    is_measured: bool = True


def each_round(rounds: int) -> Iterator[int]:
    for index in range(rounds):
        print(f"  round {index + 1} of {rounds}", file=sys.stderr, flush=True)
        yield index


def time_cells(
    entries: Sequence[tuple[Contender, Sequence[str]]], ranks: Iterable[int], rounds: int, seconds: float = 0.05
) -> Times:
    """The median over the rounds. Where contenders share a name, as Gloo's algorithms do, the fastest counts."""
    samples: dict[tuple[int, int, str], list[float]] = defaultdict(list)
    for _ in each_round(rounds):
        for count in ranks:
            for index, (contender, cells) in enumerate(entries):
                figures = run_task(contender, count, ["time", str(seconds), *cells])
                for cell in cells:
                    samples[index, count, cell] += figures[cell]
    times: Times = {}
    for (index, count, cell), values in samples.items():
        key = (entries[index][0].name, count, cell)
        times[key] = min(times.get(key, float("inf")), median(values))
    return times


def lead(times: Times, count: int, cell: str, ours: Contender) -> float:
    peers = TCP_PEERS if ours is OURS_TCP else [MPI_SHARED.name]
    return min(times.get((peer, count, cell), float("inf")) for peer in peers) / times[ours.name, count, cell]


def microseconds(times: Times, name: str, count: int, cells: Sequence[str]) -> list[str]:
    return [number(times[name, count, cell] * 1e6) if (name, count, cell) in times else "" for cell in cells]


def times_and_leads(times: Times, cells: Sequence[str], titles: Sequence[str]) -> str:
    rows = []
    for count in RANKS:
        for ours, peers in ((OURS_TCP, TCP_PEERS), (OURS_SHARED, [MPI_SHARED.name])):
            rows += [[str(count), name, *microseconds(times, name, count, cells)] for name in [*peers, ours.name]]
            rows.append([str(count), "**Lead**", *(f"**{lead(times, count, cell, ours):.2f}**" for cell in cells)])
    summary = []
    for ours, against in ((OURS_TCP, "the best TCP peer of each cell"), (OURS_SHARED, MPI_SHARED.name)):
        leads = [lead(times, count, cell, ours) for count in RANKS for cell in cells]
        summary.append([ours.name, against, f"{geometric_mean(leads):.2f}", f"{min(leads):.2f}"])
    return (
        table(["Lead of", "Over", "Geometric mean", "Lowest"], summary, labels=2)
        + "\n\n"
        + table(["Ranks", "Microseconds per call", *titles], rows, labels=2)
    )


def allreduce(rounds: int) -> Section:
    cells = [f"allreduce:{size}" for size in SIZES]
    contenders = [OURS_TCP, MPI_TCP, OURS_SHARED, MPI_SHARED, *GLOOS, *XGBOOSTS]
    times = time_cells([(contender, cells) for contender in contenders], RANKS, rounds)
    leads = {
        title: {(count, size): lead(times, count, f"allreduce:{size}", ours) for count in RANKS for size in SIZES}
        for title, ours in (("TCP, against the best TCP peer", OURS_TCP), ("One host, against Open MPI", OURS_SHARED))
    }
    picture = "![Rallypoint's lead in each cell of the table below](allreduce.svg)\n\n"
    text = picture + times_and_leads(times, cells, [size_name(size) for size in SIZES])
    return Section(text, {"allreduce.svg": draw_leads(leads, RANKS, SIZES)})


def others(rounds: int) -> Section:
    cells = [f"allgather:{KIB}", f"allgather:{16 * MIB}", f"broadcast:{16 * MIB}"]
    small = [f"allreduce:{KIB}", f"broadcast:{KIB}"]
    entries: list[tuple[Contender, Sequence[str]]] = [(OURS_TCP, small + cells), (OURS_SHARED, small + cells)]
    entries += [(peer, cells) for peer in (MPI_TCP, MPI_SHARED, GLOOS[0])]
    entries += [(peer, cells[2:]) for peer in XGBOOSTS]
    times = time_cells(entries, RANKS, rounds)
    rows = [
        [ours.name, *(f"{times[ours.name, n, small[0]] / times[ours.name, n, small[1]]:.2f}" for n in RANKS)]
        for ours in (OURS_TCP, OURS_SHARED)
    ]
    return Section(
        times_and_leads(times, cells, ["Allgather, 1 KiB", "Allgather, 16 MiB", "Broadcast, 16 MiB"])
        + "\n\n"
        + table(["Allreduce's time ÷ broadcast's, 1 KiB", *(f"{count} ranks" for count in RANKS)], rows)
    )


def waiting(rounds: int) -> Section:
    cells = [f"allreduce:{KIB}", f"allreduce:{MIB}"]
    contenders = [MPI_TCP, OURS_TCP, MPI_SHARED, OURS_SHARED]
    with ExitStack() as cleanup:
        for _ in range(2):
            cleanup.enter_context(running(Launch(["sh", "-c", "while :; do :; done"])))
        times = time_cells([(contender, cells) for contender in contenders], [4], rounds, seconds=0.4)
    rows = []
    for contender in contenders:
        idle = max(run_task(contender, 4, ["wait"])["cpu"])
        rows.append([contender.name, *microseconds(times, contender.name, 4, cells), f"{idle:.2%}"])
        if isinstance(contender, Rallypoint):
            rows.append(["**Lead**", *(f"**{lead(times, 4, cell, contender):.1f}**" for cell in cells), ""])
    return Section(table(["4 ranks", "Busy, 1 KiB (µs)", "Busy, 1 MiB (µs)", "Core used in a long wait"], rows))


def limited(rounds: int) -> Section:
    cells = [f"allreduce:{KIB}", f"allreduce:{MIB}"]
    with ExitStack() as cleanup:
        try:
            cleanup.enter_context(limited_to_one_cpu())
        except OSError as error:
            return Section(f"Not measured, for want of a cgroup whose CPU limit may be set: {error}", is_measured=False)
        contenders = [MPI_TCP, OURS_TCP, MPI_SHARED, OURS_SHARED]
        times = time_cells([(contender, cells) for contender in contenders], [2, 4], min(rounds, 3), seconds=0.4)
    rows = [
        [ours.name, *(f"{lead(times, count, cell, ours):.2f}" for count in (2, 4) for cell in cells)]
        for ours in (OURS_TCP, OURS_SHARED)
    ]
    titles = [f"{count} ranks, {size_name(size)}" for count in (2, 4) for size in (KIB, MIB)]
    return Section(table(["Lead over Open MPI", *titles], rows))


def shaped(rounds: int) -> Section:
    host_count, size = 4, 64 * MIB
    least_bytes = 2 * (host_count - 1) / host_count * size
    bound = least_bytes * 8 / BITS_PER_SECOND
    cell, ours = f"allreduce:{size}", Rallypoint("Rallypoint", "auto", BRIDGE_ADDRESS)
    seconds: dict[int, list[float]] = defaultdict(list)
    sent = defaultdict(list)
    with shaped_hosts(host_count) as hosts:
        for _ in each_round(min(rounds, 3)):
            for per_host in (1, 2):
                before = [host.bytes_sent() for host in hosts]
                with ExitStack() as cleanup:
                    launches = ours.workers(host_count * per_host, ["time", "1", cell], cleanup)
                    for rank, launch in enumerate(launches):
                        launch.command = [*hosts[rank // per_host].enter, *launch.command]
                    with job(launches) as output:
                        figures = read_figures(output)
                seconds[per_host] += figures[cell]
                busiest = max(host.bytes_sent() - start for host, start in zip(hosts, before, strict=True))
                sent[per_host].append(busiest / figures[f"{cell}:calls"][0] / least_bytes)
    rows = [
        [str(n), *map(number, (median(took) * 1e3, bound * 1e3)), f"{bound / median(took):.1%}", f"{max(sent[n]):.3f}"]
        for n, took in seconds.items()
    ]
    return Section(table(["Ranks per host", "Time (ms)", "Bound (ms)", "Bound ÷ time", "Bytes sent ÷ least"], rows))


def rendezvous(rounds: int) -> Section:
    counts = (4, 16, 64, 256, 1024)
    peers = [*XGBOOSTS, *TORCHES]
    samples = defaultdict(list)
    for index in each_round(min(rounds, 3)):
        for count in counts:
            # With 1,024 workers XGBoost needs minutes, and PyTorch more memory than many machines have.
            entered = peers if count < 1024 else XGBOOSTS if index == 0 else []
            for contender in [OURS_TCP, OURS_SHARED, *entered]:
                samples[contender.name, count].append(time_rendezvous(contender, count))
    times = {key: median(values) for key, values in samples.items()}
    slower = {count: max(times[ours.name, count] for ours in (OURS_TCP, OURS_SHARED)) for count in counts}
    rows = [
        [each.name, *(number(times[each.name, n] * 1e3) if (each.name, n) in times else "" for n in counts)]
        for each in [*peers, OURS_TCP, OURS_SHARED]
    ]
    for peer in peers:
        leads = [f"**{number(times[peer.name, n] / slower[n])}**" if (peer.name, n) in times else "" for n in counts]
        rows.append([f"**Lead over {peer.name}**", *leads])
    return Section(table(["Milliseconds, by workers", *(f"{count:,}" for count in counts)], rows))


def scale(rounds: int) -> Section:
    program = BUILD / "tests/sim/scale_bench"
    tables = [subprocess.check_output([program, mode], text=True).strip() for mode in ("clients", "simulated")]
    return Section("\n\n".join(tables))


def launcher(rounds: int) -> Section:
    samples = defaultdict(list)
    ours = [
        Launch([COMMAND, "run", "-n", "4", "--log-level", "error", "--", str(PROGRAMS / "with_rallypoint"), "meet"])
    ]
    with ExitStack() as cleanup:
        commands = {"`mpirun -n 4`": MPI_SHARED.workers(4, ["meet"], cleanup), "`rallypoint run -n 4`": ours}
        for _ in each_round(rounds):
            for name, launches in commands.items():
                start = time.monotonic()
                with job(launches):
                    pass
                samples[name].append(time.monotonic() - start)
    theirs, our_time = (median(values) for values in samples.values())
    rows = [[name, number(median(values) * 1e3)] for name, values in samples.items()]
    return Section(table(["Whole job", "Milliseconds"], [*rows, ["**Lead**", f"**{number(theirs / our_time)}**"]]))


def memory(rounds: int) -> Section:
    rows = []
    for contender in (MPI_TCP, OURS_TCP, MPI_SHARED, OURS_SHARED):
        runs = [run_task(contender, count, ["weigh", f"allreduce:{64 * MIB}"]) for count in RANKS]
        most = [max(max(figures[name]) for figures in runs) for name in ("added", "shared")]
        rows.append([contender.name, *(number(value / MIB) for value in most)])
    return Section(table(["MiB, in the worst rank", "Added to the peak", "Shared memory in use"], rows))


PARTS: dict[str, Callable[[int], Section]] = {
    part.__name__: part for part in (allreduce, others, waiting, limited, shaped, rendezvous, scale, launcher, memory)
}
