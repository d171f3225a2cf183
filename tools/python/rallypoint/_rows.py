"""Arrays as rows along their first axis, for the calls that move blocks."""

import math
import operator
import re
from collections.abc import Iterable
from typing import Any

from rallypoint import _core
from rallypoint._arrays import Shape, framework_of, name_of
from rallypoint._error import Error, describe, invalid
from rallypoint._operands import Operand

_LONGEST_SHAPE_TEXT = 2000


def squeezed(shape: Shape) -> Shape:
    return tuple(length for length in shape if length != 1)


def expect_one_type(call: str, source: Operand, output: Operand) -> None:
    given, wanted = source.view.type, output.view.type
    if given and wanted and given != wanted:
        raise invalid(f"the input of {call} is {given}, and its output {wanted}; they must have the same type")


class Rows(Operand):
    """One rank's array in a call whose name ends in v."""

    def __init__(self, call: str, data: Any, *, written: bool = False) -> None:
        super().__init__(data, written=written)
        self._call = call
        shape = self.framework.shape(data)
        self.length, self.row_shape = shape[0] if shape else 1, shape[1:]
        self.row_size = self.length and self.view.size // self.length
        if self.length and not self.row_size:
            raise invalid(f"{call} cannot count rows that hold nothing; only the first axis may have length 0")

    @property
    def has_say(self) -> bool:
        return self.length != 0 and self.view.type != ""

    def layout(self, row_size: int | None = None) -> tuple[str, str, int]:
        return self.view.type, str(self.row_shape) if self.view.type else "", row_size or self.row_size

    def sizes(self, counts: Iterable[int] | None, ranks: int, name: str = "counts") -> list[int]:
        """The bytes of blocks with these numbers of rows."""
        try:
            rows = [operator.index(count) for count in counts]  # type: ignore[union-attr]
        except TypeError as error:
            raise invalid(f"the {name} of {self._call} must be a list of integers: {error}") from None
        if len(rows) != ranks:
            raise invalid(f"{self._call} got {len(rows)} {name}; expected {ranks}, one for each rank")
        if min(rows) < 0:
            raise invalid(f"the {name} of {self._call} cannot be negative")
        if sum(rows) != self.length:
            raise invalid(f"the {name} of {self._call} add up to {sum(rows)}, but the array has {self.length} rows")
        return [count * self.row_size for count in rows]

    def layout_beside(self, source: "Rows | None") -> tuple[str, str, int]:
        """What a rank states for this output and its input together."""
        speaking = [rows for rows in (self, source) if rows is not None and rows.has_say]
        if len(speaking) == 2:
            expect_one_type(self._call, speaking[1], self)
            if squeezed(self.row_shape) != squeezed(speaking[1].row_shape):
                shapes = f"shape {speaking[1].row_shape}, and those of its output {self.row_shape}"
                raise invalid(f"the rows of {self._call}'s input have {shapes}; they must have the same")
        return speaking[0].layout() if speaking else ("", "", 1)


class Joined:
    """The array that a call makes for the rows that it receives. It is of the same kind as `like`.

    With `takes_over`, the rank states nothing, and the array gets the others' type and row shape. With no `like`, it is
    then NumPy's.
    """

    is_on_device = writes_back = False

    def __init__(self, call: str, like: Rows | None, *, takes_over: bool) -> None:
        self.array: Any = None
        self._call = call
        self._like: Any = b"" if like is None else like.data
        self._type, self._row_shape = ("", ()) if like is None else (like.view.type, like.row_shape)
        self._framework = framework_of(self._like)
        self._row_size = self._size_of_row(None)
        self._failure: Exception | None = None
        self._prefers_numpy = like is None
        self._asks = like is None or (takes_over and self._type != "")
        self._layout = ("", "", self._row_size) if like is None or self._asks else like.layout(self._row_size)

    def values(self) -> tuple[object, ...]:
        """The native call's last arguments before its options."""
        return self._layout, self._asks, self._allocate

    def commit(self) -> None:
        if self.array is None:
            self._allocate(0, "", "")

    def explain(self, error: Error) -> None:
        if self._failure is not None and self._failure is not error:
            raise self._failure from None

    def lengths(self, native: _core.Communicator, sizes: list[int], first_sender: int = 0) -> list[int]:
        """Each sender's number of rows."""
        for sender, size in enumerate(sizes, first_sender):
            # The library checks this, except against rows that an empty part has taken over.
            if size and (self._row_size == 0 or size % self._row_size):
                rank = native.world_rank(sender)
                cause = (
                    f"rank {rank} gave {self._call} {size} bytes, which is no whole number of rows of {self._row_size}"
                )
                native.abort(cause)
                raise Error("mismatch", cause, rank=rank, other_rank=native.world_rank(native.rank))
        return [size and size // self._row_size for size in sizes]

    def _allocate(self, total: int, others_type: str, others_shape: str) -> _core.View:
        try:
            type_name = None if others_type in ("", self._type) else others_type
            if type_name is not None or (others_shape and self._type):
                self._adopt(type_name, others_shape, total)
            rows = total and -(-total // max(1, self._row_size))
            self.array = self._framework.empty(self._like, (rows, *self._row_shape), type_name)
            return self._framework.view(self.array)
        except Exception as exception:
            self._failure = exception  # From a request, the library would pass on only its text.
            raise

    def _adopt(self, type_name: str | None, shape: str, total: int) -> None:
        try:
            if self._prefers_numpy:
                import numpy

                self._like = numpy.empty(0)
                self._framework = framework_of(self._like)
            if len(shape) > _LONGEST_SHAPE_TEXT:
                raise ValueError("they have too many axes")
            self._row_shape = tuple(map(int, re.findall(r"\d+", shape)))
            self._row_size = self._size_of_row(type_name)
            if total and not 0 < self._row_size <= total:
                raise ValueError(f"one has {self._row_size} bytes, and all together {total}")
        except Exception as exception:
            others = f"{(type_name or self._type)[:200]!r} and shape {shape[:200]!r}"
            cause = f"{name_of(self._like)} is empty, and cannot take the others' rows of type {others}"
            raise Error("mismatch", f"{cause}: {describe(exception)[:200]}") from exception

    def _size_of_row(self, type_name: str | None) -> int:
        return math.prod(self._row_shape) * self._framework.item_size(self._like, type_name)
