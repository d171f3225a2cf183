"""Measures Rallypoint beside its peers, and writes the figures into docs/performance.md."""

import argparse
import json
import platform
import re
import resource
import signal
import subprocess
import sys
from pathlib import Path
from typing import NoReturn

from .contenders import CPUS, MPIRUN, PEERS, PEERS_PYTHON
from .markdown import replace_section
from .parts import PARTS

PAGE = Path(__file__).parents[3] / "docs/performance.md"


def describe_setup(rounds: int) -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    congestion_control = Path("/proc/sys/net/ipv4/tcp_congestion_control").read_text().strip()
    mpi = subprocess.check_output([MPIRUN, "--version"], text=True).splitlines()[0].split()[-1]
    peers = [f"Open MPI {mpi}", "Debian's Gloo"]
    for name, package in (("XGBoost", "libxgboost"), ("PyTorch", "pytorch")):
        records = PEERS.glob(f"conda-meta/{package}-[0-9]*.json")
        peers += [f"{name} {json.loads(record.read_text())['version']}" for record in records]
    return (
        f"Measured on {CPUS} cores ({model[1] if model else platform.machine()}), Linux"
        f" {platform.release().split('-')[0]}, with {congestion_control} congestion control, in {rounds} rounds.\n"
        f"The peers are {', '.join(peers)}."
    )


def give_up(signal_number: int, frame: object) -> NoReturn:
    """Unwinds, so that every process that we started is ended."""
    sys.exit("a job took too long" if signal_number == signal.SIGALRM else "terminated")


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/bench/run", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)} (default: all)")
    parser.add_argument("--rounds", type=int, default=5, help="interleaved rounds to take medians over (default: 5)")
    parser.add_argument("--print-only", action="store_true", help="leave the docs as they are")
    options = parser.parse_args()
    if unknown := [name for name in options.parts if name not in PARTS]:
        parser.error(f"there is no part {unknown[0]!r}; choose from {', '.join(PARTS)}")
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    if not PEERS_PYTHON.exists():
        print("XGBoost and PyTorch are left out: they are installed by micromamba", file=sys.stderr)

    for number in (signal.SIGALRM, signal.SIGTERM):
        signal.signal(number, give_up)
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    setup = describe_setup(options.rounds)
    print(setup, end="\n\n")
    for name in options.parts or PARTS:
        print(f"## {name}", flush=True)
        section = PARTS[name](options.rounds)
        print(section.text, end="\n\n", flush=True)
        if section.is_measured and not options.print_only:
            replace_section(PAGE, "setup", setup)
            replace_section(PAGE, name, section.text)
            for file_name, content in section.files.items():
                PAGE.with_name(file_name).write_text(content)


main()
