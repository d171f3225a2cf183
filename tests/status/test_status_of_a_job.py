"""The status of a real job, through the tracker's port and the `status` command."""

import contextlib
import http.client
import json
import socket

import pytest

from support import COMMAND, DEADLINE


def get(tracker, target, **headers):
    with contextlib.closing(http.client.HTTPConnection(tracker.host, tracker.port, timeout=DEADLINE)) as connection:
        connection.request("GET", target, headers=headers)
        response = connection.getresponse()
        return response.status, response.read().decode()


def test_the_logged_address_opens_the_pages_and_the_token_does_not(processes, start_tracker):
    tracker = start_tracker(2)
    url, key = tracker.expect(r"(http://\S+\?key=(\w+))").groups()
    assert get(tracker, "/healthz") == (200, "ok\n")
    assert get(tracker, "/status")[0] == get(tracker, f"/status?key={tracker.token}")[0] == 401
    assert json.loads(get(tracker, f"/status?key={key}")[1])["expected"] == 2
    assert "\nrallypoint_expected_workers 2\n" in get(tracker, "/metrics", Authorization=f"Bearer {key}")[1]
    assert get(tracker, f"/?key={key}")[1].startswith("<!doctype html>")

    assert "0 of 2 workers have joined" in processes.run(COMMAND, "status", url).stdout
    assert "viewing key" in processes.run(COMMAND, "status", tracker.address, status=1).stderr


def test_the_pages_are_open_where_there_is_no_token(start_tracker):
    assert get(start_tracker(2, no_token=True), "/status")[0] == 200


@pytest.mark.parametrize(
    ("answer", "complaint"),
    [
        (b"", "hung up"),
        (b"SSH-2.0-\x1b[2J\r\n", r'answered "SSH-2.0-\x1b[2J"'),
        (b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\nConnection: close\r\n\r\n{}", "gave no status"),
        (b'HTTP/1.1 200 OK\r\nContent-Length: 99\r\nConnection: close\r\n\r\n{"version":', "broke off"),
    ],
)
def test_the_command_says_so_when_what_answers_is_no_tracker(processes, answer, complaint):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(DEADLINE)
        command = processes.start(COMMAND, "status", f"127.0.0.1:{listener.getsockname()[1]}")
        with listener.accept()[0] as connection:
            connection.recv(4096)
            connection.sendall(answer)
    assert command.wait() == 1
    assert complaint in command.stderr
