"""Numbers as a few elements that travel in one step, which is all that a list or a request has.

An integer is spread over elements that cannot overflow, so its result is exact, or an error.
"""

import array
import math
import re
import struct
from collections.abc import Callable
from typing import Any, NamedTuple

from rallypoint import _scalars
from rallypoint._core import View
from rallypoint._error import invalid
from rallypoint._operands import Operand

_WORD = 2**64
# A float64 product of 2**20 factors is then off by less than a quarter of a word.
_PRODUCT_BITS = 90
_NAME_BYTES, _VALUE_BYTES = 8, 32


class Cell(NamedTuple):
    views: list[View]
    # Gives the number, once the call has succeeded. It ignores its argument.
    read: Callable[[object], Any]


def for_reducing(number: Any, op: str, ranks: int) -> Cell:
    is_integer = _scalars.is_integer(number)
    if op == "sum" and is_integer:
        halves = array.array("q", divmod(int(number), _scalars.HALF))
        views = [_typed(halves, "Python int")]
        return Cell(views, lambda _: _scalars.integer_like(number, halves[0] * _scalars.HALF + halves[1]))
    if op == "product" and is_integer:
        return _for_product(number)
    if op == "mean" and (is_integer or isinstance(number, float)):
        return _for_mean(number, is_integer, ranks)
    values = _scalars.as_array(number)
    return Cell([Operand(values, op=op).view], lambda _: bool(values[0]) if isinstance(number, bool) else values[0])


def for_reducing_alone(number: Any, op: str, ranks: int) -> Cell:
    """Matches the first step of the blocking `allreduce`, which other ranks may be making."""
    is_integer = _scalars.is_integer(number)
    if is_integer and op in ("sum", "mean") and _scalars.is_large(int(number), op, ranks):
        raise invalid(f"the integer is too large for a request of its own; put it in a list, as [{number}]")
    if op == "sum" and is_integer:
        total = array.array("q", [int(number)])
        return Cell([View(total)], lambda _: _scalars.integer_like(number, total[0]))
    if op == "mean" and (is_integer or isinstance(number, float)):
        mean = array.array("d", [float(number)])
        return Cell([View(mean)], lambda _: _scalars.float_like(number, mean[0]))
    return for_reducing(number, op, ranks)


def _for_mean(number: Any, is_integer: bool, ranks: int) -> Cell:
    parts = array.array("d", (*divmod(int(number), _scalars.HALF), 0) if is_integer else (0, 0, number))

    def read(_: object) -> Any:
        # Each half's sum is far below 2**53, so rounding undoes the division.
        integers = round(parts[0] * ranks) * _scalars.HALF + round(parts[1] * ranks)
        return _scalars.float_like(number, integers / ranks + parts[2])

    return Cell([_typed(parts, "Python number")], read)


def _for_product(number: Any) -> Cell:
    """The product that wraps gives the low word, and that of the floats says how often it has wrapped."""
    low, estimate = array.array("Q", [int(number) % _WORD]), array.array("d", [float(number)])

    def read(_: object) -> Any:
        if math.isnan(estimate[0]):  # Zero times infinity.
            return _scalars.integer_like(number, 0)
        if abs(estimate[0]) > 2**_PRODUCT_BITS:
            raise invalid(f"the integers' product is above 2**{_PRODUCT_BITS}; pass floats, or use allgather_object")
        wraps = (int(estimate[0]) - low[0] + _WORD // 2) // _WORD
        return _scalars.integer_like(number, wraps * _WORD + low[0])

    return Cell([_typed(low, "Python int"), _typed(estimate, "its estimate")], read)


def for_broadcasting(number: Any) -> Cell:
    """The name of its type and its bytes, in the same room for every type, so that any number can hold the place."""
    if hasattr(number, "dtype"):
        if number.dtype.kind not in "biufc":
            raise invalid(f"this {type(number).__name__} is not a number; put it in an array")
        name, value = number.dtype.str, number.tobytes()
    elif isinstance(number, float):
        name, value = "float", struct.pack("<d", number)
    elif number.bit_length() < 8 * _VALUE_BYTES:
        name, value = (
            "bool" if isinstance(number, bool) else "int",
            number.to_bytes(_VALUE_BYTES, "little", signed=True),
        )
    else:
        raise invalid(f"the integer does not fit in {8 * _VALUE_BYTES} bits with a sign; use broadcast_object")
    cell = bytearray(name.encode().ljust(_NAME_BYTES) + value.ljust(_VALUE_BYTES, b"\0"))
    return Cell([_typed(cell, "bytes of a Python number")], lambda _: _broadcast_number(cell))


def _broadcast_number(cell: bytearray) -> Any:
    name, value = cell[:_NAME_BYTES].decode(errors="replace").rstrip(), cell[_NAME_BYTES:]
    if name == "float":
        return struct.unpack_from("<d", value)[0]
    if name in ("bool", "int"):
        integer = int.from_bytes(value, "little", signed=True)
        return bool(integer) if name == "bool" else integer
    if not re.fullmatch(r"[<>|](b1|[iu][1248]|f(2|4|8|16)|c(8|16|32))", name):
        raise invalid(f"the root sent a number of the unknown type {name!r}")
    import numpy  # The root's number is NumPy's.

    return numpy.frombuffer(value, name, 1)[0]


def _typed(values: object, name: str) -> View:
    view = View(values)
    view.type = name
    return view
