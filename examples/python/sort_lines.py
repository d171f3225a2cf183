"""Sorts a file's lines by their bytes, as `LC_ALL=C sort` does. No rank holds much more than its share.

rallypoint run -n 4 -- python sort_lines.py input.txt sorted.txt

This is sample sort: the ranks agree on where to cut the order, and one all-to-all takes each line to its range.
All ranks must see both files.
"""

import argparse
import bisect
import itertools
import os

import rallypoint as rp

SAMPLES_PER_RANGE = 16
# A line, its rank and its place there. No two are equal, so even a file of one repeated line is shared out evenly.
Key = tuple[bytes, int, int]


def read_share(path: str, rank: int, ranks: int) -> list[bytes]:
    """The lines that begin in this rank's part of the file, without their newlines."""
    size = os.path.getsize(path)
    start, end = size * rank // ranks, size * (rank + 1) // ranks
    with open(path, "rb") as file:
        if start > 0:
            file.seek(start - 1)
            file.readline()
        lines = []
        while file.tell() < end and (line := file.readline()):
            lines.append(line.removesuffix(b"\n"))
    return lines


def find_cuts(comm: rp.Communicator, lines: list[bytes]) -> list[int]:
    """Where each rank's range begins in this rank's sorted lines, and where the last ends."""

    def key(place: int) -> Key:
        return lines[place], comm.rank, place

    # All sample at one rate, since shares of equal bytes can have very different numbers of lines.
    stride = max(1, comm.allreduce(len(lines)) // (SAMPLES_PER_RANGE * comm.world_size**2))
    mine = [key(place) for place in range(stride // 2, len(lines), stride)]
    samples = sorted(itertools.chain.from_iterable(comm.allgather_object(mine, label="samples")))
    if not samples:  # The file is empty.
        return [0] * (comm.world_size + 1)
    bounds = [samples[len(samples) * rank // comm.world_size] for rank in range(1, comm.world_size)]
    return [0, *(bisect.bisect_left(range(len(lines)), bound, key=key) for bound in bounds), len(lines)]


def joined(lines: list[bytes]) -> bytes:
    return b"".join(line + b"\n" for line in lines)


def sort(comm: rp.Communicator, lines: list[bytes]) -> list[bytes]:
    """Returns this rank's range of all ranks' lines."""
    lines.sort()
    blocks = [joined(lines[start:end]) for start, end in itertools.pairwise(find_cuts(comm, lines))]
    received, _ = comm.alltoallv(b"".join(blocks), map(len, blocks), label="lines")
    return sorted(bytes(received).split(b"\n")[:-1])


def write_in_rank_order(comm: rp.Communicator, path: str, text: bytes) -> None:
    sizes = comm.allgather(len(text))
    if comm.rank == 0:
        with open(path, "wb") as file:
            file.truncate(sum(sizes))
    comm.barrier(label="the file exists")
    with open(path, "r+b") as file:
        file.seek(sum(sizes[: comm.rank]))
        file.write(text)


def main() -> None:
    parser = argparse.ArgumentParser(description="Sorts a file's lines by their bytes")
    parser.add_argument("input")
    parser.add_argument("output")
    options = parser.parse_args()
    if not os.path.isfile(options.input):
        parser.error(f"the input must be a regular file, since each rank reads a part; {options.input} is not one")
    if os.path.exists(options.output) and not os.path.isfile(options.output):
        parser.error(f"the output must be a regular file, since each rank writes a part; {options.output} is not one")

    with rp.join() as comm:
        lines = sort(comm, read_share(options.input, comm.rank, comm.world_size))
        write_in_rank_order(comm, options.output, joined(lines))
        if counts := comm.gather(len(lines)):
            print(f"sorted {sum(counts)} lines; the ranks wrote {counts}")


if __name__ == "__main__":
    main()
