"""The tracker's port under protocol=xgboost, with a stand-in for the workers that needs no XGBoost."""

import contextlib
import json
import socket
import struct
import threading

import pytest

from support import COMMAND, DEADLINE, built, wait_until

GREETING = b"\x99\xff\0\0"


def frame(**fields):
    text = json.dumps(fields).encode()
    return struct.pack("i", len(text)) + text


class StandIn:
    """Speaks to the tracker as an XGBoost worker does."""

    def __init__(self, connect, task_id):
        self._connect = connect
        self._identity = {"rank": 0, "task_id": task_id, "world_size": -1}
        with socket.create_server(("127.0.0.1", 0)) as listener:
            listener.settimeout(DEADLINE)
            self._start = self._command(cmd=1, port=1, error_port=listener.getsockname()[1])
            self._identity |= self._read_frame()
            self.error_port, _ = listener.accept()
        self.error_port.settimeout(DEADLINE)

    def _command(self, **command):
        connection = self._connect(GREETING)
        assert connection.recv(4) == GREETING
        connection.sendall(frame(**self._identity) + frame(**command))
        return connection

    def _read_frame(self):
        (length,) = struct.unpack("i", self._start.recv(4))
        return json.loads(self._start.recv(length))

    def take_rank(self):
        self._identity["rank"] = (self._read_frame()["rank"] - 1) % self._identity["world_size"]
        self._start.close()
        return self._identity["rank"]

    def print(self, text):
        self._command(cmd=4, msg=text).close()

    def finalize(self):
        self._command(cmd=2).close()


@pytest.fixture
def tracker(start_tracker):
    return start_tracker(2, protocol="xgboost")


@pytest.fixture
def connect(tracker):
    with contextlib.ExitStack() as connections:

        def connect_and_send(data):
            connection = connections.enter_context(socket.create_connection((tracker.host, tracker.port), DEADLINE))
            connection.sendall(data)
            return connection

        yield connect_and_send


def test_probes_and_junk_do_not_disturb_a_job(tracker, connect):
    def disturb():
        connect(b"").close()
        for unfinished in (b"", GREETING[:2], GREETING, GREETING + frame(rank=0)[:6]):
            connect(unfinished)
        stranger = GREETING + frame(rank=0, task_id="stranger", world_size=2)
        for junk in (b"\x16\x03\x01junk", GREETING + b"\xff" * 4, stranger + b"\1\0\0\0{", stranger + frame(cmd=3)):
            assert connect(junk).makefile("rb").read() in (b"", GREETING)
        assert connect(b"GET /healthz HTTP/1.1\r\n\r\n").makefile("rb").read().endswith(b"\r\n\r\nok\n")

    disturb()
    second = StandIn(connect, "1")
    disturb()
    assert tracker.status()["summary"] == "1 of 2 workers has joined; waiting for task 0."
    workers = [StandIn(connect, "0"), second]
    assert [worker.take_rank() for worker in workers] == [0, 1]
    disturb()
    for worker in workers:
        worker.finalize()
    assert tracker.wait() == 0
    for worker in workers:
        with worker.error_port:
            assert worker.error_port.recv(4) == struct.pack("i", 0)


def test_a_lost_worker_is_named_and_the_survivor_is_left_alive(tracker, connect):
    survivor, victim = StandIn(connect, "0"), StandIn(connect, "1")
    assert [survivor.take_rank(), victim.take_rank()] == [0, 1]
    victim.error_port.close()
    assert tracker.wait() == 1
    assert 'rank 1 (task "1" on 127.0.0.1) was lost' in tracker.stderr
    with survivor.error_port:
        assert survivor.error_port.recv(4) == struct.pack("i", 0)


def test_a_native_worker_is_told_the_protocol(processes, tracker):
    worker = processes.run(built("tests/cli/scripted_worker"), env=tracker.env, status=3)
    assert worker.stdout.startswith("refused: ")
    assert "protocol=xgboost" in worker.stdout
    assert tracker.status()["phase"] == "gathering"


def test_a_paused_log_holds_a_printing_worker_up_and_loses_no_line(processes):
    pipeline = 'set -o pipefail; exec 3<&0 4>&1; "$@" 2>&1 >&4 </dev/null | { read -r _ <&3; cat >&2; }'
    flags = ["-n", 1, "--protocol", "xgboost", "--host", "127.0.0.1"]
    tracker = processes.start("bash", "-c", pipeline, "-", COMMAND, "tracker", *flags)
    port = int(tracker.expect(r"DMLC_TRACKER_PORT=(\d+)")[1])
    calls = []

    def connect(data):
        calls.append(socket.create_connection(("127.0.0.1", port), DEADLINE))
        calls[-1].sendall(data)
        return calls[-1]

    def chatter():
        for line in range(100):
            worker.print(f"line {line} " + "." * 16000)
        worker.finalize()

    worker = StandIn(connect, "0")
    worker.take_rank()
    printing = threading.Thread(target=chatter, daemon=True)
    printing.start()
    wait_until(lambda: len(calls) > 8, "more than a pipe holds")
    for _ in range(5):
        assert "running" in processes.run(COMMAND, "status", "--json", f"127.0.0.1:{port}").stdout
    assert len(calls) < 30
    tracker.send("go on")
    assert tracker.wait() == 0
    assert all(f"[0] line {line} ." in tracker.stderr for line in range(100))
    printing.join()
    worker.error_port.close()
