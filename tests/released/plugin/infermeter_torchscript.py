"""A runtime from outside: `pip install examples/plugin`, then `--vs runtime=torchscript`."""

import time
from dataclasses import replace

import torch

from infermeter.runtimes import Setup
from infermeter.runtimes import torch as eager

IMPORTS = ("torch",)


def start(case, program):
    began = time.perf_counter()
    with torch.no_grad():
        traced = torch.jit.trace(program.function, program.args or None, example_kwarg_inputs=program.kwargs or None)
    told = Setup(phases={"compile": time.perf_counter() - began})
    runner = eager.start(case, replace(program, function=traced))
    return replace(runner, setup=runner.setup.merged(told))
