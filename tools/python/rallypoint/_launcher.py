"""Drives `rallypoint run`, which hosts the tracker and supervises the workers. python_parent.hpp has the messages."""

import contextlib
import json
import logging
import os
import socket
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from typing import IO, Any, NamedTuple

from rallypoint import _logs, _settings
from rallypoint._error import Error, error_from_status, invalid
from rallypoint._job import members_of

_PROGRAM = os.path.join(os.path.dirname(__file__), "rallypoint")
_LEVELS = {"debug": logging.DEBUG, "info": logging.INFO, "warning": logging.WARNING, "error": logging.ERROR}
_SECONDS_PER_SIGNAL = 2.0


class Verdict(NamedTuple):
    error: Error | None
    members: Sequence[tuple[int, str]] = ()
    details: str = ""


def launch(command: Sequence[str], environment: Mapping[str, str], settings: Mapping[str, object]) -> Verdict:
    """Runs a job to its end. An exception, such as Ctrl-C's, ends it early."""
    request = _encode(settings)
    ours, theirs = socket.socketpair()
    with ours, theirs:
        ours.setblocking(True)
        theirs.setblocking(True)
        flags = ["--parent-socket", str(theirs.fileno()), "--nodes", "1", "--no-prefix"]
        launcher = subprocess.Popen(
            [_PROGRAM, "run", *flags, "--", *command],
            # A terminal serves a debugger in task 0. Any other input is the script's own data.
            stdin=None if os.isatty(0) else subprocess.DEVNULL,
            env=environment,
            pass_fds=[theirs.fileno()],
        )
        try:
            theirs.close()
            told = _exchange(ours, request)
            return _verdict_of(told, launcher.wait())
        except KeyboardInterrupt:
            # A terminal has signalled the launcher too, and a second signal would cut the workers' clean-up short.
            with contextlib.suppress(subprocess.TimeoutExpired):
                launcher.wait(_SECONDS_PER_SIGNAL)
            raise
        finally:
            ours.shutdown(socket.SHUT_RDWR)
            _end(launcher)


def _encode(settings: Mapping[str, object]) -> bytes:
    """They do not go on the command line, where other users could read a token."""
    words = []
    for name, value in json.loads(_settings.to_json(settings)).items():
        words += [name, value if isinstance(value, str) else json.dumps(value)]
        if "\0" in words[-1]:
            raise invalid(f"the setting {name} cannot hold a zero byte")
    return b"".join(os.fsencode(word) + b"\0" for word in words)


def _exchange(connection: socket.socket, request: bytes) -> dict[str, list[str]]:
    """Passes the log on as it comes, and returns the other messages by kind."""
    told: dict[str, list[str]] = {}
    with contextlib.suppress(ConnectionError), connection.makefile("rb") as messages:
        connection.sendall(request, socket.MSG_NOSIGNAL)
        connection.shutdown(socket.SHUT_WR)
        for kind, text in _read(messages):
            if kind in _LEVELS:
                _logs.emit(_LEVELS[kind], text)
            else:
                told.setdefault(kind, []).append(text)
            if kind == "end":
                break
    return told


def _read(messages: IO[bytes]) -> Iterator[tuple[str, str]]:
    while (header := messages.readline()).endswith(b"\n"):
        kind, length = header.decode().split()
        if len(text := messages.read(int(length))) == int(length):
            yield kind, text.decode(errors="backslashreplace")


def _verdict_of(told: Mapping[str, Sequence[str]], exit_status: int) -> Verdict:
    report = told.get("report", [])
    if "end" not in told:
        how = f"was ended by signal {-exit_status}" if exit_status < 0 else f"exited with status {exit_status}"
        return Verdict(Error("tracker_lost", f"the launcher, which hosts the tracker, {how} before the job ended"))
    if refusal := told["end"][0]:
        return Verdict(Error(refusal, "\n".join(report)))
    status: dict[str, Any] = json.loads(told["status"][-1])
    if cause := status["failure"]:
        headline = cause["message"].partition("\n")[0]
        return Verdict(error_from_status(cause), details="\n".join(line for line in report if headline not in line))
    if exit_status != 0 or status["phase"] != "succeeded":
        return Verdict(Error("cancelled", "\n".join(report) or f"the launcher exited with status {exit_status}"))
    return Verdict(None, members_of(status))


def _end(launcher: subprocess.Popen[bytes]) -> None:
    """The first SIGTERM is passed on to the workers, and the second has them killed."""
    try:
        for _ in range(2):
            launcher.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                launcher.wait(_SECONDS_PER_SIGNAL)
    finally:
        launcher.kill()
        launcher.wait()
