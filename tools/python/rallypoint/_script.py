"""In a worker of `rallypoint.run`, makes `__main__` stand for the caller's script, without running that."""

import builtins
import functools
import importlib.machinery
import io
import linecache
import pickle
import sys
import threading
import types
from collections.abc import Callable, Mapping
from typing import Any

from rallypoint._channel import Channel

_lock = threading.RLock()
_being_fetched: set[str] = set()
_received: set[str] = set()


class _Spec(importlib.machinery.ModuleSpec):
    """By its name, the children that `multiprocessing` spawns run that module where they would run the script."""

    @property
    def parent(self) -> Any:
        return names().get("__package__")


def install() -> None:
    main = types.ModuleType("__main__")
    vars(main).update(__spec__=_Spec("rallypoint._spawned", None), __getattr__=fetch)
    sys.modules["__main__"] = main


def names() -> dict[str, Any]:
    return vars(sys.modules["__main__"])


def new_function(code: types.CodeType, global_names: dict[str, Any]) -> object:
    global_names.setdefault("__builtins__", vars(builtins))
    return types.FunctionType(code, global_names)


def fill_function(function: types.FunctionType, state: tuple[dict[str, Any], dict[str, Any]]) -> None:
    """`state` is as cloudpickle gathers it, for a function without a closure."""
    attributes, slots = state
    vars(function).update(attributes)
    function.__globals__.update(slots["__globals__"])
    for name, value in slots.items():
        if name.startswith("__") and name not in ("__globals__", "__closure__"):
            setattr(function, name, value)


def cached(function: Callable[..., object], parameters: Mapping[str, Any]) -> object:
    return functools.lru_cache(**parameters)(function)


def unpack(parcel: bytes) -> Any:
    """Adds the names and source lines that came with the value. Names that this process has stay as they are."""
    kept = {name: value for name, value in names().copy().items() if name != "__package__" or value is not None}
    unpickler = pickle.Unpickler(io.BytesIO(parcel))
    try:
        value = unpickler.load()
        defined, sources = unpickler.load()
        names().update(defined)
    finally:
        names().update(kept)
    _received.update(defined)
    for file, lines in sources.items():
        if lines:  # Without a time, the entry is never checked against a file.
            linecache.cache[file] = (sum(map(len, lines)), None, lines, file)
    return value


def fetch(name: str) -> Any:
    """Asks the caller for a name that the function does not mention, such as a class in a pickle that it loads."""
    missing = f"module '__main__' has no attribute '{name}'"
    with _lock:
        if name in names():
            return names()[name]
        if name.startswith("__") or name in _being_fetched:
            raise AttributeError(missing)
        _being_fetched.add(name)
        try:
            channel = Channel.to_caller()
            with channel.socket:
                channel.send(("name", name, _received))
                answer = channel.receive()
            if isinstance(answer, str):
                raise AttributeError(f"{missing}, and the caller of rallypoint.run cannot send it: {answer}")
            return names().setdefault(name, unpack(answer))
        finally:
            _being_fetched.remove(name)
