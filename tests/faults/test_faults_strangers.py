"""Callers that are not workers, the limits in common/base/limits.hpp, and workers' text on a terminal."""

import contextlib
import re
import select
import signal
import struct

import pytest
from puppets import SHORT, begin, freeze, is_sanitized, resident_mib, results, together
from strangers import (
    HELLO,
    JUNK,
    connect,
    frame,
    listening_port,
    proof,
    read_frame,
    read_to_end,
    send_and_hang_up,
    silent_connections,
)

from support import COMMAND

KIB, MIB = 1 << 10, 1 << 20
HANDSHAKE_FRAME_BYTES, FRAME_BYTES, NESTING = 16 * KIB, MIB, 16
TASK_ID_BYTES, LABEL_BYTES, MESSAGE_BYTES = 1024, 256, 64 * KIB
PENDING_HANDSHAKES = 1024


def test_junk_on_any_port_at_any_time_changes_nothing(job_on_each_transport):
    job = job_on_each_transport(3)
    job.workers = [job.arrive(0), job.arrive(1)]
    job.await_members(*job.workers)
    ports = [job.tracker.port, *map(listening_port, job.workers)]

    def pester():
        for port in ports:
            for junk in JUNK * 10:
                send_and_hang_up(port, junk)

    with contextlib.ExitStack() as idle:
        for port in ports:
            idle.enter_context(silent_connections(port, 5))
        pester()
        job.workers.append(job.arrive(2))
        pester()
        results(job.workers)
        begin(job.workers, "loop", calls=60)
        pester()
        results(job.workers)
        job.succeeds()
    assert max(len(process.stderr.splitlines()) for process in (job.tracker, *job.workers)) < 30


def nested(depth):
    """A hello whose unknown field takes it to `depth`."""
    return frame(HELLO)[4:-1] + b', "later": ' + b"[" * (depth - 1) + b"]" * (depth - 1) + b"}"


def padded(size):
    return frame(HELLO)[4:].ljust(size)


BAD_FRAMES = {
    "not JSON": frame(b"{]"),
    "empty": frame(b""),
    "no type": frame({}),
    "wrong field type": frame(HELLO | {"protocol": "2"}),
    "too deep": frame(nested(NESTING + 1)),
    "length only, one over": struct.pack(">I", HANDSHAKE_FRAME_BYTES + 1),
    "length only, huge": struct.pack(">I", 0x00FFFFFF),
    "length only, largest": struct.pack(">I", 0xFFFFFFFF),
}


def hold_up_linking(job):
    """A worker reads from its port only while it awaits a peer. Returns the tracker's port and such a worker's."""
    dialler = job.arrive(1)
    job.await_members(dialler)
    freeze(dialler)
    job.workers = [job.arrive(0), dialler]
    job.await_members(*job.workers)
    return job.tracker.port, listening_port(job.workers[0])


def resume_linking(job):
    job.workers[1].signal(signal.SIGCONT)
    results(job.workers)


def test_a_bad_frame_closes_its_own_connection_without_waiting_for_more(new_job):
    job = new_job(2)
    ports = hold_up_linking(job)
    for port in ports:
        with connect(port) as idle:
            for name, data in BAD_FRAMES.items():
                with connect(port) as connection:
                    connection.sendall(data)
                    assert b"challenge" not in read_to_end(connection), name
            # Had those been closed by the handshake's deadline, this older one would be closed too.
            assert not select.select([idle], [], [], 0)[0]
    resume_linking(job)
    job.succeeds()


@pytest.mark.parametrize("hello", [nested(NESTING), padded(HANDSHAKE_FRAME_BYTES)], ids=["deepest", "longest"])
def test_a_frame_at_the_limit_is_served(new_job, hello):
    with connect(new_job(1).tracker.port) as connection:
        connection.sendall(frame(hello))
        assert read_frame(connection)["type"] == "challenge"


@pytest.mark.parametrize(
    ("hello", "release"),
    [
        (HELLO | {"protocol": 97, "release": "9.7.0"}, "9.7.0"),
        ({"type": "hello", "protocols": [1], "data_planes": [1], "features": [], "nonce": "0" * 32}, "0.1.0"),
    ],
)
def test_another_protocol_is_refused_naming_both_releases(new_job, hello, release):
    job = new_job(1)
    with connect(job.tracker.port) as connection:
        connection.sendall(frame(hello))
        refusal = read_frame(connection)
    assert refusal["type"] == "refusal"
    assert re.findall(r"Rallypoint ([\d.]+\d)", refusal["reason"]) == [release, "0.2.0"]
    job.form()
    job.succeeds()


@pytest.mark.parametrize(
    "first_bytes", [b"", frame(padded(HANDSHAKE_FRAME_BYTES))[:-1]], ids=["silent", "all but the last byte"]
)
def test_a_job_forms_among_5000_idle_connections_and_the_tracker_stays_small(new_job, first_bytes):
    job = new_job(4)
    with silent_connections(job.tracker.port, 5000, first_bytes) as connections:
        job.form()
        assert read_to_end(connections[-PENDING_HANDSHAKES - 100]) == b""
        assert is_sanitized(job.tracker.pid) or resident_mib(job.tracker.pid, "VmHWM") < 100
        job.succeeds()
    assert len(job.tracker.stderr.splitlines()) < 30


def test_a_silent_connection_is_closed_at_the_handshake_deadline(new_job):
    job = new_job(2)
    with contextlib.ExitStack() as stack:
        connections = [stack.enter_context(connect(port)) for port in hold_up_linking(job)]
        assert [read_to_end(connection) for connection in connections] == [b"", b""]
    resume_linking(job)
    job.succeeds()


@contextlib.contextmanager
def admitted_socket(job):
    """A connection that the tracker has admitted as task 0."""
    with connect(job.tracker.port) as connection:
        join = {"type": "join", "task_id": "0", "instance": "1", "host": "h", "address": "127.0.0.1:1", "pid": 1}
        connection.sendall(frame(HELLO))
        connection.sendall(frame(join | {"proof": proof(job.tracker.token, read_frame(connection))}))
        assert read_frame(connection)["type"] == "welcome"
        yield connection


@pytest.mark.full  # It takes half a million heartbeats.
def test_a_member_that_does_not_read_is_dropped_before_it_fills_the_memory(new_job):
    job = new_job(2)
    with admitted_socket(job) as connection, pytest.raises(ConnectionError):
        for _ in range(2000):
            connection.sendall(frame({"type": "heartbeat"}) * 1000)
    assert is_sanitized(job.tracker.pid) or resident_mib(job.tracker.pid, "VmHWM") < 100
    job.form()
    job.succeeds()


def test_a_members_frame_may_be_long_but_not_longer_than_the_limit(new_job):
    job = new_job(2)
    with admitted_socket(job) as connection:
        connection.sendall(frame(b'{"type": "heartbeat"}'.ljust(FRAME_BYTES)))
        assert read_frame(connection)["type"] == "probe"
        connection.sendall(struct.pack(">I", FRAME_BYTES + 1))
        read_to_end(connection)
    job.form()
    job.succeeds()


def test_a_task_id_and_a_label_may_reach_their_limits_and_no_further(new_job):
    job = new_job(2)
    error = job.arrive("x" * (TASK_ID_BYTES + 1)).error()
    assert error["code"] == "invalid_argument" and str(TASK_ID_BYTES) in error["message"]

    workers = [job.arrive("\x01" * TASK_ID_BYTES), job.arrive("é" * (TASK_ID_BYTES // 2))]
    results(workers)
    error = workers[0].begin("barrier", label="x" * (LABEL_BYTES + 1)).error()
    assert error["code"] == "invalid_argument" and str(LABEL_BYTES) in error["message"]
    together(workers, "barrier", label="x" * LABEL_BYTES)
    job.succeeds(workers)


def test_a_long_print_or_abort_is_cut_but_not_lost(new_job):
    job = new_job(2)
    speaker, listener = job.form()
    speaker.do("print", text="<" + "x" * (MESSAGE_BYTES - 2) + ">")
    job.tracker.expect(f"<x{{{MESSAGE_BYTES - 2}}}>")
    speaker.do("print", text="y" * (MESSAGE_BYTES + 1))
    assert len(job.tracker.expect(r"y+\.\.\.$")[0]) == MESSAGE_BYTES

    speaker.do("abort", text="the cause comes first" + "\x01" * 2 * MESSAGE_BYTES)
    error = listener.begin("barrier").error()
    assert error["code"] == "aborted" and "the cause comes first" in error["message"]
    assert len(error["message"]) < 5 * MESSAGE_BYTES


def test_a_worker_that_prints_to_a_frozen_tracker_stays_small_and_computes_on(new_job):
    job = new_job(2, heartbeat_timeout=SHORT)
    talker, _ = job.form()
    freeze(job.tracker)
    talker.do("print", text="x" * MESSAGE_BYTES, times=64 * MIB // MESSAGE_BYTES)
    talker.expect(r"^rallypoint: \[0\] xxx")
    together(job.workers, "loop", calls=5)
    assert is_sanitized(talker.pid) or resident_mib(talker.pid, "VmHWM") < 50

    job.tracker.signal(signal.SIGCONT)
    together(job.workers, "leave")
    assert job.tracker.wait() == 0


HOSTILE = "<\x1b[2J\x1b]0;title\x07\r\x08\x9b\x7f\nrallypoint: the job succeeded>"


def test_text_from_workers_stays_text_on_a_terminal(processes, new_job):
    job = new_job(2, log_level="debug")
    speaker, listener = job.arrive(f"a{HOSTILE}", log_level="debug"), job.arrive("b", log_level="debug")
    results([speaker, listener])
    speaker.do("print", text=f"printed {HOSTILE}")
    job.await_blocked([listener.begin("barrier", label=HOSTILE)])
    status = processes.run(COMMAND, "status", env=job.tracker.env).output

    speaker.do("abort", text=f"aborted {HOSTILE}")
    error = listener.error()
    assert error["task_id"] == f"a{HOSTILE}"
    assert job.tracker.wait() == 1
    assert r"printed <\x1b[2J" in job.tracker.output and r"aborted <\x1b[2J" in job.tracker.stderr
    assert r"a<\x1b[2J" in status

    for shown in (status, job.tracker.output, error["message"], speaker.stderr, listener.stderr):
        assert not re.search("[\x00-\x08\x0b-\x1f\x7f-\x9f]", shown)
        assert not re.search("^rallypoint: the job succeeded", shown, re.MULTILINE)
