"""Imports PyTorch once, and forks a rank for each proxy that connects to the socket in its argument.

The rank has the proxy's arguments, environment and streams, and ends as an interpreter does that has run that script.
"""

import contextlib
import ctypes
import gc
import json
import os
import selectors
import signal
import socket
import sys

# It takes long to load, and at exit would report as leaks the objects that are frozen below.
sys.modules["triton"] = None

import torch._dynamo  # noqa: E402, F401  DistributedDataParallel would import it in every rank.

PIDFD_OPEN = 434  # conda-forge's Python has no os.pidfd_open.


def serve(listener):
    """Returns only in a rank, with the proxy's request and streams."""
    events = selectors.DefaultSelector()
    events.register(listener, selectors.EVENT_READ)
    print("preloaded")
    while True:
        key, _ = events.select()[0]
        if key.fileobj is listener:
            proxy, _ = listener.accept()
            request, streams, *_ = socket.recv_fds(proxy, 1 << 20, 3)
            if (pid := os.fork()) == 0:
                for each in [proxy, *(key.fileobj for key in events.get_map().values()), events]:
                    each.close()
                return json.loads(request), streams
            for stream in streams:
                os.close(stream)
            rank = os.fdopen(ctypes.CDLL(None).syscall(PIDFD_OPEN, pid, 0))
            events.register(proxy, selectors.EVENT_READ, (pid, proxy, rank))
            events.register(rank, selectors.EVENT_READ, (pid, proxy, rank))
            continue
        pid, proxy, rank = key.data
        if key.fileobj is proxy:  # The launcher has ended it.
            os.kill(pid, signal.SIGKILL)
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        for each in (proxy, rank):
            events.unregister(each)
        with proxy, rank, contextlib.suppress(BrokenPipeError):
            proxy.send(str(status).encode())


listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
listener.bind(sys.argv[1])
listener.listen()
gc.freeze()
(sys.argv, environment), streams = serve(listener)
for number, stream in enumerate(streams):
    os.dup2(stream, number)
    os.close(stream)
os.environ.clear()
os.environ.update(environment)
with open(sys.argv[0]) as script:
    code = compile(script.read(), sys.argv[0], "exec")
__file__ = sys.argv[0]
exec(code)
