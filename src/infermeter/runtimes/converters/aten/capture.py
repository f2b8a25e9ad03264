"""Export a torch program to a graph of core ATen operators."""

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
from infermeter.runtimes.converters.flat import Flat, program_key
from infermeter.runtimes.runner import tensor_inputs
from infermeter.sources.program import Program, module_weights

_DTYPES = {"bool", "uint8", "int8", "int16", "int32", "int64", "float16", "bfloat16", "float32", "float64"}

# They describe the result or its storage, and the graph records the result.
_ALLOCATION = {"dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking"}


def obtain(case: Case, program: Program, cache: Cache) -> tuple[dict[str, str], Setup]:
    """The paths of the program's `graph` and `weights`. One weights file serves all shapes."""
    key = program_key(program)
    shapes = [tuple(value.shape) for value in tensor_inputs(program).values()]

    def build_graph(folder: Path) -> dict[str, Any]:
        start = time.perf_counter()
        graph, constants = capture(program)
        seconds = time.perf_counter() - start
        write_graph(folder / "graph.json", graph)
        write_tensors(folder / "constants.tensors", constants)
        return {"seconds": seconds}

    def build_weights(folder: Path) -> dict[str, Any]:
        start = time.perf_counter()
        write_tensors(folder / "weights.tensors", named_weights(program))
        return {"seconds": time.perf_counter() - start}

    graph_key = {**key, "shapes": shapes, "versions": versions("transformers")}
    graph = cache.obtain("aten", graph_key, f"{case.model}, inputs {shapes}", build_graph)
    weights = cache.obtain("weights", {"weights": key["weights"]}, case.model, build_weights)
    paths = {
        "graph": str(graph.folder / "graph.json"),
        "constants": str(graph.folder / "constants.tensors"),
        "weights": str(weights.folder / "weights.tensors"),
    }
    return paths, Setup(
        phases={"export": graph.data["seconds"] + weights.data["seconds"]},
        cached={"export": graph.hit},
        weight_bytes=sum(weight.nbytes for weight in module_weights(program.function)),
    )


def named_weights(program: Program) -> dict[str, Any]:
    """Named by position, as the digest that keys their file knows no other names."""
    return {f"weight.{i}": weight for i, weight in enumerate(module_weights(program.function))}


def capture(program: Program) -> tuple[Graph, dict[str, Any]]:
    """The graph, and the tensors that it needs beyond `named_weights`."""
    exported = _export(Flat(program), tuple(tensor_inputs(program).values()))
    signature = exported.graph_signature
    changed = [spec.target for spec in signature.output_specs if spec.kind.name != "USER_OUTPUT"]
    if changed:
        raise Unsupported(
            f"the module changes {', '.join(map(str, changed))} in place, "
            "which a compiled function cannot do. Work on a copy, or use --runtime torch."
        )
    placeholders = [node for node in exported.graph.nodes if node.op == "placeholder"]
    returned = exported.graph.output_node().args[0]
    if not returned:
        raise Unsupported("the module returns no tensor, so a compiler would remove all its work.")
    needed = _ancestors(returned)
    calls = [n for n in exported.graph.nodes if n in needed and n.op == "call_function"]
    _check_operators(calls)

    state = {**exported.constants, **exported.state_dict}
    state.update(exported.named_buffers())
    names = {node: node.name for node in exported.graph.nodes}
    by_storage = {_storage(weight): name for name, weight in named_weights(program).items()}
    weights: dict[str, Value] = {}
    constants: dict[str, Any] = {}
    inputs = []
    for node, spec in zip(placeholders, signature.input_specs):
        if spec.kind.name == "USER_INPUT":
            inputs.append(_value(node.name, node))
        elif node in needed:
            tensor = state[spec.target]
            name = by_storage.get(_storage(tensor))
            if name is None:
                name = f"constant.{len(constants)}"
                constants[name] = tensor
            names[node] = name
            weights[name] = _value(name, node)
    for node in calls:
        if node.target is operator.getitem:
            names[node] = f"{node.args[0].name}.{node.args[1]}"
    nodes = [_node(node, names, needed) for node in calls if node.target is not operator.getitem]
    outputs = [_value(names[node], node) for node in returned]
    return Graph(list(weights.values()), inputs, nodes, outputs), constants


def _storage(tensor: Any) -> tuple[Any, ...]:
    return tensor.data_ptr(), tensor.dtype, tuple(tensor.shape), tensor.stride()


def _export(flat: Flat, inputs: tuple[Any, ...]) -> Any:
    # An operator that has a mapping stays whole: XLA does better with it than with its pieces.
    table = torch.export.default_decompositions()
    for name in OPERATORS:
        packet, overload = name.split(".")
        whole = getattr(getattr(torch.ops.aten, packet), overload)
        if whole in table:
            del table[whole]
    # Export takes one tensor given twice for one input, and would read only the last.
    distinct = tuple(torch.as_tensor(value).detach() for value in inputs)
    try:
        with torch.no_grad(), warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)
            return torch.export.export(flat, distinct, strict=False).run_decompositions(table)
    except (MemoryError, torch.OutOfMemoryError):
        raise
    except Exception as error:
        cause = str(error).strip().split("\n")[0]
        if "can't allocate memory" in cause:
            raise
        raise Unsupported(f"torch.export cannot trace this module: {cause} Use --runtime torch.") from error


def _ancestors(nodes: Any) -> set[Any]:
    """What the outputs depend on. That leaves out assertions, and draws for dropout that is switched off."""
    found, pending = set(), list(nodes)
    while pending:
        node = pending.pop()
        if node not in found:
            found.add(node)
            pending.extend(node.all_input_nodes)
    return found


def _name(node: Any) -> str:
    return str(node.target).removeprefix("aten.")


def _check_operators(calls: list[Any]) -> None:
    tensor_calls = [node for node in calls if node.target is not operator.getitem]
    missing = sorted({str(node.target) for node in tensor_calls if _name(node) not in OPERATORS})
    if missing:
        raise Unsupported(
            f"there is no JAX mapping for {', '.join(missing)}. Use another runtime, or write the function in JAX."
        )


def _value(name: str, node: Any) -> Value:
    example = node.meta["val"]
    dtype = str(example.dtype).removeprefix("torch.")
    if dtype not in _DTYPES:
        raise Unsupported(f"{node.target} has type {dtype}, which has no JAX mapping. Use another runtime.")
    if not all(isinstance(size, int) for size in example.shape):
        raise Unsupported(
            f"the shape that {node.target} gives depends on the data, and JAX needs it fixed. Use another runtime."
        )
    return Value(name, dtype, tuple(example.shape))


def _node(node: Any, names: dict[Any, str], needed: set[Any]) -> Node:
    def plain(argument: Any) -> Any:
        if isinstance(argument, torch.fx.Node):
            return {"value": names[argument]}
        if isinstance(argument, (list, tuple)):
            return [plain(item) for item in argument]
        if argument is None or isinstance(argument, (bool, int, float, str)):
            return argument
        if isinstance(argument, torch.dtype):
            return str(argument).removeprefix("torch.")
        raise Unsupported(f"{node.target} has no JAX mapping for the argument {argument!r}. Use another runtime.")

    args, kwargs = [], {}
    for position, formal in enumerate(node.target._schema.arguments):
        given = node.args[position] if position < len(node.args) else node.kwargs.get(formal.name, formal.default_value)
        if not formal.kwarg_only:
            args.append(plain(given))
        elif formal.name not in _ALLOCATION:
            kwargs[formal.name] = plain(given)

    results: list[Value | None]
    if isinstance(node.meta["val"], (list, tuple)):
        used = {user.args[1]: _value(names[user], user) for user in node.users if user in needed}
        results = [used.get(index) for index in range(len(node.meta["val"]))]
    else:
        results = [_value(node.name, node)]
    return Node(_name(node), args, kwargs, results)
