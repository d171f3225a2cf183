"""Plain sockets to a test's own tracker and workers, always on loopback."""

import contextlib
import hmac
import json
import os
import random
import resource
import socket
import struct
from pathlib import Path

from support import DEADLINE

HELLO = {"type": "hello", "protocol": 2, "release": "0.2.0", "nonce": "0" * 32}


def connect(port):
    return socket.create_connection(("127.0.0.1", port), timeout=DEADLINE)


def frame(content):
    body = content if isinstance(content, bytes) else json.dumps(content).encode()
    return struct.pack(">I", len(body)) + body


JUNK = [
    b"",
    b"GET / HTTP/1.1\r\nHost: example\r\n\r\n",
    b"SSH-2.0-client\r\n",
    b"\x16\x03\x01\x02\x00\x01",
    random.Random(0).randbytes(100 << 10),
    frame(HELLO),
    frame(HELLO) + frame({"type": "join", "task_id": "0", "proof": "a guess"}),
    frame({"type": "abort", "generation": 1, "cause": {"code": 5, "message": "from a stranger"}}),
    frame({"type": "peer_hello", "job": "a guess", "generation": 1, "from": 2, "to": 0}),
]


def read_frame(connection):
    (length,) = struct.unpack(">I", connection.recv(4, socket.MSG_WAITALL))
    body = b""
    while len(body) < length:
        piece = connection.recv(length - len(body))
        assert piece, "the connection closed inside a frame"
        body += piece
    return json.loads(body)


def proof(token, challenge):
    """What docs/protocol.md asks of a caller that sent HELLO."""
    text = "".join(f"{len(part)}:{part}" for part in ("caller", HELLO["nonce"], challenge["nonce"]))
    return hmac.new(token.encode(), text.encode(), "sha256").hexdigest()


def read_to_end(connection):
    received = b""
    with contextlib.suppress(ConnectionResetError):
        while piece := connection.recv(1 << 16):
            received += piece
    return received


def send_and_hang_up(port, data):
    with connect(port) as connection, contextlib.suppress(ConnectionError):
        connection.sendall(data)


def tcp_sockets(process):
    """The local address, the remote one and the state of each that the process holds, as /proc/net/tcp has them."""
    held = set()
    for link in Path(f"/proc/{process.pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            held.add(os.readlink(link))
    sockets = [line.split() for line in Path(f"/proc/{process.pid}/net/tcp").read_text().splitlines()[1:]]
    return {tuple(fields[1:4]) for fields in sockets if f"socket:[{fields[9]}]" in held}


def listening_port(process):
    """Of a process that has exactly one listener."""
    (local,) = (local for local, _, state in tcp_sockets(process) if state == "0A")
    return int(local.rpartition(":")[2], 16)


def connections_between(one, other):
    return len(tcp_sockets(one) & {(remote, local, state) for local, remote, state in tcp_sockets(other)})


@contextlib.contextmanager
def silent_connections(port, count, first_bytes=b""):
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with contextlib.ExitStack() as stack:
        connections = []
        for _ in range(count):
            connections.append(stack.enter_context(connect(port)))
            connections[-1].sendall(first_bytes)
        yield connections
