"""Packs what the workers need of the caller's script, which they never run. `_script` unpacks it."""

import functools
import io
import linecache
import marshal
import sys
import types
from collections.abc import Callable, Collection, Sequence
from typing import Any

import cloudpickle

from rallypoint import _script
from rallypoint._channel import Order
from rallypoint._error import describe

_CACHED_FUNCTION = type(functools.cache(abs))


class _Globals:
    """Stands for the script's global names, and arrives as those of the worker's `__main__`."""

    def __reduce__(self) -> tuple[object, ...]:
        return _script.names, ()


class _Packer(cloudpickle.CloudPickler):  # type: ignore[misc]
    """Makes one parcel. Of the script's functions and classes, those that are `known` there go by name."""

    def __init__(self, known: Collection[str] = ()) -> None:
        self._parcel = io.BytesIO()
        super().__init__(self._parcel)
        self._known = known
        self._names = _script.names()
        self._files: set[str] = set()
        self.defined: dict[str, object] = {}
        self.globals_ref[id(self._names)] = _Globals()

    def pack(self, value: object) -> bytes:
        self.dump(value)
        attributes = {name: self._names[name] for name in ("__file__", "__package__") if name in self._names}
        self.dump((self.defined | attributes, {file: linecache.getlines(file) for file in self._files}))
        return self._parcel.getvalue()

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind is types.CodeType:  # cloudpickle may leave out the file's name.
            self._files.add(value.co_filename)
            return marshal.loads, (marshal.dumps(value),)
        if (kind in (types.FunctionType, _CACHED_FUNCTION) or issubclass(kind, type)) and self._is_the_scripts(value):
            if value.__qualname__ in self._known:
                return NotImplemented
            self.defined[value.__qualname__] = value
            if kind is _CACHED_FUNCTION:  # It would go by name.
                return _script.cached, (value.__wrapped__, value.cache_parameters())
        reduction = super().reducer_override(value)
        if kind is types.FunctionType and reduction is not NotImplemented and value.__closure__ is None:
            # The same state, but the worker need not import cloudpickle, which is a quarter of its time to start.
            _, (code, names, *_), state, *_ = reduction
            return _script.new_function, (code, names), state, None, None, _script.fill_function
        return reduction

    def _is_the_scripts(self, value: Any) -> bool:
        name = getattr(value, "__qualname__", "")
        return getattr(value, "__module__", None) == "__main__" and self._names.get(name) is value


def make_orders(
    fn: Callable[..., object], args: Sequence[object], shares: Sequence[object], settings: dict[str, object]
) -> list[Order]:
    packer = _Packer()
    work = packer.pack((fn, tuple(args)))
    return [Order(list(sys.argv), work, _Packer(packer.defined).pack(share), settings) for share in shares]


def pack_name(name: str, known: Collection[str]) -> bytes | str:
    """A parcel with the value of one of the script's names, or else why there is none."""
    try:
        return _Packer(known).pack(getattr(sys.modules["__main__"], name))
    except Exception as exception:
        return describe(exception)
