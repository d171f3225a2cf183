"""Notices the exception that ends a thread or the program, before the interpreter waits for other threads.

Nothing here changes what the program prints or how it exits.
"""

import contextlib
import os
import sys
import threading
import weakref
from collections.abc import Callable
from types import CodeType, FrameType, TracebackType
from typing import Any

from rallypoint import _core

# The standard library's functions that catch whatever a thread's or a child's function raises.
_THREAD_START = ("threading", "_bootstrap_inner")
_CHILD_START = ("multiprocessing.process", "_bootstrap")


def name_of(frame: FrameType) -> tuple[Any, str]:
    return frame.f_globals.get("__name__"), frame.f_code.co_name


def in_multiprocessing_child() -> bool:
    return "multiprocessing" in sys.modules and sys.modules["multiprocessing"].parent_process() is not None


class _Watcher:
    """Calls `report` with such an exception, on the thread that it ends. It may do so more than once."""

    def __init__(self, report: Callable[[BaseException], None]) -> None:
        self._report = report

    def _report_unless_prompt_follows(self, exception: BaseException) -> None:
        is_interactive = hasattr(sys, "ps1") or sys.flags.inspect
        if not is_interactive or (isinstance(exception, SystemExit) and not sys.flags.inspect):
            self._report(exception)


if sys.version_info >= (3, 12):

    class Watcher(_Watcher):
        def __init__(self, report: Callable[[BaseException], None]) -> None:
            super().__init__(report)
            self._outermost: dict[int, CodeType] = {}
            # The others are set aside for debuggers, coverage, profilers and optimisers, so they come last.
            tool = next(each for each in (4, 3, 5, 2, 1, 0) if sys.monitoring.get_tool(each) is None)
            sys.monitoring.use_tool_id(tool, "rallypoint")
            sys.monitoring.register_callback(tool, sys.monitoring.events.PY_UNWIND, self._on_unwind)
            sys.monitoring.set_events(tool, sys.monitoring.events.PY_UNWIND)

        def watch(self) -> None:
            """Covers this thread and the main one."""
            for frame in (sys._getframe(), sys._current_frames().get(threading.main_thread().ident or 0)):
                if frame is not None:
                    code = self._outermost_code(frame)
                    self._outermost[id(code)] = code

        @staticmethod
        def _outermost_code(frame: FrameType) -> CodeType:
            while frame.f_back is not None and name_of(frame.f_back) not in (_THREAD_START, _CHILD_START):
                frame = frame.f_back
            return frame.f_code

        def _on_unwind(self, code: CodeType, offset: int, exception: BaseException) -> None:
            if id(code) not in self._outermost:
                return
            caller = sys._getframe(1).f_back
            if caller is None:
                self._report_unless_prompt_follows(exception)
            elif name_of(caller) in (_THREAD_START, _CHILD_START):
                self._report(exception)

else:

    class Watcher(_Watcher):
        """These releases lack `sys.monitoring`, so each way to end needs a hook of its own."""

        def __init__(self, report: Callable[[BaseException], None]) -> None:
            super().__init__(report)
            self._threads: weakref.WeakSet[threading.Thread] = weakref.WeakSet()
            self._child = 0
            self._watch_main_thread()
            self._watch_system_exit()

        def watch(self) -> None:
            """Covers this thread and the main one."""
            thread = threading.current_thread()
            if thread not in self._threads:
                self._threads.add(thread)
                self._watch_thread(thread)
            if in_multiprocessing_child() and self._child != os.getpid():
                from multiprocessing.util import Finalize

                self._child = os.getpid()
                Finalize(None, self._check_child, exitpriority=sys.maxsize)

        def _watch_main_thread(self) -> None:
            previous = sys.excepthook

            def excepthook(kind: type[BaseException], value: BaseException, traceback: TracebackType | None) -> None:
                try:
                    self._check_main_thread()
                finally:
                    previous(kind, value, traceback)

            sys.excepthook = excepthook
            # The program may yet replace the hook. This comes later, but still before threads are waited for.
            with contextlib.suppress(RuntimeError):  # The main thread has already ended.
                threading._register_atexit(self._check_main_thread)  # type: ignore[attr-defined]

        def _check_main_thread(self) -> None:
            # Event loops and test runners also set `last_value`, to exceptions that they outlive.
            exception, traceback = getattr(sys, "last_value", None), getattr(sys, "last_traceback", None)
            if exception is not None and traceback is not None and traceback.tb_frame.f_back is None:
                self._report_unless_prompt_follows(exception)

        def _watch_system_exit(self) -> None:
            code, get_frame = vars(SystemExit)["code"], sys._getframe

            def read_code(exception: SystemExit) -> object:
                if get_frame().f_back is None:  # The interpreter itself is asking.
                    self._report(exception)
                return code.__get__(exception)

            _core.watch_system_exit(property(read_code, code.__set__, code.__delete__, code.__doc__))

        def _watch_thread(self, thread: Any) -> None:
            """Unlike `threading.excepthook`, this concerns no other thread, and no program replaces it."""
            previous = thread._invoke_excepthook

            def invoke_excepthook(ending: threading.Thread) -> None:
                try:
                    self._report(sys.exc_info()[1] or SystemExit())
                finally:
                    previous(ending)

            thread._invoke_excepthook = invoke_excepthook

        def _check_child(self) -> None:
            # A forked child also sees an exception that its parent was handling.
            _, exception, traceback = sys.exc_info()
            if exception is not None and traceback is not None and name_of(traceback.tb_frame) == _CHILD_START:
                self._report(exception)
