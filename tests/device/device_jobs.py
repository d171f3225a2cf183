"""Jobs of device_worker processes. They run on the stand-in, or with DEVICE_TESTS_ON=gpu on the machine's own GPUs."""

import functools
import importlib.util
import json
import os
import re
import subprocess
import sysconfig
from dataclasses import dataclass

import pytest

from support import BUILD_DIR, COMMAND, built, clean_environment, unavailable

ON_GPU = os.environ.get("DEVICE_TESTS_ON") == "gpu"
WORKER = "tests/device/device_worker"
STAND_IN_DIR = BUILD_DIR / "tests/device/stand_in"
STAND_IN = {"LD_LIBRARY_PATH": STAND_IN_DIR, "RALLYPOINT_NCCL_PATH": STAND_IN_DIR / "libnccl_stand_in.so"}
CONNECT = "allreduce synchronize"
STAGED = {"RALLYPOINT_DEVICE_TRANSPORT": "staged"}

# NCCL takes ranks with different host ids for different machines, so it lets them share a GPU and links them by socket.
REAL_NCCL = {
    "RALLYPOINT_NCCL_PATH": os.environ.get("RALLYPOINT_NCCL_PATH"),
    "NCCL_SOCKET_IFNAME": "lo",
    "NCCL_NET": "Socket",
    "NCCL_IB_DISABLE": 1,
    "NCCL_NVLS_ENABLE": 0,
    "NCCL_MNNVL_ENABLE": 0,
    "NCCL_MAX_CTAS": 2,
    "NCCL_RAS_ENABLE": 0,
    "NCCL_DEBUG": "WARN",
}
DEVICES = REAL_NCCL if ON_GPU else STAND_IN

# Long enough for a healthy set-up on a busy machine, for the tests that must then wait it out.
SHORT_TIMEOUT = {"RALLYPOINT_TIMEOUT": 12 if ON_GPU else 3}


@functools.cache
def gpu_count():
    info = subprocess.run([COMMAND, "info", "--json"], env=clean_environment(DEVICES), capture_output=True, check=True)
    return len(json.loads(info.stdout)["nccl"]["gpus"])


def need_gpus(count):
    if gpu_count() < count:
        pytest.skip(f"NOT TESTED: needs {count} GPUs")


def need_module(name):
    if importlib.util.find_spec(name) is None:
        unavailable(f"NOT TESTED: this Python has no {name}")


def python_path(*more):
    """The variable under which this Python finds the built package, and all that it finds now."""
    packages = BUILD_DIR / "tools/python"
    if not (packages / f"rallypoint/_core{sysconfig.get_config_var('EXT_SUFFIX')}").exists():
        unavailable("NOT TESTED: the package was not built for this version of Python")
    inherited = filter(None, [os.environ.get("PYTHONPATH")])
    return {"PYTHONPATH": os.pathsep.join(map(str, [packages, *more, *inherited]))}


def report_target(figure, value, limit, unit, on_gpu=ON_GPU):
    """A miss on a GPU shows as XFAIL: it is no pass, and says nothing against the results."""
    line = f"{figure}; target under {limit} {unit}: {'met' if value < limit else 'missed'}"
    print("figure:" if on_gpu else "figure on the stand-in:", line)
    if on_gpu and value >= limit:
        pytest.xfail(line)


def faults(*names):
    return {"STAND_IN_FAULTS": ",".join(names)}


@dataclass
class Failure:
    code: str
    rank: int
    other_rank: int
    message: str


def failure_of(worker):
    code, rank, other_rank, message = worker.expect(r"^error (\w+) rank=(\S+) other=(\S+): (.*)").groups()
    return Failure(code, int(rank), int(other_rank), message)


class Job:
    """One worker for each of `scripts`. `env` goes to all, and `env_of` maps a rank to what it alone gets."""

    def __init__(self, processes, start_tracker, *scripts, env=None, env_of=None, program=WORKER, **tracker_settings):
        self._processes = processes
        self._program = built(program)
        self._env = DEVICES | (env or {})
        self._shares_gpus = ON_GPU and gpu_count() < len(scripts)
        self.tracker = start_tracker(len(scripts), **tracker_settings)
        self.workers = [self.start(rank, script, (env_of or {}).get(rank)) for rank, script in enumerate(scripts)]

    def start(self, rank, script, env=None):
        own = {"RALLYPOINT_TASK_ID": rank} | ({"NCCL_HOSTID": f"host{rank}"} if self._shares_gpus else {})
        env = self.tracker.env | own | self._env | (env or {})
        return self._processes.start(self._program, *script.split(), env=env)

    def succeeds(self):
        assert [worker.wait() for worker in self.workers] == [0] * len(self.workers)
        assert self.tracker.wait() == 0

    def fails(self, *ranks):
        """The one failure that these ranks, or all, report. They then free their buffers, which needs an abort."""
        workers = [self.workers[rank] for rank in ranks] or self.workers
        first, *others = map(failure_of, workers)
        assert others == [first] * len(others)
        assert [worker.wait() for worker in workers] == [1] * len(workers)
        return first


def printed_ids(worker):
    return re.findall(r"^id (\w{256})$", worker.stdout, re.MULTILINE)
