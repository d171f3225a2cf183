"""`send`, `recv` and `sendrecv`, of arrays and of objects."""

import array

import numpy as np
import pytest

import rallypoint as rp


@pytest.mark.parametrize("count", [0, 2, 300_000])
def test_arrays_go_around_a_ring(any_group, count):
    def work(comm):
        after, before = (comm.rank + 1) % 3, (comm.rank - 1) % 3
        for stride in (1, 2):
            mine, room = np.full(count * stride, comm.rank)[::stride], np.full(count * stride, -1)[::stride]
            assert comm.sendrecv(mine, after, room, before) == before
            assert (room == before).all()
            request = comm.send(mine, before, async_op=True)
            assert (comm.recv(room, after), request.wait()) == (after, None)
            assert (room == after).all()
            request = comm.recv(room, before, async_op=True)
            assert (comm.send(mine, after), request.wait()) == (None, before)
            assert (room == before).all()

    any_group(work)


def test_order_holds_for_each_sender_and_tag(any_group):
    def work(comm):
        if comm.rank:
            for number in range(4):
                comm.send(array.array("i", [number]), to=0, tag=number % 2)
            return None
        got, room = {1: [], 2: []}, np.empty(1, "int32")
        for tag in [1] * 4 + [0] * 4:
            sender = comm.recv(room, tag=tag)
            got[sender].append(int(room[0]))
        return got

    assert any_group(work)[0] == {1: [1, 3, 0, 2], 2: [1, 3, 0, 2]}


def test_objects_come_whole_from_any_source(any_group):
    def work(comm):
        if comm.rank:
            value = ["x" * 100_000 * (comm.rank - 1)]
            request = comm.send_object(value, 0, async_op=True)
            value.clear()
            request.wait()
            return comm.recv_object(0, tag=5)
        for request in [comm.recv_object(with_source=True, async_op=True) for _ in range(2)]:
            value, sender = request.wait()
            comm.send_object(len(value[0]), sender, 5, label="length")
        return None

    assert any_group(work) == [None, 0, 100_000]


def test_a_rank_alone_sends_to_itself():
    with rp.join() as comm:
        comm.send(np.array(["text"]), 0)
        comm.recv(room := np.empty(1, "U4"))
        assert room == "text"


@pytest.mark.parametrize(
    ("send", "receive", "shown"),
    [
        (lambda comm: comm.send(np.ones(2), 1), lambda comm: comm.recv(np.ones(2, "i8")), ["float64", "int64"]),
        (lambda comm: comm.send(np.ones((2, 3)), 1), lambda comm: comm.recv(np.ones((3, 2))), ["(2, 3)", "(3, 2)"]),
        (lambda comm: comm.send(b"abc", 1), lambda comm: comm.recv(bytearray(4)), ["3", "4"]),
        (lambda comm: comm.send(np.ones(2), 1), lambda comm: comm.recv_object(), ["float64", "Python objects"]),
        (lambda comm: comm.send_object(1, 1, label="one"), lambda comm: comm.recv_object(label="two"), ["one", "two"]),
    ],
)
def test_a_mismatch_shows_both_calls(errors_of, send, receive, shown):
    errors = errors_of(lambda comm: (receive if comm.rank else send)(comm), 2)
    assert [error.code for error in errors] == ["mismatch"] * 2
    assert all(text in str(error) for error in errors for text in shown), errors


def test_bad_arguments_are_explained_and_cost_nothing(group):
    values = np.ones(2)
    cases = [
        (lambda comm, **how: comm.send(values, 2, **how), "2"),
        (lambda comm, **how: comm.send(values, -1, **how), "-1"),
        (lambda comm, **how: comm.send(values, 0, -1, **how), "tag"),
        (lambda comm, **how: comm.send_object(1, 0, 2**31, **how), "tag is 2147483648"),
        (lambda comm, **how: comm.send(5, 0, **how), "ends in _object"),
        (lambda comm, **how: comm.recv(values, -1, **how), "None for any"),
        (lambda comm, **how: comm.recv_object(-1, **how), "None for any"),
        (lambda comm, **how: comm.recv(b"ab", **how), "read-only"),
        (lambda comm, **how: comm.sendrecv(values, 0, values, 0, **how), "overlap"),
    ]

    def work(comm):
        for call, message in cases:
            for async_op in (False, True):
                with pytest.raises(rp.Error, match=message) as caught:
                    call(comm, async_op=async_op)
                assert caught.value.code == "invalid_argument"
        return comm.allreduce(1)

    assert group(work, 2) == [2, 2]


@pytest.mark.parametrize("transport", ["auto", "tcp"])
def test_optional_receives_may_stay_unanswered(group, transport):
    def work(comm):
        after, before = (comm.rank + 1) % 3, (comm.rank - 1) % 3
        rooms = [np.zeros(2), np.zeros(300_000), np.zeros(2), np.zeros(2)]
        with comm.subgroup([2, 1, 0]) as others:
            requests = [others.recv(rooms[0], 2 - after, async_op=True)]
        requests.append(comm.recv(rooms[1], before, tag=1, async_op=True))
        requests.append(comm.recv(rooms[2], None, tag=2, async_op=True))
        answered = comm.recv(rooms[3], before, tag=3, async_op=True)
        comm.send(np.ones(2), after, tag=3)
        comm.leave()
        assert (answered.wait(), rooms[3].tolist()) == (before, [1, 1])
        for request in requests:
            with pytest.raises(rp.Error, match="no message had come"):
                request.wait()

    group(work, optional_receives=True, transport=transport)


def test_an_optional_receive_that_is_waited_for_needs_its_sender(group):
    def work(comm):
        request = comm.recv(np.zeros(2), 1, async_op=True) if comm.rank == 0 else None
        comm.barrier()
        return request and request.wait()

    error = group(work, workers=2, catch=True, optional_receives=True)[0]
    assert (error.code, error.rank) == ("mismatch", 1)
