"""Faults chosen by a seed. The tests run a few; tools/bench/faults runs many."""

import collections
import random
import signal
import tempfile
import time

from puppets import SHORT, TOKEN, Job, announcement, begin, freeze, kill, results, together

from support import Host, Processes, is_alive, wait_until

FAULTS = {
    "kill": "peer_lost",
    "kill while linking": "peer_lost",
    "freeze": "peer_lost",
    "interrupt": "aborted",
    "abort": "aborted",
    "throw": "aborted",
    "leave": "mismatch",
    "other call": "mismatch",
    "absent": "timeout",
    "kill tracker": None,
}


def job_with_one_fault(seed):
    """Runs a job of checked calls, faults it, and asserts that all end with the right answer. Returns the fault."""
    dice = random.Random(seed)
    fault, size = dice.choice(list(FAULTS)), dice.randint(3, 8)
    rank, calls, delay = dice.randrange(size), dice.randrange(20), dice.uniform(0, 0.03)
    transport = dice.choice(["tcp", "auto"])
    with Processes() as processes:
        job = Job(processes, size, transport=transport, **({"heartbeat_timeout": SHORT} if fault == "freeze" else {}))
        if fault == "kill while linking":
            job.workers = [job.arrive(task) for task in range(size - 1)]
            job.await_members(*job.workers)
            rank %= size - 1
            # Frozen, it cannot die before the group is full, which would only free its place.
            freeze(job.workers[rank])
            job.workers.append(job.arrive(size - 1))
            job.await_members(*job.workers)
        else:
            job.form(**({"timeout": SHORT} if fault == "absent" else {}))
        victim, others = job.workers[rank], job.all_but(rank)

        if fault == "kill tracker":
            begin(job.workers, "loop", calls=40)
            time.sleep(delay)
            kill(job.tracker)
            results(job.workers)
            together(job.workers, "leave")
        elif fault == "kill while linking":
            victim.signal(signal.SIGCONT)
            time.sleep(delay / 10)
            kill(victim)
            begin([worker for worker in others if "error" not in worker.reply()], "loop")
        elif fault in ("kill", "freeze"):
            begin(job.workers, "loop")
            time.sleep(delay)
            victim.signal(signal.SIGKILL if fault == "kill" else signal.SIGSTOP)
        elif fault == "interrupt":
            together(job.workers, "loop", calls=calls)
            victim.begin("barrier")
            time.sleep(delay)
            victim.signal(signal.SIGINT)
            assert victim.error()["code"] == "cancelled"
            begin(others, "barrier")
        else:
            begin(others, "loop")
            victim.do("loop", calls=calls)
            misbehave(victim, fault)
        if FAULTS[fault]:
            job.fails(others, FAULTS[fault], rank=rank, task_id=str(rank))

        for worker in others:
            worker.close_input()
        assert [worker.wait() for worker in others] == [0] * len(others)
    assert not any(is_alive(process.pid) for process in processes.started)
    return fault


def misbehave(victim, fault):
    if fault == "other call":
        victim.begin("allreduce", label="out of turn")
    elif fault != "absent":
        victim.begin(fault, text="on purpose")


class ChaosRun:
    """Trains on 8 workers while workers and the tracker are killed and started again."""

    SIZE = 8
    PAUSE = 0.002

    def __init__(self, processes, seed, transport, directory):
        self.dice = random.Random(seed)
        settings = {"token": TOKEN, "max_restarts": 10_000, "heartbeat_timeout": 3 * SHORT}
        settings["state_file"] = f"{directory}/state"
        self.job = Job(processes, self.SIZE, transport=transport, on=Host(processes), **settings)
        self.counts = collections.Counter()
        begin(self.job.form(), "train", pause=self.PAUSE)
        self.generation = -1
        self.await_progress()

    def await_progress(self):
        """Until every worker has computed a step in one new generation, and so holds the state again."""

        def agreed_generation():
            for worker in self.job.workers:
                assert worker.returncode is None and '"error"' not in worker.stdout, worker
            newest = {
                announcement(worker, "training", count)["generation"] if count else -1
                for worker in self.job.workers
                for count in [worker.stdout.count("training {")]
            }
            return len(newest) == 1 and max(newest) > self.generation and newest

        (self.generation,) = wait_until(agreed_generation, f"a generation after {self.generation}")

    def kill_and_replace(self, ranks):
        kill(*(self.job.workers[rank] for rank in ranks))
        for rank in ranks:
            self.job.replace(rank).begin("train", pause=self.PAUSE)
        self.counts.update({"kills": len(ranks), "of rank 0": ranks.count(0), "pairs": len(ranks) - 1})

    def play_round(self, most_kills, restart_tracker):
        """At most three workers die before the group has recovered, so that some always hold the state."""
        time.sleep(self.dice.uniform(0, 0.05))
        if restart_tracker:
            kill(self.job.tracker)
            self.counts["tracker restarts"] += 1
        restart_first = restart_tracker and self.dice.random() < 0.5
        if restart_first:
            self.job.restart_tracker(resume=True)

        victims = self.dice.sample(range(self.SIZE), min(most_kills, self.dice.choice([1, 1, 2, 3])))
        at_once = self.dice.choice([1, 2])
        self.kill_and_replace(victims[:at_once])
        if restart_tracker and not restart_first:
            self.job.restart_tracker(resume=True)
        for rank in victims[at_once:]:
            time.sleep(self.dice.uniform(0, 0.01))
            self.counts["during recovery"] += "training {" not in self.job.workers[victims[0]].stdout
            self.kill_and_replace([rank])
        self.await_progress()

    def play(self, kills, tracker_restarts):
        """Returns the number of steps made and their digest."""
        while (done := self.counts["kills"]) < kills:
            due = done * (tracker_restarts + 1) // kills
            self.play_round(kills - done, restart_tracker=self.counts["tracker restarts"] < due)
        self.job.workers[0].signal(signal.SIGUSR1)
        return final_state(self.job)


def final_state(job):
    (state,) = {(reply["steps"], reply["digest"]) for reply in results(job.workers)}
    together(job.workers, "leave")
    assert job.tracker.wait() == 0
    return state


def compare_with_undisturbed_run(processes, seed, transport, kills, tracker_restarts):
    """Asserts that chaos changes no bit of the result. Returns counts of what happened."""
    with tempfile.TemporaryDirectory() as directory:
        chaos = ChaosRun(processes, seed, transport, directory)
        steps, digest = chaos.play(kills, tracker_restarts)
    assert (chaos.counts["kills"], chaos.counts["tracker restarts"]) == (kills, tracker_restarts)

    calm = Job(processes, ChaosRun.SIZE, transport=transport)
    begin(calm.form(), "train", steps=steps)
    assert final_state(calm) == (steps, digest)
    return chaos.counts | collections.Counter(steps=steps)
