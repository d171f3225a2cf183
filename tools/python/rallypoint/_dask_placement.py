"""Decides which Dask worker runs each rank, and which rank gets each partition."""

from collections import Counter
from collections.abc import Mapping, Sequence

# For each rank or partition: the workers that hold its data.
Holders = Sequence[Sequence[str]]


def place_ranks(
    homes: Holders, free: Mapping[str, int], load: Mapping[str, int], data: Holders = ()
) -> list[str] | int:
    """A worker for each rank, or else the rank that finds no thread. Ranks with the least choice go first.

    `load` counts each worker's other tasks. Where that leaves a choice, ranks spread out, and go to the most `data`.
    """
    taken: Counter[str] = Counter()
    held = Counter(worker for each in data for worker in each)

    def cost(worker: str) -> tuple[int, ...]:
        must_queue = taken[worker] + load[worker] >= free[worker]
        return must_queue, taken[worker], -held[worker], load[worker]

    everywhere = sorted(free)
    choices = [[worker for worker in each if worker in free] or everywhere for each in homes]
    places = [""] * len(homes)
    for rank in sorted(range(len(homes)), key=lambda rank: len(choices[rank])):
        candidates = [worker for worker in choices[rank] if taken[worker] < free[worker]]
        if not candidates:
            return rank
        places[rank] = min(candidates, key=cost)
        taken[places[rank]] += 1
    return places


def deal_partitions(holders: Holders, places: Sequence[str]) -> list[list[int]]:
    """Each rank's partitions, in order. Their numbers differ by one at most, and within that they stay put."""
    hands: list[list[int]] = [[] for _ in places]
    ranks_on: dict[str, list[int]] = {}
    for rank, worker in enumerate(places):
        ranks_on.setdefault(worker, []).append(rank)
    least, extras = divmod(len(holders), len(places))

    def give(partition: int, ranks: Sequence[int]) -> bool:
        nonlocal extras
        hand = min((hands[rank] for rank in ranks), key=len, default=None)
        if hand is None or len(hand) >= least + (extras > 0):
            return False
        extras -= len(hand) == least
        hand.append(partition)
        return True

    homes = [[rank for worker in each for rank in ranks_on.get(worker, [])] for each in holders]
    for partition in [partition for partition, ranks in enumerate(homes) if not give(partition, ranks)]:
        give(partition, range(len(places)))
    return [sorted(hand) for hand in hands]
