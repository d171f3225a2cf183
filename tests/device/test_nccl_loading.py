"""The search for NCCL, and the real library as far as it goes without a GPU."""

import json
import shutil
import socket
import sys

import pytest
from device_jobs import STAND_IN, STAND_IN_DIR, printed_ids

from support import COMMAND, unavailable

NO_HINTS = dict.fromkeys(["RALLYPOINT_NCCL_PATH", "PYTHONPATH", "VIRTUAL_ENV", "CONDA_PREFIX", "HOME"])
SEARCH = STAND_IN | NO_HINTS


def nccl_info(processes, env):
    return json.loads(processes.run(COMMAND, "info", "--json", env=env).stdout)["nccl"]


def install_stand_in(packages):
    library = packages / "nvidia/nccl/lib/libnccl.so.2"
    library.parent.mkdir(parents=True)
    shutil.copy(STAND_IN["RALLYPOINT_NCCL_PATH"], library)
    return library


def test_info_reports_the_path_the_version_and_the_gpus(processes):
    nccl = nccl_info(processes, STAND_IN | {"STAND_IN_GPUS": 2})
    assert nccl["path"] == str(STAND_IN["RALLYPOINT_NCCL_PATH"])
    assert nccl["version"] == "2.28.9"
    assert nccl["gpus"] == ["Stand-in GPU 0", "Stand-in GPU 1"]


@pytest.mark.parametrize(
    ("variable", "packages"),
    [
        ("PYTHONPATH", "."),
        ("VIRTUAL_ENV", "lib/python3.12/site-packages"),
        ("CONDA_PREFIX", "lib/python3.13t/site-packages"),
        ("HOME", ".local/lib/python3.11/site-packages"),
    ],
)
def test_the_pypi_package_comes_before_the_system(processes, tmp_path, variable, packages):
    library = install_stand_in(tmp_path / packages)
    assert nccl_info(processes, SEARCH | {variable: tmp_path})["path"] == str(library)


def test_a_copy_already_loaded_comes_before_the_package(processes, tmp_path):
    install_stand_in(tmp_path / "package")
    loaded = shutil.copy(STAND_IN_DIR / "libincomplete_nccl.so", tmp_path / "libnccl.so.2")
    env = SEARCH | {"PYTHONPATH": tmp_path / "package", "LD_PRELOAD": "libnccl.so.2"}
    env |= {"LD_LIBRARY_PATH": tmp_path, "ASAN_OPTIONS": "verify_asan_link_order=0"}
    assert nccl_info(processes, env)["problem"].startswith(f"{loaded} lacks")


def test_nccl_path_may_not_name_a_second_copy(processes, tmp_path):
    loaded, named = (install_stand_in(tmp_path / name) for name in ("loaded", "named"))
    env = STAND_IN | {"LD_PRELOAD": loaded, "ASAN_OPTIONS": "verify_asan_link_order=0"}
    problem = nccl_info(processes, env | {"RALLYPOINT_NCCL_PATH": named})["problem"]
    assert problem.startswith(f"nccl_path names {named}, but this process has already loaded {loaded}")
    (tmp_path / "link.so").symlink_to(loaded)
    assert nccl_info(processes, env | {"RALLYPOINT_NCCL_PATH": tmp_path / "link.so"})["path"] == str(loaded)
    assert nccl_info(processes, env | {"RALLYPOINT_NCCL_PATH": None})["path"] == str(loaded)


def test_nccl_path_may_name_a_directory_and_beats_the_search(processes, tmp_path):
    install_stand_in(tmp_path / "package")
    named = install_stand_in(tmp_path / "named")
    env = SEARCH | {"PYTHONPATH": tmp_path / "package", "RALLYPOINT_NCCL_PATH": named.parent}
    assert nccl_info(processes, env)["path"] == str(named)


def test_a_wrong_nccl_path_is_not_passed_over(processes, tmp_path):
    install_stand_in(tmp_path)
    env = SEARCH | {"PYTHONPATH": tmp_path, "RALLYPOINT_NCCL_PATH": STAND_IN_DIR / "libcuda.so.1"}
    assert "libcuda.so.1 is not NCCL" in nccl_info(processes, env)["problem"]


def test_a_failed_search_lists_what_was_tried(processes, tmp_path):
    # The loader stops at a file that it cannot read, which hides any NCCL that this machine has.
    (tmp_path / "libnccl.so.2").write_text("")
    report = nccl_info(processes, NO_HINTS | {"LD_LIBRARY_PATH": tmp_path, "PYTHONPATH": tmp_path})["problem"]
    for part in ("already loaded", f"nvidia-nccl package ({tmp_path}", "the system", "pip install nvidia-nccl"):
        assert part in report


def test_a_library_that_is_too_old_lists_what_was_tried(processes, tmp_path):
    install_stand_in(tmp_path)
    report = nccl_info(processes, SEARCH | {"PYTHONPATH": tmp_path, "STAND_IN_FAULTS": "old_version"})["problem"]
    for part in ("or later is needed", "already loaded", f"nvidia-nccl package ({tmp_path}"):
        assert part in report


@pytest.fixture
def real_nccl(processes):
    """The variables under which the loader finds NVIDIA's library, in this Python's packages or the system's."""
    env = {"RALLYPOINT_NCCL_PATH": None, "LD_LIBRARY_PATH": None, "VIRTUAL_ENV": sys.prefix, "NCCL_SOCKET_IFNAME": "lo"}
    if not nccl_info(processes, env)["path"]:
        unavailable("NOT TESTED: there is no NCCL; run `pip install nvidia-nccl-cu13`")
    return env


@pytest.mark.ci
def test_a_real_id_reaches_every_rank_intact(job, real_nccl):
    ranks = job(*["unique_id wait_for_input"] * 3, env=real_nccl)
    for worker in ranks.workers:
        worker.expect("done unique_id")
    [first], *others = map(printed_ids, ranks.workers)
    assert others == [[first], [first]]
    # After an 8-byte token, the id holds the address of a listener in rank 0.
    address = bytes.fromhex(first)[8:16]
    assert int.from_bytes(address[:2], sys.byteorder) == socket.AF_INET
    with open(f"/proc/{ranks.workers[0].pid}/net/tcp") as sockets:
        assert f"0100007F:{address[2:4].hex().upper()} 00000000:0000 0A" in sockets.read()
    for worker in ranks.workers:
        worker.send("")
    ranks.succeeds()


@pytest.mark.ci
def test_a_real_failure_to_make_an_id_reaches_every_rank(job, real_nccl):
    failure = job(*["unique_id"] * 3, env=real_nccl | {"NCCL_SOCKET_IFNAME": "=absent0"}).fails()
    assert (failure.code, failure.rank) == ("device", 0)
    assert "could not make a unique id" in failure.message


@pytest.mark.ci
def test_a_real_failure_of_init_reaches_every_rank(job, real_nccl):
    """The stand-in driver gets the ranks as far as NCCL's init, whose own CUDA runtime then rejects that driver."""
    failure = job(*["allreduce"] * 3, env=real_nccl | {"LD_LIBRARY_PATH": STAND_IN_DIR}).fails()
    assert failure.code == "device"
    assert "could not initialise: unhandled cuda error" in failure.message
