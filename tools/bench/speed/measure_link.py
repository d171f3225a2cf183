"""Plain TCP between two hosts, to see what a link really gives: measure_link.py listen|dial ADDRESS FLOWS

Both ends print lines of "= NAME VALUE". The dialler times round trips. Then it sends on every flow, and then the
listener does, and whoever receives reports the bits a second.
"""

import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from statistics import median

PORT = 29500
ROUND_TRIPS = 21
# The start is left out, while the windows grow.
RAMP_SECONDS, TIMED_SECONDS = 0.4, 0.8


def report(name: str, value: float) -> None:
    print(f"= {name} {value}", flush=True)


def time_round_trip(flow: socket.socket) -> float:
    start = time.monotonic()
    flow.sendall(b"?")
    flow.recv(1)
    return time.monotonic() - start


def send(flow: socket.socket) -> None:
    block, end = bytes(64 * 1024), time.monotonic() + RAMP_SECONDS + TIMED_SECONDS
    while time.monotonic() < end:
        flow.sendall(block)
    flow.shutdown(socket.SHUT_WR)


def receive(flow: socket.socket) -> float:
    """Gives the bits a second."""
    block, total, start = bytearray(256 * 1024), 0, time.monotonic() + RAMP_SECONDS
    while size := flow.recv_into(block):
        total += size if start <= time.monotonic() < start + TIMED_SECONDS else 0
    return 8 * total / TIMED_SECONDS


def listen(address: str, count: int) -> None:
    with socket.create_server((address, PORT)) as listener, ThreadPoolExecutor(count) as pool:
        report("ready", 0)
        flows = [listener.accept()[0] for _ in range(count)]
        for _ in range(ROUND_TRIPS):
            flows[0].sendall(flows[0].recv(1))
        report("rate", sum(pool.map(receive, flows)))
        list(pool.map(send, flows))


def dial(address: str, count: int) -> None:
    with ThreadPoolExecutor(count) as pool:
        flows = [socket.create_connection((address, PORT)) for _ in range(count)]
        report("round_trip", median(time_round_trip(flows[0]) for _ in range(ROUND_TRIPS)))
        list(pool.map(send, flows))
        for flow in flows:
            flow.recv(1, socket.MSG_PEEK)  # The other way starts only when this one has drained.
        report("rate", sum(pool.map(receive, flows)))


socket.setdefaulttimeout(30)
{"listen": listen, "dial": dial}[sys.argv[1]](sys.argv[2], int(sys.argv[3]))
