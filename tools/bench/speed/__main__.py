"""Builds what a run needs, and then measures in a network namespace."""

import argparse
import json
import os
import resource
import signal
import subprocess
import sys
from pathlib import Path
from typing import NoReturn

from .collectives import allreduce, limited, others, shaped, waiting
from .contenders import HERE, MPIRUN, OURS, PEERS, Build
from .costs import checkpoint, memory, python
from .launching import idle, output
from .options import parse_options
from .page import PAGE, describe_setup, replace_section
from .races import Plan
from .starting import launcher, python_start, rendezvous, scale

WITH_PEERS = (allreduce, others, waiting, limited, rendezvous, launcher, memory)
PARTS = {part.__name__: part for part in (*WITH_PEERS, shaped, scale, output, idle, checkpoint, python, python_start)}
MORE_TARGETS = {"scale": "tests/sim/scale_bench", "python": "python", "python_start": "python"}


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
    narrowing = (options.transport, options.ranks, options.sizes, seconds)
    plan = Plan(options.rounds, baseline, *narrowing)
    for name in options.parts:
        title = f"{name} against {baseline.name}" if baseline else name
        print(f"## {title}", flush=True)
        section = PARTS[name](plan)
        peers = f" {describe_peers()}" if not baseline and PARTS[name] in WITH_PEERS else ""
        text = f"{section.text}\n\n{describe_setup(OURS.command)} Run with `--rounds {options.rounds}`.{peers}"
        print(text, end="\n\n", flush=True)
        is_whole = section.is_measured and not any(narrowing)
        if is_whole and not options.print_only and replace_section(title, text):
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
