"""Starts PyTorch jobs with the interpreter in RALLYPOINT_TORCH_PYTHON. The tests' own needs no PyTorch.

This directory has no __init__.py, which would make it shadow the package `torch`.
"""

import functools
import itertools
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from preloaded import Job, Preloaded

from support import BUILD_DIR, COMMAND

TORCH_PYTHON = os.environ.get("RALLYPOINT_TORCH_PYTHON", sys.executable)
ENVIRONMENT = {"PYTHONPATH": BUILD_DIR / "tools/python", "PYTHONUNBUFFERED": 1, "OMP_NUM_THREADS": 1}


class TorchJobs:
    """Each method starts processes and returns at once.

    A `program` is a path, or the text of a script. The keywords `env` and `on` are those of `processes.start`. PyTorch
    listens on every address, so `on` defaults to a host that has only `lo`.
    """

    python = TORCH_PYTHON

    def __init__(self, processes, host, folder):
        self.host = host
        self._processes = processes
        self._folder = folder
        self._numbers = itertools.count()

    def script(self, program):
        if isinstance(program, Path):
            return program
        path = self._folder / f"job{next(self._numbers)}.py"
        path.write_text(textwrap.dedent(program))
        return path

    def start(self, *command, env=None, on=None):
        """Any command, with the built package on its path."""
        return self._processes.start(*command, env=ENVIRONMENT | (env or {}), on=on or self.host)

    def alone(self, program, *args, **options):
        """One process, with no launcher."""
        return self.start(TORCH_PYTHON, self.script(program), *args, **options)

    def by_variables(self, program, *args, ranks=2, env=None):
        """A list of processes in rank order, each with only the variables that `env://` reads."""
        shared = {"WORLD_SIZE": ranks, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": 29500 + next(self._numbers)}
        path = self.script(program)
        return [self.alone(path, *args, env=shared | {"RANK": rank} | (env or {})) for rank in range(ranks)]

    def by_torchrun(self, program, *args, ranks=2, flags=(), **options):
        """The launcher's process. `ranks` is the number on its node."""
        launcher = [TORCH_PYTHON, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}", *flags]
        return self.start(*launcher, self.script(program), *args, **options)

    def by_rallypoint(self, program, *args, ranks=2, flags=(), **options):
        """The launcher's process. `ranks` is the number on its node."""
        launcher = [COMMAND, "run", "--torch", "-n", ranks, *flags, "--"]
        return self.start(*launcher, TORCH_PYTHON, self.script(program), *args, **options)


@pytest.fixture
def torch_jobs(processes, isolated, tmp_path):
    return TorchJobs(processes, isolated, tmp_path)


@pytest.fixture(scope="session")
def preloaded():
    with Preloaded() as server:
        yield server


@pytest.fixture
def forked_job(preloaded, processes):
    """Starts a job under `run --torch` at a fraction of the cost."""
    return functools.partial(Job, preloaded, processes)


@functools.cache
def _installed_version():
    asking = "import importlib.metadata as m; print(m.version('torch'))"
    return subprocess.run([TORCH_PYTHON, "-Ic", asking], check=True, capture_output=True, text=True).stdout


@pytest.fixture
def torch_version():
    """Such as (2, 16), found without importing PyTorch."""
    return tuple(int(part) for part in _installed_version().split(".")[:2])
