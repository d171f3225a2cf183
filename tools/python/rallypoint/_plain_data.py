"""How Python objects travel between federated parties, which do not trust each other: as MessagePack.

It has no references and runs no code, so what a value costs is bounded by its length. A type that it lacks travels as
an array whose first item is an extension with no data, so that the unpacker's own limit on depth covers it.
"""

import collections
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from rallypoint._error import Error, describe, invalid

_BIG_INTEGER = 0
_MARKED: dict[int, type] = {1: tuple, 2: set, 3: frozenset, 4: complex}
_CODES = {kind: code for code, kind in _MARKED.items()}
_TEXT_ERRORS = "surrogatepass"
_MOST_EQUAL_HASHES = 1024


def encode(value: object) -> bytes:
    import msgpack  # Only federated parties need it.

    def spell_out(item: Any) -> object:
        if type(item) is int:
            return msgpack.ExtType(_BIG_INTEGER, item.to_bytes(item.bit_length() // 8 + 1, "big", signed=True))
        if type(item) not in _CODES:
            raise invalid(
                f"{type(item).__name__!r} is not plain data; in federated mode, send Python's own numbers, text, bytes "
                "and containers of them, or arrays by the array collectives"
            )
        parts = (item.real, item.imag) if type(item) is complex else item
        return [msgpack.ExtType(_CODES[type(item)], b""), *parts]

    try:
        return bytes(msgpack.packb(value, default=spell_out, strict_types=True, unicode_errors=_TEXT_ERRORS))
    except (ValueError, RecursionError) as error:
        raise invalid(f"the value is too large, too deep or holds itself: {describe(error)}") from error


def decode(data: bytes | bytearray | memoryview, sender: int) -> Any:
    import msgpack

    try:
        # Unpacking makes room for as many items as an array claims. Skipping does not, and shows that they exist.
        checker = msgpack.Unpacker(max_buffer_size=max(1, len(data)))
        checker.feed(data)
        checker.skip()
        builder = _Builder()
        value = msgpack.unpackb(
            data,
            ext_hook=builder.extension,
            list_hook=builder.array,
            object_pairs_hook=_dictionary,
            strict_map_key=False,
            timestamp=1,
            unicode_errors=_TEXT_ERRORS,
        )
        if builder.unused_marks:
            raise ValueError("a type's mark is out of place")
        return value
    except (msgpack.UnpackException, ValueError, TypeError, OverflowError, RecursionError) as error:
        cause = f"rank {sender} sent an object that is not valid plain data ({describe(error)[:200]})"
        raise Error("invalid_argument", cause, rank=sender) from error


class _Mark(NamedTuple):
    make: Callable[..., object]


class _Builder:
    def __init__(self) -> None:
        self.unused_marks = 0

    def extension(self, code: int, data: bytes) -> object:
        if code == _BIG_INTEGER:
            return int.from_bytes(data, "big", signed=True)
        if code not in _MARKED or data:
            raise ValueError(f"extension {code} is unknown")
        self.unused_marks += 1
        return _Mark(_MARKED[code])

    def array(self, items: list[Any]) -> object:
        if not items or type(items[0]) is not _Mark:
            return items
        self.unused_marks -= 1
        make, parts = items[0].make, items[1:]
        if make in (set, frozenset):
            _expect_varied_hashes(parts)
        return complex(*parts) if make is complex else make(parts)


def _dictionary(pairs: list[tuple[object, object]]) -> dict[object, object]:
    _expect_varied_hashes(key for key, _ in pairs)
    return dict(pairs)


def _expect_varied_hashes(keys: Iterable[object]) -> None:
    """Numbers hash predictably, and keys that all collide take quadratic time to insert."""
    if max(collections.Counter(map(hash, keys)).values(), default=0) > _MOST_EQUAL_HASHES:
        raise ValueError(f"more than {_MOST_EQUAL_HASHES} keys have the same hash")
