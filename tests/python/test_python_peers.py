"""Dask, Spark and PyTorch, and the examples. These peers listen on every address, so they get a host with only lo."""

import os
import re
import signal
import sys
from pathlib import Path

import numpy as np
import pytest

from support import BUILD_DIR, COMMAND, SOURCE_DIR

pytestmark = [pytest.mark.full, pytest.mark.timeout(900)]

TORCH_PYTHON = os.environ.get("RALLYPOINT_TORCH_PYTHON", sys.executable)
KMEANS = SOURCE_DIR / "examples/python/kmeans.py"


@pytest.mark.parametrize("peer", ["dask", "spark", "torch"])
def test_peer(processes, isolated, peer):
    python = TORCH_PYTHON if peer == "torch" else sys.executable
    scenarios = Path(__file__).parent / f"peers/with_{peer}.py"
    env = {"RALLYPOINT_BUILD_DIR": BUILD_DIR}
    processes.run(python, "-m", "pytest", "-q", "--tb=short", scenarios, env=env, on=isolated, timeout=840)


@pytest.fixture(scope="module")
def centres():
    from sklearn.cluster import KMeans
    from sklearn.datasets import load_digits

    digits = load_digits().data
    return KMeans(10, init=digits[:10], n_init=1, tol=0).fit(digits).cluster_centers_


def test_kmeans_in_a_group_matches_one_process_and_scikit_learn(processes, tmp_path, centres):
    processes.run(sys.executable, KMEANS, "--output", tmp_path / "alone.npy")
    processes.run(
        COMMAND, "run", "-n", 4, "--", sys.executable, KMEANS, "--output", tmp_path / "group.npy", timeout=300
    )
    np.testing.assert_array_equal(np.load(tmp_path / "group.npy"), np.load(tmp_path / "alone.npy"))
    np.testing.assert_allclose(np.load(tmp_path / "group.npy"), centres, atol=1e-9)


@pytest.mark.parametrize(("flags", "size"), [(["--max-restarts", 1], 3), (["--min-workers", 2], 2)])
def test_kmeans_recovers(processes, tmp_path, centres, flags, size):
    output = tmp_path / "centres.npy"
    job = processes.start(
        COMMAND, "run", "-n", 3, *flags, "--", sys.executable, KMEANS, "--pause=0.5", "--output", output
    )
    victim = int(job.expect(r"rank 0 of 3 \(process (\d+)\)", timeout=300)[1])
    job.expect("round 2$")
    os.kill(victim, signal.SIGKILL)
    assert job.wait(300) == 0
    assert len(re.findall(rf"of {size} .* starts after round [1-9]", job.stdout)) == size
    np.testing.assert_allclose(np.load(output), centres, atol=1e-9)
