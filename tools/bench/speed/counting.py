"""The part that counts what a call asks of the kernel."""

import subprocess
import tempfile
from pathlib import Path

from .contenders import run_task
from .markdown import KIB, MIB, Section, number, size_name, table
from .races import Plan

TRACEPOINTS = ("raw_syscalls/sys_enter", "syscalls/sys_enter_sched_yield")


def tracepoint_ids() -> list[str]:
    """The mount is the run's own. Raises CalledProcessError unless we are root, and OSError if the kernel has none."""
    with tempfile.TemporaryDirectory() as place:
        subprocess.run(["mount", "-t", "tracefs", "tracefs", place], check=True)
        try:
            return [Path(place, "events", name, "id").read_text().strip() for name in TRACEPOINTS]
        finally:
            subprocess.run(["umount", place], check=True)


def counts(plan: Plan) -> Section:
    try:
        ids = tracepoint_ids()
    except (subprocess.CalledProcessError, OSError):
        return Section("Not measured: it needs root, and a kernel with tracepoints on system calls.", is_measured=False)
    rows = []
    for count, size in [(n, size) for n in plan.ranks or (2, 8) for size in plan.sizes or (KIB, MIB, 16 * MIB)]:
        for contender in plan.ours:
            calls = max(8, min(2000, 128 * MIB // size))
            figures = run_task(contender, count, ["count", f"allreduce:{size}", str(calls), *ids])
            mean = {name: sum(values) / count for name, values in figures.items()}
            costs = (mean["system_calls"] - mean["yields"], mean["yields"], mean["switches"])
            per_mebibyte = [number(cost * MIB / size) if size >= MIB else "" for cost in costs]
            # The kernel copies each byte twice: into the sender's socket, and out of the receiver's.
            copies = 2 * mean["loopback"] / count / size
            rows.append(
                [str(count), size_name(size), contender.name, *map(number, costs), *per_mebibyte, number(copies)]
            )
    costs_titles = ["System calls", "Yields", "Switches"]
    header = ["Ranks", "Size", "For each rank and call", *costs_titles, *(f"{each} per MiB" for each in costs_titles)]
    return Section(table([*header, "Kernel's copies per byte"], rows, labels=3))
