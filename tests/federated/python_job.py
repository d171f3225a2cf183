"""A server and three parties in one Python process. Argument: the directory of the certificates."""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import rallypoint as rp

certificates = Path(sys.argv[1])
names = ["north", "east", "south"]


def party(rank):
    with rp.join(
        **tracker.worker_args(),
        federated_rank=rank,
        federated_server_cert_path=certificates / "ca.crt",
        federated_client_cert_path=certificates / f"{names[rank]}.crt",
        federated_client_key_path=certificates / f"{names[rank]}.key",
    ) as comm:
        return comm.is_federated, comm.allreduce(rank + 1)


with (
    ThreadPoolExecutor(3) as pool,
    rp.Tracker(
        workers=3,
        host="127.0.0.1",
        protocol="federated",
        server_cert_path=certificates / "server.crt",
        server_key_path=certificates / "server.key",
        client_cert_path=certificates / "ca.crt",
        rank_names=names,
    ) as tracker,
):
    results = set(pool.map(party, range(3)))
    tracker.wait()
    print(results, tracker.status()["phase"])
