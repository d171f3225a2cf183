"""The command line of tools/bench/run."""

import argparse
import re
from collections.abc import Collection

from .markdown import KIB, MIB
from .races import TRANSPORTS

DESCRIPTION = """\
Races a release build of the working tree against its peers, a commit or another build. A lead is the rival's time
divided by ours within one round, shown as the median over the rounds, with the quartiles in brackets; ▼ marks a loss.
A run of a whole part rewrites its table in docs/performance.md, if that page has one for the part and the rival."""

EPILOG = """\
examples:
  tools/bench/run --against HEAD~3 allreduce
  tools/bench/run --against self allreduce --transport tcp --ranks 2 --sizes 1M,16M

In shaped and capped, --ranks gives the ranks of each host. There and in delayed, --sizes gives the one large size.

RALLYPOINT_BENCH_BUILD, RALLYPOINT_BENCH_COMMITS and RALLYPOINT_BENCH_PEERS say where the build, the builds of commits
and the peers' conda environment are kept (by default build-bench, build-bench-commits and build-bench-peers).
MPICH and Intel MPI are kept beside the last, with -mpich and -intel added to its name.
RALLYPOINT_TORCH_PYTHON names the interpreter of the parts torch_* (by default the newest PyTorch, in build-torch)."""


def count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


def counts(text: str) -> list[int]:
    return sorted({count(word) for word in text.split(",")})


def size(text: str) -> int:
    match = re.fullmatch(r"([1-9]\d*)([KM]?)", text)
    if not match or (value := int(match[1]) * {"": 1, "K": KIB, "M": MIB}[match[2]]) % 4 != 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a size of whole floats, such as 8, 64K or 16M")
    return value


def sizes(text: str) -> list[int]:
    return sorted({size(word) for word in text.split(",")})


def parse_options(parts: Collection[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "tools/bench/run", description=DESCRIPTION, epilog=EPILOG, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART", help=f"any of {', '.join(parts)} (default: all)")
    add("--against", metavar="RIVAL", help="a commit, a build directory, or `self` to see the noise (default: peers)")
    add("--rounds", type=count, default=10, help="how many paired rounds (default: 10)")
    add("--most-rounds", type=count, metavar="N", help="for a grid's noisy cells (default: three times --rounds)")
    add("--transport", choices=TRANSPORTS, help="only this one")
    add("--ranks", type=counts, metavar="N,...", help="these numbers of ranks instead of each part's own")
    add("--sizes", type=sizes, metavar="BYTES,...", help="these sizes instead of each part's own, such as 8,64K,16M")
    add("--counts", type=counts, metavar="N,...", help="these numbers of subgroups and of requests in the part `many`")
    add("--milliseconds", type=count, metavar="N", help="the least length of a timed batch (default: 50 in most parts)")
    add("--print-only", action="store_true", help="leave the docs as they are")
    add("--build-only", action="store_true", help="install and build what the run needs, and stop")
    # For the run inside the network namespace: everything is built, and the rival's build, if any, is here.
    add("--built", help=argparse.SUPPRESS)
    options = parser.parse_intermixed_args()
    if unknown := [name for name in options.parts if name not in parts]:
        parser.error(f"there is no part {unknown[0]!r}; choose from {', '.join(parts)}")
    options.parts = options.parts or list(parts)
    options.most_rounds = options.most_rounds or 3 * options.rounds
    if options.most_rounds < options.rounds:
        parser.error(f"--most-rounds {options.most_rounds} is less than --rounds {options.rounds}")
    if options.against == "peers":
        options.against = None
    return options
