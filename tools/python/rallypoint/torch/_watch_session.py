"""A watched rank's stay at the tracker, with the thread that reports for it."""

import threading

from rallypoint import _core, _logs, _settings
from rallypoint._error import describe
from rallypoint._stacks import place_of
from rallypoint.torch import _watch_errors, _watch_taps
from rallypoint.torch._watch import say_once
from rallypoint.torch._watch_calls import STALL_SECONDS
from rallypoint.torch._watch_ledger import Ledger
from rallypoint.torch._watch_reports import Reporter


class Session:
    """From an init until the exit or the next init. It outlasts the group, since a rank can fail after that too."""

    def __init__(self) -> None:
        _logs.start()
        self._watcher = _core.Watcher(_settings.to_json({}))
        self.ledger = Ledger(on_fatal_error=self._explain)
        self._reporter = Reporter(self._watcher, self.ledger)
        self._has_followed = False
        self._reporting = threading.RLock()
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._report_until_end, name="rallypoint-watch", daemon=True)
        self._thread.start()

    def follow_groups(self, is_wanted: bool) -> None:
        """Whether the next init's groups are the launcher's."""
        self._has_followed |= is_wanted
        _watch_taps.connect(self.ledger if is_wanted else None)

    def fail(self, exception: BaseException) -> None:
        """`exception` is ending the program."""
        reason = describe(exception) + place_of(exception)
        if _watch_errors.is_from_communication(exception) or self.ledger.has_just_failed():
            self._explain(reason)
        elif not self._ended.is_set():
            self._ended.set()
            self._watcher.abort(reason)

    def leave(self) -> None:
        self._ended.set()
        self._thread.join()
        self.follow_groups(False)
        self.ledger.close()
        self._watcher.leave()

    def _explain(self, reason: str) -> None:
        with self._reporting:
            if not self._ended.is_set():
                self._ended.set()
                self._report(is_failing=True)
                self._watcher.explain(reason)

    def _report_until_end(self) -> None:
        while not self._ended.wait(STALL_SECONDS):
            if problem := self._watcher.problem():
                # One that only stands in during our backend's init leaves it to the backend to say what is wrong.
                if self._has_followed:
                    say_once(f"Rallypoint is not watching this rank: {problem}")
                self.ledger.close()
                return
            with self._reporting:
                if not self._ended.is_set():
                    self._report(is_failing=False)
        with self._reporting:
            if not self._reporter.has_reported_failure:
                self._report(is_failing=False)

    def _report(self, is_failing: bool) -> None:
        try:
            self._reporter.report(is_failing)
        except Exception as error:
            self.ledger.give_up(error)
        if self.ledger.fault is not None:
            say_once(f"Rallypoint is no longer watching the calls of this rank: {self.ledger.fault!r}")
