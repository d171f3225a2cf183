"""PyTorch's own cases for a backend, which own_suite.py runs."""

import json
from pathlib import Path

import pytest

pytestmark = [pytest.mark.full, pytest.mark.timeout(1800)]

# The cases that pass on Gloo and cannot on ours: from which release, before which, and why.
EXCEPTIONS = {}


def test_what_passes_on_gloo_passes_on_ours(torch_jobs, torch_version, tmp_path):
    report = tmp_path / "outcomes.json"
    assert torch_jobs.alone(Path(__file__).with_name("own_suite.py"), "--report", report).wait(1700) == 0
    outcomes = json.loads(report.read_text())

    def passed_on(backend):
        return {name for name, outcome in outcomes[backend].items() if outcome == "passed"}

    listed = {name for name, (first, end, _) in EXCEPTIONS.items() if first <= torch_version < end}
    assert passed_on("gloo") - passed_on("rallypoint") == listed
    # A fault in own_suite.py would fail a case on both backends, and so hide it.
    assert len(passed_on("rallypoint")) >= 85
