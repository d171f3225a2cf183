"""Times three stock XGBoost clients through Rallypoint's federated server and through XGBoost's, in turns, and measures
the memory of Rallypoint's server while three Rallypoint parties reduce 1 GiB.

Run it with a Python that has xgboost 3.0.5. It moves itself to a network namespace with only `lo`, because XGBoost's
server listens on every address.
"""

import argparse
import contextlib
import itertools
import json
import os
import statistics
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

PARTIES = ["north", "east", "south"]
SIZES = {"1 KiB": 2**10, "16 MiB": 2**24}
STOCK = [sys.executable, str(Path(__file__).with_name("stock_xgboost.py"))]
PORTS = itertools.count(9000)


class Jobs(contextlib.ExitStack):
    """Starts servers and parties, and ends them on exit."""

    def __init__(self, build: Path, certificates: Path | None) -> None:
        super().__init__()
        self.build, self.certificates, self.port = build, certificates, next(PORTS)

    def start(self, command: list[str], env: dict[str, str] | None = None) -> subprocess.Popen[str]:
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=env)
        self.enter_context(process)
        self.callback(process.kill)
        return process

    def paths(self, **files: str) -> dict[str, str]:
        return {name: str(self.certificates / file) for name, file in files.items()} if self.certificates else {}

    def start_server(self, maker: str) -> subprocess.Popen[str]:
        paths = self.paths(server_cert_path="server.crt", server_key_path="server.key", client_cert_path="ca.crt")
        if maker == "XGBoost":
            command = [
                *STOCK,
                "server",
                json.dumps({"n_workers": 3, "port": self.port, "secure": bool(paths), **paths}),
            ]
        else:
            command = [str(self.build / "tools/cli/rallypoint"), "tracker", "-n3", "--protocol=federated", "--json"]
            command += ["--host=127.0.0.1", f"--port={self.port}", "--log-level=error"]
            command += [f"--{name.replace('_', '-')}={path}" for name, path in paths.items()] or ["--plaintext"]
        server = self.start(command)
        first_line(server)
        return server

    def party_settings(self) -> Iterator[dict[str, str | int]]:
        for rank, name in enumerate(PARTIES):
            yield {
                "federated_server_address": f"127.0.0.1:{self.port}",
                "federated_world_size": len(PARTIES),
                "federated_rank": rank,
                **self.paths(
                    federated_server_cert_path="ca.crt",
                    federated_client_cert_path=f"{name}.crt",
                    federated_client_key_path=f"{name}.key",
                ),
            }


def first_line(process: subprocess.Popen[str]) -> str:
    line = process.stdout.readline() if process.stdout else ""
    if not line:
        sys.exit(f"{process.args!r} failed")
    return line


def time_stock_clients(jobs: Jobs, maker: str) -> list[float]:
    """The slowest client's seconds for each size."""
    with jobs:
        jobs.start_server(maker)
        sizes = list(SIZES.values())
        clients = [
            jobs.start([*STOCK, "client", json.dumps({**each, "sizes": sizes})]) for each in jobs.party_settings()
        ]
        times = [json.loads(first_line(client)) for client in clients]
        for client in clients:
            client.wait()
        return [max(column) for column in zip(*times, strict=True)]


def peak_mebibytes_for_a_gibibyte(jobs: Jobs) -> float:
    with jobs:
        server = jobs.start_server("Rallypoint")
        parties = []
        for settings in jobs.party_settings():
            settings |= {"backend": "federated", "federated_plaintext": int(not jobs.certificates)}
            env = {f"RALLYPOINT_{name.upper()}": str(value) for name, value in settings.items()}
            parties.append(jobs.start([str(jobs.build / "tests/federated/party")], env))
        for party in parties:
            first_line(party)
            print(f"sum {2**28}", file=party.stdin, flush=True)
        if any(first_line(party) != "sums from 6 to 6\n" for party in parties):
            sys.exit("the sum is wrong")
        peak = int(Path(f"/proc/{server.pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1024
        for party in parties:
            party.communicate()
        return peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="a build directory with the plug-in and the tests")
    parser.add_argument("--certificates", type=Path, help="use TLS, with the files that docs/federated.md makes")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--isolated", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not options.isolated:
        os.execvp("unshare", ["unshare", "-rn", *sys.orig_argv, "--isolated"])
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)

    rounds: dict[str, list[list[float]]] = {"Rallypoint": [], "XGBoost": []}
    for _, maker in itertools.product(range(options.rounds), rounds):
        rounds[maker].append(time_stock_clients(Jobs(options.build, options.certificates), maker))
    for index, size in enumerate(SIZES):
        ours, theirs = (statistics.median(times[index] for times in each) * 1000 for each in rounds.values())
        print(f"{size:>6}: Rallypoint {ours:.2f} ms, XGBoost {theirs:.2f} ms; {theirs / ours:.2f} times as fast")
    peak = peak_mebibytes_for_a_gibibyte(Jobs(options.build, options.certificates))
    print(f" 1 GiB: the server's peak memory is {peak:.0f} MiB")


if __name__ == "__main__":
    main()
