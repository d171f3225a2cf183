"""`rallypoint run` on one node."""

import json
import re
import signal
import sys
from pathlib import Path

import pytest
from launching import TOKEN, WORKER, results, then_work, whole_group

from support import COMMAND, SOURCE_DIR, built, is_alive, wait_until

RUN = [COMMAND, "run"]


def printed_pids(launcher, count):
    launcher.expect(r"pid \d+", count=count)
    return [int(pid) for pid in re.findall(r"pid (\d+)", launcher.stdout)]


def test_the_histogram_example_agrees_with_the_files(processes):
    files = sorted((SOURCE_DIR / "common/base").iterdir())
    job = processes.run(*RUN, "-n", 4, "--", built("examples/histogram/histogram"), *files)
    content = b"".join(file.read_bytes() for file in files)
    lines = content.count(b"\n")
    assert job.stdout.count(f"all 4 workers read {len(content)} bytes in {lines} lines") == 4
    assert job.stderr == ""


def test_the_histogram_example_names_a_missing_file(processes, tmp_path):
    job = processes.run(*RUN, "-n", 2, built("examples/histogram/histogram"), __file__, tmp_path / "gone", status=1)
    assert re.search(r"the job failed: .*cannot read .*gone", job.stderr)


def test_workers_get_their_own_identity_and_not_an_outer_jobs(processes):
    outer = {"RANK": 5, "WORLD_SIZE": 9, "SLURM_PROCID": 3, "DMLC_TASK_ID": 8, "OMP_NUM_THREADS": 13}
    show = "echo id=$RALLYPOINT_TASK_ID,$RALLYPOINT_LOCAL_RANK,$RANK$WORLD_SIZE$SLURM_PROCID$DMLC_TASK_ID"
    job = processes.run(*RUN, "-n", 2, "--", *then_work(f"{show},$OMP_NUM_THREADS,$RALLYPOINT_TRACKER"), env=outer)
    assert "[0] id=0,0,,13,127.0.0.1:" in job.stdout
    assert "[1] id=1,1,,13,127.0.0.1:" in job.stdout
    assert results(job) == whole_group(2)


def test_under_recovery_python_workers_hash_alike(processes):
    command = [*RUN, "-n", 2, "--max-restarts", 1, *then_work("echo seed=$PYTHONHASHSEED")]
    assert processes.run(*command, env={"PYTHONHASHSEED": None}).stdout.count("seed=0") == 2
    assert processes.run(*command, env={"PYTHONHASHSEED": 7}).stdout.count("seed=7") == 2


@pytest.mark.parametrize("separator", [["--"], []])
def test_the_programs_arguments_stay_its_own(processes, separator):
    words = ["-n", "--help", "--", "a b", "", "[x,y]", "run", "--token", "$HOME"]
    job = processes.run(*RUN, "-n", 1, *separator, *then_work('printf "<%s>" "$@"; echo'), *words)
    assert "".join(f"<{word}>" for word in words) in job.stdout


def test_lines_stay_whole_and_on_their_stream(processes):
    script = 'for i in $(seq 200); do printf a; printf "$RALLYPOINT_TASK_ID"; echo z; done; printf unfinished >&2'
    job = processes.run(*RUN, "-n", 3, "--", *then_work(script))
    lines = [line for line in job.stdout.splitlines() if "rank" not in line]
    assert sorted(lines) == [f"[{task}] a{task}z" for task in range(3) for _ in range(200)]
    assert sorted(job.stderr.splitlines()) == [f"[{task}] unfinished" for task in range(3)]


def test_progress_bars_crlf_and_endless_lines_pass(processes):
    job = processes.run(*RUN, "-n", 1, "--", *then_work(r"printf '1%%\r2%%\r\n'; head -c 3000000 /dev/zero; echo"))
    assert job.stdout.startswith("[0] 1%\r[0] 2%\r\n")
    assert job.stdout.count("\0") == 3_000_000


def test_only_the_first_worker_reads_the_input(processes):
    job = processes.start(*RUN, "-n", 2, "--no-prefix", "--", *then_work('echo "$RALLYPOINT_TASK_ID read <$(cat)>"'))
    job.send("hello")
    job.close_input()
    assert job.wait() == 0
    assert {"0 read <hello>", "1 read <>"} <= set(job.stdout.splitlines())


def test_output_that_cannot_be_written_is_a_failure(processes):
    job = processes.run("sh", "-c", '"$@" >/dev/full', "-", *RUN, "-n", 1, WORKER, status=None)
    assert job.returncode != 0
    assert "No space left" in job.stderr


@pytest.mark.parametrize(
    ("action", "status", "how"), [("exit", 7, "exited with status 7"), ("die", 137, "was killed by SIGKILL")]
)
def test_the_first_failure_gives_the_status(processes, action, status, how):
    job = processes.run(*RUN, "-n", 4, "--grace", 30, "--", WORKER, action, 2, status=status)
    assert f"worker 2 failed first: it {how}" in job.stderr.splitlines()[-1]
    assert job.stdout.count("peer_lost") == 3


@pytest.mark.parametrize(("early", "status"), [(5, 5), (0, 1)])
def test_a_worker_that_exits_before_joining_ends_the_job(processes, early, status):
    job = processes.run(*RUN, "-n", 3, *then_work(f"[ $RALLYPOINT_TASK_ID != 1 ] || exit {early}"), status=status)
    assert re.search(rf"the job failed: .*1.* exited with status {early}", job.stderr)


def test_a_program_that_cannot_be_started_is_named(processes, tmp_path):
    assert "missing: No such file" in processes.run(*RUN, "-n", 3, tmp_path / "missing", status=127).stderr
    assert "Permission denied" in processes.run(*RUN, "-n", 3, __file__, status=126).stderr


def test_a_failure_after_leaving_is_still_a_failure(processes):
    script = '"$0"; exit $((RALLYPOINT_TASK_ID * 9))'
    assert "worker 1 failed first" in processes.run(*RUN, "-n", 2, "sh", "-c", script, WORKER, status=9).stderr


def test_a_worker_that_ignores_sigterm_is_killed(processes, tmp_path):
    script = """
        if [ $RALLYPOINT_TASK_ID = 0 ]; then trap '' TERM; echo pid $$; touch ready; exec sleep 600; fi
        until [ -e ready ]; do sleep 0.01; done; exit 4"""
    job = processes.run(*RUN, "-n", 2, "--grace", 0.1, "sh", "-c", script, cwd=tmp_path, status=4)
    assert not is_alive(*printed_pids(job, 1))


def test_run_gives_up_if_nobody_joins(processes):
    job = processes.run(*RUN, "-n", 2, "--join-timeout", 0.1, "--grace", 0.1, "sleep", 600, status=1)
    assert "0 of 2 workers joined" in job.stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_reaches_every_worker_and_nobody_is_restarted(processes, number):
    script = f"trap 'echo got it; exit 1' {number.value}; echo ready; while :; do sleep 0.05; done"
    job = processes.start("env", "--default-signal", *RUN, "-n", 2, "--max-restarts", 5, "sh", "-c", script)
    job.expect("ready", count=2)
    job.signal(number)
    assert job.wait() == 128 + number
    assert job.stdout.count("got it") == job.stdout.count("ready") == 2


def test_a_second_interrupt_does_not_wait(processes):
    script = "trap 'echo no' INT; echo ready; while :; do sleep 0.05; done"
    job = processes.start(*RUN, "-n", 1, "--grace", 600, "sh", "-c", script)
    job.expect("ready")
    job.signal(signal.SIGINT)
    job.expect("no")
    job.expect("a second signal ends the wait")
    job.signal(signal.SIGINT)
    assert job.wait() == 130


def test_suspending_the_launcher_suspends_its_workers(processes):
    job = processes.start(*RUN, "-n", 1, "sh", "-c", "echo pid $$; exec sleep 600")
    (worker,) = printed_pids(job, 1)

    def stopped(pid):
        return "T (stopped)" in Path(f"/proc/{pid}/status").read_text()

    job.signal(signal.SIGTSTP)
    wait_until(lambda: stopped(worker) and stopped(job.pid))
    job.signal(signal.SIGCONT)
    wait_until(lambda: not stopped(worker))


def test_a_killed_launcher_leaves_no_descendant_behind(processes):
    job = processes.start(*RUN, "-n", 2, "sh", "-c", "trap '' TERM; sleep 600 & echo pid $!; echo pid $$; wait")
    pids = printed_pids(job, 4)
    job.signal(signal.SIGKILL)
    wait_until(lambda: not any(map(is_alive, pids)), "the workers' end")


def test_what_a_finished_worker_left_running_is_ended(processes):
    job = processes.run(*RUN, "-n", 1, *then_work("sleep 600 & echo pid $!"))
    wait_until(lambda: not is_alive(*printed_pids(job, 1)), "the end of the background process")


@pytest.mark.parametrize("action", ["die", "freeze"])
def test_only_the_lost_worker_is_restarted(processes, tmp_path, action):
    flags = ["--max-restarts", 1, "--heartbeat-timeout", 3]
    job = processes.run(*RUN, "-n", 3, *flags, "sh", "-c", 'echo started; "$@"', "-", WORKER, action, 1, tmp_path / "m")
    assert results(job) == whole_group(3)
    assert sorted(re.findall(r"\[(\d)\] started", job.stdout)) == ["0", "1", "1", "2"]


def test_restarts_back_off_and_stop_at_the_limit(processes):
    job = processes.run(*RUN, "-n", 2, "--max-restarts", 2, WORKER, "exit", 1, status=7)
    assert re.findall(r"restarting it.*", job.stderr) == [
        "restarting it (restart 1 of 2)",
        "restarting it in 0.1 s (restart 2 of 2)",
    ]
    assert "worker 1 failed first" in job.stderr


def test_a_worker_that_fails_after_leaving_is_not_restarted(processes):
    job = processes.run(*RUN, "-n", 3, "--max-restarts", 1, WORKER, "quit", status=5)
    assert "restarting" not in job.stderr


@pytest.mark.parametrize(
    ("command", "status", "cause"),
    [
        (["sh", "-c", '"$0"; exit $((RALLYPOINT_TASK_ID == 1 ? 5 : 0))', WORKER], 5, "status 5 after it had left"),
        ([WORKER, "late-abort", 1], 3, "the model is NaN"),
    ],
)
def test_a_failure_after_finish_fails_the_job(processes, command, status, cause):
    job = processes.run(*RUN, "-n", 3, "--max-restarts", 1, *command, status=status)
    assert re.search(f"the job failed: rank 1 .*{cause}.*committed by finish", job.stderr)
    assert "restarting" not in job.stderr


def test_a_worker_with_an_id_of_its_own_may_go_on_after_the_verdict(processes):
    script = """
        env -u RALLYPOINT_LAUNCHER RALLYPOINT_TASK_ID=part-$RALLYPOINT_TASK_ID "$0"
        until "$1" status --json | grep -q succeeded; do sleep 0.01; done; exit 5"""
    processes.run(*RUN, "-n", 2, "--max-restarts", 1, "sh", "-c", script, WORKER, COMMAND, status=5)


def test_a_lost_goodbye_is_no_failure(processes):
    relay = [sys.executable, Path(__file__).with_name("dropping_goodbye.py")]
    script = '[ $RALLYPOINT_TASK_ID = 1 ] && exec "$@" "$0"; exec "$0"'
    job = processes.run(*RUN, "-n", 2, "sh", "-c", script, WORKER, *relay)
    assert results(job) == whole_group(2)
    assert "[1] dropped a goodbye" in job.stdout


def test_a_reader_that_pauses_loses_no_line_and_fails_no_job(processes, tmp_path):
    # What reads the launcher's output waits for a line of input first.
    pipeline = 'set -o pipefail; exec 3<&0; "$@" 2>&1 </dev/null | { read -r _ <&3; cat; }'
    worker = ["sh", "-c", 'echo $RALLYPOINT_TRACKER >draft$$; mv draft$$ address; exec "$0" chatter', WORKER]
    env = {"RALLYPOINT_TOKEN": TOKEN}
    command = [*RUN, "-n", 2, "--heartbeat-timeout", 3, *worker]
    job = processes.start("bash", "-c", pipeline, "-", *command, env=env, cwd=tmp_path)
    wait_until((tmp_path / "address").exists)

    def status():
        return json.loads(
            processes.run(COMMAND, "status", "--json", (tmp_path / "address").read_text(), env=env).stdout
        )

    paused_at = wait_until(lambda: (now := status())["phase"] == "running" and now["uptime"])
    wait_until(lambda: status()["uptime"] > paused_at + 4, "a pause longer than heartbeat_timeout")
    assert [worker["state"] for worker in status()["workers"]] == ["running"] * 2
    job.send("go on")
    assert job.wait() == 0
    for rank in range(2):
        assert re.findall(rf"(?m)^rallypoint: \[{rank}\] line (\d+)\.{{400}}$", job.stdout) == list(
            map(str, range(500))
        )


def test_the_shell_of_salloc_is_one_node(processes):
    step = {"SLURM_STEP_ID": 4294967290, "SLURM_STEP_NODELIST": "gpu07", "SLURM_STEP_NUM_NODES": 1}
    assert results(processes.run(*RUN, "-n", 2, WORKER, env=step | {"SLURM_STEP_NUM_TASKS": 1})) == whole_group(2)


def test_an_abort_is_not_retried(processes):
    job = processes.run(*RUN, "-n", 3, "--max-restarts", 5, WORKER, "abort", 1, status=3)
    assert "restarting" not in job.stderr
    assert re.search("the job failed: .*the input is corrupt", job.stderr)


def test_the_group_shrinks_when_no_replacement_will_come(processes):
    job = processes.run(*RUN, "-n", 3, "--min-workers", 2, "--rejoin-timeout", 600, WORKER, "die", 0)
    assert results(job) == whole_group(2)


def test_a_replacement_that_is_too_late_is_no_failure(processes, tmp_path):
    script = '[ $RALLYPOINT_TASK_ID = 2 ] && [ -e marker ] && exec sleep 600; exec "$0" die 2 marker'
    flags = ["--min-workers", 2, "--max-restarts", 1, "--rejoin-timeout", 0.2]
    assert results(processes.run(*RUN, "-n", 3, *flags, "sh", "-c", script, WORKER, cwd=tmp_path)) == whole_group(2)


def test_the_share_of_threads_obeys_a_cpu_quota(processes):
    # The quota is a stand-in: a cgroup's files on a tmpfs.
    script = """
        cd /sys/fs && mount -t tmpfs none cgroup && mkdir cgroup/cpu && echo 100000 100000 >cgroup/cpu.max &&
        echo 100000 | tee cgroup/cpu/cpu.cfs_quota_us >cgroup/cpu/cpu.cfs_period_us && exec "$@"
    """
    limited = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "-"]
    job = processes.run(*limited, *RUN, "-n", 1, *then_work("echo $OMP_NUM_THREADS"), env={"OMP_NUM_THREADS": None})
    assert job.stdout.startswith("[0] 1\n")
