"""A trainer broadcasts its weights to servers that belong to other jobs. A dead server is named, and the rest go on.

python push_weights.py train meeting.json --servers 2     # first; Enter pushes a new version; Ctrl-D ends
rallypoint run -n 1 -- python push_weights.py serve meeting.json --number 1
rallypoint run -n 1 -- python push_weights.py serve meeting.json --number 2     # now kill a server

A frozen server is named after 30 s. With --restarts, the trainer waits a minute for a lost server to be started again.
The trainer needs one server at least; servers outlive their trainer.
With --gpu N on all of them, each with a GPU of its own, the weights are CuPy arrays and go through NCCL.
"""

import argparse
import importlib
import json
import os
import signal
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import rallypoint as rp

T = TypeVar("T")
PARAMETERS = 1 << 16


def despite_losses(comm: rp.Communicator, step: Callable[..., T], *arguments: Any) -> T:
    """Makes the group again, and repeats the step, for as long as servers die during it."""
    while True:
        try:
            return step(comm, *arguments)
        except rp.Error as error:
            if not comm.can_rejoin():
                raise
            who = "the trainer" if error.task_id == "0" else f"server {error.task_id}"
            print(f"lost {who}: {error}", flush=True)
            comm.rejoin()


def share(comm: rp.Communicator, version: int | None, weights: Any) -> int | None:
    """Gives everyone the trainer's version and weights. With no version, the trainer has finished."""
    version = comm.broadcast_object(version)
    if version is None:
        comm.finish()
    else:
        comm.broadcast(weights)
        comm.synchronize()
    return version


def push(comm: rp.Communicator, version: int, weights: Any) -> None:
    # A failed call may leave garbage in the root's buffer too, so each attempt sends a copy.
    share(comm, version, weights.copy())


def train(options: argparse.Namespace, arrays: Any) -> None:
    settings = {"host": options.host, "min_workers": 2, "max_restarts": options.restarts}
    with rp.Tracker(workers=1 + options.servers, **settings) as tracker:
        # It holds the token. A temporary file is private, and appears whole when it is renamed.
        with tempfile.NamedTemporaryFile("w", dir=options.meeting.parent, delete=False) as file:
            json.dump(tracker.worker_args(), file)
        os.replace(file.name, options.meeting)
        print(f"waiting for {options.servers} servers", flush=True)

        # Ranks follow the task ids, so the trainer stays the root.
        with rp.join(**tracker.worker_args(), task_id=0) as comm:
            for version, _ in enumerate(sys.stdin, start=1):
                weights = arrays.full(PARAMETERS, version / 4, dtype="float32")  # Stands for training.
                despite_losses(comm, push, version, weights)
                print(f"pushed version {version} to {comm.world_size - 1} servers", flush=True)
            despite_losses(comm, share, None, None)
        tracker.wait()


def serve(options: argparse.Namespace, arrays: Any) -> None:
    # A KeyboardInterrupt would abort the trainer's job for everyone. A death is something that it recovers from.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    # A failed call leaves garbage, so it must not arrive in the weights that are being served.
    serving, incoming = (arrays.full(PARAMETERS, 0, dtype="float32") for _ in range(2))
    # The environment names the server's own job, and the keywords the trainer's. Few tries: the file may be an old one.
    meeting = json.loads(options.meeting.read_text()) | {"task_id": options.number, "retry": 8}
    with rp.join() as own_job:
        comm = rp.join(**meeting)
        try:
            with comm:
                while (version := despite_losses(comm, share, None, incoming)) is not None:
                    serving, incoming = incoming, serving
                    values = set(serving.tolist())
                    own_job.print(f"process {os.getpid()} serves version {version}, with weights of {values}")
        except rp.Error as error:
            own_job.print(f"no more weights will come, and the last stay in service: {error}")


def main() -> None:
    parser = argparse.ArgumentParser(description="Push a trainer's weights to servers")
    parser.add_argument("role", choices=["train", "serve"])
    parser.add_argument("meeting", type=Path, help="a file in which the trainer tells the servers where to meet")
    parser.add_argument("--servers", type=int, default=2, help="trainer: how many there are")
    parser.add_argument("--restarts", type=int, default=0, help="trainer: how many replacements to wait for")
    parser.add_argument("--host", default="127.0.0.1", help="trainer: an address that the servers can reach")
    parser.add_argument("--number", type=int, default=1, help="server: its own number, from 1")
    parser.add_argument("--gpu", type=int, help="the GPU that holds the weights")
    options = parser.parse_args()
    if min(options.number, options.servers) < 1:
        parser.error("--number and --servers must be 1 or more")
    if options.role == "serve" and not options.meeting.exists():
        parser.error(f"there is no {options.meeting}; start the trainer first")

    arrays = importlib.import_module("numpy" if options.gpu is None else "cupy")
    if options.gpu is not None:
        arrays.cuda.Device(options.gpu).use()
    (train if options.role == "train" else serve)(options, arrays)


if __name__ == "__main__":
    main()
