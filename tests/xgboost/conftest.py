"""Stock XGBoost releases from PyPI, installed under the build directory on first use."""

import fcntl
import os
import subprocess
import sys

import pytest

from support import BUILD_DIR

# The oldest and the newest that come as the small xgboost-cpu wheel.
OLDEST, NEWEST = "2.1.1", "3.4.1"


def install(version):
    """The environment in which Python imports this release, and the built Rallypoint package."""
    directory = BUILD_DIR / f"xgboost-{version}"
    with (BUILD_DIR / "xgboost.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not directory.exists():
            # The newest asks for Python 3.12, but what these tests use of it runs on Debian 12's 3.11.
            options = ["--quiet", "--no-deps", "--ignore-requires-python", "--target", directory]
            subprocess.run([sys.executable, "-m", "pip", "install", *options, f"xgboost-cpu=={version}"], check=True)
    return {"PYTHONPATH": f"{directory}{os.pathsep}{BUILD_DIR / 'tools/python'}", "OMP_NUM_THREADS": 1}


@pytest.fixture(params=[OLDEST, NEWEST])
def each_xgboost(request):
    return install(request.param)


@pytest.fixture
def newest_xgboost():
    return install(NEWEST)
