"""What ranks must agree on: every rank gets NumPy's answer, or every rank gets an error."""

import array
import dataclasses
import math
import os
import random

import numpy as np
import pytest

NUMBERS = ["int8", "uint8", "int32", "uint32", "int64", "float16", "float32", "float64", "complex64"]
OTHERS = ["bool", "U2", "S8", "datetime64[s]", "datetime64[ms]", "timedelta64[s]", "i4,f4", "f4,i4"]
SHAPES = [(6,), (2, 3), (3, 2), (1, 2, 3), (2, 1, 3), (6, 1), (3,), (12,), (2, 6), (), (1,), (0,), (0, 3), (0, 2)]
CALLS = ["allreduce", "list", "broadcast", "allgather", "allgatherv", "reduce_scatter"]


def outcomes(group, call, workers=3, **settings):
    """Each rank's result, or its error. A slow rank may hear of the others' mismatch while it is still joining."""
    results = {}

    def work(comm):
        results[comm.rank] = call(comm)

    return [results.get(rank, error) for rank, error in enumerate(group(work, workers, catch=True, **settings))]


def unaligned(values):
    shifted = np.frombuffer(bytearray(values.nbytes + 1), values.dtype, offset=1).reshape(values.shape)
    shifted[...] = values
    return shifted


LAYOUTS = {
    "dense": np.copy,
    "fortran": lambda values: values.copy("F"),
    "strided": lambda values: np.stack([values, values], axis=-1)[..., 0],
    "byte-swapped": lambda values: values.astype(values.dtype.newbyteorder()),
    "unaligned": unaligned,
}


@dataclasses.dataclass
class Part:
    dtype: str
    shape: tuple
    layout: str
    first: int

    def values(self):
        return ((np.arange(math.prod(self.shape)) + self.first) % 11).astype(self.dtype).reshape(self.shape)

    def array(self):
        return LAYOUTS[self.layout](self.values())


def draw_parts(draw, call, ranks):
    """Most ranks take the common type and shape, since otherwise hardly any call would succeed."""
    types = NUMBERS if call in ("allreduce", "list", "reduce_scatter") else NUMBERS + OTHERS
    dtype, shape = draw.choice(types), draw.choice(SHAPES)
    parts = []
    for _ in range(ranks):
        own_type = draw.choice(types) if draw.random() < 0.15 else dtype
        own_shape = draw.choice(SHAPES) if draw.random() < 0.15 else shape
        if call == "allgatherv":
            own_shape = (draw.randrange(3), *own_shape[1:])
        if call == "reduce_scatter":
            own_shape = (ranks, *own_shape)
        parts.append(Part(own_type, own_shape, draw.choice(list(LAYOUTS)), draw.randrange(11)))
    return parts


def squeezed(shape):
    return tuple(length for length in shape if length != 1)


def agree(arrays, flat_is_unknown):
    known = {squeezed(each.shape) for each in arrays if each.ndim > 1 or not flat_is_unknown}
    return len({(each.dtype, each.size) for each in arrays}) == 1 and len(known) <= 1


def numpys_answer(call, arrays, rank):
    """None where the ranks disagree."""
    mine = arrays[rank]
    if call == "allgatherv":
        given = [each for each in arrays if len(each)] or [mine]
        if len({(each.dtype, squeezed(each.shape[1:])) for each in given}) > 1:
            return None
        return np.concatenate([each.reshape(len(each), *(mine if len(mine) else given[0]).shape[1:]) for each in given])
    if not agree(arrays, flat_is_unknown=call != "allgather"):
        return None
    alike = np.stack([each.reshape(mine.shape) for each in arrays])
    if call in ("allgather", "broadcast"):
        return alike if call == "allgather" else alike[-1, ...]
    total = alike.sum(axis=0, dtype=mine.dtype)
    return total[rank] if call == "reduce_scatter" else total


def perform(comm, call, mine):
    if call == "list":
        return comm.allreduce([np.ones(2), mine])[1]
    if call == "broadcast":
        return comm.broadcast(mine, comm.world_size - 1)
    if call == "allgatherv":
        return comm.allgatherv(mine)[0]
    if call == "reduce_scatter":
        return comm.reduce_scatter(mine, np.empty(mine.shape[1:], mine.dtype))
    return getattr(comm, call)(mine)


@pytest.mark.parametrize("call", CALLS)
def test_ranks_that_draw_their_arrays_independently(group, call):
    """PROPERTY_SEEDS=5000 runs more."""
    succeeded = set()
    for seed in range(int(os.environ.get("PROPERTY_SEEDS", "40"))):
        draw = random.Random(f"{call} {seed}")
        ranks = draw.randint(2, 5)
        parts = draw_parts(draw, call, ranks)
        transport = draw.choice(["auto", "tcp"])
        story = f"seed {seed}, {transport}: {parts}"
        found = outcomes(
            group, lambda comm, parts=parts: perform(comm, call, parts[comm.rank].array()), ranks, transport=transport
        )
        for rank, result in enumerate(found):
            expected = numpys_answer(call, [part.values() for part in parts], rank)
            succeeded.add(expected is not None)
            if expected is None:
                assert getattr(result, "code", None) == "mismatch", story
                continue
            assert isinstance(result, np.ndarray), f"{result}; {story}"
            assert (result.dtype.newbyteorder("="), squeezed(result.shape)) == (
                expected.dtype,
                squeezed(expected.shape),
            )
            np.testing.assert_array_equal(result.reshape(expected.shape), expected, err_msg=story)
    assert succeeded == {True, False}


@pytest.mark.parametrize(
    ("call", "usual", "odd", "shown"),
    [
        ("broadcast", np.zeros(2), np.zeros(2, "int64"), ["float64", "int64"]),
        ("allreduce", np.zeros((2, 3)), np.zeros((3, 2)), ["(2, 3)", "(3, 2)"]),
        ("allreduce", np.zeros(2, "float32"), np.zeros(1, "complex64"), ["float32", "complex64"]),
        ("allreduce", [np.zeros(2), np.zeros(3)], [np.zeros(3), np.zeros(2)], ["[2 float64", "[3 float64"]),
        ("allreduce", 0.5, 0, ["float64", "int64"]),
        ("allgather", np.zeros(2, "U1"), np.zeros(1, "U2"), ["U1", "U2"]),
        ("allgather", np.zeros(1, "M8[s]"), np.zeros(1, "M8[ms]"), ["[s]", "[ms]"]),
        ("allgather", np.zeros(1, [("x", "f4")]), np.zeros(1, [("y", "f4")]), ["x", "y"]),
        ("allgather", np.zeros(6), np.zeros((2, 3)), ["(6,)", "(2, 3)"]),
        ("allgatherv", np.zeros((2, 2)), np.zeros((2, 4)), ["(2,)", "(4,)"]),
        ("allgatherv", np.zeros(1, bool), np.zeros(1, "uint8"), ["bool", "uint8"]),
    ],
)
def test_a_mismatch_shows_both_sides_on_every_rank(group, call, usual, odd, shown):
    errors = outcomes(group, lambda comm: getattr(comm, call)(odd if comm.rank == 2 else usual))
    assert [error.code for error in errors] == ["mismatch"] * 3
    assert all(text in str(error) for error in errors for text in shown), errors


@pytest.mark.parametrize("dtype", ["int64", "U3", "M8[D]", "longdouble", [("a", "i2", 2), ("b", [("c", "f8")])]])
def test_an_empty_part_takes_the_others_type_and_shape(group, dtype):
    whole = np.arange(6).reshape(3, 2).astype(dtype)
    for rows, lengths in group(lambda comm: comm.allgatherv([whole[:2], np.array([]), whole[2:]][comm.rank])):
        np.testing.assert_array_equal(rows, whole, strict=True)
        assert lengths == [2, 0, 1]


def test_bytes_and_flat_arrays_leave_things_unsaid(group):
    def work(comm):
        sent = comm.broadcast(np.array([7], "int32") if comm.rank == 0 else bytearray(4))
        total = comm.allreduce([np.ones((2, 3)), np.ones(6), array.array("d", [1] * 6)][comm.rank])
        return bytes(sent), np.ravel(total).tolist()

    assert group(work) == [(np.int32(7).tobytes(), [3] * 6)] * 3


def test_objects_are_not_taken_for_bytes(group):
    errors = outcomes(group, lambda comm: comm.allgatherv(b"N.") if comm.rank else comm.allgather_object(1))
    assert [error.code for error in errors] == ["mismatch"] * 3
