"""What only a real GPU can show. Other steps of `make gpu-check` share it, so no test here depends on a speed."""

from pathlib import Path

import pytest
import torch
from command import codes

import infermeter

pytestmark = pytest.mark.gpu

FACTORIES = """
import torch

def product(spare_mb=0):
    left, right = torch.randn(2, 2048, 2048, device="cuda")
    spare = torch.ones(spare_mb << 20, dtype=torch.uint8, device="cuda")
    return lambda a, b: (spare, a @ b)[1], (left, right)

def transposed():
    _, inputs = product()
    return lambda a, b: (b.T @ a.T).T, inputs
"""


class Faulty(torch.nn.Module):
    def __init__(self, fault):
        super().__init__()
        self.layer = torch.nn.Linear(256, 256)
        self.on_host = torch.randn(4096, 256)
        self.fault = fault

    def forward(self, x):
        for _ in range(8):
            x = self.layer(x)
            if self.fault == "item":
                x.max().item()
            if self.fault == "copy":
                x = x + self.on_host.to(x)
        return x


def causes_of(fault):
    inputs = torch.randn(4096, 256, device="cuda")
    (result,) = infermeter.run(Faulty(fault).cuda(), inputs=inputs, iterations=20, explain=True).results
    assert result.explanation.gpu.startswith("The GPU computes for")
    return {cause.code: cause.message for cause in result.explanation.causes}


def test_explain_names_a_wait_and_a_copy_with_their_lines():
    assert not causes_of("").keys() & {"synchronisation", "transfers"}
    assert "8 times a call (item at test_real_gpu.py:" in causes_of("item")["synchronisation"]
    copying = causes_of("copy")
    assert "8 times a call (to at test_real_gpu.py:" in copying["transfers"]
    assert "casts" not in copying


def test_a_gate_on_memory_sees_the_gpu_of_a_plain_callable(cli):
    Path("g.py").write_text(FACTORIES)
    words = "run g.py:product --device cuda --vs set=spare_mb=200 --fail-if-worse peak_memory=10% --iterations 5"
    comparisons = cli.json(words, status=1)["comparisons"]
    states = {each["metric"]: each["gate"]["state"] for each in comparisons if "gate" in each}
    assert states["peak_device_memory"] == "tripped"


def test_tf32_is_set_against_its_own_ceiling(cli):
    Path("g.py").write_text(FACTORIES)
    words = "check g.py:product g.py:transposed --device cuda --domain sizes=own --iterations 2 --warmup 3"
    reference, in_tf32, candidate = cli.json(words)["results"]
    assert in_tf32["case"]["matmul_precision"] == "high"
    assert "beyond_roofline" not in codes(in_tf32)
    assert in_tf32["setup"]["ceilings"] != reference["setup"]["ceilings"] == candidate["setup"]["ceilings"]
