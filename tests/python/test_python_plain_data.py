"""What passes between federated parties as objects."""

import concurrent.futures
import random
import struct
import tracemalloc

import msgpack
import numpy as np
import pytest

import rallypoint as rp
from rallypoint import _core, _plain_data
from support import DEADLINE

VALUE = {
    "tuple": (1, (), [(2.5, None)]),
    (1, "key"): {frozenset({b"\xff", -0.0}), 3},
    7: [1 - 2j, 2**64, -(2**200), True, "é\udcff", set()],
}


def federation(fn):
    def work(rank):
        with rp.join(**tracker.worker_args(), federated_rank=rank, timeout=DEADLINE) as comm:
            return fn(comm)

    with (
        concurrent.futures.ThreadPoolExecutor(2) as pool,
        rp.Tracker(2, protocol="federated", plaintext=True, host="127.0.0.1") as tracker,
    ):
        return list(pool.map(work, range(2)))


def same(one, other):
    if isinstance(one, dict):
        return type(other) is dict and same(list(one.items()), list(other.items()))
    if isinstance(one, list | tuple):
        return type(one) is type(other) and len(one) == len(other) and all(map(same, one, other))
    return type(one) is type(other) and one == other


def test_values_keep_their_types():
    def work(comm):
        assert same(comm.allgather_object(VALUE), [VALUE, VALUE])
        assert same(comm.broadcast_object(VALUE if comm.rank else None, root=1), VALUE)
        with pytest.raises(rp.Error, match="'ndarray' is not plain data"):
            comm.allgather_object([np.ones(1)])
        return comm.allgather(np.float32(comm.rank)), comm.allreduce(2**62)

    assert federation(work) == [([0, 1], 2**63)] * 2


def test_parties_have_requests_and_reductions_but_no_messages():
    def work(comm):
        total, values = comm.allreduce({"n": 2**62, "x": np.ones(1)}, async_op=True), [VALUE, None][comm.rank]
        assert same(comm.broadcast_object(values, async_op=True).wait(), VALUE)
        assert (total.wait()["n"], comm.allreduce(2**40, "product")) == (2**63, 2**80)
        for call in (
            lambda: comm.send_object(1, 0),
            comm.recv_object,
            lambda: comm.gather_object(1),
            lambda: comm.scatter_object([1, 2]),
            lambda: comm.alltoall_object([1, 2]),
            lambda: comm.split(0),
        ):
            with pytest.raises(rp.Error) as caught:
                call()
            assert caught.value.code == "unsupported"
        return comm.reduce(comm.rank + 1, root=1)

    assert federation(work) == [None, 3]


def test_malformed_data_names_its_sender():
    def work(comm):
        if comm.rank == 1:
            room = _core.View(bytearray(100))
            malformed, rows = _core.View(b"\xc1"), ("", "", 1)
            return comm._native.allgatherv(malformed, rows, False, lambda *_: room, "allgather_object", None, None)
        with pytest.raises(rp.Error, match="rank 1 sent an object that is not valid plain data") as caught:
            comm.allgather_object(1)
        return caught.value.rank

    assert federation(work)[0] == 1


COLLIDING = [each * (2**61 - 1) for each in range(1025)]


@pytest.mark.parametrize(
    "data",
    [
        b"",
        b"\x80\x04Nr" + struct.pack("<I", 1 << 25) + b".",
        b"\xdd\x7f\xff\xff\xff",
        b"\xc6\x7f\xff\xff\xff",
        b"\xdc\xff\xff" * 900 + b"\x00" * 70_000,
        b"\x91" * 1_000_000 + b"\x00",
        b"\x81\x90\x00",
        b"\xc7\x00\x01",
        msgpack.packb(msgpack.ExtType(99, b"")),
        msgpack.packb([msgpack.ExtType(4, b""), 1, 2, 3]),
        _plain_data.encode(set(COLLIDING)),
        _plain_data.encode(dict.fromkeys(COLLIDING)),
    ],
    ids=[
        "empty",
        "pickle",
        "array",
        "bytes",
        "nested",
        "deep",
        "list-as-key",
        "stray-mark",
        "extension",
        "complex",
        "set",
        "keys",
    ],
)
def test_malformed_data_costs_little(data):
    tracemalloc.start()
    try:
        with pytest.raises(rp.Error, match="rank 3 sent"):
            _plain_data.decode(data, 3)
        assert tracemalloc.get_traced_memory()[1] < 5_000_000
    finally:
        tracemalloc.stop()


def test_damaged_data_gives_a_value_or_our_error():
    draw, whole, refused = random.Random(1), _plain_data.encode(VALUE), 0
    for _ in range(3000):
        damaged = bytearray(whole)
        damaged[draw.randrange(len(whole))] = draw.randrange(256)
        try:
            _plain_data.decode(damaged, 0)
        except rp.Error:
            refused += 1
    assert 0 < refused < 3000


def test_a_value_that_holds_itself_is_refused():
    loop = []
    loop.append((loop,))
    with pytest.raises(rp.Error, match="holds itself"):
        _plain_data.encode(loop)
