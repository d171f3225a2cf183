"""Element types as the text that ranks compare. Text that comes from another rank is untrusted."""

import json
import re
from typing import Any

TYPECODES = {
    "int8": "b",
    "int16": "h",
    "int32": "i",
    "int64": "q",
    "uint8": "B",
    "uint16": "H",
    "uint32": "I",
    "uint64": "Q",
    "float32": "f",
    "float64": "d",
}
# NumPy names these by their size, which differs between processors.
_NAMES_BY_CHARACTER = {"g": "long_double", "G": "clongdouble"}


def standard_name(text: str) -> str:
    """`text`, if the array API standard has a type of that name."""
    if text not in (*TYPECODES, "bool", "complex64", "complex128"):
        raise ValueError("it is no type of the array API standard")
    return text


def to_text(dtype: Any) -> str:
    """For a NumPy type. A number's is the name that the other languages use, and a record's is JSON."""
    described = _described(dtype)
    return described if isinstance(described, str) else json.dumps(described)


def from_text(text: str) -> Any:
    dtype = _made(json.loads(text) if text.startswith("{") else text)
    if dtype.hasobject or dtype != dtype.newbyteorder("=") or to_text(dtype) != text:
        raise ValueError("it is no type of plain values")
    return dtype


def in_native_order(dtype: Any) -> Any:
    """NumPy's shared object for the type where it has one, since a pickle shows which arrays share theirs."""
    if dtype.kind in "biufc":
        return dtype if dtype.isbuiltin else type(dtype)()
    return dtype.newbyteorder("=")


def has_gaps(dtype: Any) -> bool:
    if dtype.names is None:
        return False
    fields = [dtype[name] for name in dtype.names]
    return sum(field.itemsize for field in fields) != dtype.itemsize or any(has_gaps(field.base) for field in fields)


def _described(dtype: Any) -> object:
    if dtype.subdtype is not None:
        return [_described(dtype.base), dtype.shape]
    if dtype.names is None:
        return _NAMES_BY_CHARACTER.get(dtype.char, str(dtype))
    return {
        "names": dtype.names,
        "formats": [_described(dtype[name]) for name in dtype.names],
        "offsets": [dtype.fields[name][1] for name in dtype.names],
        "itemsize": dtype.itemsize,
    }


def _made(described: Any) -> Any:
    import numpy  # The caller has a NumPy or a CuPy array.

    if isinstance(described, list):
        return numpy.dtype((_made(described[0]), tuple(described[1])))
    if isinstance(described, dict):
        fields = {key: described[key] for key in ("names", "offsets", "itemsize")}
        return numpy.dtype({**fields, "formats": list(map(_made, described["formats"]))})  # type: ignore[call-overload]
    if not re.fullmatch(r"[<>|]?\w{1,32}(\[\w{1,32}\])?", described):  # NumPy would parse more, as Python source.
        raise ValueError("it is no type's name")
    return numpy.dtype("longdouble" if described == "long_double" else described)
