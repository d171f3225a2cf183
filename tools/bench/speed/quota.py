"""A limit on the CPU time of this process and of all that it starts."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

PERIOD_MICROSECONDS = 100_000


@contextmanager
def limited_to_one_cpu() -> Iterator[None]:
    """Moves into a new cgroup inside our own, so that any limit on that still holds. Raises OSError if it may not."""
    lines = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
    paths = {controller: path for _, controllers, path in lines for controller in controllers.split(",")}
    is_version_1 = "cpu" in paths
    own = Path("/sys/fs/cgroup/cpu" + paths["cpu"] if is_version_1 else "/sys/fs/cgroup" + paths[""])
    inner = own / f"rallypoint-bench-{os.getpid()}"
    with ExitStack() as cleanup:
        inner.mkdir()
        cleanup.callback(inner.rmdir)
        (inner / "cgroup.procs").write_text("0")
        cleanup.callback((own / "cgroup.procs").write_text, "0")
        (inner / ("cpu.cfs_quota_us" if is_version_1 else "cpu.max")).write_text(str(PERIOD_MICROSECONDS))
        yield
