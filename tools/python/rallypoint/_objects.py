"""The collectives on Python objects."""

import itertools
import mmap
import pickle
from typing import Any

from rallypoint import _core, _plain_data
from rallypoint._error import invalid
from rallypoint._pickles import to_pickle

# The type sets these calls apart from those on arrays, and a default label from those on bytes, which state no type.
_TYPE = "Python objects"
_SIZE_BYTES = 8


def broadcast(native: _core.Communicator, value: object, root: int, label: str, timeout: float | None) -> Any:
    label = label or "broadcast_object"
    sends = root == native.rank
    if native.is_federated:
        if not 0 <= root < native.world_size:
            raise invalid(f"root is {root}; expected a rank from 0 to {native.world_size - 1}")
        # A broadcast would need room for whatever size the root claims, before it has sent anything.
        encoded = _plain_data.encode(value) if sends else b""
        return _plain_data.decode(_gather(native, encoded, f"{_TYPE} from rank {root}", label, timeout)[root], root)
    pickled = to_pickle(value) if sends else b""
    size = bytearray(len(pickled).to_bytes(_SIZE_BYTES, "little"))
    native.broadcast(_view(size, _TYPE), root, label, timeout)
    received = pickled if sends else bytearray(int.from_bytes(size, "little"))
    native.broadcast(_view(received, _TYPE), root, label, timeout)
    # The root's own value may share objects with the rest of its state, which would then pickle unlike the others'.
    return pickle.loads(received)


def allgather(native: _core.Communicator, value: object, label: str, timeout: float | None) -> list[Any]:
    encoded = _plain_data.encode(value) if native.is_federated else to_pickle(value)
    parts = _gather(native, encoded, _TYPE, label or "allgather_object", timeout)
    if native.is_federated:
        return [_plain_data.decode(part, rank) for rank, part in enumerate(parts)]
    return list(map(pickle.loads, parts))


def _gather(native: _core.Communicator, mine: bytes, kind: str, label: str, timeout: float | None) -> list[memoryview]:
    whole = memoryview(bytearray())

    def allocate(total: int, _type: str, _shape: str) -> _core.View:
        nonlocal whole
        # A size may be only another party's claim, so memory is taken as the bytes arrive.
        is_claim = native.is_federated and total > 0
        whole = memoryview(mmap.mmap(-1, total, mmap.MAP_PRIVATE) if is_claim else bytearray(total))
        return _core.View(whole)

    sizes = native.allgatherv(_view(mine, kind), 1, False, allocate, label, timeout)
    bounds = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [whole[start:end] for start, end in bounds]


def _view(data: bytes | bytearray, kind: str) -> _core.View:
    view = _core.View(data)
    view.type = kind
    return view
