"""A runtime from outside: `pip install examples/plugin`, then `--vs 'runtime=torchscript freeze'`.

The controller reads `RUNTIME` and must not load a framework, so torch is imported inside the functions.
"""

import time
from dataclasses import replace

from infermeter.plugin import MetricKind, Option, Runtime, Setup

RUNTIME = Runtime(
    "torchscript",
    module=__name__,
    decoder="infermeter_torchscript_decoder",
    options={"freeze": Option("flag", "Inline the weights, and fold what depends on them alone.")},
    metrics={"graph_nodes": MetricKind("count", "nodes", column=True)},
)
IMPORTS = ("torch",)


def start(case, program):
    import torch

    from infermeter.runtimes import torch as eager

    began = time.perf_counter()
    with torch.no_grad():
        traced = torch.jit.trace(program.function, program.args or None, example_kwarg_inputs=program.kwargs or None)
        traced = torch.jit.freeze(traced) if case.freeze else traced
    seconds, nodes = time.perf_counter() - began, len(list(traced.inlined_graph.nodes()))
    runner = eager.start(case, replace(program, function=traced))
    return replace(
        runner, setup=runner.setup.merged(Setup(phases={"compile": seconds}, readings={"graph_nodes": nodes}))
    )
