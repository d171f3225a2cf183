"""The backend under each launcher, and what installing it does to `import torch`."""

import configparser
import shutil
import sys

import pytest
import tomllib

from support import BUILD_DIR, COMMAND, SOURCE_DIR

PACKAGE_PATH = BUILD_DIR / "tools/python"
START = 200  # Seconds for launchers and workers to import PyTorch on a crowded machine.

PRELUDE = """
import os, sys, torch, torch.distributed as dist

def say(*words):
    os.write(1, " ".join(map(str, words)).encode() + b"\\n")

kept = []  # In PyTorch 2.7, a Gloo thread that frees a tensor during a destroy deadlocks with it.

def add_ranks():
    kept.append(total := torch.tensor(dist.get_rank() + 1))
    dist.all_reduce(total)
    say("sum", total.item())
"""


def status_of_jobs(torch_jobs, **options):
    status = torch_jobs.start(COMMAND, "status", **options)
    status.wait()
    return status.output


@pytest.mark.ci
def test_plain_variables_and_an_exit_without_destroy(torch_jobs):
    program = PRELUDE + "dist.init_process_group('rallypoint'); add_ranks(); input(); add_ranks()"
    ranks = torch_jobs.by_variables(program)
    ranks[0].expect("sum 3", timeout=START)
    assert "2 ranks are running" in status_of_jobs(torch_jobs)
    for rank in ranks:
        rank.send("")
    for rank in ranks:
        assert rank.wait() == 0  # It also waits for the tracker, which shares rank 0's stderr.
        assert rank.stdout == "sum 3\n" * 2
        assert "rallypoint" not in rank.stderr


@pytest.mark.full
def test_an_exception_under_spawn_is_the_cause(torch_jobs):
    program = """
def work(rank):
    dist.init_process_group("rallypoint", init_method="tcp://127.0.0.1:29500", rank=rank, world_size=2)
    add_ranks()
    if rank == 1:
        raise ValueError("no rows")
    add_ranks()

if __name__ == "__main__":
    torch.multiprocessing.spawn(work, nprocs=2)
"""
    job = torch_jobs.alone(PRELUDE + program)
    assert job.wait(START) == 1
    assert "sum 3" in job.stdout
    job.expect(r"the job failed: rank 1 .* aborted: SystemExit: 1, after ValueError: no rows \(at \S+\.py:\d+ in ")


@pytest.mark.full
def test_torchrun_restarts_after_rank_0_is_killed(torch_jobs):
    program = """
dist.init_process_group("rallypoint")
if os.environ["TORCHELASTIC_RESTART_COUNT"] == "0":
    if dist.get_rank() == 0:
        os.kill(os.getpid(), 9)
add_ranks()
dist.destroy_process_group()
"""
    job = torch_jobs.by_torchrun(PRELUDE + program, flags=["--max-restarts=1", "--master-addr=127.0.0.1"])
    assert job.wait(START) == 0
    assert job.stdout == "sum 3\n" * 2
    job.expect(r"the job failed: rank 0 .* went away")


@pytest.mark.full
def test_torchrun_on_two_nodes_uses_the_network_of_the_store(torch_jobs, network):
    hosts = [network.add_host() for _ in range(2)]
    for host in hosts:  # PyTorch looks up its peers' names, and would wait for a server that is out of reach.
        host.replace_file("/etc/resolv.conf", "/dev/null")
    hosts[0].shell(
        "ip link add other type veth peer name its-end; ip address add 10.78.0.1/24 dev other\n"
        "ip link set other up; ip link set its-end up; ip route replace default dev other"
    )
    program = PRELUDE + "dist.init_process_group('rallypoint'); add_ranks(); input(); add_ranks()"
    flags = ["--nnodes=2", f"--master-addr={hosts[0].address}"]
    nodes = [
        torch_jobs.by_torchrun(program, ranks=1, flags=[*flags, f"--node-rank={number}"], on=host)
        for number, host in enumerate(hosts)
    ]
    nodes[0].expect("sum 3", timeout=START)
    listeners = [line for line in hosts[0].shell("ss -Hltnp").splitlines() if '"rallypoint"' in line]
    assert [line.split()[3].partition(":")[0] for line in listeners] == [hosts[0].address]
    for node in nodes:
        node.send("")
    assert [(node.wait(), node.stdout) for node in nodes] == [(0, "sum 3\n" * 2)] * 2


@pytest.mark.full
def test_the_launchers_tracker_serves_each_init_that_has_its_ranks(torch_jobs):
    program = """
def children():
    return open(f"/proc/self/task/{os.getpid()}/children").read().split()

for backend in ("rallypoint", "gloo", "rallypoint", "rallypoint"):
    dist.init_process_group(backend)
    add_ranks()
    dist.destroy_process_group()
assert not children()

# Rank 0 keeps its number, and must learn from the others that theirs are not the launcher's.
rank = -int(os.environ["RANK"]) % 3
dist.init_process_group("rallypoint", init_method="tcp://127.0.0.1:29400", rank=rank, world_size=3)
dist.all_gather_object(found := [None] * 3, os.environ["RANK"])
assert found == ["0", "2", "1"]
assert len(children()) == (rank == 0)
add_ranks()
dist.destroy_process_group()

dist.init_process_group("gloo")
dist.all_reduce(total := torch.ones(1), group=dist.new_group(backend="rallypoint"))
assert total == 3
dist.destroy_process_group()

dist.init_process_group("rallypoint")
add_ranks()
os._exit(0)
"""
    job = torch_jobs.by_rallypoint(PRELUDE + program, ranks=3)
    assert job.wait(START) == 0
    assert job.stdout.count("sum 6") == 3 * 6
    assert "rallypoint:" not in job.stderr


@pytest.mark.full
def test_the_launcher_names_an_exception(torch_jobs):
    program = "dist.init_process_group('rallypoint'); assert dist.get_rank() == 0, 'no rows'; add_ranks()"
    job = torch_jobs.by_rallypoint(PRELUDE + program)
    assert job.wait(START) == 1
    job.expect(r"^\[0\] .*DistBackendError: rank 1 .* aborted: AssertionError: no rows")
    job.expect(r"the job failed: rank 1 .* aborted: AssertionError: no rows")


@pytest.mark.full
def test_a_rank_that_skips_backward_is_named_with_its_line(torch_jobs):
    program = """
import datetime, threading
model = torch.nn.Linear(2, 2)
import torch._dynamo  # DDP's slow import must not count towards the timeout.
dist.init_process_group("rallypoint")
group = dist.new_group(timeout=datetime.timedelta(seconds=5))
dist.barrier()
model = torch.nn.parallel.DistributedDataParallel(model, process_group=group)
loss = model(torch.ones(2)).sum()
if dist.get_rank() == 1:
    threading.Event().wait()
loss.backward()
"""
    line = (PRELUDE + program).splitlines().index("    threading.Event().wait()") + 1
    job = torch_jobs.by_rallypoint(PRELUDE + program)
    assert job.wait(START) == 1
    job.expect(rf'^\[0\] .*DistBackendError: rank 1 .* has not entered .*"all_reduce".*job\d+\.py:{line} ')


@pytest.mark.full
def test_import_torch_loads_only_the_entry_module_and_survives_a_broken_package(torch_jobs, tmp_path):
    broken = shutil.copytree(PACKAGE_PATH, tmp_path / "broken", ignore=shutil.ignore_patterns("*.so", "*.p", "*.a"))
    (broken / "rallypoint/_core.so").write_text("no library")
    program = """
import _rallypoint_torch
import sys, torch.distributed as dist

assert [name for name in sys.modules if "rallypoint" in name] == ["_rallypoint_torch"]
assert dist.get_default_backend_for_device("cpu") == "gloo"
_rallypoint_torch.register()
dist.init_process_group("rallypoint", store=dist.HashStore(), rank=0, world_size=1)
"""
    job = torch_jobs.alone(program, env={"PYTHONPATH": broken})
    assert job.wait(START) == 1
    assert "ImportError" in job.stderr.splitlines()[-1]
    assert "_core.so" in job.stderr.splitlines()[-1]


@pytest.mark.full
def test_without_autoloading(torch_jobs, torch_version):
    if torch_version < (2, 14):
        pytest.skip("PyTorch looks for a backend by its name from 2.14")
    program = "dist.init_process_group('rallypoint', store=dist.HashStore(), rank=0, world_size=1); add_ranks()"
    job = torch_jobs.alone(PRELUDE + program, env={"TORCH_DEVICE_BACKEND_AUTOLOAD": 0})
    assert (job.wait(START), job.stdout) == (0, "sum 1\n")


def test_the_package_does_not_import_pytorch(processes, tmp_path):
    (tmp_path / "torch.py").write_text("raise SystemExit('imported')")
    program = "import rallypoint, rallypoint.torch, _rallypoint_torch; print(rallypoint.join().allreduce(1))"
    env = {"PYTHONPATH": f"{tmp_path}:{PACKAGE_PATH}"}
    assert processes.run(sys.executable, "-c", program, env=env).stdout == "1\n"


def test_a_pytorch_that_refuses_the_backend_can_still_be_imported(processes, tmp_path):
    (tmp_path / "torch").mkdir()
    (tmp_path / "torch/distributed.py").write_text("def is_available(): return True  # A stand-in with no Backend.")
    program = "import _rallypoint_torch; _rallypoint_torch.register()"
    job = processes.run(sys.executable, "-c", program, env={"PYTHONPATH": f"{tmp_path}:{PACKAGE_PATH}"})
    assert "could not register with PyTorch: AttributeError" in job.stderr


def test_the_build_directory_has_the_wheels_entry_points():
    built = configparser.ConfigParser()
    built.read(PACKAGE_PATH / "rallypoint.dist-info/entry_points.txt")
    declared = tomllib.loads((SOURCE_DIR / "pyproject.toml").read_text())["project"]["entry-points"]
    assert {group: dict(built[group]) for group in built.sections()} == declared
