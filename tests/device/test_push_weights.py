"""The example in which a trainer broadcasts its weights to servers of other jobs."""

import json
import os
import signal
import sys

import pytest
from device_jobs import DEVICES, ON_GPU, faults, gpu_count, need_module, python_path

from support import COMMAND, SOURCE_DIR, wait_until

EXAMPLE = [sys.executable, SOURCE_DIR / "examples/python/push_weights.py"]


class Site:
    def __init__(self, processes, meeting, on_device):
        self._processes, self._meeting, self._on_device = processes, meeting, on_device
        self._env = DEVICES | python_path(*[] if ON_GPU else [SOURCE_DIR / "tests/device/stand_in"])

    def _start(self, number, *command, env=None):
        gpu = ["--gpu", number % gpu_count()] if self._on_device else []
        return self._processes.start(*command, *gpu, env=self._env | {"NCCL_HOSTID": f"host{number}"} | (env or {}))

    def start_trainer(self, *flags):
        trainer = self._start(0, *EXAMPLE, "train", self._meeting, *flags)
        trainer.expect("waiting for")
        return trainer

    def start_server(self, number):
        return self._start(number, COMMAND, "run", "-n", 1, "--", *EXAMPLE, "serve", self._meeting, "--number", number)

    def start_stalling_server(self, number):
        """Without a launcher, so that the process is the server itself."""
        return self._start(number, *EXAMPLE, "serve", self._meeting, "--number", number, env=faults("stall"))

    def device_calls_in_flight(self):
        env = {f"RALLYPOINT_{name.upper()}": value for name, value in json.loads(self._meeting.read_text()).items()}
        workers = json.loads(self._processes.run(COMMAND, "status", "--json", env=env).stdout)["workers"]
        return [worker["device_calls_enqueued"] - worker["device_calls_completed"] for worker in workers]


@pytest.fixture(params=["host", "device"])
def site(request, processes, tmp_path):
    need_module("cupy" if ON_GPU and request.param == "device" else "numpy")
    return Site(processes, tmp_path / "meeting.json", request.param == "device")


def process_serving(server, version):
    return int(server.expect(rf"process (\d+) serves version {version}, with weights of \{{{version / 4}\}}")[1])


@pytest.mark.parametrize("replaced", [False, True], ids=["dropped", "replaced"])
def test_a_dead_server_is_named_and_the_rest_get_the_weights(site, replaced):
    trainer = site.start_trainer("--servers", 2, "--restarts", int(replaced))
    victim, survivor = site.start_server(1), site.start_server(2)
    trainer.send("")
    process_serving(survivor, 1)
    os.kill(process_serving(victim, 1), signal.SIGKILL)
    assert victim.wait() != 0

    trainer.send("")
    for process in (trainer, survivor):
        process.expect("lost server 1: rank 1")
    servers = [survivor, site.start_server(1)] if replaced else [survivor]
    trainer.expect(f"pushed version 2 to {len(servers)} servers")
    for server in servers:
        process_serving(server, 2)
    trainer.close_input()
    assert [process.wait() for process in (trainer, *servers)] == [0] * (1 + len(servers))


if not ON_GPU:  # Only the stand-in can hold a kernel.

    def test_a_server_dies_during_a_device_broadcast(processes, tmp_path):
        need_module("numpy")
        site = Site(processes, tmp_path / "meeting.json", on_device=True)
        trainer = site.start_trainer("--servers", 2)
        victim, survivor = site.start_stalling_server(1), site.start_server(2)
        trainer.send("")
        wait_until(lambda: site.device_calls_in_flight() == [1, 1, 1], "the broadcast to be in flight on every rank")
        victim.signal(signal.SIGKILL)

        for process in (trainer, survivor):
            process.expect("lost server 1: rank 1")
        trainer.expect("pushed version 1 to 1 servers")
        process_serving(survivor, 1)
        trainer.close_input()
        assert [trainer.wait(), survivor.wait()] == [0, 0]
