"""`allgatherv`: joining arrays along their first axis."""

import math
import re
from typing import Any

from rallypoint import _core
from rallypoint._arrays import name_of
from rallypoint._error import Error, describe, invalid
from rallypoint._operands import Operand

_LONGEST_SHAPE_TEXT = 2000


class Rows:
    """One rank's part, and the whole that `gather` makes."""

    def __init__(self, data: Any) -> None:
        self._mine = mine = Operand(data)
        self.view = mine.view
        self.whole: Any = None
        shape = mine.framework.shape(data)
        self._row_shape = shape[1:]
        self._row_size = self._size_of_row(None)
        self._is_typed = self.view.type != ""
        self._has_no_say = self._is_typed and shape[:1] == (0,)
        if self._row_size == 0 and not self._has_no_say:
            raise invalid("allgatherv cannot count rows that hold nothing; only the first axis may have length 0")
        if self._is_typed:
            self.view.shape = str(self._row_shape)

    def gather(self, native: _core.Communicator, label: str, timeout: float | None) -> list[int]:
        """Returns each rank's number of rows."""
        sizes = native.allgatherv(self.view, self._row_size, self._has_no_say, self._allocate, label, timeout)
        if self.whole is None:
            self._allocate(0, "", "")
        for rank, size in enumerate(sizes):
            # The library checks this, except against rows that an empty part has taken over.
            if size and (self._row_size == 0 or size % self._row_size):
                cause = (
                    f"rank {rank} gave allgatherv {size} bytes, which is no whole number of rows of {self._row_size}"
                )
                native.abort(cause)
                raise Error("mismatch", cause, rank=rank, other_rank=native.rank)
        return [size and size // self._row_size for size in sizes]

    def _allocate(self, total: int, others_type: str, others_shape: str) -> _core.View:
        type_name = None if others_type in ("", self.view.type) else others_type
        if type_name is not None or others_shape:
            self._adopt(type_name, others_shape, total)
        rows = total and -(-total // max(1, self._row_size))
        self.whole = self._mine.framework.empty(self._mine.data, (rows, *self._row_shape), type_name)
        return self._mine.framework.view(self.whole)

    def _adopt(self, type_name: str | None, shape: str, total: int) -> None:
        try:
            if len(shape) > _LONGEST_SHAPE_TEXT:
                raise ValueError("they have too many axes")
            self._row_shape = tuple(map(int, re.findall(r"\d+", shape)))
            self._row_size = self._size_of_row(type_name)
            if total and not 0 < self._row_size <= total:
                raise ValueError(f"one has {self._row_size} bytes, and all together {total}")
        except Exception as exception:
            others = f"{(type_name or self.view.type)[:200]!r} and shape {shape[:200]!r}"
            cause = f"{name_of(self._mine.data)} is empty, and cannot take the others' rows of type {others}"
            raise Error("mismatch", f"{cause}: {describe(exception)[:200]}") from exception

    def _size_of_row(self, type_name: str | None) -> int:
        return math.prod(self._row_shape) * self._mine.framework.item_size(self._mine.data, type_name)
