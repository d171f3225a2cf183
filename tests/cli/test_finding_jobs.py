"""`rallypoint status` without an address, and the reminders of a long wait."""

import fcntl
import json
import re
import signal
import stat

import pytest
from launching import TOKEN, WORKER

from support import COMMAND, wait_until


@pytest.fixture
def jobs(tmp_path):
    return tmp_path / "jobs"


@pytest.fixture
def start(processes, jobs):
    def start(*words, on=None):
        job = processes.start(COMMAND, *words, env={"RALLYPOINT_JOBS_DIR": jobs, "RALLYPOINT_TOKEN": TOKEN}, on=on)
        job.expect("hanging|RALLYPOINT_TRACKER")
        return job

    return start


@pytest.fixture
def look(processes, jobs):
    return lambda *flags, **how: processes.run(COMMAND, "status", *flags, env={"RALLYPOINT_JOBS_DIR": jobs}, **how)


def test_a_job_is_found_through_a_private_file_that_ends_with_it(start, look, jobs):
    job = start("run", "-n", 2, WORKER, "hang", 1)
    assert re.search(r"(?m)^1 +1 .* running", look().stdout)
    (file,) = jobs.iterdir()
    assert [stat.S_IMODE(path.stat().st_mode) for path in (jobs, file)] == [0o700, 0o600]
    assert json.loads(file.read_text())["format"] == 1
    assert TOKEN not in file.read_text()
    job.signal(signal.SIGTERM)
    job.wait()
    assert not file.exists()
    assert "no job on this host" in look(status=2).stderr


def test_several_jobs_are_all_shown(start, look):
    run, _ = start("run", "-n", 2, WORKER, "hang", 1), start("tracker", "-n", 3, "--host", "127.0.0.1")
    assert re.search(rf"(?s)== process {run.pid}: .*scripted_worker.*== process .*0 of 3", look().stdout)
    assert [json.loads(line)["expected"] for line in look("--json").stdout.splitlines()] == [2, 3]
    assert len(re.findall(r"'http://\S+'", look("--watch", status=2).stderr)) == 2


@pytest.mark.parametrize("words", [["run", "-n", 1, WORKER, "hang", 0], ["tracker", "-n", 1, "--host", "127.0.0.1"]])
def test_the_file_does_not_outlive_a_killed_job(start, look, jobs, words):
    job = start(*words)
    (file,) = jobs.iterdir()
    text = file.read_text()
    job.signal(signal.SIGKILL)
    wait_until(lambda: not file.exists(), "the file's removal")
    file.write_text(text)  # As if every process had been killed at once.
    assert "no job on this host" in look(status=2).stderr
    assert not file.exists()


@pytest.mark.parametrize(("text", "cause"), [('{"format": 2}', "its format is 2"), ("{", "parse error")])
def test_a_file_that_cannot_be_read_is_named_and_hides_no_other_job(start, look, jobs, text, cause):
    start("run", "-n", 1, WORKER, "hang", 0)
    with (jobs / "job-1.rallypoint").open("w") as file:
        print(text, file=file, flush=True)
        fcntl.flock(file, fcntl.LOCK_EX)
        status = look()
    assert re.search(f"job-1.rallypoint: .*{cause}", status.stderr)
    assert "phase running" in status.stdout


def test_a_directory_that_others_can_write_to_is_not_used(processes, look, jobs):
    jobs.mkdir()
    jobs.chmod(0o777)
    job = processes.run(COMMAND, "run", "-n", 1, WORKER, env={"RALLYPOINT_JOBS_DIR": jobs})
    assert "will not find this job" in job.stderr
    assert "only you can write to" in look(status=1).stderr


def test_a_job_in_another_network_namespace_is_not_dialled(start, look, isolated):
    start("run", "-n", 1, WORKER, "hang", 0, on=isolated)
    assert "another network namespace" in look(status=2).stderr
    assert "phase running" in look(on=isolated).stdout


def test_a_job_is_found_from_its_other_nodes(processes, start, look, network, tmp_path):
    hosts = [network.add_host(), network.add_host()]
    common = ["run", "-n", 2, "--nodes", 2, "--tracker", f"{hosts[0].address}:7000", "--node-rank"]
    processes.start(COMMAND, *common, 0, WORKER, env={"RALLYPOINT_TOKEN": TOKEN}, on=hosts[0])
    start(*common, 1, WORKER, "hang", 1, on=hosts[1])
    assert "phase running" in look(on=hosts[1]).stdout


@pytest.mark.ci
def test_a_long_wait_says_who_is_missing_and_how_to_look(processes):
    job = processes.start(COMMAND, "run", "-n", 2, "sh", "-c", '[ $RALLYPOINT_TASK_ID = 1 ] && sleep 600; "$0"', WORKER)
    url = job.expect(r"waiting for task 1\. To look: rallypoint status '(.*)'")[1]
    assert "1 of 2 workers has joined" in processes.run(COMMAND, "status", url).stdout
