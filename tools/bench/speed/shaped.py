"""Hosts made of network namespaces on one bridge, with links of a set speed, a cap on each flow, or a delay."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from .contenders import Launch, first_line, running
from .hosts import BRIDGE_ADDRESS, Host

BITS_PER_SECOND = 10**9
FLOW_BITS_PER_SECOND = BITS_PER_SECOND // 4
# wirefilter needs a whole core for each Gbit/s, so on a faster link its speed would be measured, not the library's.
DELAYED_BITS_PER_SECOND = BITS_PER_SECOND // 2
# The bucket holds one segmentation-offloaded packet and a little more, so a host cannot save up much credit.
BUCKET = "128k"
# Two flows that hash to one class share its cap.
FLOW_CLASSES = 1024
# More than any TCP window, so that a delay line that falls behind drops nothing.
TAP_QUEUE_PACKETS = 30_000


def shell(script: str, enter: tuple[str, ...] = ()) -> None:
    subprocess.run([*enter, "sh", "-e"], input=script, text=True, check=True)


@contextmanager
def shaped_hosts(count: int, bits_per_second: int = BITS_PER_SECOND) -> Iterator[list[Host]]:
    """Each host's eth0 is a veth, whose other end is port1, port2 and so on."""
    shaping = f"root tbf rate {bits_per_second}bit burst {BUCKET} latency 20ms"
    with ExitStack() as cleanup:
        # By default a bridge has the lowest hardware address of its ports, which changes as they come and go.
        shell(
            "ip link add switch address 02:00:00:00:00:fe type bridge\n"
            f"ip address add {BRIDGE_ADDRESS}/24 dev switch; ip link set switch up"
        )
        cleanup.callback(shell, "ip link delete switch")
        hosts = []
        for number in range(1, count + 1):
            address = f"10.88.0.{number}"
            holder = Launch(["unshare", "--net", "--uts", "sh", "-c", f"hostname {address}; echo; exec cat"])
            process = cleanup.enter_context(running(holder, stdin=subprocess.PIPE))
            first_line(process)
            host = Host(process.pid, address)
            shell(
                f"ip link add port{number} type veth peer name eth0 netns {process.pid}\n"
                f"ip link set port{number} master switch up; tc qdisc add dev port{number} {shaping}"
            )
            cleanup.callback(shell, f"ip link delete port{number}")
            shell(
                f"ip link set lo up; ip address add {address}/24 dev eth0\n"
                f"ip link set eth0 up; tc qdisc add dev eth0 {shaping}",
                host.enter,
            )
            hosts.append(host)
        yield hosts


def cap_flows(host: Host) -> None:
    """htb takes a packet's priority for its class, and nftables sets that from the destination and both ports."""
    classes = [f"1:{0x100 + index:x}" for index in range(FLOW_CLASSES)]
    buckets = f"burst {BUCKET} cburst {BUCKET} quantum 65536"
    # A class may always send at its own rate, whatever its parent's, so that is tiny and it borrows the rest.
    capped = f"htb rate 8kbit ceil {FLOW_BITS_PER_SECOND}bit burst 2k cburst {BUCKET} quantum 65536"
    commands = [
        "qdisc delete dev eth0 root",
        "qdisc add dev eth0 root handle 1: htb default 100",
        f"class add dev eth0 parent 1: classid 1:1 htb rate {BITS_PER_SECOND}bit {buckets}",
        *(f"class add dev eth0 parent 1:1 classid {name} {capped}" for name in classes),
    ]
    by_hash = ", ".join(f"{index} : {name}" for index, name in enumerate(classes))
    rules = [
        "add table ip flows",
        "add chain ip flows out { type filter hook postrouting priority 0; }",
        "add rule ip flows out oif eth0 meta priority set"
        f" jhash ip daddr . tcp sport . tcp dport mod {FLOW_CLASSES} map {{ {by_hash} }}",
    ]
    for program, lines in ((["tc", "-batch", "-"], commands), (["nft", "-f", "-"], rules)):
        subprocess.run([*host.enter, *program], input="\n".join([*lines, ""]), text=True, check=True)


@contextmanager
def capped_hosts(count: int) -> Iterator[list[Host]]:
    with shaped_hosts(count) as hosts:
        for host in hosts:
            cap_flows(host)
        yield hosts


def redirect(source: str, to: str) -> str:
    return (
        f"tc qdisc add dev {source} ingress\ntc filter add dev {source} ingress u32 match u32 0 0 action mirred {to}\n"
    )


@contextmanager
def delay_line(number: int, milliseconds: int) -> Iterator[None]:
    """Delays what the bridge sends to a host. What the host sends goes round, so each packet costs one pass."""
    port, near, far = f"port{number}", f"near{number}", f"far{number}"
    with ExitStack() as cleanup:
        for tap in (near, far):
            shell(f"ip tuntap add {tap} mode tap")
            cleanup.callback(shell, f"ip link delete {tap}")
            shell(f"ip link set {tap} txqueuelen {TAP_QUEUE_PACKETS} up")
        # wirefilter splits its plugs at the first colon, but a plug may also be a file that holds the URL.
        plug = cleanup.enter_context(tempfile.NamedTemporaryFile("w"))
        print(f"tap://{near}", file=plug, flush=True)
        command = ["wirefilter", "-d", str(milliseconds), "-v", f"{plug.name}:tap://{far}"]
        line = cleanup.enter_context(
            running(Launch(["sh", "-c", 'exec "$@" 2>&1', "sh", *command]), stdin=subprocess.PIPE)
        )
        if "starting" not in (greeting := first_line(line)):
            sys.exit(f"wirefilter did not start: {greeting.strip()}")
        shell(
            f"ip link set {port} nomaster; ip link set {near} master switch\n"
            + redirect(far, f"egress redirect dev {port}")
            + redirect(port, f"ingress redirect dev {near}")
        )
        yield


@contextmanager
def delayed_hosts(count: int, milliseconds: int) -> Iterator[list[Host]]:
    """The delay is that of one way, from any host to any other."""
    with shaped_hosts(count, DELAYED_BITS_PER_SECOND) as hosts, ExitStack() as cleanup:
        for number in range(1, count + 1):
            cleanup.enter_context(delay_line(number, milliseconds))
        yield hosts
