"""Runs a captured graph with JAX. Under `jax.jit` that happens once, and XLA gets the whole of it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from infermeter.errors import Unsupported
from infermeter.runtimes.converters.aten import elementwise, indexing, layers, products, reductions, shapes
from infermeter.runtimes.converters.aten.graph import Graph, Node
from infermeter.runtimes.converters.aten.operators import Target, Unmapped, cast

#: The JAX implementation of each ATen overload that has one, by name, such as `add.Tensor`.
OPERATORS = {
    name: implementation
    for module in (elementwise, indexing, layers, products, reductions, shapes)
    for name, implementation in module.FAMILY.items()
}


def exact_types() -> Any:
    """Return a context in which JAX keeps int64 and float64, as torch does. Trace and transfer inside it."""
    return jax.enable_x64(True)


def as_function(graph: Graph, widen_products: bool = False) -> Callable[..., tuple[Any, ...]]:
    """Return a JAX function that computes the graph. It takes the graph's weights and then its inputs.

    With `widen_products`, half-precision products are explicitly summed in float32, for compilers other than XLA.
    """

    def model(*arrays: Any) -> tuple[Any, ...]:
        values = {value.name: array for value, array in zip([*graph.weights, *graph.inputs], arrays)}
        for node in graph.nodes:
            _run_node(node, values, widen_products)
        return tuple(values[output.name] for output in graph.outputs)

    return model


def abstract_arguments(graph: Graph, device: Any = None) -> Sequence[Any]:
    """Return the shapes and types of the graph's weights and inputs, with which to lower it without reading any."""
    sharding = None if device is None else jax.sharding.SingleDeviceSharding(device)
    values = [*graph.weights, *graph.inputs]
    return [jax.ShapeDtypeStruct(value.shape, jnp.dtype(value.dtype), sharding=sharding) for value in values]


def _resolve_argument(argument: Any, values: dict[str, Any]) -> Any:
    """Return a node's argument with each reference `{"value": name}` replaced by the array of that name."""
    if isinstance(argument, dict):
        return values[argument["value"]]
    if isinstance(argument, list):
        return [_resolve_argument(item, values) for item in argument]
    return argument


def _run_node(node: Node, values: dict[str, Any], widen_products: bool) -> None:
    """Run one node with JAX, and add its results to `values`, cast to the types that torch gives them."""
    first_result = next(result for result in node.results if result is not None)
    target = Target(jnp.dtype(first_result.dtype), first_result.shape, widen_products)
    args = _resolve_argument(node.args, values)
    kwargs = {name: _resolve_argument(argument, values) for name, argument in node.kwargs.items()}
    try:
        output = OPERATORS[node.operator](target, *args, **kwargs)
        arrays = output if isinstance(output, (list, tuple)) else [output]
        for index, result in enumerate(node.results):
            if result is None:
                continue
            if index >= len(arrays):
                raise Unmapped(f"its result {index} in use")
            if jnp.shape(arrays[index]) != result.shape:
                raise Unmapped(f"a result of shape {result.shape}")
            values[result.name] = cast(arrays[index], result.dtype)
    except Unmapped as error:
        raise Unsupported(
            f"there is no JAX mapping for aten.{node.operator} with {error}. Use another runtime."
        ) from None
