"""How a group's ranks find each other through PyTorch's store.

The store keeps the keys of earlier groups, across a restart and a second init, and nothing in it says which are stale.
So each side trusts only an answer to a random word that it has just made:

1. Each rank leaves its word under its number.
2. Rank 0 keeps answering the words that it finds there with its own, until all ranks have replied.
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
        word_keys, reply_keys = self._keys("word"), self._keys(f"reply/{self._word}")
        if not word_keys:
            return []
        store.set("word/0", self._word)  # Only so that a rank which gives up can tell who has come.
        self._await(word_keys, "word")
        answer = json.dumps([self._word, question])
        answered: set[bytes] = set()
        while not store.check(reply_keys):
            if words := set(store.multi_get(word_keys)) - answered:
                store.multi_set([f"answer/{word.decode()}" for word in words], [answer] * len(words))
                answered |= words
            waited = time.monotonic() - started
            if 0 < self._timeout < waited:
                raise self._absence_from(f"reply/{self._word}")
            time.sleep(min(max(waited / 20, _SHORTEST_PAUSE), _LONGEST_PAUSE))
        return [json.loads(reply) for reply in store.multi_get(reply_keys)]

    def announce(self, decision: object) -> None:
        self._store.set(f"decision/{self._word}", json.dumps({"decision": decision}))

    def announce_failure(self, error: Error) -> None:
        failure = {"code": error.code, "message": str(error)} | ({} if error.rank is None else {"rank": error.rank})
        self._store.set(f"decision/{self._word}", json.dumps({"failure": failure}))

    def reply(self, to: Callable[[Any], object]) -> Any:
        """On the other ranks. Replies with `to(question)`, and returns rank 0's decision."""
        self._store.set(f"word/{self._rank}", self._word)
        self._await([f"answer/{self._word}"], "word")
        word, question = json.loads(self._store.get(f"answer/{self._word}"))
        self._store.set(f"reply/{word}/{self._rank}", json.dumps(to(question)))
        self._await([f"decision/{word}"], f"reply/{word}")
        outcome = json.loads(self._store.get(f"decision/{word}"))
        if "failure" in outcome:
            raise error_from_status(outcome["failure"])
        return outcome["decision"]

    def _keys(self, prefix: str) -> list[str]:
        """Those of ranks 1 and up."""
        return [f"{prefix}/{rank}" for rank in range(1, self._size)]

    def _await(self, keys: list[str], needed_first: str) -> None:
        """`needed_first` is the prefix of what the ranks must have left before `keys` can all be there."""
        started = time.monotonic()
        try:
            self._store.wait(keys, datetime.timedelta(seconds=self._timeout))
        except RuntimeError:  # The stores share no class for a timeout.
            if time.monotonic() - started < self._timeout:
                raise
            raise self._absence_from(needed_first) from None

    def _absence_from(self, prefix: str) -> Error:
        expected = range(0 if prefix == "word" else 1, self._size)
        ranks = [rank for rank in expected if not self._store.check([f"{prefix}/{rank}"])] or [0]
        listed = ", ".join(map(str, ranks[:_MOST_NAMED_RANKS]))
        if len(ranks) > _MOST_NAMED_RANKS:
            listed += f" and {len(ranks) - _MOST_NAMED_RANKS} more"
        who = f"rank {listed} of {self._size} has" if len(ranks) == 1 else f"ranks {listed} of {self._size} have"
        message = (
            f"the group did not form within {self._timeout:g} s: {who} not come to init_process_group or new_group; "
            "check that every rank was started with the same world size, or raise `timeout`"
        )
        return Error("timeout", message, rank=ranks[0])
