"""Seeded PyTorch jobs in which one rank hangs, raises, freezes or is killed. Even seeds are watched on Gloo."""

import random
import re
import time
from typing import NamedTuple

from preloaded import HERE, Job

from support import Processes

KINDS = ("hang", "exception", "freeze", "kill")
PLACES = ("loading", "forward", "backward", "subgroup", "messages", "barrier")
NAMED_RANK = r'rank (\d+) \(task "'


class Outcome(NamedTuple):
    backend: str
    kind: str
    seconds: float  # From the fault until the rank was named, with its line if it hung.


def kind_of(seed):
    """Any eight seeds in a row have each kind of fault on each backend."""
    return KINDS[seed // 2 % len(KINDS)]


def job_with_one_fault(preloaded, seed):
    choices = random.Random(seed)
    backend, kind = ("gloo", "rallypoint")[seed % 2], kind_of(seed)
    ranks = choices.randint(2, 4)
    victim = choices.randrange(ranks)
    fault = choices.choice(["sleep", "lock", "loop"]) if kind == "hang" else kind
    story = [backend, victim, fault, choices.choice(PLACES), choices.randrange(5)]
    flags = ["--heartbeat-timeout", 3] if kind == "freeze" else []
    with Processes() as processes:
        job = Job(preloaded, processes, HERE / "faulty_training.py", *story, ranks=ranks, flags=flags)
        try:
            start = float(job.launcher.expect(r"fault at (\S+)")[1])
            named = _see_hang(job, victim, fault) if kind == "hang" else _see_failure(job, victim, fault)
            findings = [line for line in job.remarks() if " last reported " not in line]
            blamed = {int(match[1]) for line in findings if (match := re.search(NAMED_RANK, line))}
            assert blamed <= {victim}, f"an innocent rank was named: {job.launcher}"
        except AssertionError as error:
            raise AssertionError(f"seed {seed}, {ranks} ranks, {story}: {error}") from error
    return Outcome(backend, kind, named - start)


def _see_hang(job, victim, fault):
    status = job.status_with(" is at ")
    named = time.monotonic()
    assert status["awaited"] == [victim], status["summary"]
    assert re.search(NAMED_RANK, status["summary"])[1] == str(victim), status["summary"]
    assert job.line(fault) in status["summary"], status["summary"]
    assert status["failure"] is None
    return named


def _see_failure(job, victim, fault):
    job.launcher.expect(rf"^rallypoint.*{NAMED_RANK}")
    named = time.monotonic()
    verdict = job.verdict()
    assert verdict.startswith(f"rank {victim} "), verdict
    expected = {"exception": "ValueError: no rows", "freeze": "heartbeat", "kill": "SIGKILL"}[fault]
    assert expected in (job.launcher.stderr if fault == "kill" else verdict), job.launcher
    return named
