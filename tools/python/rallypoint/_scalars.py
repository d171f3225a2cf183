"""`allreduce` of one number.

An int travels as one int64 and a float as one float64, so they mix with other languages' ranks. A rank whose integer
is too large to add safely that way sends a value that every rank recognises in the result, and all take a second step.
The numbers are reduced and never gathered, since a federated party must learn only the result.
"""

import array
import math
import sys
from collections.abc import Callable
from typing import Any

from rallypoint._error import invalid

# `reduce(array, op, stated_type=None, label=...)`, which returns the array. None states its own type.
Reduce = Callable[..., Any]

_INT64 = range(-(2**63), 2**63)
_EXACT_IN_FLOAT = 2**53
# A float64 holds the sum of 2**21 such halves of an integer exactly.
HALF = 2**32
# Not a NaN or an infinity, which a diverging loss gives every day.
_FLOAT_ALARM = 1.234567e300
# The element type that a rank states with its alarm. Only a rank that states _ANY accepts it, and others get an error.
_LARGE = "a large Python integer"
_ANY = "*"


def is_number(data: object) -> bool:
    return isinstance(data, (int, float, getattr(sys.modules.get("numpy"), "generic", ())))


def is_integer(number: Any) -> bool:
    """It also refuses one that is too large to travel."""
    if hasattr(number, "dtype"):
        return number.dtype.kind in "biu"
    if isinstance(number, int) and int(number) not in _INT64:
        raise invalid("the integer does not fit in 64 bits with a sign; pass a float, or use allgather_object")
    return isinstance(number, int)


def is_large(integer: int, op: str, ranks: int) -> bool:
    """Whether its sum or mean needs the second step."""
    return abs(integer) > (_largest_small(ranks) if op == "sum" else _EXACT_IN_FLOAT // ranks)


def as_array(number: Any) -> Any:
    if hasattr(number, "dtype"):
        return sys.modules["numpy"].array([number])
    return array.array("q" if isinstance(number, int) else "d", [number])


def allreduce(number: Any, op: str, ranks: int, reduce: Reduce) -> Any:
    integral = is_integer(number)
    if op == "sum" and integral:
        return integer_like(number, _sum(int(number), ranks, reduce))
    if op == "mean" and (integral or isinstance(number, float)):
        return float_like(number, _mean(int(number) if integral else number, ranks, reduce))
    result = reduce(as_array(number), op)[0]
    return bool(result) if isinstance(number, bool) else result


def _largest_small(ranks: int) -> int:
    # One alarm outweighs all the small numbers, and one from every rank does not overflow.
    return _INT64[-1] // ranks // (2 * ranks + 1)


def _sum(mine: int, ranks: int, reduce: Reduce) -> int:
    small = _largest_small(ranks)
    sent, stated_type = (_INT64[-1] // ranks, _LARGE) if abs(mine) > small else (mine, _ANY)
    total: int = reduce(array.array("q", [sent]), "sum", stated_type)[0]
    return total if total <= ranks * small else _sum_by_halves(mine, reduce)[0]


def _mean(mine: float, ranks: int, reduce: Reduce) -> float:
    sent, stated_type = (
        (_FLOAT_ALARM, _LARGE) if isinstance(mine, int) and is_large(mine, "mean", ranks) else (mine, _ANY)
    )
    mean: float = reduce(array.array("d", [sent]), "mean", stated_type)[0]
    if not math.isfinite(mean) or mean < _FLOAT_ALARM / (2 * ranks):
        return mean
    integers, floats = _sum_by_halves(mine, reduce)
    return (integers + floats if floats else integers) / ranks


def _sum_by_halves(mine: float, reduce: Reduce) -> tuple[int, float]:
    """The sum of the ranks' integers, and that of their floats."""
    parts = (*divmod(mine, HALF), 0) if isinstance(mine, int) else (0, 0, mine)
    # A rank that did not give a Python number takes no such step, and must not have its next call taken for it.
    high, low, floats = reduce(array.array("d", parts), "sum", None, "second step for a large integer")
    return int(high) * HALF + int(low), floats


def integer_like(given: Any, total: int) -> Any:
    """NumPy's, if `given` is and `total` fits its type."""
    if not hasattr(given, "dtype"):
        return total
    numpy = sys.modules["numpy"]
    kind = numpy.int64 if given.dtype.kind == "b" else type(given)
    limits = numpy.iinfo(kind)
    return kind(total) if limits.min <= total <= limits.max else total


def float_like(given: Any, mean: float) -> Any:
    return sys.modules["numpy"].float64(mean) if hasattr(given, "dtype") else mean
