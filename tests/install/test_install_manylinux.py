"""The wheels of `tools/packaging/wheel`, in conda's oldest and newest Python that the package claims."""

import re
import shutil
import sys
import zipfile

import pytest

from support import SOURCE_DIR, unavailable

BUILD_TIME = 2400
pytestmark = [pytest.mark.full, pytest.mark.timeout(2 * BUILD_TIME)]

CLAIMED = re.findall(r"Programming Language :: Python :: (3\.\d+)", (SOURCE_DIR / "pyproject.toml").read_text())

JOB = """
import rallypoint as rp
print(rp.run(lambda comm: comm.allreduce(comm.rank), workers=4))
"""

# Both libraries use the C++ runtime's streams and exceptions, which is where two copies of it would clash.
BESIDE_PYTORCH = """
import {first}, {second}
with rallypoint.join() as comm:
    print("sum", comm.allreduce(torch.ones(2)).tolist())
try:
    torch.ones(2, 3) @ torch.ones(4, 5)
except RuntimeError as error:
    print(error)
try:
    rallypoint.join(timeout="soon")
except rallypoint.Error as error:
    print(error)
"""


@pytest.fixture
def install(processes, tmp_path):
    """Makes a wheel, and gives the directory of programs of a new conda environment that has it."""

    def run(version, *packages):
        micromamba = shutil.which("micromamba") or unavailable("micromamba is not installed")
        command = [SOURCE_DIR / "tools/packaging/wheel", version, "-Csetup-args=-Doptimization=0"]
        wheel = processes.run(*command, timeout=BUILD_TIME).stdout.strip()
        wheel = shutil.move(wheel, tmp_path)  # Nobody should take it for an optimised one.
        assert "-manylinux_2_28_" in wheel
        report = processes.run(sys.executable, "-m", "auditwheel", "show", wheel).stdout
        assert int(re.search(r'platform tag: "manylinux_2_(\d+)_', " ".join(report.split()))[1]) <= 28
        grafted = [name for name in zipfile.ZipFile(wheel).namelist() if re.search(r"\.libs/.", name)]
        assert [re.search(r"/(lib[a-z]+)", name)[1] for name in grafted] == ["libsodium"]

        prefix = tmp_path / "conda"
        create = [micromamba, "create", "-q", "-y", "-p", prefix, "-c", "conda-forge", f"python={version}", "pip"]
        processes.run(*create, *packages, timeout=BUILD_TIME)
        processes.run(prefix / "bin/python", "-m", "pip", "install", wheel, timeout=BUILD_TIME)
        for binary in prefix.glob(f"lib/python{version}/site-packages/rallypoint/[_r]*"):
            if binary.suffix in (".so", "") and binary.is_file():
                assert "build-wheel" not in processes.run("readelf", "-d", binary).stdout
        assert processes.run(prefix / "bin/python", "-c", JOB, env={"PYTHONPATH": None}).stdout == "[6, 6, 6, 6]\n"
        return prefix / "bin"

    yield run
    shutil.rmtree(tmp_path / "conda", ignore_errors=True)


def test_the_oldest_python_with_pytorch_imported_first_or_last(processes, install):
    programs = install(CLAIMED[0], "pytorch-cpu", "numpy")
    for first, second in [("torch", "rallypoint"), ("rallypoint", "torch")]:
        script = [programs / "python", "-c", BESIDE_PYTORCH.format(first=first, second=second)]
        job = processes.run(programs / "rallypoint", "run", "-n", 2, *script, env={"PYTHONPATH": None}, timeout=300)
        for words in ["sum [2.0, 2.0]", "(2x3 and 4x5)", "expected a number of seconds"]:
            assert job.stdout.count(words) == 2


def test_the_newest_python(processes, install):
    programs = install(CLAIMED[-1], "numpy")
    script = "import numpy, rallypoint; print('sum', rallypoint.join().allreduce(numpy.ones(2)))"
    job = processes.run(
        programs / "rallypoint", "run", "-n", 2, programs / "python", "-c", script, env={"PYTHONPATH": None}
    )
    assert job.stdout.count("sum [2. 2.]") == 2
