"""Fixtures for every pytest file. Tests share no port, file or namespace, so they can run in parallel."""

import functools
import os
import re
import signal

import pytest

pytest.register_assert_rewrite("support")

from support import Host, Network, Processes, Tracker, clean_environment  # noqa: E402

SANITIZER_REPORT = re.compile(r"(ERROR|WARNING): \w+Sanitizer|:\d+: runtime error: ")


def pytest_configure(config):
    config.addinivalue_line("markers", "ci: too slow or too demanding for every test run; CI adds it")
    config.addinivalue_line("markers", "full: only the full CI run adds it")
    # A shell ignores SIGINT in its background jobs, and the children that tests interrupt would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def _no_outer_job(monkeypatch, tmp_path_factory):
    for name in os.environ.keys() - clean_environment().keys() - {"RALLYPOINT_BUILD_DIR"}:
        monkeypatch.delenv(name)
    monkeypatch.setenv("RALLYPOINT_JOBS_DIR", str(tmp_path_factory.mktemp("jobs")))


@pytest.fixture
def processes():
    """`start` and `run` commands. They are ended with the test, and their output is shown if it fails."""
    with Processes() as children:
        yield children
    # A process that is expected to fail would otherwise hide what a sanitizer found in it.
    assert not [child for child in children.started if SANITIZER_REPORT.search(child.stderr)]


@pytest.fixture
def start_tracker(processes):
    """`start_tracker(4, heartbeat_timeout=2)` gives a listening Tracker, on 127.0.0.1 unless `host` says otherwise."""
    return functools.partial(Tracker, processes)


@pytest.fixture
def isolated(processes):
    """A host with only `lo`, for programs that listen on every address: `processes.run(..., on=isolated)`."""
    return Host(processes)


@pytest.fixture
def network(processes):
    return Network(processes)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    children = getattr(item, "funcargs", {}).get("processes")
    if report.failed and call.when == "call" and children:
        report.sections.append(("Processes", "\n".join(repr(child) for child in children.started if child.output)))
    return report
