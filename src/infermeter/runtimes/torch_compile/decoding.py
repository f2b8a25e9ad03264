"""Generates with a transformers model whose decode step goes through `torch.compile`.

Prefill stays eager, as in transformers' own `generate`, because a prompt's length changes.
"""

from __future__ import annotations

from dataclasses import replace

from infermeter.core.spec.case import Case
from infermeter.core.spec.setup import Setup
from infermeter.errors import Unsupported
from infermeter.runtimes.decoder import Decoder, cache_kind
from infermeter.runtimes.torch import decoding as eager
from infermeter.runtimes.torch_compile import running
from infermeter.runtimes.torch_compile.fallbacks import wants_cuda_graphs
from infermeter.sources.program import Program


def start(case: Case, program: Program) -> Decoder:
    """Return a model's decoder, whose step is compiled when it first runs. Its cache is static by default."""
    steps, runner = eager.start_steps(case, program, cache_kind(case, "static", "dynamic"))
    if not steps.is_static and wants_cuda_graphs(case) and runner.device.uuid:
        raise Unsupported(
            "A CUDA graph writes over its last outputs, of which a dynamic cache is made. "
            "Leave --kv-cache out, or choose a --compile-mode without CUDA graphs."
        )
    has_fixed_cache = steps.remove_unfilled_windows()
    encoder_length_varies = steps.has_encoder and len(program.shapes) > 1
    has_fixed_shapes = has_fixed_cache and not encoder_length_varies
    steps.decode = running.compiler(case, dynamic=False if has_fixed_shapes else None)(steps.decode)
    runner = running.with_compile_review(case, runner)
    setup = runner.setup.merged(Setup({"compiled": "decode steps; prefill is eager"}))
    return eager.as_decoder(steps, replace(runner, setup=setup))
