"""An operator's backward pass alone: the gradients of all its floating inputs and parameters."""

from __future__ import annotations

import sys
from dataclasses import replace
from functools import cache, partial
from typing import Any

from infermeter.core.building.program import Built
from infermeter.core.exchange.tensors import is_torch_tensor, leaves, map_tensors
from infermeter.errors import Unsupported
from infermeter.sources.program import Program, is_module

_REMEDY = "Return (function, inputs); or give the factory a parameter direction, and return the backward call."


def is_ours(built: Built) -> bool:
    """Whether it is for us to derive. A factory that names `direction` makes its own."""
    return built.case.direction == "backward" and "direction" not in built.program.facts


def of(program: Program, library: str | None, writes: bool) -> Program:
    if library not in ("torch", "jax"):
        raise Unsupported(f"A backward pass can be derived for torch and JAX only. {_REMEDY}")
    return _of_torch(program, writes) if library == "torch" else _of_jax(program)


def _of_torch(program: Program, writes: bool) -> Program:
    import torch

    @cache
    def prepared() -> Any:
        """Within the first call, where a compiler's work is looked for."""
        sources = [p for p in program.function.parameters() if p.requires_grad] if is_module(program.function) else []

        def tracked(value: Any) -> Any:
            if not (is_torch_tensor(value) and value.is_floating_point()):
                return value
            sources.append(value.detach().requires_grad_())
            return sources[-1].clone() if writes else sources[-1]

        args, kwargs = map_tensors((program.args, program.kwargs), tracked)
        if "torch._functorch.config" in sys.modules:  # a compiled backward pass would overwrite what it saved
            torch._functorch.config.donated_buffer = False
        with torch.enable_grad():
            result = replace(program, args=args, kwargs=kwargs).bound()()
        outputs = [each for _, each in leaves(result) if is_torch_tensor(each) and each.requires_grad]
        if not outputs or not sources:
            raise Unsupported(f"No output depends on a floating input or a parameter. {_REMEDY}")
        seeds = [torch.randn(each.shape).to(each) for each in outputs]
        return partial(torch.autograd.grad, outputs, sources, seeds, retain_graph=True, allow_unused=True)

    return Program(lambda: prepared()())


def _of_jax(program: Program) -> Program:
    import jax

    from infermeter.runtimes.jax.running import split_arrays

    function, arrays, _ = split_arrays(program)
    if not arrays:
        raise Unsupported(f"The operator takes no array. {_REMEDY}")
    output, pull = jax.vjp(function, *map(jax.numpy.asarray, arrays))
    seeds = jax.tree.map(lambda each: jax.random.normal(jax.random.key(0), each.shape, each.dtype), output)
    return Program(partial(jax.jit(lambda pull, seeds: pull(seeds)), pull, seeds))
