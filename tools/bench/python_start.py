"""Races `rp.run` against a `multiprocessing` spawn pool, each on four new processes: python_start.py ROUNDS

It prints the seconds of each round, of which `tools/bench/run python_start` makes a table.

A spawned process runs this file again, so what it imports at the top would count against the pool. It imports nothing
there that the pool does not need: the pool's processes never load Rallypoint.
"""

import multiprocessing
import os
import sys
import time

PROCESSES = 4


def trivial(_argument: object) -> int:
    return 1


def with_pool() -> list[int]:
    """The first process that is ready may take all the tasks. The others are then killed while they start."""
    with multiprocessing.get_context("spawn").Pool(PROCESSES) as pool:
        return pool.map(trivial, range(PROCESSES))


def with_joined_pool() -> list[int]:
    """Every process starts and exits, as every rank does."""
    with multiprocessing.get_context("spawn").Pool(PROCESSES) as pool:
        results = pool.map(trivial, range(PROCESSES))
        pool.close()
        pool.join()
        return results


def with_rallypoint() -> list[int]:
    import rallypoint as rp

    return rp.run(trivial, PROCESSES)


def main() -> None:
    if sys.flags.dont_write_bytecode:
        # An installed package has bytecode. Without it, every process would compile Rallypoint, but not the pool's
        # standard library. Children inherit this interpreter's flag, so only a new interpreter is rid of it.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.execv(sys.executable, [sys.executable, *sys.argv])

    contenders = [with_pool, with_rallypoint, with_joined_pool]
    for index in range(-1, int(sys.argv[1])):  # The first round only warms up, and writes the bytecode.
        for contender in contenders[:: 1 if index % 2 else -1]:
            start = time.perf_counter()
            if (results := contender()) != [1] * PROCESSES:
                sys.exit(f"{contender.__name__} returned {results}")
            if index >= 0:
                print(f"= {contender.__name__} {time.perf_counter() - start}", flush=True)


if __name__ == "__main__":
    main()
