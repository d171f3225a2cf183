"""What the launcher's tests share."""

import re

from support import BUILD_DIR

WORKER = BUILD_DIR / "tests/cli/scripted_worker"
TOKEN = "a-token-for-these-tests"


def then_work(script):
    """A command that runs a shell script and then becomes a worker that succeeds."""
    return ["sh", "-c", f'{script}\nexec "$0"', WORKER]


def results(*launchers):
    """(rank, world size, sum) of each worker that finished."""
    output = "".join(launcher.stdout for launcher in launchers)
    return sorted(tuple(map(int, found)) for found in re.findall(r"rank (\d+) of (\d+): sum (\d+)", output))


def whole_group(size):
    return [(rank, size, size) for rank in range(size)]
