"""Connects the caller of `rallypoint.run` and its workers. It carries pickles, so both ends check the user."""

import os
import pickle
import socket
import struct
from typing import Any, NamedTuple

ADDRESS_VARIABLE = "_RALLYPOINT_CALLER"

_CREDENTIALS = struct.Struct("iII")


class Order(NamedTuple):
    """What one task is to do. `work` and `share` are parcels, for `_script.unpack`."""

    argv: list[str]
    work: bytes
    share: bytes
    settings: dict[str, object]


class Channel:
    def __init__(self, connection: socket.socket) -> None:
        self.socket = connection
        connection.setblocking(True)
        _, user, _ = _CREDENTIALS.unpack(
            connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
        )
        if user != os.geteuid():
            connection.close()
            raise PermissionError(f"the other end of the connection belongs to user {user}")

    @classmethod
    def to_caller(cls) -> "Channel":
        connection = socket.socket(socket.AF_UNIX)
        connection.setblocking(True)
        connection.connect("\0" + os.environ[ADDRESS_VARIABLE])
        return cls(connection)

    def send(self, value: object) -> None:
        pickle.dump(value, self, pickle.HIGHEST_PROTOCOL)

    def receive(self) -> Any:
        """The two ends take turns, so the buffer never holds a part of the next value."""
        with self.socket.makefile("rb") as stream:
            return pickle.load(stream)

    def write(self, data: bytes) -> None:
        self.socket.sendall(data, socket.MSG_NOSIGNAL)
