"""SOCKET SCRIPT [ARG...]: stands for a rank that preloaded_server.py forks. Each ends with the other."""

import json
import os
import signal
import socket
import sys

with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as server:
    server.connect(sys.argv[1])
    socket.send_fds(server, [json.dumps([sys.argv[2:], dict(os.environ)]).encode()], [0, 1, 2])
    status = int(server.recv(16))
if status < 0:
    os.kill(os.getpid(), signal.Signals(-status))
os._exit(status)
