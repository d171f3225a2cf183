"""A worker process of `rallypoint.run`."""

import ctypes
import os
import pickle
import signal
import sys

from rallypoint._job import Outcome, run_rank

_PR_SET_PDEATHSIG = 1
_SECONDS_TO_EXIT = 2


def main() -> None:
    order_file, outcome_file, parent = map(int, sys.argv[1:4])
    del sys.argv[1:]
    _end_with(parent)
    try:
        with open(order_file, "rb") as order:
            work, own, settings = pickle.load(order)
        fn, args = pickle.loads(work)
        outcome = Outcome(run_rank(fn, (*pickle.loads(own), *args), settings))
    except BaseException as exception:
        outcome = Outcome.of(exception)
    with open(outcome_file, "wb") as file:
        pickle.dump(tuple(outcome), file)
    if outcome.result is None:
        # The parent reads the outcome once this process has ended, which a thread could put off for ever.
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(_SECONDS_TO_EXIT)


def _end_with(parent: int) -> None:
    """A worker must not compute on when its notebook's kernel has been killed."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    if os.getppid() != parent:
        sys.exit(1)
