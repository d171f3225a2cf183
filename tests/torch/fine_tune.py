"""fine_tune.py MODEL REPORTS: fine-tunes a language model in several ways, and writes this rank's losses in each."""

import json
import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from accelerate import Accelerator
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel
from transformers import AutoModelForCausalLM, AutoTokenizer

STEPS = 3
TOKENS = 16
TEXTS = [
    "The tracker gives every worker a rank, and tells it where the other workers listen before the first call.",
    "When one machine stops answering, the others learn its name at once and need not wait half an hour for it.",
]

model_path, reports = sys.argv[1:]
rank = int(os.environ["RANK"])
tokens = AutoTokenizer.from_pretrained(model_path)(TEXTS[rank], return_tensors="pt").input_ids[:, :TOKENS]


def load():
    """In evaluation mode, and so without dropout."""
    return AutoModelForCausalLM.from_pretrained(model_path).eval()


def sgd(model):
    """Adam would take nearly the same steps if the gradients were summed instead of averaged."""
    return torch.optim.SGD(model.parameters(), lr=1e-3)


def train(model, optimizer, backward=torch.Tensor.backward):
    losses = []
    for _ in range(STEPS):
        optimizer.zero_grad()
        loss = model(input_ids=tokens, labels=tokens, use_cache=False).loss
        backward(loss)
        optimizer.step()
        losses.append(loss.item())
    return losses


def by_ddp():
    model = DistributedDataParallel(load())
    return train(model, sgd(model))


def by_fsdp2():
    model, mesh = load(), init_device_mesh("cpu", (dist.get_world_size(),))
    for module in [*model.transformer.h, model]:
        fully_shard(module, mesh=mesh)
    return train(model, sgd(model))


def by_accelerate():
    # On CPUs Accelerate chooses Gloo, unless it finds a group that is already there.
    accelerator, model = Accelerator(cpu=True), load()
    model, optimizer = accelerator.prepare(model, sgd(model))
    assert isinstance(model, DistributedDataParallel)
    return train(model, optimizer, accelerator.backward)


losses = {}
for backend, ways in [("gloo", [by_ddp]), ("rallypoint", [by_ddp, by_fsdp2, by_accelerate])]:
    dist.init_process_group(backend, f"file://{reports}/{backend}", rank=rank, world_size=len(TEXTS))
    for way in ways:
        losses[f"{backend} {way.__name__}"] = way()
        assert dist.get_backend() == backend
    dist.destroy_process_group()
Path(reports, f"{rank}.json").write_text(json.dumps(losses))
