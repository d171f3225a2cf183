"""A host that is made of namespaces, as a job and its counters see it."""

from dataclasses import dataclass
from pathlib import Path

# The benchmark's own address on the hosts' network. Trackers and launchers listen there.
BRIDGE_ADDRESS = "10.88.0.254"


@dataclass(frozen=True)
class Host:
    """The process `holder` keeps the namespaces. The host's name is its address, and its device is eth0."""

    holder: int
    address: str

    @property
    def enter(self) -> tuple[str, ...]:
        return ("nsenter", "--net", "--uts", f"--target={self.holder}")

    def bytes_sent(self) -> int:
        return int(Path(f"/proc/{self.holder}/net/dev").read_text().partition("eth0:")[2].split()[8])

    def tcp_counters(self) -> dict[str, int]:
        counters: dict[str, int] = {}
        for file in ("snmp", "netstat"):
            lines = Path(f"/proc/{self.holder}/net/{file}").read_text().splitlines()
            names, values = (line.split()[1:] for line in lines if line.startswith("Tcp"))
            counters |= zip(names, map(int, values), strict=True)
        return counters
