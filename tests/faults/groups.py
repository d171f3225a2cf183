"""Steps that the tests of groups, requests and messages share. The puppet's side is group_commands.hpp."""

from puppets import together

KIB, MIB = 1 << 8, 1 << 18  # In the puppet's 4-byte elements.


def make_group(job, name, ranks, *, used=True):
    """Returns its members. A group makes its links in its first call."""
    members = [job.workers[rank] for rank in ranks]
    together(members, "subgroup", name=name, ranks=ranks)
    if used:
        together(members, "barrier", group=name)
    return members


def start(worker, call, **arguments):
    worker.do(call, **arguments, **{"as": "request"})


def start_in_thread(worker, call, **arguments):
    worker.do(call, **arguments, **{"as": "thread"})


def errors_of_requests(worker):
    """Waits for all that `start` has started. None stands for a success."""
    return [outcome.get("error") for outcome in worker.do("wait")["outcomes"]]


def exchange(job, one, other, **arguments):
    """One message each way, both sent at once."""
    job.workers[one].begin("sendrecv", to=other, source=other, **arguments)
    job.workers[other].begin("sendrecv", to=one, source=one, **arguments)
    return [job.workers[one], job.workers[other]]


def end_without_a_crash(workers):
    """A puppet crashes if the library touches the buffers of a call that has ended."""
    for worker in workers:
        worker.close_input()
    assert [worker.wait() for worker in workers] == [0] * len(workers), workers
