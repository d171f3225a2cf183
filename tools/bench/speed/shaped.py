"""Hosts made of network namespaces, on links of a set speed."""

import json
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from .contenders import Launch, first_line, running

BRIDGE_ADDRESS = "10.88.0.254"
BITS_PER_SECOND = 10**9
# The bucket holds one segmentation-offloaded packet and a little more, so a host cannot save up much credit.
SHAPING = f"root tbf rate {BITS_PER_SECOND}bit burst 128k latency 20ms"


def shell(script: str, enter: tuple[str, ...] = ()) -> str:
    return subprocess.check_output([*enter, "sh", "-ec", script], text=True)


@dataclass
class Host:
    enter: tuple[str, ...]
    address: str

    def bytes_sent(self) -> int:
        return int(json.loads(shell("ip -json -statistics link show eth0", self.enter))[0]["stats64"]["tx"]["bytes"])


@contextmanager
def shaped_hosts(count: int) -> Iterator[list[Host]]:
    with ExitStack() as cleanup:
        shell(f"ip link add switch type bridge; ip address add {BRIDGE_ADDRESS}/24 dev switch; ip link set switch up")
        cleanup.callback(shell, "ip link delete switch")
        hosts = []
        for number in range(1, count + 1):
            holder = Launch(["unshare", "--net", "sh", "-c", "echo; exec cat"])
            process = cleanup.enter_context(running(holder, stdin=subprocess.PIPE))
            first_line(process)
            host = Host(("nsenter", "--net", f"--target={process.pid}"), f"10.88.0.{number}")
            shell(
                f"ip link add port{number} type veth peer name eth0 netns {process.pid}\n"
                f"ip link set port{number} master switch up; tc qdisc add dev port{number} {SHAPING}"
            )
            cleanup.callback(shell, f"ip link delete port{number}")
            shell(
                f"ip link set lo up; ip address add {host.address}/24 dev eth0\n"
                f"ip link set eth0 up; tc qdisc add dev eth0 {SHAPING}",
                host.enter,
            )
            hosts.append(host)
        yield hosts
