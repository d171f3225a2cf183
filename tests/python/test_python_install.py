"""Each way to install gives a package that runs a job in a clean environment, away from the checkout."""

import json
import os
import sys
import zipfile

import pytest

from support import SOURCE_DIR

BUILD_TIME = 1500
pytestmark = [pytest.mark.full, pytest.mark.timeout(2 * BUILD_TIME)]

JOB = "import rallypoint as rp; print('sum', rp.join().allreduce(1))"
# Each route unpacks the sources somewhere else. With this, ccache sees the same build every time.
BUILD_OPTIONS = ["-Cbuild-dir=build"]


@pytest.fixture
def build_env(tmp_path):
    return {"PYTHONPATH": None, "TMPDIR": tmp_path, "CCACHE_BASEDIR": tmp_path, "CCACHE_NOHASHDIR": 1}


@pytest.fixture
def build(processes, tmp_path, build_env):
    """Builds the committed sources into an sdist, and by default a wheel from that."""

    def run(*options):
        processes.run("git", "clone", "--quiet", SOURCE_DIR, tmp_path / "clone")
        env = build_env | {"PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"}
        command = [sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path / "dist", *options]
        processes.run(*command, tmp_path / "clone", env=env, timeout=BUILD_TIME)
        return tmp_path / "dist"

    return run


@pytest.fixture
def install_and_run(processes, tmp_path, build_env):
    def run(requirement):
        processes.run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
        python, command = tmp_path / "venv/bin/python", tmp_path / "venv/bin/rallypoint"
        pip = [sys.executable, "-m", "pip", "--python", python]
        processes.run(*pip, "install", "--no-cache-dir", *BUILD_OPTIONS, requirement, env=build_env, timeout=BUILD_TIME)

        away = {"env": {"PYTHONPATH": None}, "cwd": tmp_path / "venv"}
        assert processes.run(command, "run", "-n", 4, "--", python, "-c", JOB, **away).stdout.count("sum 4") == 4
        job = "import rallypoint as rp; print(rp.run(lambda comm: comm.allreduce(comm.rank), workers=4))"
        assert processes.run(python, "-c", job, **away).stdout == "[6, 6, 6, 6]\n"
        job = "from importlib.metadata import entry_points as e; print(*[p.load() for p in e(group='torch.backends')])"
        assert "function register" in processes.run(python, "-c", job, **away).stdout
        assert "version" in json.loads(processes.run(command, "info", "--json", **away).stdout)

    return run


def test_a_wheel_built_from_the_sdist(processes, tmp_path, build, install_and_run):
    (wheel,) = build(*BUILD_OPTIONS).glob("*.whl")
    env = {"PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"}
    processes.run(sys.executable, "-m", "auditwheel", "repair", "--wheel-dir", tmp_path / "audited", wheel, env=env)
    (audited,) = (tmp_path / "audited").glob("*manylinux*.whl")
    assert audited.stat().st_size < 5_000_000
    names = zipfile.ZipFile(audited).namelist()
    metadata = zipfile.ZipFile(audited).read(next(name for name in names if name.endswith("/METADATA"))).decode()
    for extra in "cu12", "cu13":
        assert f'Requires-Dist: nvidia-nccl-{extra}; extra == "{extra}"' in metadata
    assert {"rallypoint/py.typed", "rallypoint/_core.pyi", "rallypoint/xgboost.py"} <= set(names)
    assert {"_rallypoint_torch.py", "_rallypoint_torch_watch.py", "rallypoint/torch/_backend.py"} <= set(names)
    assert len({name.partition("/")[0] for name in names if ".dist-info" in name}) == 1
    assert [name for name in names if ".libs/" in name and not name.endswith("/")] == [], "it needs other libraries"
    install_and_run(audited)


def test_the_sdist(build, install_and_run):
    (sdist,) = build("--sdist").glob("*.tar.gz")
    install_and_run(sdist)


def test_a_git_address(processes, tmp_path, install_and_run):
    processes.run("git", "clone", "--quiet", SOURCE_DIR, tmp_path / "clone")
    install_and_run(f"git+{(tmp_path / 'clone').as_uri()}")
