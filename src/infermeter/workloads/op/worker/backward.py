"""Derives an operator's backward pass alone: the gradients of all its floating inputs and parameters."""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any

from infermeter.core.building.program import Built
from infermeter.core.exchange.tensors import is_torch_tensor, leaves, map_tensors
from infermeter.errors import Unsupported
from infermeter.sources.program import Program, is_module

_REMEDY = "Return (function, inputs); or give the factory a parameter direction, and return the backward call."


def needs_derived_backward(built: Built) -> bool:
    """Return whether the case's backward pass must be derived. A factory that names `direction` makes its own."""
    return built.case.direction == "backward" and "direction" not in built.program.facts


def derive_backward(program: Program, library: str | None, writes_inputs: bool) -> Program:
    """Return a program that computes the gradients of this one, without repeating its forward pass."""
    if library == "torch":
        # The forward pass is put off until the first call, which is where a compiler's work is looked for.
        gradient_call = cache(partial(_torch_gradient_call, program, writes_inputs))
        return Program(lambda: gradient_call()())
    if library == "jax":
        return Program(_jax_gradient_call(program))
    raise Unsupported(f"A backward pass can be derived for torch and JAX only. {_REMEDY}")


def _torch_gradient_call(program: Program, writes_inputs: bool) -> Callable[[], Any]:
    """Run a torch program's forward pass once, and return a call that computes its gradients any number of times."""
    import torch

    variables = []
    if is_module(program.function):
        variables = [parameter for parameter in program.function.parameters() if parameter.requires_grad]

    def track_gradient(value: Any) -> Any:
        """Add a floating input to the variables, and return the tensor to pass in its place."""
        if not is_torch_tensor(value) or not value.is_floating_point():
            return value
        variable = value.detach().requires_grad_()
        variables.append(variable)
        return variable.clone() if writes_inputs else variable

    args, kwargs = map_tensors((program.args, program.kwargs), track_gradient)
    if "torch._functorch.config" in sys.modules:
        # Otherwise a compiled backward pass would overwrite what the forward pass saved.
        torch._functorch.config.donated_buffer = False
    forward = replace(program, args=args, kwargs=kwargs).bound()
    with torch.enable_grad():
        result = forward()
    outputs = [leaf for _, leaf in leaves(result) if is_torch_tensor(leaf) and leaf.requires_grad]
    if not outputs or not variables:
        raise Unsupported(f"No output depends on a floating input or a parameter. {_REMEDY}")
    output_gradients = [torch.randn(output.shape).to(output) for output in outputs]
    return partial(torch.autograd.grad, outputs, variables, output_gradients, retain_graph=True, allow_unused=True)


def _jax_gradient_call(program: Program) -> Callable[[], Any]:
    """Run a JAX program's forward pass once, and return a compiled call that computes its gradients."""
    import jax

    from infermeter.runtimes.jax.running import split_arrays

    def random_like(array: Any) -> Any:
        return jax.random.normal(jax.random.key(0), array.shape, array.dtype)

    function, arrays, _ = split_arrays(program)
    if not arrays:
        raise Unsupported(f"The operator takes no array. {_REMEDY}")
    output, pullback = jax.vjp(function, *map(jax.numpy.asarray, arrays))
    output_gradients = jax.tree.map(random_like, output)
    apply_pullback = jax.jit(lambda pullback, gradients: pullback(gradients))
    return partial(apply_pullback, pullback, output_gradients)
