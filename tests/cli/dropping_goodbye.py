"""Runs a worker whose connections to the tracker carry nothing from its `leave` on: dropping_goodbye.py COMMAND..."""

import contextlib
import os
import socket
import subprocess
import sys
import threading

outage = threading.Event()


def copy(source, target):
    with contextlib.suppress(OSError):
        while data := source.recv(65536):
            if b'"leave"' in data:
                outage.set()
            if not outage.is_set():
                target.sendall(data)


def relay(listener):
    near = listener.accept()[0]
    far = socket.create_connection((os.environ["DMLC_TRACKER_URI"], int(os.environ["DMLC_TRACKER_PORT"])))
    threading.Thread(target=copy, args=(far, near), daemon=True).start()
    copy(near, far)


listener = socket.create_server(("127.0.0.1", 0))
threading.Thread(target=relay, args=[listener], daemon=True).start()
status = subprocess.call(
    sys.argv[1:], env=os.environ | {"RALLYPOINT_TRACKER": f"127.0.0.1:{listener.getsockname()[1]}"}
)
if outage.is_set():
    print("dropped a goodbye")
sys.exit(status)
