"""Turns a program that is written in JAX into a function of its arrays alone, which can be jitted."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from infermeter.core.exchange.tensors import is_tensor, is_torch_tensor, leaves
from infermeter.errors import Unsupported
from infermeter.runtimes.converters.aten.graph import float_type
from infermeter.sources.program import Inputs, Program


def split_arrays(program: Program) -> tuple[Callable[..., Any], list[Any], Callable[[Any], Any]]:
    """Return a native program as a function of its arrays alone, those arrays, and a function that swaps them.

    That last one takes other arrays, and returns the program's callable, args and kwargs with them in place.
    The callable is searched for arrays too: one that is a pytree holds weights, which must not become constants.
    """
    import jax
    import numpy

    tree_leaves, tree = jax.tree.flatten((program.function, program.args, program.kwargs))
    if any(map(is_torch_tensor, tree_leaves)):
        raise Unsupported(
            "only a torch.nn.Module can be converted, and the factory returned a plain callable on torch "
            "tensors. Return (module, inputs), or leave --runtime out."
        )
    positions = [position for position, leaf in enumerate(tree_leaves) if isinstance(leaf, (jax.Array, numpy.ndarray))]

    def rebuild(arrays: Any) -> Any:
        new_leaves = list(tree_leaves)
        for position, array in zip(positions, arrays):
            new_leaves[position] = array
        return jax.tree.unflatten(tree, new_leaves)

    def model(*arrays: Any) -> Any:
        function, args, kwargs = rebuild(arrays)
        return function(*args, **kwargs)

    return model, [tree_leaves[position] for position in positions], rebuild


def lower_native(function: Callable[..., Any], arrays: list[Any], **jit_options: Any) -> Any:
    """Jit a function and lower it for these arrays. Raise `Unsupported` if JAX cannot trace it."""
    import jax

    try:
        return jax.jit(function, **jit_options).lower(*arrays)
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        cause = str(error).strip().split("\n")[0]
        raise Unsupported(f"jax.jit cannot trace this function: {cause} Use --runtime python.") from error


def plain_values_differ(program: Program, inputs: Inputs) -> bool:
    """Return whether `inputs` differ from the program's own in any value that is not an array."""
    for (_, value), (_, original_value) in zip(leaves(inputs), leaves((program.args, program.kwargs))):
        if not is_tensor(value) and value != original_value:
            return True
    return False


def main_float_dtype(arrays: list[Any]) -> str | None:
    """Return the floating-point type that most of the arrays' elements have, or None if none has one."""
    return float_type((str(array.dtype), array.shape) for array in arrays)
