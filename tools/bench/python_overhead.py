"""Measures what the Python binding adds to a call: python_overhead.py [ROUNDS]

A group of one moves no data, so its calls cost only the binding and the library's own bookkeeping. The figures are
therefore upper bounds. A NumPy operation on the same array, timed in the same run, gives the scale.
"""

import importlib.util
import sys
import timeit

import numpy as np

import rallypoint as rp

CALLS = 20_000
ROUNDS = int(sys.argv[1]) if sys.argv[1:] else 15


def main() -> None:
    with rp.join(backend="solo") as comm:
        names = {"comm": comm, "np": np, "array": np.zeros(16, np.float32)}
        statements = [
            "np.add(array, array, array)",
            "comm.barrier()",
            "comm.allreduce(array)",
            "comm.allreduce(array, 'max', label='loss', timeout=5)",
            "comm.broadcast(array)",
            "comm.allreduce(1.5)",
            "comm.allgather(array)",
            "comm.allreduce([array])",
        ]
        if importlib.util.find_spec("torch"):
            import torch

            names["parameter"] = torch.nn.Parameter(torch.zeros(16))
            statements.append("comm.allreduce(parameter)")

        rounds = [[timeit.timeit(each, number=CALLS, globals=names) for each in statements] for _ in range(ROUNDS)]
    best = [min(times) for times in zip(*rounds, strict=True)]
    for statement, seconds in zip(statements, best, strict=True):
        print(f"{statement:56} {seconds / CALLS * 1e6:7.3f} us  {seconds / best[0]:5.1f} x np.add")


if __name__ == "__main__":
    main()
