"""How a group's ranks find each other through PyTorch's store.

The store keeps the keys of earlier groups, across a restart and a second init, and nothing in it says which are stale.
So each side trusts only an answer to a random word that it has just made:

1. Each rank leaves its word under its number.
2. Rank 0 answers each word that it finds with its own word, until the rank has replied.
3. Each rank replies under rank 0's word, with its details.
4. Rank 0 announces under its word what it has decided.
"""

import datetime
import json
import os
import time
from collections.abc import Callable
from typing import Any

import torch.distributed as dist

from rallypoint._error import Error, error_from_status

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.0002, 0.05
_MOST_NAMED_RANKS = 10


class RollCall:
    def __init__(self, store: Any, rank: int, size: int, timeout: float) -> None:
        self._store = dist.PrefixStore("rallypoint", store)
        self._rank, self._size, self._timeout = rank, size, timeout
        self._word = os.urandom(12).hex()

    def call(self, question: object) -> list[Any]:
        """On rank 0. Returns the others' replies, once all have come."""
        store, started = self._store, time.monotonic()
        answered = dict.fromkeys(range(1, self._size), b"")
        replies = []
        while True:
            for rank, old_word in list(answered.items()):
                if old_word and store.check([f"reply/{self._word}/{rank}"]):
                    replies.append(json.loads(store.get(f"reply/{self._word}/{rank}")))
                    del answered[rank]
                elif store.check([f"word/{rank}"]) and (word := store.get(f"word/{rank}")) != old_word:
                    store.set(f"answer/{word.decode()}", json.dumps([self._word, question]))
                    answered[rank] = word
            if not answered:
                return replies
            waited = time.monotonic() - started
            if 0 < self._timeout < waited:
                raise self._absence_of(list(answered))
            time.sleep(min(max(waited / 20, _SHORTEST_PAUSE), _LONGEST_PAUSE))

    def announce(self, decision: object) -> None:
        self._store.set(f"decision/{self._word}", json.dumps({"decision": decision}))

    def announce_failure(self, error: Error) -> None:
        failure = {"code": error.code, "message": str(error)} | ({} if error.rank is None else {"rank": error.rank})
        self._store.set(f"decision/{self._word}", json.dumps({"failure": failure}))

    def reply(self, to: Callable[[Any], object]) -> Any:
        """On the other ranks. Replies with `to(question)`, and returns rank 0's decision."""
        self._store.set(f"word/{self._rank}", self._word)
        word, question = self._await(f"answer/{self._word}", lambda: [0])
        self._store.set(f"reply/{word}/{self._rank}", json.dumps(to(question)))

        def absent() -> list[int]:
            return [rank for rank in range(1, self._size) if not self._store.check([f"reply/{word}/{rank}"])] or [0]

        outcome = self._await(f"decision/{word}", absent)
        if "failure" in outcome:
            raise error_from_status(outcome["failure"])
        return outcome["decision"]

    def _await(self, key: str, absent: Callable[[], list[int]]) -> Any:
        started = time.monotonic()
        try:
            self._store.wait([key], datetime.timedelta(seconds=self._timeout))
        except RuntimeError:  # The stores share no class for a timeout.
            if time.monotonic() - started < self._timeout:
                raise
            raise self._absence_of(absent()) from None
        return json.loads(self._store.get(key))

    def _absence_of(self, ranks: list[int]) -> Error:
        listed = ", ".join(map(str, ranks[:_MOST_NAMED_RANKS]))
        if len(ranks) > _MOST_NAMED_RANKS:
            listed += f" and {len(ranks) - _MOST_NAMED_RANKS} more"
        who = f"rank {listed} of {self._size} has" if len(ranks) == 1 else f"ranks {listed} of {self._size} have"
        message = (
            f"the group did not form within {self._timeout:g} s: {who} not come to init_process_group or new_group; "
            "check that every rank was started with the same world size, or raise `timeout`"
        )
        return Error("timeout", message, rank=ranks[0])
