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

from .collectives import allreduce, alltoall, limited, others, pingpong, waiting
from .contenders import HERE, OURS, PEERS, Build, TookTooLongError
from .costs import checkpoint, memory, python
from .counting import counts
from .from_torch import describe_torch, torch_allreduce, torch_ddp, torch_init, torch_launcher, torch_watched
from .launching import idle, output
from .mpis import describe_mpis
from .networks import capped, delayed, shaped
from .nonblocking import PROGRAM, many, overlap, request
from .options import parse_options
from .page import PAGE, describe_setup, replace_section
from .races import Plan
from .starting import launcher, python_start, rendezvous, scale

WITH_PEERS = (
    allreduce,
    others,
    alltoall,
    pingpong,
    waiting,
    limited,
    shaped,
    capped,
    delayed,
    rendezvous,
    launcher,
    memory,
)
ALONE = (counts, overlap, request, many, scale, output, idle, checkpoint, python, python_start)
FROM_TORCH = (torch_allreduce, torch_ddp, torch_watched, torch_init, torch_launcher)
PARTS = {part.__name__: part for part in (*WITH_PEERS, *ALONE, *FROM_TORCH)}
# These make calls that came with this header, so an older commit cannot be their rival.
WITH_NEWER_CALLS, NEWER_HEADER = (alltoall, pingpong, overlap, request, many), "worker/include/rallypoint/calls.hpp"
MORE_TARGETS = {"scale": "tests/sim/scale_bench", "python": "python", "python_start": "python"}
MORE_PACKAGES = {"capped": "nftables", "delayed": "vde-wirefilter"}


def needs_peers(options: argparse.Namespace) -> bool:
    return not options.against and any(PARTS[name] in WITH_PEERS for name in options.parts)


def needs_torch(options: argparse.Namespace) -> bool:
    return not options.against and any(PARTS[name] in FROM_TORCH for name in options.parts)


def build_all(options: argparse.Namespace) -> str:
    """Gives the directory of the build to race against, or nothing for the peers."""
    targets = ["tools/bench/speed/with_rallypoint", *(MORE_TARGETS[p] for p in options.parts if p in MORE_TARGETS)]

    newer = [f"tools/bench/speed/{PROGRAM}"] if any(PARTS[name] in WITH_NEWER_CALLS for name in options.parts) else []

    def build(*arguments: str) -> str:
        return subprocess.check_output(["tools/bench/build", *arguments, *targets], text=True).strip()

    packages = [MORE_PACKAGES[name] for name in options.parts if name in MORE_PACKAGES]
    subprocess.run(["tools/dev", "setup", "bench", *packages], check=True)
    if not options.against:
        rival = ""
    elif options.against == "self":
        rival = str(OURS.directory)
    elif Path(options.against, "build.ninja").exists():
        rival = str(Path(options.against).resolve())
    else:
        lookup = subprocess.run(
            ["git", "cat-file", "-e", f"{options.against}:{NEWER_HEADER}"], capture_output=True, check=False
        )
        rival = build("--commit", options.against, *(newer if lookup.returncode == 0 else []))
    build(*newer)
    if needs_peers(options):
        subprocess.run([HERE / "build_peers"], check=True)
    if needs_torch(options):
        build("python")
        newest = subprocess.check_output(["tools/checks/pytorch", "newest"], text=True)
        os.environ["RALLYPOINT_TORCH_PYTHON"] = newest.strip()
    return rival


def describe_peers() -> str:
    peers = [*describe_mpis(), "Debian's Gloo"]
    for name, package in (("XGBoost", "libxgboost"), ("PyTorch", "pytorch")):
        records = PEERS.glob(f"conda-meta/{package}-[0-9]*.json")
        peers += [f"{name} {json.loads(record.read_text())['version']}" for record in records]
    return f"The peers are {', '.join(peers)}."


def give_up(signal_number: int, frame: object) -> NoReturn:
    """Unwinds, so that every process that we started is ended."""
    if signal_number == signal.SIGALRM:
        raise TookTooLongError
    sys.exit("terminated")


def measure(options: argparse.Namespace) -> None:
    for number in (signal.SIGALRM, signal.SIGTERM):
        signal.signal(number, give_up)
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))

    baseline = Build(options.against, Path(options.built)) if options.against else None
    seconds = options.milliseconds and options.milliseconds / 1e3
    narrowing = (options.transport, options.ranks, options.sizes, options.counts)
    plan = Plan(options.rounds, options.most_rounds, baseline, *narrowing, seconds)
    flags = f"--rounds {options.rounds} --most-rounds {options.most_rounds}"
    flags += f" --milliseconds {options.milliseconds}" if seconds else ""
    for name in options.parts:
        title = f"{name} against {baseline.name}" if baseline else name
        print(f"## {title}", flush=True)
        if baseline and PARTS[name] in WITH_NEWER_CALLS and not Path(baseline.program(PROGRAM)).exists():
            print(f"Not measured: {baseline.name} has no {PROGRAM}, which needs requests and messages.\n", flush=True)
            continue
        if baseline and PARTS[name] in FROM_TORCH:
            print("Not measured: this part races only PyTorch's own backend and launcher.\n", flush=True)
            continue
        try:
            section = PARTS[name](plan)
        except TookTooLongError:
            sys.exit("a job took too long")
        peers = f" {describe_peers()}" if not baseline and PARTS[name] in WITH_PEERS else ""
        if PARTS[name] in FROM_TORCH:
            peers = f" {describe_torch()}"
        text = f"{section.text}\n\n{describe_setup(OURS.command)} Run with `{flags}`.{peers}"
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
        # One that is killed leaves files in /dev/shm, so that is the run's own too.
        prepare = 'ip link set lo up && mount -t tmpfs tmpfs /dev/shm && exec "$@"'
        # The root of a user namespace may not count system calls, so for that the real root stays itself.
        user = [] if os.geteuid() == 0 and "counts" in options.parts else ["--map-root-user"]
        isolated = ["unshare", *user, "--net", "--mount", "sh", "-c", prepare, "sh"]
        os.execvp(isolated[0], [*isolated, *sys.orig_argv, f"--built={rival}"])


main()
