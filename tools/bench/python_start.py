"""Races `rp.run` against a `multiprocessing` spawn pool, each on four new processes: python_start.py [ROUNDS]

A spawned process runs this file again, so what it imports at the top would count against the pool. It imports nothing
there that the pool does not need: the pool's processes never load Rallypoint.
"""

import multiprocessing
import sys
import time

PROCESSES = 4


def trivial(_argument: object) -> int:
    return 1


def with_pool() -> list[int]:
    with multiprocessing.get_context("spawn").Pool(PROCESSES) as pool:
        return pool.map(trivial, range(PROCESSES))


def with_rallypoint() -> list[int]:
    import rallypoint as rp

    return rp.run(trivial, PROCESSES)


def main() -> None:
    import statistics

    rounds = int(sys.argv[1]) if sys.argv[1:] else 25
    contenders = [with_pool, with_rallypoint]
    seconds: dict[object, list[float]] = {each: [] for each in contenders}
    for index in range(-1, rounds):  # The first round only warms up.
        for contender in contenders[:: 1 if index % 2 else -1]:
            start = time.perf_counter()
            if (results := contender()) != [1] * PROCESSES:
                sys.exit(f"{contender.__name__} returned {results}")
            seconds[contender] += [time.perf_counter() - start] if index >= 0 else []
    for contender in contenders:
        print(f"{contender.__name__:16} {statistics.median(seconds[contender]) * 1e3:6.1f} ms")
    ratios = [ours / pool for ours, pool in zip(seconds[with_rallypoint], seconds[with_pool], strict=True)]
    low, middle, high = statistics.quantiles(ratios)
    print(f"rp.run / pool    {middle:6.2f}    (median of {rounds} paired rounds; quartiles {low:.2f} and {high:.2f})")


if __name__ == "__main__":
    main()
