"""K-means on scikit-learn's digits. It gives the same centres alone, in a group, and when workers die on the way.

python kmeans.py
rallypoint run -n 4 -- python kmeans.py
rallypoint run -n 4 --max-restarts 3 --min-workers 2 -- python kmeans.py --pause 1    # now kill a worker
"""

import argparse
import os
import pickle
import time
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from sklearn.datasets import load_digits

import rallypoint as rp

CLUSTERS = 10
Matrix = NDArray[np.float64]


@dataclass
class State:
    centres: Matrix
    rounds: int = 0
    converged: bool = False


def improve(comm: rp.Communicator, points: Matrix, state: State) -> State:
    """One round of Lloyd's algorithm, in which each rank looks only at its own points."""
    nearest = np.square(points[:, np.newaxis] - state.centres).sum(axis=2).argmin(axis=1)
    members = np.eye(CLUSTERS)[nearest]
    sums, counts = comm.allreduce([members.T @ points, members.sum(axis=0)[:, np.newaxis]], label="centres")
    centres = np.divide(sums, counts, out=state.centres.copy(), where=counts > 0)
    return State(centres, state.rounds + 1, converged=np.array_equal(centres, state.centres))


def main() -> None:
    parser = argparse.ArgumentParser(description="K-means on scikit-learn's digits")
    parser.add_argument("--output", help="a .npy file for the centres")
    parser.add_argument("--pause", type=float, default=0, help="seconds to rest after each round")
    options = parser.parse_args()
    digits = load_digits().data

    with rp.join() as comm:

        def train(checkpoint: bytes | None) -> None:
            state = State(digits[:CLUSTERS]) if checkpoint is None else pickle.loads(checkpoint)
            # The rank and the world size may be new each time this function starts.
            points = digits[comm.rank :: comm.world_size]
            print(f"rank {comm.rank} of {comm.world_size} (process {os.getpid()}) starts after round {state.rounds}")
            while not state.converged:
                state = improve(comm, points, state)
                comm.checkpoint(pickle.dumps(state))
                if comm.rank == 0:
                    print(f"round {state.rounds}" + (": converged" if state.converged else ""))
                time.sleep(options.pause)
            if comm.rank == 0 and options.output:
                np.save(options.output, state.centres)

        comm.recover(train)


if __name__ == "__main__":
    main()
