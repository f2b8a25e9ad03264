"""Exports a torch program to a graph of core ATen operators."""

from __future__ import annotations

import operator
import time
import warnings
from pathlib import Path
from typing import Any

import torch

from infermeter.core.exchange.cache import Cache, versions
from infermeter.core.exchange.tensors import write_tensors
from infermeter.core.spec.case import Case
from infermeter.core.spec.setup import Setup
from infermeter.errors import Unsupported
from infermeter.runtimes.converters.aten.graph import Graph, Node, Value, write_graph
from infermeter.runtimes.converters.aten.interpreter import OPERATORS
from infermeter.runtimes.converters.flat import FlatModule, program_key
from infermeter.runtimes.runner import tensor_inputs
from infermeter.sources.program import Program, module_weights

_SUPPORTED_DTYPES = {"bool", "uint8", "int8", "int16", "int32", "int64", "float16", "bfloat16", "float32", "float64"}
#: These keyword arguments are dropped. They describe the result or its storage, and the graph records the result.
_ALLOCATION_KEYWORDS = {"dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking"}
_GRAPH_FILE = "graph.json"
_CONSTANTS_FILE = "constants.tensors"
_WEIGHTS_FILE = "weights.tensors"


def capture_into_cache(case: Case, program: Program, cache: Cache) -> tuple[dict[str, str], Setup]:
    """Capture a program unless it is cached. Return the paths of its `graph`, `constants` and `weights`, and the time.

    One weights file serves all input shapes.
    """
    key = program_key(program)
    shapes = [tuple(tensor.shape) for tensor in tensor_inputs(program).values()]

    def build_graph(folder: Path) -> dict[str, Any]:
        started = time.perf_counter()
        graph, constants = capture(program)
        seconds = time.perf_counter() - started
        write_graph(folder / _GRAPH_FILE, graph)
        write_tensors(folder / _CONSTANTS_FILE, constants)
        return {"seconds": seconds}

    def build_weights(folder: Path) -> dict[str, Any]:
        started = time.perf_counter()
        write_tensors(folder / _WEIGHTS_FILE, named_weights(program))
        return {"seconds": time.perf_counter() - started}

    graph_key = {**key, "shapes": shapes, "versions": versions("transformers")}
    graph_entry = cache.obtain("aten", graph_key, f"{case.model}, inputs {shapes}", build_graph)
    weights_entry = cache.obtain("weights", {"weights": key["weights"]}, case.model, build_weights)
    paths = {
        "graph": str(graph_entry.folder / _GRAPH_FILE),
        "constants": str(graph_entry.folder / _CONSTANTS_FILE),
        "weights": str(weights_entry.folder / _WEIGHTS_FILE),
    }
    setup = Setup(
        phases={"export": graph_entry.data["seconds"] + weights_entry.data["seconds"]},
        cached={"export": graph_entry.hit},
        weight_bytes=sum(weight.nbytes for weight in module_weights(program.function)),
    )
    return paths, setup


def named_weights(program: Program) -> dict[str, Any]:
    """Return a module's weights as `weight.0`, `weight.1` and so on. The digest that keys their file has no names."""
    return {f"weight.{position}": weight for position, weight in enumerate(module_weights(program.function))}


def capture(program: Program) -> tuple[Graph, dict[str, Any]]:
    """Trace a torch program. Return its graph, and the constant tensors that it needs beyond `named_weights`."""
    exported = _export(FlatModule(program), tuple(tensor_inputs(program).values()))
    _check_no_mutation(exported)
    output_nodes = exported.graph.output_node().args[0]
    if not output_nodes:
        raise Unsupported("the module returns no tensor, so a compiler would remove all its work.")
    needed_nodes = _with_ancestors(output_nodes)
    calls = [node for node in exported.graph.nodes if node in needed_nodes and node.op == "call_function"]
    operator_calls = [node for node in calls if node.target is not operator.getitem]
    _check_operators(operator_calls)

    stored_tensors = {**exported.constants, **exported.state_dict, **dict(exported.named_buffers())}
    weight_names = {_storage_key(weight): name for name, weight in named_weights(program).items()}
    value_names = {node: node.name for node in exported.graph.nodes}
    weights: dict[str, Value] = {}
    constants: dict[str, Any] = {}
    inputs = []
    placeholders = [node for node in exported.graph.nodes if node.op == "placeholder"]
    for node, spec in zip(placeholders, exported.graph_signature.input_specs):
        if spec.kind.name == "USER_INPUT":
            inputs.append(_result_value(node.name, node))
        elif node in needed_nodes:
            tensor = stored_tensors[spec.target]
            name = weight_names.get(_storage_key(tensor))
            if name is None:
                name = f"constant.{len(constants)}"
                constants[name] = tensor
            value_names[node] = name
            weights[name] = _result_value(name, node)
    # A getitem picks one result of an operator that has several. It gets no node, and only names that result.
    for node in calls:
        if node.target is operator.getitem:
            source_node, position = node.args
            value_names[node] = f"{source_node.name}.{position}"
    nodes = [_convert_node(node, value_names, needed_nodes) for node in operator_calls]
    outputs = [_result_value(value_names[node], node) for node in output_nodes]
    return Graph(weights=list(weights.values()), inputs=inputs, nodes=nodes, outputs=outputs), constants


def _export(flat_module: FlatModule, inputs: tuple[Any, ...]) -> Any:
    """Trace a module with `torch.export`, and decompose the operators that have no JAX mapping into simpler ones."""
    # An operator that has a mapping stays whole: XLA does better with it than with its pieces.
    decompositions = torch.export.default_decompositions()
    for name in OPERATORS:
        packet_name, overload_name = name.split(".")
        overload = getattr(getattr(torch.ops.aten, packet_name), overload_name)
        if overload in decompositions:
            del decompositions[overload]
    # Export takes one tensor given twice for one input, and would read only the last.
    distinct_inputs = tuple(torch.as_tensor(tensor).detach() for tensor in inputs)
    try:
        with torch.no_grad(), warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)
            exported = torch.export.export(flat_module, distinct_inputs, strict=False)
            return exported.run_decompositions(decompositions)
    except (MemoryError, torch.OutOfMemoryError):
        raise
    except Exception as error:
        cause = str(error).strip().split("\n")[0]
        if "can't allocate memory" in cause:
            raise
        raise Unsupported(f"torch.export cannot trace this module: {cause} Use --runtime torch.") from error


def _check_no_mutation(exported: Any) -> None:
    """Raise `Unsupported` if an exported program changes any of its buffers or inputs in place."""
    mutated = [spec.target for spec in exported.graph_signature.output_specs if spec.kind.name != "USER_OUTPUT"]
    if mutated:
        raise Unsupported(
            f"the module changes {', '.join(map(str, mutated))} in place, "
            "which a compiled function cannot do. Work on a copy, or use --runtime torch."
        )


def _check_operators(operator_calls: list[Any]) -> None:
    """Raise `Unsupported` if any of these FX nodes calls an operator that has no JAX mapping, naming all such."""
    missing = sorted({str(node.target) for node in operator_calls if _operator_name(node) not in OPERATORS})
    if missing:
        raise Unsupported(
            f"there is no JAX mapping for {', '.join(missing)}. Use another runtime, or write the function in JAX."
        )


def _with_ancestors(nodes: Any) -> set[Any]:
    """Return these FX nodes and all that they depend on.

    For a graph's outputs, that leaves out assertions, and the draws for dropout that is switched off.
    """
    visited = set()
    pending = list(nodes)
    while pending:
        node = pending.pop()
        if node not in visited:
            visited.add(node)
            pending.extend(node.all_input_nodes)
    return visited


def _storage_key(tensor: Any) -> tuple[Any, ...]:
    """Return a key that is equal for two tensors which view the same memory in the same way."""
    return tensor.data_ptr(), tensor.dtype, tuple(tensor.shape), tensor.stride()


def _operator_name(node: Any) -> str:
    """Return the ATen overload that an FX node calls, without its namespace, such as `add.Tensor`."""
    return str(node.target).removeprefix("aten.")


def _result_value(name: str, node: Any) -> Value:
    """Describe the tensor that an FX node gives, under `name`. Refuse a dtype or a shape that JAX cannot take."""
    example = node.meta["val"]
    dtype = str(example.dtype).removeprefix("torch.")
    if dtype not in _SUPPORTED_DTYPES:
        raise Unsupported(f"{node.target} has type {dtype}, which has no JAX mapping. Use another runtime.")
    if not all(isinstance(size, int) for size in example.shape):
        raise Unsupported(
            f"the shape that {node.target} gives depends on the data, and JAX needs it fixed. Use another runtime."
        )
    return Value(name, dtype, tuple(example.shape))


def _convert_node(node: Any, value_names: dict[Any, str], needed_nodes: set[Any]) -> Node:
    """Convert an FX node that calls an operator into plain data, with its defaults filled in from the schema."""
    args = []
    kwargs = {}
    for position, parameter in enumerate(node.target._schema.arguments):
        if position < len(node.args):
            argument = node.args[position]
        else:
            argument = node.kwargs.get(parameter.name, parameter.default_value)
        if not parameter.kwarg_only:
            args.append(_plain_argument(argument, node, value_names))
        elif parameter.name not in _ALLOCATION_KEYWORDS:
            kwargs[parameter.name] = _plain_argument(argument, node, value_names)

    results: list[Value | None]
    if isinstance(node.meta["val"], (list, tuple)):
        # Each user is a getitem, whose second argument is the position of the result that it picks.
        used_results = {
            user.args[1]: _result_value(value_names[user], user) for user in node.users if user in needed_nodes
        }
        results = [used_results.get(position) for position in range(len(node.meta["val"]))]
    else:
        results = [_result_value(node.name, node)]
    return Node(operator=_operator_name(node), args=args, kwargs=kwargs, results=results)


def _plain_argument(argument: Any, node: Any, value_names: dict[Any, str]) -> Any:
    """Convert an argument of an FX node to JSON data. A tensor becomes `{"value": name}`, and a dtype its name."""
    if isinstance(argument, torch.fx.Node):
        return {"value": value_names[argument]}
    if isinstance(argument, (list, tuple)):
        return [_plain_argument(item, node, value_names) for item in argument]
    if argument is None or isinstance(argument, (bool, int, float, str)):
        return argument
    if isinstance(argument, torch.dtype):
        return str(argument).removeprefix("torch.")
    raise Unsupported(f"{node.target} has no JAX mapping for the argument {argument!r}. Use another runtime.")
