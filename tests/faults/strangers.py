"""Plain sockets to a test's own tracker and workers, always on loopback."""

import contextlib
import hmac
import json
import os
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


def listening_port(process):
    """Of a process that has exactly one listener."""
    held = {os.readlink(link) for link in Path(f"/proc/{process.pid}/fd").iterdir() if link.exists()}
    sockets = [line.split() for line in Path(f"/proc/{process.pid}/net/tcp").read_text().splitlines()[1:]]
    (local,) = (fields[1] for fields in sockets if fields[3] == "0A" and f"socket:[{fields[9]}]" in held)
    return int(local.rpartition(":")[2], 16)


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
