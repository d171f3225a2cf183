"""Programs outside the checkout, built against what `meson install` gives."""

import re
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


def test_a_c_program_of_the_first_release_still_runs(processes, prefix, project):
    library = next(prefix.rglob("librallypoint.so.0"))
    processes.run("cc", "-std=c99", *STRICT, "earlier_consumer.c", library, cwd=project)
    check_runs(processes, prefix, project / "a.out", {"LD_LIBRARY_PATH": library.parent})


def test_a_cpp_program_of_another_release_fails_to_link(processes, prefix, project):
    headers = shutil.copytree(prefix / "include", project / "include")
    export = headers / "rallypoint/export.h"
    export.write_text(re.sub(r"(#define RP_RELEASE_NAMESPACE) \w+", r"\1 v0_0", export.read_text()))
    library = next(prefix.rglob("librallypoint.so.0"))
    linking = processes.run("c++", "-std=c++17", f"-I{headers}", "consumer.cpp", library, cwd=project, status=1)
    assert "undefined reference to `rallypoint::v0_0::Communicator::join" in linking.stderr


def test_no_stand_in_is_installed(prefix):
    assert not [*prefix.rglob("libcuda*"), *prefix.rglob("libnccl*")]
