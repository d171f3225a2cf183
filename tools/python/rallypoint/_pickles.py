"""How Python objects travel between ranks."""

import io
import pickle
from typing import Any

from rallypoint._error import invalid


def to_pickle(value: object) -> bytes:
    import cloudpickle  # Most workers never need it, and it would double the time of `import rallypoint`.

    return bytes(cloudpickle.dumps(value))


def from_pickle(pickled: bytes | bytearray | memoryview, plain_only: bool) -> Any:
    return _PlainUnpickler(io.BytesIO(pickled)).load() if plain_only else pickle.loads(pickled)


class _PlainUnpickler(pickle.Unpickler):
    """A pickle can run code only by naming a class or a function."""

    def find_class(self, module: str, name: str) -> type:
        if (module, name) == ("builtins", "complex"):
            return complex
        raise invalid(
            f"a party sent an object that needs {f'{module}.{name}'!r}, which could run code here; in federated mode, "
            "send plain data (numbers, text, bytes, and containers of them), or arrays by the array collectives"
        )
