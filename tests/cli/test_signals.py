"""Whom the signals to `rallypoint run` reach."""

import os
import re
import signal
from pathlib import Path

import pytest
from launching import WORKER, then_work

from support import COMMAND, is_alive, wait_until

RUN = [COMMAND, "run"]


def saving_job(processes, tmp_path, wrapper, *flags):
    """Two workers, each with a helper, that save on a signal once the file `gate` is gone."""
    (tmp_path / "gate").touch()
    job = processes.start(*RUN, "-n", 2, *flags, "sh", "-c", wrapper, "-", WORKER, "save", cwd=tmp_path)
    job.expect("helper", count=2)
    return job, [int(pid) for pid in re.findall(r"helper (\d+)", job.stdout)]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1])
@pytest.mark.parametrize("wrapper", ['exec "$@"', '"$@"; echo wrapper saw $?', 'setsid "$@"; exit'])
def test_a_signal_reaches_the_process_that_joined_and_spares_its_helpers(processes, tmp_path, wrapper, number):
    job, helpers = saving_job(processes, tmp_path, wrapper)
    job.signal(number)
    job.expect(f"got signal {number.value}", count=2)
    (tmp_path / "gate").unlink()
    assert job.wait() == 0
    assert job.stdout.count("saved, and the helper lives") == 2
    assert job.stdout.count("wrapper saw 0") == (2 if "echo" in wrapper else 0)
    if "setsid" in wrapper:
        for helper in helpers:
            os.kill(helper, signal.SIGKILL)
    wait_until(lambda: not any(map(is_alive, helpers)), "the helpers' end")


def test_a_signal_that_comes_twice_at_once_leaves_time_to_save(processes, tmp_path):
    job, _ = saving_job(processes, tmp_path, 'exec "$@"')
    # Two of one kind that are pending together would be merged.
    job.signal(signal.SIGSTOP)
    job.signal(signal.SIGTERM)
    job.signal(signal.SIGINT)
    job.signal(signal.SIGCONT)
    job.expect("got signal", count=2)
    (tmp_path / "gate").unlink()
    assert job.wait() == 0
    assert job.stdout.count("saved, and the helper lives") == 2


@pytest.mark.parametrize("command", [RUN, [COMMAND, "tracker", "--host", "127.0.0.1"]], ids=["run", "tracker"])
@pytest.mark.parametrize("saves", [True, False])
def test_a_worker_that_the_launcher_does_not_know_outlives_its_wrapper(processes, tmp_path, command, saves):
    (tmp_path / "gate").touch()
    save = "echo saving; while [ -e gate ]; do sleep 0.05; done; echo saved; exit"
    worker = f"trap '{save}' TERM; echo wrapper $PPID; while :; do sleep 0.05; done"
    wrapped = ["sh", "-c", 'sh -c "$0"; exit', worker]
    job = processes.start(*command, "-n", 1, "--grace", 600 if saves else 2, *wrapped, cwd=tmp_path)
    wrapper = job.expect(r"wrapper (\d+)")[1]
    job.signal(signal.SIGTERM)
    job.expect("saving")
    wait_until(lambda: not Path(f"/proc/{wrapper}").exists())
    if saves:
        (tmp_path / "gate").unlink()
    assert job.wait() == 143
    assert ("saved" in job.stdout, "--grace (2 s) ran out" in job.stderr) == (saves, not saves)


def test_a_wrapper_does_not_go_on_for_long_after_its_worker(processes, tmp_path):
    job, helpers = saving_job(processes, tmp_path, '"$@"; sleep 600', "--grace", 600)
    (tmp_path / "gate").unlink()
    job.signal(signal.SIGINT)
    assert job.wait() == 130
    assert job.stdout.count("saved, and the helper lives") == 2
    wait_until(lambda: not any(map(is_alive, helpers)), "the helpers' end")


def test_helpers_are_asked_to_end_also_when_their_task_exits_with_a_failure(processes, tmp_path):
    wrapper = '(trap "echo asked to end; exit" TERM; echo armed; while :; do sleep 0.05; done) & "$@"; exit 3'
    job, _ = saving_job(processes, tmp_path, wrapper)
    job.expect("armed", count=2)
    (tmp_path / "gate").unlink()
    job.signal(signal.SIGTERM)
    assert job.wait() != 0
    assert job.stdout.count("asked to end") == 2


def test_a_worker_may_save_after_the_scheduler_has_ended_its_wrapper(processes, tmp_path):
    job, _ = saving_job(processes, tmp_path, 'echo wrapper $$; "$@"; exit')
    job.signal(signal.SIGTERM)
    job.expect("got signal", count=2)
    for wrapper in map(int, re.findall(r"wrapper (\d+)", job.stdout)):
        os.kill(wrapper, signal.SIGTERM)
        wait_until(lambda wrapper=wrapper: not Path(f"/proc/{wrapper}").exists())
    (tmp_path / "gate").unlink()
    assert job.wait() == 143
    assert job.stdout.count("saved, and the helper lives") == 2


def test_when_the_grace_runs_out_the_launcher_says_that_it_kills(processes, tmp_path):
    job, helpers = saving_job(processes, tmp_path, 'exec "$@"', "--grace", 0.2)
    job.signal(signal.SIGTERM)
    assert job.wait() == 143
    assert "killing workers 0, 1: --grace (0.2 s) ran out" in job.stderr
    assert "out-of-memory" not in job.stderr
    wait_until(lambda: not any(map(is_alive, helpers)), "the helpers' end")


def test_before_joining_a_warning_spares_the_helpers_and_an_ending_does_not(processes):
    script = """
        trap 'echo warned' USR1; trap 'wait $!; echo helper ended with $?; exit' TERM
        sh -c 'echo ready; exec sleep 600' &
        while :; do sleep 0.05; done"""
    job = processes.start(*RUN, "-n", 1, "sh", "-c", script)
    job.expect("ready")
    job.signal(signal.SIGUSR1)
    job.expect("warned")
    job.signal(signal.SIGTERM)
    assert job.wait() == 143
    assert "helper ended with 143" in job.stdout


@pytest.mark.parametrize("name", ["INT", "QUIT", "HUP", "TERM", "PIPE"])
def test_a_signal_that_was_ignored_stays_ignored(processes, name):
    number = signal.Signals[f"SIG{name}"]
    ignoring = ["env", "--default-signal", f"--ignore-signal={name}"]
    job = processes.start(*ignoring, *RUN, "-n", 1, "--grace", 0, *then_work("grep SigIgn /proc/$$/status; read -r _"))
    assert int(job.expect(r"SigIgn:\s+(\w+)")[1], 16) & (2**31 - 1) == 1 << (number - 1)
    job.signal(number)
    job.send("go on")
    assert job.wait() == 0
