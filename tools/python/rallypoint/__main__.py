"""The `rallypoint` command, which is a native program inside the package."""

import os
import signal
import sys


def main() -> None:
    # Python ignores these two, and the command's children would inherit that.
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored, signal.SIG_DFL)
    program = os.path.join(os.path.dirname(__file__), "rallypoint")
    # `run --torch` runs a script under this interpreter, as torchrun would.
    os.environ["RALLYPOINT_COMMAND_PYTHON"] = sys.executable
    os.execv(program, [program, *sys.argv[1:]])


if __name__ == "__main__":
    main()
