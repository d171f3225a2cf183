"""How the processes of the example that pushes weights end, apart from a server's death."""

import os
import signal

import pytest
from device_jobs import need_module
from test_push_weights import Site, process_serving


@pytest.fixture
def site(processes, tmp_path):
    need_module("numpy")
    return Site(processes, tmp_path / "meeting.json", on_device=False)


def test_ctrl_c_ends_one_server_or_the_trainer_and_nobody_else(site):
    trainer = site.start_trainer("--servers", 2)
    victim, survivor = site.start_server(1), site.start_server(2)
    trainer.send("")
    os.kill(process_serving(victim, 1), signal.SIGINT)
    assert victim.wait() != 0
    trainer.send("")
    process_serving(survivor, 2)

    trainer.signal(signal.SIGINT)
    assert survivor.wait() == 0 and "the last stay in service" in survivor.output


def test_a_server_is_told_what_is_wrong_with_its_start(site):
    early = site.start_server(1)
    assert early.wait() != 0 and "start the trainer first" in early.output
    site.start_trainer()
    usurper = site.start_server(-1)
    assert usurper.wait() != 0 and "1 or more" in usurper.output
