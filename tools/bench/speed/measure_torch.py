"""One rank of the benchmarks from PyTorch: measure_torch.py TASK ROUNDS ARGUMENT...

Importing PyTorch takes seconds, so one job runs all the rounds of both rivals. Rank 0 reports.
"""

import importlib
import math
import multiprocessing
import os
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

os.environ["TORCH_DEVICE_BACKEND_AUTOLOAD"] = "0"  # For load_rallypoint.

import torch
import torch.distributed as dist

RANK, SIZE = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
LAYERS, WIDTH, BATCH = 12, 1024, 4
# Any port is free, since the run has a network namespace to itself.
STORE_PORT = 29600

Call = Callable[[], object]


def report(name: str, value: float) -> None:
    if RANK == 0:
        print(f"= {name} {value}", flush=True)


def load_rallypoint() -> None:
    """The last step of `import torch`, which is put off until here. A process that omits it is not watched."""
    torch._import_device_backends()


def in_turn(names: list[str], round_index: int) -> list[str]:
    return names[:: -1 if round_index % 2 else 1]


def greatest(value: float) -> float:
    """Over the ranks. Also serves as a barrier."""
    values = torch.tensor([value], dtype=torch.float64)
    dist.all_reduce(values, dist.ReduceOp.MAX)
    return float(values)


def seconds_per_call(call: Call, calls: int) -> float:
    greatest(0)
    start = time.perf_counter()
    for _ in range(calls):
        call()
    return greatest(time.perf_counter() - start) / calls


def calls_that_last(call: Call, seconds: float) -> int:
    calls = 2
    while (took := seconds_per_call(call, calls) * calls) < seconds:
        calls = math.ceil(calls * min(30, 1.2 * seconds / took))
    return calls


def both_groups() -> dict[str, dist.ProcessGroup]:
    load_rallypoint()
    dist.init_process_group("rallypoint")
    return {"gloo": dist.new_group(backend="gloo"), "rallypoint": dist.group.WORLD}


def loopback_bytes() -> int:
    return int(Path("/proc/net/dev").read_text().partition(" lo:")[2].split()[0])


def check_sum(values: torch.Tensor, call: Call) -> int:
    """Makes one call on fresh values and checks every element. Gives the bytes that crossed loopback meanwhile."""
    pattern = (torch.arange(len(values), dtype=torch.int32) % 1021).float()
    torch.add(pattern, RANK, out=values)
    before = loopback_bytes()
    greatest(0)
    call()
    if not torch.equal(values, pattern * SIZE + sum(range(SIZE))):
        sys.exit("all_reduce gave a wrong result")
    greatest(0)
    return loopback_bytes() - before


def allreduce(rounds: int, seconds: str, *sizes: str) -> None:
    groups = both_groups()
    for size in sizes:
        values = torch.empty(int(size) // 4)
        calls = {name: partial(dist.all_reduce, values, group=group) for name, group in groups.items()}
        batches = {}
        for name, call in calls.items():
            report(f"{name}:{size}:loopback", check_sum(values, call))
            batches[name] = calls_that_last(call, float(seconds))
        for index in range(rounds):
            for name in in_turn(list(calls), index):
                report(f"{name}:{size}", seconds_per_call(calls[name], batches[name]))
        for call in calls.values():
            check_sum(values, call)
    dist.destroy_process_group()


def new_model() -> torch.nn.Module:
    torch.manual_seed(0)
    return torch.nn.Sequential(*(torch.nn.Linear(WIDTH, WIDTH) for _ in range(LAYERS)))


def warm_step(model: torch.nn.Module) -> Call:
    """A training step, taken twice already: DDP lays out its buckets anew in the second."""
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    inputs = torch.randn(BATCH, WIDTH, generator=torch.Generator().manual_seed(RANK))

    def step() -> None:
        optimizer.zero_grad()
        model(inputs).square().mean().backward()
        optimizer.step()

    step()
    step()
    return step


def ddp(rounds: int, steps: str) -> None:
    groups = both_groups()
    models = {
        name: torch.nn.parallel.DistributedDataParallel(new_model(), process_group=groups[name]) for name in groups
    }
    calls = {name: warm_step(model) for name, model in {**models, "alone": new_model()}.items()}
    for index in range(rounds):
        for name in in_turn(list(calls), index):
            report(name, seconds_per_call(calls[name], int(steps)))
    gradients = [[parameter.grad for parameter in model.parameters()] for model in models.values()]
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-9)
    dist.destroy_process_group()


def race_in_new_processes(rounds: int, names: list[str], work: Callable[[str, dist.Store], None]) -> None:
    """Each turn is a fork of this process, which is as a script is after its imports, with a connected store."""
    address = os.environ["MASTER_ADDR"]
    server = dist.TCPStore(address, STORE_PORT, is_master=RANK == 0, wait_for_workers=False)

    def take_turn(name: str, index: int) -> None:
        work(name, dist.PrefixStore(f"{name}/{index}", dist.TCPStore(address, server.port)))

    for index in range(rounds):
        for name in in_turn(names, index):
            turn = multiprocessing.get_context("fork").Process(target=take_turn, args=(name, index))
            turn.start()
            turn.join()
            if turn.exitcode != 0:
                sys.exit(f"{name} ended with status {turn.exitcode}")


def watched(rounds: int, steps: str) -> None:
    model = new_model()
    importlib.import_module("torch._dynamo")  # Or else the optimiser of each turn would.

    def work(name: str, store: dist.Store) -> None:
        if name == "watched":
            load_rallypoint()
        dist.init_process_group("gloo", store=store, rank=RANK, world_size=SIZE)
        step = warm_step(torch.nn.parallel.DistributedDataParallel(model))
        report(name, seconds_per_call(step, int(steps)))
        if ("rallypoint._core" in sys.modules) != (name == "watched"):
            sys.exit(f"the turn was not {name}")
        dist.destroy_process_group()

    race_in_new_processes(rounds, ["unwatched", "watched"], work)


def start_together(store: dist.Store) -> float:
    """Sleeps until a moment that the last rank to come has set, and gives it. The ranks share the host's clock."""
    if store.add("ready", 1) == SIZE:
        store.set("start", str(time.monotonic() + 0.02))
    start = float(store.get("start"))
    time.sleep(max(0, start - time.monotonic()))
    return start


def init(rounds: int) -> None:
    def work(backend: str, store: dist.Store) -> None:
        if backend == "rallypoint":
            load_rallypoint()
        for which in ("first", "second"):
            keys = dist.PrefixStore(which, store)
            start = start_together(keys)
            dist.init_process_group(backend, store=keys, rank=RANK, world_size=SIZE)
            dist.barrier()
            took = time.monotonic() - start
            report(f"{backend}:{which}", greatest(took))
            dist.destroy_process_group()

    race_in_new_processes(rounds, ["gloo", "rallypoint"], work)


TASKS: dict[str, Callable[..., None]] = {task.__name__: task for task in (allreduce, ddp, watched, init)}
TASKS[sys.argv[1]](int(sys.argv[2]), *sys.argv[3:])
