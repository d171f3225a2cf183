"""Builds what a run needs, and then measures in a network namespace."""

import argparse
import json
import os
import platform
import re
import resource
import signal
import subprocess
import sys
from pathlib import Path
from typing import NoReturn

from .collectives import allreduce, limited, others, shaped, waiting
from .contenders import CPUS, HERE, MPIRUN, OURS, PEERS, Build
from .costs import checkpoint, memory, python
from .markdown import replace_section
from .options import parse_options
from .races import Plan
from .starting import launcher, rendezvous, scale

PAGE = Path(__file__).parents[3] / "docs/performance.md"
WITH_PEERS = (allreduce, others, waiting, limited, rendezvous, launcher, memory)
PARTS = {part.__name__: part for part in (*WITH_PEERS, shaped, scale, checkpoint, python)}
MORE_TARGETS = {"scale": "tests/sim/scale_bench", "python": "python"}


def needs_peers(options: argparse.Namespace) -> bool:
    return not options.against and any(PARTS[name] in WITH_PEERS for name in options.parts)


def build_all(options: argparse.Namespace) -> str:
    """Gives the directory of the build to race against, or nothing for the peers."""
    targets = ["tools/bench/speed/with_rallypoint", *(MORE_TARGETS[p] for p in options.parts if p in MORE_TARGETS)]

    def build(*source: str) -> str:
        return subprocess.check_output(["tools/bench/build", *source, *targets], text=True).strip()

    subprocess.run(["tools/dev", "setup", "bench"], check=True)
    if not options.against:
        rival = ""
    elif options.against == "self":
        rival = str(OURS.directory)
    elif Path(options.against, "build.ninja").exists():
        rival = str(Path(options.against).resolve())
    else:
        rival = build("--commit", options.against)
    build()
    if needs_peers(options):
        subprocess.run([HERE / "build_peers"], check=True)
    return rival


def describe_machine(rounds: int) -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    congestion_control = Path("/proc/sys/net/ipv4/tcp_congestion_control").read_text().strip()
    return (
        f"Measured on {CPUS} cores ({model[1] if model else platform.machine()}), Linux"
        f" {platform.release().split('-')[0]}, with {congestion_control} congestion control, in {rounds} rounds."
    )


def describe_peers() -> str:
    mpi = subprocess.check_output([MPIRUN, "--version"], text=True).splitlines()[0].split()[-1]
    peers = [f"Open MPI {mpi}", "Debian's Gloo"]
    for name, package in (("XGBoost", "libxgboost"), ("PyTorch", "pytorch")):
        records = PEERS.glob(f"conda-meta/{package}-[0-9]*.json")
        peers += [f"{name} {json.loads(record.read_text())['version']}" for record in records]
    return f"The peers are {', '.join(peers)}."


def give_up(signal_number: int, frame: object) -> NoReturn:
    """Unwinds, so that every process that we started is ended."""
    sys.exit("a job took too long" if signal_number == signal.SIGALRM else "terminated")


def measure(options: argparse.Namespace) -> None:
    for number in (signal.SIGALRM, signal.SIGTERM):
        signal.signal(number, give_up)
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))

    baseline = Build(options.against, Path(options.built)) if options.against else None
    seconds = options.milliseconds and options.milliseconds / 1e3
    choices = (baseline, options.transport, options.ranks, options.sizes, seconds)
    plan = Plan(options.rounds, *choices)
    setup = describe_machine(options.rounds) + (f"\n{describe_peers()}" if needs_peers(options) else "")
    print(setup, end="\n\n")
    for name in options.parts:
        print(f"## {name}", flush=True)
        section = PARTS[name](plan)
        print(section.text, end="\n\n", flush=True)
        if section.is_for_page and not options.print_only and not any(choices):
            if PARTS[name] in WITH_PEERS:
                replace_section(PAGE, "setup", setup)
            replace_section(PAGE, name, section.text)
            for file_name, content in section.files.items():
                PAGE.with_name(file_name).write_text(content)


def main() -> None:
    options = parse_options(PARTS)
    if options.built is not None:
        measure(options)
        return
    try:
        rival = build_all(options)
    except subprocess.CalledProcessError as error:
        sys.exit(error.returncode)  # The command has said why.
    if not options.build_only:
        # The peers listen on every address, so everything runs where there is only loopback.
        isolated = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
        os.execvp(isolated[0], [*isolated, *sys.orig_argv, f"--built={rival}"])


main()
