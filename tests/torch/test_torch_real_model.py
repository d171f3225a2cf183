"""A pretrained language model, fine-tuned by fine_tune.py."""

import json
import subprocess
from pathlib import Path

import pytest

pytestmark = [pytest.mark.full, pytest.mark.timeout(1800)]

DOWNLOAD = """
from huggingface_hub import snapshot_download
files = ["config.json", "model.safetensors", "tokenizer*.json"]
print(snapshot_download("distilbert/distilgpt2", allow_patterns=files))
"""


def test_ddp_fsdp2_and_accelerate_give_the_losses_of_ddp_on_gloo(torch_jobs, tmp_path):
    # The job's host has only lo, so the model is fetched beforehand.
    model = subprocess.check_output([torch_jobs.python, "-c", DOWNLOAD], text=True).strip()
    assert torch_jobs.by_rallypoint(Path(__file__).with_name("fine_tune.py"), model, tmp_path).wait(900) == 0

    for rank in range(2):
        losses = json.loads((tmp_path / f"{rank}.json").read_text())
        on_gloo = losses.pop("gloo by_ddp")
        assert on_gloo[-1] < on_gloo[0] - 0.1
        ways = ("by_ddp", "by_fsdp2", "by_accelerate")
        assert losses == {f"rallypoint {way}": pytest.approx(on_gloo, abs=1e-4) for way in ways}
