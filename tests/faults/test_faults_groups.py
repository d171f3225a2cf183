"""Deaths, differing calls and endings among groups, requests and messages."""

import signal

import pytest
from groups import KIB, MIB, end_without_a_crash, errors_of_requests, exchange, make_group, start, start_in_thread
from puppets import (
    SHORT,
    announcement,
    begin,
    common_error,
    finishes,
    freeze,
    is_sanitized,
    kill,
    places,
    resident_mib,
    results,
    together,
)


def test_a_death_ends_the_calls_of_every_group_and_every_request(job_on_each_transport):
    job = job_on_each_transport(6)
    in_group, absent, any_source, victim, with_requests, sender = job.form()
    make_group(job, "without the victim", [1, 0])
    make_group(job, "with the victim", [3, 4])
    make_group(job, "unused", [4, 1], used=False)
    in_group.begin("allreduce", group="without the victim")
    any_source.begin("recv")
    sender.begin("send", to=1, count=MIB)
    for group in ("with the victim", "with the victim", "unused"):
        start(with_requests, "allreduce", group=group, count=MIB)
    start(with_requests, "allreduce", count=MIB)
    start(with_requests, "recv", source=3, count=MIB)
    start(with_requests, "send", to=3, count=MIB)
    job.await_blocked([in_group, any_source, sender])

    kill(victim)
    error = job.fails([in_group, any_source, sender], "peer_lost", rank=3)
    assert errors_of_requests(with_requests) == [error] * 6
    assert absent.begin("barrier", group="unused").error() == error
    end_without_a_crash(job.all_but(3))


def test_a_death_in_the_middle_of_large_transfers_leaves_their_buffers_alone(job_on_each_transport):
    job = job_on_each_transport(3)
    job.form()
    for worker in make_group(job, "busy", [2, 1, 0]):
        start_in_thread(worker, "alltoall", group="busy", count=MIB, times=10**6)
    for rank, worker in enumerate(job.workers):
        worker.begin("sendrecv", to=(rank + 1) % 3, source=(rank - 1) % 3, count=2 * MIB, times=10**6)
    announcement(job.workers[1], "made", count=6)

    kill(job.workers[1])
    error = job.fails(job.all_but(1), "peer_lost", rank=1)
    assert [announcement(worker, "thread")["error"] for worker in job.all_but(1)] == [error] * 2
    end_without_a_crash(job.all_but(1))


def test_a_death_is_seen_behind_bytes_that_nobody_reads(job_on_each_transport):
    """The end of a TCP stream cannot pass them."""
    job = job_on_each_transport(2)
    victim, other = job.form()
    start(victim, "allreduce", count=4 * MIB)
    other.begin("recv")
    job.tracker.wait_for_status(lambda status: len(status["waits"]) == 2)
    kill(victim)
    job.fails([other], "peer_lost", rank=0)


def test_a_frozen_rank_is_named_to_those_that_wait_for_messages(job_on_each_transport):
    job = job_on_each_transport(3, heartbeat_timeout=SHORT)
    job.form()
    results(exchange(job, 0, 2))
    freeze(job.workers[2])
    job.fails(begin(job.all_but(2), "recv"), "peer_lost", rank=2)


@pytest.mark.parametrize("used", [False, True], ids=["first call", "later call"])
def test_members_that_differ_fail_everyone_and_the_group_is_named(job_on_each_transport, used):
    job = job_on_each_transport(5)
    job.form()
    make_group(job, "rows", [4, 1, 3], used=used)
    job.workers[0].begin("recv")
    job.workers[2].begin("barrier")
    for rank in (4, 1, 3):
        job.workers[rank].begin("allreduce", group="rows", count=17 if rank == 4 else 16)
    message = job.fails(job.workers, "mismatch", rank=4)["message"]
    assert '"rows"' in message and "16 int32" in message and "17 int32" in message


RECEIVES = {
    "type": ({"count": 16}, {"count": 16, "type": "float32"}, "int32", "float32"),
    "shorter": ({"count": 17}, {"count": 16}, "68", "64"),
    "large for small": ({"count": MIB}, {"count": 16}, "1048576", "64"),
}


@pytest.mark.parametrize("difference", RECEIVES)
def test_a_receive_that_differs_from_the_send_fails_everyone_and_shows_both(job_on_each_transport, difference):
    sent, expected, sent_text, expected_text = RECEIVES[difference]
    job = job_on_each_transport(3)
    sender, bystander, receiver = job.form()
    make_group(job, "stages", [2, 0], used=False)
    bystander.begin("barrier")
    start(sender, "send", group="stages", to=0, tag=9, **sent)
    receiver.begin("recv", group="stages", source=1, tag=9, **expected)
    sender.begin("barrier")

    error = job.fails(job.workers, "mismatch")
    assert {error["rank"], error["other_rank"]} == {0, 2}
    for text in ("send(", "recv(", "tag 9", '"stages"', sent_text, expected_text):
        assert text in error["message"]
    end_without_a_crash(job.workers)


@pytest.mark.parametrize("when", ["before the receiver leaves", "as it leaves", "after it has left"])
def test_a_message_that_is_never_received_fails_the_job(job_on_each_transport, when):
    job = job_on_each_transport(2)
    sender, receiver = job.form()
    results(exchange(job, 0, 1))
    if when == "before the receiver leaves":
        sender.do("send", to=1, tag=9)
        sender.do("send", to=1, tag=10)
        receiver.do("recv", tag=10)
    receiver.begin("leave")
    if when != "as it leaves":
        receiver.reply()
    if when != "before the receiver leaves":
        sender.begin("send", to=1, tag=9).reply()
    sender.begin("leave")

    assert job.tracker.wait() == 1 and "mismatch" in job.tracker.stderr
    assert "tag 9" in job.tracker.stderr or (when != "before the receiver leaves" and "never" in job.tracker.stderr)


@pytest.mark.parametrize("linked", [False, True], ids=["first message", "later message"])
@pytest.mark.parametrize(
    "call", [{"command": "recv", "source": 1}, {"command": "send", "to": 1, "count": MIB}], ids=["recv", "send"]
)
def test_a_rank_that_leaves_is_named_to_one_that_waits_for_its_end_of_a_message(job_on_each_transport, call, linked):
    job = job_on_each_transport(3)
    waiting, leaver, bystander = job.form()
    if linked:
        results(exchange(job, 0, 1))
    job.await_blocked([waiting.begin(**call, tag=9), bystander.begin("recv", source=0)])
    leaver.begin("leave")
    error = job.fails([waiting, bystander], "mismatch")
    assert {error["rank"], error["other_rank"]} == {0, 1}
    assert "left" in error["message"] and call["command"] + "(" in error["message"] and "tag 9" in error["message"]


def test_a_flood_holds_its_sender_up_in_bounded_memory_while_other_tags_and_groups_go_on(job_on_each_transport):
    job = job_on_each_transport(2)
    sender, receiver = job.form()
    make_group(job, "other", [0, 1])
    results(exchange(job, 0, 1, count=MIB))
    before = [resident_mib(worker.pid) for worker in job.workers]
    start_in_thread(sender, "send", to=1, count=32 * KIB, times=2000)
    job.await_blocked([sender])

    results(exchange(job, 0, 1, tag=1))
    results(exchange(job, 0, 1, group="other", count=MIB))
    together(job.workers, "allreduce", group="other")
    together(job.workers, "allreduce")
    assert sender.stdout.count("made ") in (31, 32)
    for worker, size in zip(job.workers, before, strict=True):
        assert is_sanitized(worker.pid) or resident_mib(worker.pid) < size + 8

    receiver.do("recv", source=0, count=32 * KIB, times=2000)
    assert "error" not in announcement(sender, "thread")
    job.succeeds()


def start_requests(job, worker):
    """Five that cannot end before the other of two ranks does the same."""
    other = 1 - job.workers.index(worker)
    start(worker, "allreduce", count=MIB)
    start(worker, "allreduce", group="pair", count=MIB)
    start(worker, "alltoall", group="pair")
    start(worker, "send", to=other, count=MIB)
    start(worker, "recv", count=MIB)


@pytest.fixture
def in_flight(job_on_each_transport):
    """A job of two, whose rank 0 has requests in flight."""

    def new(**settings):
        job = job_on_each_transport(2, **settings)
        job.form()
        make_group(job, "pair", [0, 1], used=False)
        start_requests(job, job.workers[0])
        return job

    return new


def test_leave_waits_for_the_requests_in_flight(in_flight):
    job = in_flight()
    early, late = job.workers
    job.await_blocked([early.begin("leave")])
    assert early.is_busy()
    start_requests(job, late)
    results([early, late.begin("leave")])
    assert errors_of_requests(early) == errors_of_requests(late) == [None] * 5
    assert job.tracker.wait() == 0
    end_without_a_crash(job.workers)


def test_leave_fails_if_a_request_in_flight_never_can_end(in_flight):
    job = in_flight()
    early, late = job.workers
    early.begin("leave")
    late.begin("leave").reply()
    error = job.fails([early], "mismatch")
    assert errors_of_requests(early) == [error] * 5


def test_an_exception_with_requests_in_flight_aborts_the_job(in_flight):
    job = in_flight()
    thrower, other = job.workers
    other.begin("recv", tag=1)
    assert thrower.begin("throw_past_requests").error()["message"] == "thrown past requests"
    assert "exception" in job.fails([other], "aborted", rank=0)["message"]
    end_without_a_crash(job.workers)


@pytest.mark.parametrize("waits_in", ["wait", "leave"])
def test_ctrl_c_with_requests_in_flight_ends_them_all(in_flight, waits_in):
    job = in_flight()
    interrupted, other = job.workers
    job.await_blocked([interrupted.begin(waits_in), other.begin("recv", tag=1)])
    interrupted.signal(signal.SIGINT)
    if waits_in == "leave":
        assert interrupted.error()["code"] == "cancelled"
        interrupted.begin("wait")
    codes = [outcome["error"]["code"] for outcome in interrupted.result()["outcomes"]]
    assert len(codes) == 5 and set(codes) <= {"cancelled", "aborted"}
    assert waits_in == "leave" or codes[0] == "cancelled"
    job.fails([other], "aborted", rank=0)
    end_without_a_crash(job.workers)


def test_an_exit_with_requests_in_flight_is_no_success(in_flight):
    job = in_flight()
    exiting, other = job.workers
    other.begin("recv", tag=1)
    assert exiting.begin("exit").wait() == 0
    job.fails([other], "peer_lost", rank=0)


def test_a_forked_child_is_refused_its_parents_requests_and_does_them_no_harm(in_flight):
    job = in_flight()
    parent, other = job.workers
    assert parent.do("fork_with_requests")["status"] == 0
    for outcome in announcement(parent, "child")["outcomes"]:
        assert outcome["error"]["code"] == "invalid_argument" and "fork" in outcome["error"]["message"]
    start_requests(job, other)
    assert errors_of_requests(parent) == errors_of_requests(other) == [None] * 5
    job.succeeds()


def test_rejoin_ends_the_requests_in_flight_and_nothing_old_reaches_the_next_generation(in_flight):
    job = in_flight(max_restarts=1)
    survivor, victim = job.workers
    victim.do("send", to=0, tag=5, count=3)
    victim.do("send", to=0, tag=6)
    survivor.do("recv", tag=6)
    kill(victim)
    assert survivor.begin("recv", tag=7).error()["code"] == "peer_lost"
    survivor.begin("rejoin")
    job.replace(1)
    assert places(job.workers) == [(0, 2, 1), (1, 2, 1)]
    assert [error["code"] for error in errors_of_requests(survivor)] == ["peer_lost"] * 5

    for call in ("barrier", "send"):
        error = survivor.begin(call, group="pair").error()
        assert error["code"] == "invalid_argument" and "again" in error["message"]
    make_group(job, "pair", [0, 1])
    results(exchange(job, 0, 1, tag=5))
    for worker in job.workers:
        start_requests(job, worker)
    assert errors_of_requests(job.workers[0]) == errors_of_requests(job.workers[1]) == [None] * 5
    finishes(job, job.workers)
    end_without_a_crash(job.workers)


def test_an_abort_reaches_a_subgroup_and_a_receive_without_a_tracker(job_on_each_transport):
    job = job_on_each_transport(4)
    job.form()
    make_group(job, "pair", [1, 2])
    kill(job.tracker)
    waiting = [job.workers[1].begin("barrier", group="pair"), job.workers[0].begin("recv")]
    job.workers[3].do("abort", text="shard 12 is corrupt")
    error = common_error(waiting)
    assert (error["code"], error["rank"]) == ("aborted", 3)
