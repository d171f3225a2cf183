"""The generated parts of docs/performance.md."""

import json
import os
import platform
import re
import subprocess
from pathlib import Path

PAGE = Path(__file__).parents[3] / "docs/performance.md"


def describe_setup(command: str | Path) -> str:
    """`command` is the `rallypoint` of the build that was measured."""
    release = json.loads(subprocess.check_output([command, "info", "--json"]))["version"]
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    congestion_control = Path("/proc/sys/net/ipv4/tcp_congestion_control").read_text().strip()
    return (
        f"Release {release} on {len(os.sched_getaffinity(0))} cores ({model[1] if model else platform.machine()}),"
        f" Linux {platform.release().split('-')[0]}, with {congestion_control} congestion control."
    )


def replace_section(name: str, text: str) -> bool:
    """Gives whether the page has that section."""
    before, begin, rest = PAGE.read_text().partition(f"<!-- begin {name} -->")
    _, end, after = rest.partition(f"<!-- end {name} -->")
    if end:
        PAGE.write_text(f"{before}{begin}\n{text}\n{end}{after}")
    return bool(end)
