"""Child processes whose output can be awaited, and that never outlive their test."""

import contextlib
import os
import re
import shlex
import signal
import subprocess
import threading
import time
from pathlib import Path

SOURCE_DIR = Path(__file__).resolve().parents[2]
BUILD_DIR = Path(os.environ.get("RALLYPOINT_BUILD_DIR", SOURCE_DIR / "build")).resolve()
COMMAND = BUILD_DIR / "tools/cli/rallypoint"

# Only a broken test waits this long, so it is sized for sanitizers on a crowded machine.
DEADLINE = 60.0

JOB_VARIABLES = re.compile(
    r"(?!RALLYPOINT_JOBS_DIR)(RALLYPOINT|DMLC|XGBOOST|FEDERATED|OMPI|PMIX?|SLURMD?|MASTER|PET)_.*"
    r"|(LOCAL_)?(RANK|WORLD_SIZE)|JOB_COMPLETION_INDEX|(?i:(https?|all|grpc)_proxy)"
)


def built(path):
    """A file under the build directory, which must exist."""
    file = BUILD_DIR / path
    assert file.exists(), f"{file} is not built; build it, or point RALLYPOINT_BUILD_DIR at the build directory"
    return file


def unavailable(reason):
    """Skips the test, except in CI, where everything is meant to be available."""
    import pytest  # Here, so that benchmarks can use this module without it.

    if os.environ.get("CI") == "true":
        pytest.fail(reason)
    pytest.skip(reason)


def clean_environment(extra=None):
    """Ours without what an outer job or a proxy left in it, plus `extra`, in which None removes a variable."""
    kept = {name: value for name, value in os.environ.items() if not JOB_VARIABLES.fullmatch(name)}
    return {name: str(value) for name, value in (kept | (extra or {})).items() if value is not None}


def wait_until(condition, what="the condition", timeout=DEADLINE):
    """Polls `condition` and returns its first true value."""
    deadline = time.monotonic() + timeout
    pause = 0.001
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {timeout} s for {what}"
        time.sleep(pause)
        pause = min(2 * pause, 0.05)
    return value


def is_alive(pid):
    """Whether a process exists and is not a zombie."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] not in "ZX"
    except (FileNotFoundError, ProcessLookupError):
        return False


class Process:
    """A child in a process group of its own. `env` is added to a clean environment; `on` is a Host to run it on."""

    def __init__(self, *command, env=None, on=None, cwd=None):
        self.command = [str(word) for word in command]
        self._child = subprocess.Popen(
            (on.enter(cwd) if on else []) + self.command,
            env=clean_environment(env),
            cwd=cwd,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
        self.pid = self._child.pid
        self._lines = []
        self._open = {"stdout", "stderr"}
        self._changed = threading.Condition()
        for stream in ("stdout", "stderr"):
            threading.Thread(target=self._collect, args=[stream], daemon=True).start()

    def _collect(self, stream):
        with getattr(self._child, stream) as pipe:
            for line in pipe:
                with self._changed:
                    self._lines.append((stream, line.decode(errors="backslashreplace")))
                    self._changed.notify_all()
        with self._changed:
            self._open.remove(stream)
            self._changed.notify_all()

    def _text(self, *streams):
        return "".join(line for stream, line in list(self._lines) if stream in streams)

    @property
    def stdout(self):
        return self._text("stdout")

    @property
    def stderr(self):
        return self._text("stderr")

    @property
    def output(self):
        return self._text("stdout", "stderr")

    @property
    def returncode(self):
        """None while it runs; negative for a signal. It stays a zombie until `end`, so that its id stays ours."""
        if self._child.returncode is not None:
            return self._child.returncode
        ended = os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        return ended and (ended.si_status if ended.si_code == os.CLD_EXITED else -ended.si_status)

    def expect(self, pattern, *, count=1, timeout=DEADLINE):
        """Waits until `count` lines of either stream have matched, from the start, and returns the last match."""
        deadline = time.monotonic() + timeout
        matches, seen = [], 0
        with self._changed:
            while True:
                matches += filter(None, (re.search(pattern, line) for _, line in self._lines[seen:]))
                seen = len(self._lines)
                if len(matches) >= count:
                    return matches[count - 1]
                assert self._open, f"ended without printing {pattern!r}: {self}"
                assert self._changed.wait(deadline - time.monotonic()), f"{pattern!r} did not appear: {self}"

    def send(self, line):
        self._child.stdin.write(f"{line}\n".encode())
        self._child.stdin.flush()

    def close_input(self):
        with contextlib.suppress(BrokenPipeError):
            self._child.stdin.close()

    def signal(self, number):
        """To the process alone, not to its group."""
        if self._child.returncode is None:
            os.kill(self.pid, number)

    def wait(self, timeout=DEADLINE):
        """Waits for the exit and for the end of the output, which descendants may hold open. Gives `returncode`."""
        with self._changed:
            assert self._changed.wait_for(lambda: not self._open, timeout), f"did not end in {timeout} s: {self}"
        wait_until(lambda: self.returncode is not None, f"the exit of {self.pid}", timeout)
        return self.returncode

    def end(self):
        if self._child.returncode is None:
            os.killpg(self.pid, signal.SIGKILL)
            self.close_input()
            self._child.wait()

    def __repr__(self):
        return f"<{self.pid}, status {self.returncode}: {shlex.join(self.command)[:300]}\n{self.output[-4000:]}>"


class Processes(contextlib.AbstractContextManager):
    """Starts processes, and on exit ends those and their process groups."""

    def __init__(self):
        self.started = []

    def start(self, *command, **options):
        self.started.append(Process(*command, **options))
        return self.started[-1]

    def run(self, *command, status=0, timeout=DEADLINE, **options):
        """Runs a command to its end, with no input, and checks its exit status unless `status` is None."""
        process = self.start(*command, **options)
        process.close_input()
        ended_with = process.wait(timeout)
        assert status in (None, ended_with), f"expected status {status}: {process}"
        return process

    def __exit__(self, *_):
        for process in reversed(self.started):
            process.end()
