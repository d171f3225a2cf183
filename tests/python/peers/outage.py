"""A job in which one rank's goodbye never reaches the tracker. It needs a host of its own, for the fixed port."""

import contextlib
import socket
import threading

TRACKER_PORT = 29731


def run_with_lost_goodbye(run, marker):
    """`run(fn, **settings)` starts two ranks. Once `marker` exists, the way to the tracker drops everything."""

    def copy(source, target):
        with contextlib.suppress(OSError), source, target:
            while data := source.recv(65536):
                if not marker.exists():
                    target.sendall(data)

    def relay():
        with contextlib.suppress(OSError):
            while True:
                near, far = listener.accept()[0], socket.create_connection(("127.0.0.1", TRACKER_PORT))
                for ends in (near, far), (far, near):
                    threading.Thread(target=copy, args=ends, daemon=True).start()

    def work(comm):
        total = comm.recover(lambda _: comm.allreduce(1))
        comm.barrier()
        marker.touch()
        return total

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=relay, daemon=True).start()
        address = f"127.0.0.1:{listener.getsockname()[1]}"
        return run(work, host="127.0.0.1", port=TRACKER_PORT, advertise=address, max_restarts=1)
