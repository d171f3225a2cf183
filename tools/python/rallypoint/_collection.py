"""A list, a tuple or a dict of arrays and numbers, on its way into one call."""

import enum
import itertools
import numbers
from collections.abc import Callable, Mapping, MutableMapping
from typing import Any

from rallypoint import _scalars
from rallypoint._cells import Cell
from rallypoint._core import View
from rallypoint._error import Error, encodable, invalid
from rallypoint._operands import Operand

# A mismatch shows about this many bytes of each side's type.
_STATED_KEY_BYTES = 160
_MOST_SHOWN_KEY_LETTERS = 20_000


def is_collection(data: object) -> bool:
    return isinstance(data, (list, tuple, Mapping))


class Collection:
    """Lists and dicts take their new numbers in place, and what cannot be changed gives a new `result`."""

    def __init__(
        self, data: Any, make_cell: Callable[[Any], Cell], *, written: bool = True, op: str | None = None
    ) -> None:
        self.result = self._data = data
        self.views: list[View] = []
        self._arrays: list[Operand] = []
        self._cells: dict[Any, Cell] = {}
        self._written = written
        self._unstated_keys = ""
        self.type = ""
        for key in range(len(data)) if isinstance(data, (list, tuple)) else self._state_keys():
            item = data[key]
            try:
                if _scalars.is_number(item):
                    self._cells[key] = cell = make_cell(item)
                    self.views += cell.views
                else:
                    self._arrays.append(array := Operand(item, written=written, op=op))
                    self.views.append(array.view)
            except Error as error:
                raise Error(error.code, f"item {key!r}: {error}") from error.__cause__
        if len(self._arrays) > 1:
            self._expect_disjoint()

    def _state_keys(self) -> list[Any]:
        """Returns them in an order that is the same on all ranks."""
        by_text = {_text_of(key): key for key in self._data}
        if len(by_text) < len(self._data):
            raise invalid("two of the dict's keys look alike, so ranks could not match them; use text or integers")
        texts = sorted(by_text)
        listed = encodable(", ".join(texts))
        if len(encoded := listed.encode()) > _STATED_KEY_BYTES:
            import hashlib  # It is slow to import.

            self._unstated_keys = listed
            listed = f"({len(texts)}, with digest {hashlib.sha256(encoded).hexdigest()[:16]})"
        self.type = f"dict with keys {listed}" if texts else "dict with no keys"
        return [by_text[text] for text in texts]

    def _expect_disjoint(self) -> None:
        spans = sorted((array.view.address, array.view.size) for array in self._arrays if array.view.size)
        overlap = any(start + size > following for (start, size), (following, _) in itertools.pairwise(spans))
        if overlap or len({id(array.data) for array in self._arrays}) < len(self._arrays):
            raise invalid("two of the arrays share memory, which would be written twice; list each only once")

    @property
    def is_on_device(self) -> bool:
        return bool(self.views) and self.views[0].is_on_device

    @property
    def writes_back(self) -> bool:
        return self._written and (bool(self._cells) or any(array.writes_back for array in self._arrays))

    def commit(self) -> None:
        for array in self._arrays:
            array.commit()
        if not (self._written and self._cells):
            return
        data, results = self._data, {key: cell.read(None) for key, cell in self._cells.items()}
        if isinstance(data, (list, MutableMapping)):
            for key, number in results.items():
                data[key] = number
        elif isinstance(data, tuple):
            self.result = getattr(data, "_make", tuple)(results.get(*each) for each in enumerate(data))
        else:
            self.result = {**data, **results}

    def explain(self, error: Error) -> None:
        if self._unstated_keys and error.code == "mismatch":
            rest = " ..." if len(self._unstated_keys) > _MOST_SHOWN_KEY_LETTERS else ""
            error.args = (f"{error}\nThis rank's keys are {self._unstated_keys[:_MOST_SHOWN_KEY_LETTERS]}{rest}",)


def _text_of(key: object) -> str:
    """Equal keys give the same text in every process."""
    if isinstance(key, str):
        return str.__repr__(key)
    if isinstance(key, numbers.Integral) or (isinstance(key, float) and key.is_integer()):
        return str(int(key))
    if isinstance(key, float):
        return float.__repr__(key)
    if isinstance(key, bytes):
        return bytes.__repr__(key)
    if isinstance(key, tuple):
        return f"({', '.join(map(_text_of, key))})"
    if key is None or isinstance(key, enum.Enum):
        return str(key)
    raise invalid(f"a key of type {type(key).__name__!r} cannot be matched across ranks; use text or integers")
