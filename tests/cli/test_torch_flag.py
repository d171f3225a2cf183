"""What `rallypoint run --torch` starts, and with which variables. No worker here needs PyTorch."""

import re
import sys

import pytest
from launching import TOKEN, WORKER

from support import COMMAND

TORCH = [COMMAND, "run", "--torch"]

# As PyTorch's store does.
HOST_THE_STORE = """
import os, socket, sys
with socket.create_server(("", int(os.environ["MASTER_PORT"]))) as store:
    print("listening on", store.getsockname()[1])
    sys.stdin.read()
"""


def environments(*launchers):
    """Each task's variables, from a job whose command was `env`."""
    found = {}
    for task, name, value in re.findall(r"^\[(\d)\] (\w+)=(.*)", "".join(each.stdout for each in launchers), re.M):
        found.setdefault(int(task), {})[name] = value
    return [found[task] for task in range(len(found))]


def values(variables, names):
    return [variables.get(name) for name in names.split()]


def stand_in_for_python(path):
    path.parent.mkdir(exist_ok=True)
    path.write_text('#!/bin/sh\necho "$0" "$@"\n')
    path.chmod(0o755)
    return path


def test_workers_get_torchruns_variables_and_none_of_an_outer_torchruns(processes):
    outer = {"RANK": 7, "LOCAL_RANK": 7, "MASTER_ADDR": "elsewhere", "MASTER_PORT": 1, "TORCHELASTIC_RUN_ID": "outer"}
    outer |= {"TORCHELASTIC_USE_AGENT_STORE": True, "TORCHELASTIC_ERROR_FILE": "outer.json"}
    job = processes.run(*TORCH, "-n", 2, "env", env=outer)
    assert job.stderr == ""
    first, second = environments(job)
    for rank, variables in enumerate([first, second]):
        assert values(variables, "RANK LOCAL_RANK ROLE_RANK RALLYPOINT_TASK_ID") == [str(rank)] * 4
        assert values(variables, "WORLD_SIZE LOCAL_WORLD_SIZE ROLE_WORLD_SIZE") == ["2"] * 3
        assert values(variables, "GROUP_RANK TORCHELASTIC_RESTART_COUNT TORCHELASTIC_MAX_RESTARTS") == ["0"] * 3
        assert values(variables, "GROUP_WORLD_SIZE RALLYPOINT_TORCH TORCH_NCCL_ASYNC_ERROR_HANDLING") == ["1"] * 3
        assert values(variables, "MASTER_ADDR ROLE_NAME") == ["127.0.0.1", "default"]
        assert values(variables, "TORCHELASTIC_USE_AGENT_STORE TORCHELASTIC_ERROR_FILE") == [None, None]
    for name in ("MASTER_PORT", "TORCHELASTIC_RUN_ID"):
        assert first[name] == second[name] != str(outer[name])


def test_the_users_choices_stand(processes, isolated):
    flags = ["--master_addr=localhost", "--master_port=1234", "--job-name", "tuning"]
    job = processes.run(*TORCH, "-n", 1, *flags, "env", env={"TORCH_NCCL_ASYNC_ERROR_HANDLING": 0}, on=isolated)
    names = "MASTER_ADDR MASTER_PORT TORCHELASTIC_RUN_ID TORCH_NCCL_ASYNC_ERROR_HANDLING"
    assert values(environments(job)[0], names) == ["localhost", "1234", "tuning", "0"]


def test_a_plain_run_inside_is_not_a_torch_job(processes):
    job = processes.run(*TORCH, "-n", 1, "--no-prefix", COMMAND, "run", "-n", 1, "sh", "-c", 'env; exec "$0"', WORKER)
    assert values(environments(job)[0], "RALLYPOINT_TORCH RANK RALLYPOINT_TASK_ID") == [None, None, "0"]


def test_a_worker_takes_none_of_the_variables_for_a_misspelt_setting(processes):
    assert processes.run(*TORCH, "-n", 2, WORKER).stderr == ""


def test_a_job_keeps_its_port_from_others_before_rank_zero_listens_there(processes, isolated):
    isolated.shell("echo 40000 40015 > /proc/sys/net/ipv4/ip_local_port_range")
    job = processes.start(*TORCH, "-n", 1, "sh", "-c", "echo port $MASTER_PORT; cat", on=isolated)
    port = job.expect(r"port (\d+)")[1]
    take_all = "import socket\nheld = []\nwhile True:\n held.append(socket.create_server(('', 0)))\n"
    take_all += " print(held[-1].getsockname()[1])"
    taken = processes.run(sys.executable, "-c", take_all, on=isolated, status=1).stdout.split()
    assert taken and port not in taken


def test_two_jobs_host_their_stores_at_once_and_a_third_is_told_that_its_port_is_taken(processes, isolated):
    jobs = [processes.start(*TORCH, "-n", 1, sys.executable, "-c", HOST_THE_STORE, on=isolated) for _ in range(2)]
    ports = [job.expect(r"listening on (\d+)")[1] for job in jobs]
    third = processes.run(*TORCH, "-n", 1, "--master-port", ports[0], "echo", "started", on=isolated, status=1)
    assert f"port {ports[0]} for PyTorch's store (choose another with --master-port)" in third.stderr
    assert third.stdout == ""
    for job in jobs:
        job.close_input()
        assert job.wait() == 0


@pytest.mark.parametrize(
    ("words", "started"),
    [
        ("train.py --lr 3 -m --tee [a,b]", "train.py --lr 3 -m --tee [a,b]"),
        ("-- train.py -- x", "train.py -- x"),
        ("-m package.module -n 5", "-m package.module -n 5"),
        ("--module --standalone package.module", "-m package.module"),
        ("-- -m package.module", "-m package.module"),
        ("python3 -u train.py", "-u train.py"),
    ],
)
def test_scripts_and_modules_run_under_python(processes, tmp_path, words, started):
    python = stand_in_for_python(tmp_path / "python3")
    job = processes.run(*TORCH, "-n", 1, *words.split(), env={"PATH": tmp_path})
    assert job.stdout == f"[0] {python} {started}\n"


def test_which_python(processes, tmp_path):
    chosen, own, script = (stand_in_for_python(tmp_path / name) for name in ("chosen", "own", "train.py"))
    command, env = [*TORCH, "-n", 1, "--no-prefix"], {"RALLYPOINT_COMMAND_PYTHON": own}
    assert processes.run(*command, script, env=env).stdout == f"{own} {script}\n"
    assert processes.run(*command, script, env=env | {"PYTHON_EXEC": chosen}).stdout == f"{chosen} {script}\n"
    assert processes.run(*command, "--no-python", script, env=env).stdout == f"{script}\n"
    assert "RALLYPOINT_COMMAND_PYTHON" not in processes.run(*command, "env", env=env).stdout


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("-n 2", "say what to run, as in: rallypoint run --torch"),
        ("train.py", "say how many workers"),
        ("-n 2 --protocol xgboost train.py", "--torch needs the native protocol"),
        ("-n 2 --protocol federated train.py", "--torch needs the native protocol"),
        ("-n 2 --nproc-per-node 2 train.py", "either -n, for the whole job, or --nproc-per-node"),
        ("--nproc-per-node gpu train.py", '--nproc-per-node is "gpu", but should be a number'),
        ("--nproc-per-node 0 train.py", '--nproc-per-node is "0"'),
        ("--nproc-per-node 2000000000 train.py", "a whole number from 1 to"),
        ("--nproc-per-node 2 --nnodes 1:4 train.py", '--nnodes is "1:4", but should be one number'),
        ("--nproc-per-node 2 --nnodes 2 --standalone train.py", "--standalone is for one node"),
        ("-n 2 --nnodes 2 --node_rank 0 --master_addr localhost train.py", "need the same token"),
        ("-n 2 --master-addr localhost:29500 train.py", "should be a host's name or address"),
        ("-n 2 --master-port 70000 train.py", "--master-port"),
        ("-n 2 --master-port 7000 --tracker localhost:7000 train.py", "which is the tracker's port"),
        ("-n 2 --rdzv-endpoint localhost:0 train.py", "--nodes, --node-rank and --tracker"),
        ("--rdzv_backend=c10d -n 2 train.py", "--rdzv_backend is torchrun's flag"),
        ("-n 2 --rdzv_id 7 train.py", "use --job-name"),
        ("-n 2 --max_restarts=3 train.py", "use --max-attempts"),
        ("-n 2 --tee 3 train.py", "--log-dir"),
        ("-n 2 -m --no-python train", "excludes"),
    ],
)
def test_wrong_usage(processes, isolated, words, message):
    assert message in processes.run(*TORCH, *words.split(), status=2, on=isolated).stderr


def test_torchruns_flags_need_torch(processes):
    assert "requires --torch" in processes.run(COMMAND, "run", "--nproc_per_node=2", "train.py", status=2).stderr


def test_a_switch_that_prevents_watching_is_named_once(processes):
    script = "exit $((1 - TORCHELASTIC_RESTART_COUNT))"
    job = processes.run(
        *TORCH, "-n", 2, "--max-attempts", 2, "sh", "-c", script, env={"TORCH_DEVICE_BACKEND_AUTOLOAD": 0}
    )
    assert job.stderr.count("TORCH_DEVICE_BACKEND_AUTOLOAD=0 keeps PyTorch from loading Rallypoint") == 1
    assert processes.run(*TORCH, "-n", 1, "true", env={"TORCH_DEVICE_BACKEND_AUTOLOAD": 1}).stderr == ""


@pytest.mark.parametrize(("packages", "warnings"), [("torch", 1), ("torch rallypoint", 0), ("", 0)])
def test_a_python_that_has_pytorch_without_us_is_named_once(processes, tmp_path, packages, warnings):
    processes.run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
    for name in packages.split():
        (tmp_path / f"{name}.py").write_text("raise SystemExit('not to be imported')")
    job = processes.run(
        *TORCH, "-n", 2, tmp_path / "venv/bin/python", "-c", "print('ran')", env={"PYTHONPATH": tmp_path}
    )
    assert job.stdout.count("ran") == 2
    assert job.stderr.count("has PyTorch but not the package rallypoint") == warnings


def test_a_python_that_does_not_answer_does_not_hold_the_job_up(processes, tmp_path):
    python = stand_in_for_python(tmp_path / "python")
    python.write_text('#!/bin/sh\n[ "$1" = -c ] && exec sleep 600\necho ran')
    job = processes.run(*TORCH, "-n", 1, python, "train.py")
    assert (job.stdout, job.stderr) == ("[0] ran\n", "")


def our_flags(node):
    return f"-n 4 --nodes 2 --node-rank {node} --tracker head:7000", {}, 8000


def a_high_port(node):
    return f"-n 4 --nodes 2 --node-rank {node} --tracker head:65000", {}, 64000


def both_ports(node):
    return f"-n 4 --nodes 2 --node-rank {node} --tracker head:7000 --master-port 7001", {}, 7001


def torchruns_flags(node):
    return f"--nproc_per_node=2 --nnodes=2 --node_rank={node} --master_addr=head --master_port=1234", {}, 1234


def only_a_host(node):
    return f"--nproc-per-node 2 --nnodes 2 --node-rank {node} --master-addr head", {}, 30500


def slurm(node):
    step = {"SLURM_STEP_NUM_NODES": 2, "SLURM_STEP_NUM_TASKS": 2, "SLURM_STEP_NODELIST": "head,other"}
    return "--nproc-per-node 2", step | {"SLURM_JOB_ID": 10, "SLURM_NODEID": node, "SLURM_PROCID": node}, 21160


def kubeflow(node):
    pod = {"MASTER_ADDR": "head", "MASTER_PORT": 23456, "RANK": node, "WORLD_SIZE": 2}
    return "", pod | {"PET_NNODES": 2, "PET_NODE_RANK": node, "PET_NPROC_PER_NODE": 2}, 24456


@pytest.mark.parametrize("way", [our_flags, a_high_port, both_ports, torchruns_flags, only_a_host, slurm, kubeflow])
def test_nodes_agree(processes, network, tmp_path, way):
    hosts = [network.add_host(), network.add_host()]
    (tmp_path / "hosts").write_text(f"{hosts[0].address} head\n")
    launchers = []
    for node, host in enumerate(hosts):
        host.replace_file("/etc/hosts", tmp_path / "hosts")
        flags, env, port = way(node)
        launchers.append(processes.start(*TORCH, *flags.split(), "env", env=env | {"RALLYPOINT_TOKEN": TOKEN}, on=host))
    assert [launcher.wait() for launcher in launchers] == [0, 0]
    workers = environments(*launchers)
    assert [" ".join(values(each, "RANK GROUP_RANK LOCAL_RANK")) for each in workers] == [
        "0 0 0",
        "1 0 1",
        "2 1 0",
        "3 1 1",
    ]
    for each in workers:
        assert values(each, "MASTER_ADDR MASTER_PORT") == ["head", str(port)]
        assert values(each, "WORLD_SIZE LOCAL_WORLD_SIZE GROUP_WORLD_SIZE") == ["4", "2", "2"]
        assert each["TORCHELASTIC_RUN_ID"] == workers[0]["TORCHELASTIC_RUN_ID"]


def test_standalone_ignores_the_scheduler(processes, isolated):
    job = processes.run(*TORCH, "--standalone", "--nproc-per-node", 2, "env", env=slurm(1)[1], on=isolated)
    assert [values(each, "WORLD_SIZE GROUP_RANK") for each in environments(job)] == [["2", "0"]] * 2
