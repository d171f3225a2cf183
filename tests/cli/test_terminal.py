"""The input and the output of `rallypoint run`."""

import os
import pty
import re
import select
import signal
import subprocess
import sys
import termios

import pytest
from launching import WORKER, then_work

from support import COMMAND, clean_environment, is_alive, wait_until

RUN = [COMMAND, "run"]


class Terminal:
    """A command whose controlling terminal we type at."""

    def __init__(self, *command):
        self.keyboard, self.device = pty.openpty()
        words = ["setsid", "--ctty", *map(str, command)]
        streams = dict.fromkeys(["stdin", "stdout", "stderr"], self.device)
        self.child = subprocess.Popen(words, env=clean_environment(), **streams)
        self.screen = ""

    def expect(self, text):
        def has_come():
            while select.select([self.keyboard], [], [], 0)[0]:
                self.screen += os.read(self.keyboard, 4096).decode()
            return text in self.screen

        wait_until(has_come, repr(text))

    def type(self, text):
        os.write(self.keyboard, text.encode())

    def wait(self):
        return self.child.wait(60)


@pytest.fixture
def terminal():
    opened = []

    def start(*command):
        opened.append(Terminal(*command))
        return opened[-1]

    yield start
    for each in opened:
        print(each.screen)
        each.child.kill()
        each.child.wait()
        os.close(each.keyboard)
        os.close(each.device)


@pytest.mark.parametrize(("flags", "task"), [([], 0), (["--stdin", 1], 1)])
def test_a_prompt_is_shown_and_answered(terminal, flags, task):
    script = '[ -t 0 ] && printf "name? " && read -r name && echo "$RALLYPOINT_TASK_ID greets $name"'
    job = terminal(*RUN, "-n", 2, *flags, *then_work(script))
    job.expect(f"[{task}] name? ")
    job.type("Ada\n")
    job.expect(f"{task} greets Ada")
    assert job.wait() == 0
    assert job.screen.count("name?") == 1


def test_ctrl_c_at_a_password_prompt_ends_the_job_and_restores_the_echo(terminal):
    job = terminal(*RUN, "-n", 2, "sh", "-c", '[ -t 0 ] && stty -echo && printf "password: "; exec sleep 600')
    job.expect("password: ")
    assert not termios.tcgetattr(job.device)[3] & termios.ECHO
    job.type("\x03")
    assert job.wait() == 130
    assert termios.tcgetattr(job.device)[3] & termios.ECHO


def test_a_job_in_the_background_leaves_the_terminal_to_the_shell(terminal):
    job = terminal("bash", "-mc", '"$@" & wait $!', "-", *RUN, "-n", 1, *then_work('echo "read <$(cat)>"'))
    job.expect("read <>")
    assert job.wait() == 0


@pytest.mark.parametrize(("choice", "lines"), [(1, ["0 <>", "1 <hello>"]), ("none", ["0 <>", "1 <>"])])
def test_a_pipe_goes_to_the_task_that_is_named(processes, choice, lines):
    command = then_work('echo "$RALLYPOINT_TASK_ID <$(cat)>"')
    job = processes.run("sh", "-c", 'echo hello | "$@"', "-", *RUN, "-n", 2, "--no-prefix", "--stdin", choice, *command)
    assert set(lines) <= set(job.stdout.splitlines())


def test_an_unfinished_line_is_ended_before_anothers_and_then_goes_on(terminal, tmp_path):
    script = f"""cd {tmp_path}
        if [ $RALLYPOINT_TASK_ID = 0 ]; then printf "loading.."; read -r _; echo done
        else until [ -e go ]; do sleep 0.01; done; echo news >&2; fi"""
    job = terminal(*RUN, "-n", 2, *then_work(script))
    job.expect("[0] loading..")
    (tmp_path / "go").touch()
    job.expect("[0] loading..\r\n[1] news\r\n")
    job.type("\n")
    job.expect("\n[0] done\r\n")


def test_a_progress_bar_shows_its_newest_state(terminal):
    job = terminal(*RUN, "-n", 1, "sh", "-c", r"printf '\repoch 1\repoch 2'; exec sleep 600")
    job.expect("\r[0] epoch 2")


def test_without_a_prefix_bytes_pass_as_they_are(processes, tmp_path):
    data = os.urandom(100_000) + b"x" * 3_000_000 + b"\r"
    (tmp_path / "in").write_bytes(data)
    command = [*RUN, "-n", 1, "--no-prefix", "sh", "-c", '"$0" >/dev/null; cat in', WORKER]
    processes.run("sh", "-c", '"$@" >out', "-", *command, cwd=tmp_path)
    assert (tmp_path / "out").read_bytes() == data


def test_lines_that_a_buffer_has_cut_stay_whole(processes, tmp_path):
    script = """
        if [ $RALLYPOINT_TASK_ID = 0 ]; then
            dd if=block bs=4096 status=none; touch cut; until [ -e said ]; do sleep 0.01; done; echo end
        else until [ -e cut ]; do sleep 0.01; done; sleep 1.2; echo news; touch said; fi"""
    (tmp_path / "block").write_text("x" * 4096)
    job = processes.run(*RUN, "-n", 2, *then_work(script), cwd=tmp_path)
    assert f"[0] {'x' * 4096}end" in job.stdout.splitlines()


def test_each_task_has_a_log_that_a_later_run_adds_to(processes, tmp_path):
    logs = tmp_path / "new/logs"
    for _ in range(2):
        job = processes.run(*RUN, "-n", 2, "--log-dir", logs, *then_work("echo warning $RALLYPOINT_TASK_ID >&2"))
    assert "[1] warning 1" in job.stderr
    assert sorted(os.listdir(logs)) == ["0.log", "1.log"]
    lines = sorted((logs / "1.log").read_text().splitlines())
    assert lines == ["rank 1 of 2: sum 2 in generation 0"] * 2 + ["warning 1"] * 2


def test_a_log_that_cannot_be_written_is_a_failure(processes, tmp_path):
    assert "/dev/null/logs" in processes.run(*RUN, "-n", 1, "--log-dir", "/dev/null/logs", WORKER, status=1).stderr
    (tmp_path / "0.log").write_bytes(bytes(1 << 20))
    with_quota = ["sh", "-c", 'trap "" XFSZ; ulimit -f 1024; exec "$@"', "sh"]
    job = processes.run(*with_quota, *RUN, "-n", 1, "--log-dir", tmp_path, WORKER, status=1)
    assert "--log-dir: File too large" in job.stderr
    assert "rank 0 of 1" in job.stdout


def test_a_log_does_not_follow_a_link_that_another_user_may_have_made(processes, tmp_path):
    (tmp_path / "0.log").symlink_to(tmp_path / "precious")
    assert (
        "0.log: it is a symbolic link" in processes.run(*RUN, "-n", 1, "--log-dir", tmp_path, WORKER, status=1).stderr
    )
    assert not (tmp_path / "precious").exists()


def test_a_failed_job_ends_with_the_culprits_last_lines_and_the_cause(processes):
    script = """
        [ $RALLYPOINT_TASK_ID = 2 ] || exec "$0" >&2
        seq 100 >&2; printf 'half\rValueError: bad batch\n' >&2; exec "$0" exit 2"""
    ending = processes.run(*RUN, "-n", 4, "sh", "-c", script, WORKER, status=7).stderr.splitlines()[-23:]
    assert ending[0] == "rallypoint: the last lines of worker 2:"
    assert ending[1:-2] == [f"    {line}" for line in [*range(82, 101), "ValueError: bad batch"]]
    assert ending[-2].startswith("rallypoint: the job failed: rank 2 ")


def test_last_lines_that_nothing_has_buried_are_not_repeated(processes):
    assert processes.run(*RUN, "-n", 1, "sh", "-c", "echo oops >&2; exit 3", status=3).stderr.count("oops") == 1


@pytest.mark.parametrize("flags", [[], ["--max-attempts", 2]])
def test_a_reader_that_stalls_holds_up_neither_a_failure_nor_a_signal(processes, tmp_path, flags):
    script = """
        echo $$ >draft$$; mv draft$$ pid$RALLYPOINT_TASK_ID
        [ $RALLYPOINT_TASK_ID = 0 ] && exec yes >&2; exec sleep 600"""
    stall = "import os, sys; os.set_inheritable(os.pipe()[0], True); os.dup2(4, 2); os.execv(sys.argv[1], sys.argv[1:])"
    job = processes.start(sys.executable, "-c", stall, *RUN, "-n", 2, *flags, "sh", "-c", script, cwd=tmp_path)
    wait_until(lambda: len(list(tmp_path.glob("pid*"))) == 2)
    flooder, victim = (int((tmp_path / f"pid{task}").read_text()) for task in range(2))
    os.kill(victim, signal.SIGKILL)
    wait_until(lambda: not is_alive(flooder), "the other worker's end")
    assert job.returncode is None
    job.signal(signal.SIGTERM)
    assert job.wait() == 143


def test_too_few_descriptors_fail_at_once_with_a_number_that_is_enough(processes):
    def run(limit, status):
        return processes.run("prlimit", f"--nofile={limit}", *RUN, "-n", 24, WORKER, status=status)

    refused = run(80, status=1)
    assert refused.stdout == ""
    needed = re.search(r"needs (\d+) file descriptors.*limit is 80; raise `ulimit -n`", refused.stderr)[1]
    run(needed, status=0)
