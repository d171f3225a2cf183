"""A tracker for a group that has no launcher's. It is a process of its own, so that it can name rank 0's death."""

import contextlib
import json
import os
import signal
from collections.abc import Iterator, Mapping

import rallypoint
from rallypoint import _settings
from rallypoint._error import Error

_PROGRAM = os.path.join(os.path.dirname(rallypoint.__file__), "rallypoint")

# Once the group has formed, the tracker ends with it. Until then a subshell stops it if our end of its input closes.
# It shares the ranks' process group, so that Ctrl-Z suspends it too. It ignores the signals after which a program may
# still save its state through the group.
_SCRIPT = """
trap '' HUP INT TERM USR1 USR2
exec 3<&0 </dev/null
{ read -r formed <&3 || kill -QUIT $$; } >/dev/null 2>&1 &
exec "$@" 3<&-
"""

_uncollected: list[int] = []


@contextlib.contextmanager
def forming_under_new_tracker(settings: Mapping[str, object]) -> Iterator[dict[str, str]]:
    """Gives the keywords for `join`. The tracker outlasts the block only if that ends without an exception."""
    _collect_ended()
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in json.loads(_settings.to_json(settings)).items()]
    their_input, our_output = os.pipe()
    our_input, their_output = os.pipe()
    with open(our_output, "wb", buffering=0) as guard, open(our_input, "rb") as answer:
        try:
            _uncollected.append(_spawn([_PROGRAM, "tracker", "--json", *flags], their_input, their_output))
        except OSError as error:
            raise Error("system", f"cannot start the group's tracker: {error}") from None
        finally:
            os.close(their_input)
            os.close(their_output)
        if not (line := answer.readline()):
            raise Error("system", "the group's tracker did not start; it has said why on rank 0's standard error")
        variables = json.loads(line)
        yield {"tracker": variables["RALLYPOINT_TRACKER"], "token": variables.get("RALLYPOINT_TOKEN", "")}
        with contextlib.suppress(BrokenPipeError):  # Somebody has killed it, and calls work without a tracker.
            guard.write(b"formed\n")


def _spawn(command: list[str], stdin: int, stdout: int) -> int:
    """Not by `subprocess`, which cannot undo an inherited order to ignore SIGQUIT."""
    actions: list[tuple[int, ...]] = [(os.POSIX_SPAWN_DUP2, stdin, 0), (os.POSIX_SPAWN_DUP2, stdout, 1)]
    # With this rank's sockets and pipes open in the tracker, others would not notice the rank's end.
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        with contextlib.suppress(OSError):  # The listing's own has been closed.
            if descriptor > 2 and os.get_inheritable(descriptor):
                actions.append((os.POSIX_SPAWN_CLOSE, descriptor))
    # An outer job's token is not this group's, and the tracker would not tell us one that it was given.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("RALLYPOINT_TOKEN")}
    words = ["sh", "-c", _SCRIPT, "sh", *command]
    return os.posix_spawn("/bin/sh", words, environment, file_actions=actions, setsigdef=[signal.SIGQUIT])


def _collect_ended() -> None:
    """Earlier groups' trackers, so that a program which inits often gathers no zombies."""
    for process in list(_uncollected):
        with contextlib.suppress(ChildProcessError):  # The program has collected it, or this is a forked child.
            if os.waitpid(process, os.WNOHANG)[0] == 0:
                continue
        _uncollected.remove(process)
