"""Run a captured graph with JAX. Under `jax.jit` that happens once, and XLA gets the whole of it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from infermeter.errors import Unsupported
from infermeter.runtimes.converters.aten import elementwise, indexing, layers, products, reductions, shapes
from infermeter.runtimes.converters.aten.graph import Graph, Node
from infermeter.runtimes.converters.aten.operators import Target, Unmapped, cast

OPERATORS = {
    name: mapping
    for module in (elementwise, indexing, layers, products, reductions, shapes)
    for name, mapping in module.FAMILY.items()
}


def exact_types() -> Any:
    """A context in which JAX keeps int64 and float64, as torch does. Trace and transfer inside it."""
    return jax.enable_x64(True)


def as_function(graph: Graph, widen_products: bool = False) -> Callable[..., tuple[Any, ...]]:
    """A function of the graph's weights and then its inputs."""

    def model(*arrays: Any) -> tuple[Any, ...]:
        values = {value.name: array for value, array in zip([*graph.weights, *graph.inputs], arrays)}
        for node in graph.nodes:
            _run(node, values, widen_products)
        return tuple(values[output.name] for output in graph.outputs)

    return model


def signature(graph: Graph, device: Any = None) -> Sequence[Any]:
    """Stand-ins for the arguments of `as_function`, to lower it without reading a weight."""
    sharding = device and jax.sharding.SingleDeviceSharding(device)
    values = [*graph.weights, *graph.inputs]
    return [jax.ShapeDtypeStruct(value.shape, jnp.dtype(value.dtype), sharding=sharding) for value in values]


def _run(node: Node, values: dict[str, Any], widen_products: bool) -> None:
    def resolve(argument: Any) -> Any:
        if isinstance(argument, dict):
            return values[argument["value"]]
        return [resolve(item) for item in argument] if isinstance(argument, list) else argument

    first = next(filter(None, node.results))
    target = Target(jnp.dtype(first.dtype), first.shape, widen_products)
    kwargs = {name: resolve(argument) for name, argument in node.kwargs.items()}
    try:
        answer = OPERATORS[node.operator](target, *resolve(node.args), **kwargs)
        arrays = answer if isinstance(answer, (list, tuple)) else [answer]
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
