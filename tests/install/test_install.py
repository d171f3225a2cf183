"""Programs outside the checkout, built against what `meson install` gives."""

import shutil
import subprocess
from pathlib import Path

import pytest

from support import BUILD_DIR

STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Werror"]


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    stage = tmp_path_factory.mktemp("installed")
    subprocess.run(["meson", "install", "-C", BUILD_DIR, "--no-rebuild", "--quiet", "--destdir", stage], check=True)
    return next(stage.rglob("include/rallypoint")).parents[1]


@pytest.fixture
def project(tmp_path):
    return shutil.copytree(Path(__file__).parent, tmp_path / "project")


def check_runs(processes, prefix, program, env=None):
    job = processes.run(prefix / "bin/rallypoint", "run", "-n", 2, "--", program, env=env)
    assert sorted(job.stdout.splitlines()) == ["[0] sum 2", "[1] sum 2"]


@pytest.mark.parametrize(
    ("compiler", "static"),
    [("cc -std=c99 consumer.c", False), ("c++ -std=c++17 consumer.cpp", False), ("cc -std=c99 consumer.c", True)],
)
def test_pkg_config(processes, prefix, project, compiler, static):
    description = next(prefix.rglob("rallypoint.pc"))
    query = ["pkg-config", f"--define-variable=prefix={prefix}", "--cflags", "--libs", *["--static"] * static]
    flags = processes.run(*query, description).stdout
    if static:
        flags = flags.replace("-lrallypoint", "-l:librallypoint.a")
    processes.run(*compiler.split(), *STRICT, *flags.split(), cwd=project)
    check_runs(processes, prefix, project / "a.out", None if static else {"LD_LIBRARY_PATH": description.parents[1]})


def test_cmake(processes, prefix, project):
    processes.run("cmake", "-G", "Ninja", "-B", "out", f"-DCMAKE_PREFIX_PATH={prefix}", cwd=project)
    processes.run("cmake", "--build", "out", cwd=project)
    for program in ("shared_cpp", "static_c"):
        check_runs(processes, prefix, project / "out" / program)


def test_no_stand_in_is_installed(prefix):
    assert not [*prefix.rglob("libcuda*"), *prefix.rglob("libnccl*")]
