"""PyTorch's own cases for a backend, which own_suite.py runs."""

import json
from pathlib import Path

import pytest

pytestmark = [pytest.mark.full, pytest.mark.timeout(1800)]

# These pass only on Gloo, since they expect its own sentences in the error of a monitored barrier. Ours raises too, and
# names the missing ranks in other words. Before PyTorch 2.14 the first two do not even reach it, because
# dist.monitored_barrier refuses every backend but Gloo.
ONLY_ON_GLOO = {
    "test_monitored_barrier_gloo",
    "test_monitored_barrier_gloo_subgroup",
    "test_monitored_barrier_gloo_rank_0_timeout",
}


def test_what_passes_on_gloo_passes_on_ours(torch_jobs, tmp_path):
    report = tmp_path / "outcomes.json"
    assert torch_jobs.alone(Path(__file__).with_name("own_suite.py"), "--report", report).wait(1700) == 0
    outcomes = json.loads(report.read_text())

    def passed_on(backend):
        return {name for name, outcome in outcomes[backend].items() if outcome == "passed"}

    assert passed_on("gloo") - passed_on("rallypoint") == ONLY_ON_GLOO
    # A fault in own_suite.py would fail a case on both backends, and so hide it.
    assert len(passed_on("rallypoint")) >= 85
