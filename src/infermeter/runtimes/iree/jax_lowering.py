"""Lowers a torch module or a JAX function to StableHLO for IREE's compiler, by way of JAX."""

from __future__ import annotations

import re
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

from infermeter.core.exchange.cache import Cache
from infermeter.core.exchange.tensors import digest, write_tensors
from infermeter.core.spec.case import Case
from infermeter.core.spec.setup import Setup
from infermeter.errors import Unsupported
from infermeter.runtimes.converters.aten.graph import Value, read_graph
from infermeter.runtimes.iree.constants import PARAMETER_SCOPE
from infermeter.runtimes.jax.native import lower_native, main_float_dtype, split_arrays
from infermeter.runtimes.runner import tensor_inputs
from infermeter.sources.program import Program, is_module

#: Weights of these types become IREE parameters. The others are passed as arguments in every call.
_PARAMETER_DTYPES = ("float32", "float16", "bfloat16")
_ARGUMENTS_FILE = "arguments.tensors"


def lower_with_jax(case: Case, program: Program, cache: Cache) -> tuple[bytes, dict[str, Any], Setup]:
    """Return a program's StableHLO text, the data that `load` needs to call it, and the report of the lowering."""
    import jax

    # JAX only lowers here, and must take no GPU for that.
    jax.config.update("jax_platforms", "cpu")
    # IREE computes in the types that it is given, and has no use for XLA's precision marks.
    with jax.default_matmul_precision(None):
        if is_module(program.function):
            source, data, setup = _lower_torch_module(case, program, cache)
        else:
            source, data, setup = _lower_jax_function(case, program, cache)
    return source.encode(), data, setup


def _lower_torch_module(case: Case, program: Program, cache: Cache) -> tuple[str, dict[str, Any], Setup]:
    """Capture a torch module, and return its StableHLO, the data for `load`, and the report of the lowering."""
    import jax

    from infermeter.runtimes.converters.aten import capture
    from infermeter.runtimes.converters.aten.interpreter import abstract_arguments, as_function, exact_types

    paths, export_setup = capture.capture_into_cache(case, program, cache)
    graph = read_graph(paths["graph"])
    started = time.perf_counter()
    with exact_types():
        jitted = jax.jit(as_function(graph, widen_products=True), keep_unused=True)
        lowered = jitted.lower(*abstract_arguments(graph))
    parameters = [weight for weight in graph.weights if weight.dtype in _PARAMETER_DTYPES and 0 not in weight.shape]
    source = _bind_parameters(lowered.as_text(), graph.weights, parameters)
    seconds = time.perf_counter() - started
    data = {
        "function": "infer",
        "tensors": [paths["weights"], paths["constants"]],
        "parameters": [weight.name for weight in parameters],
        "arguments": [weight.name for weight in graph.weights if weight not in parameters],
        "inputs": list(tensor_inputs(program)),
        "outputs": [output.dtype for output in graph.outputs],
    }
    phases = {**export_setup.phases, "lower": seconds}
    return source, data, replace(export_setup, facts=_dtype_fact(graph.dtype()), phases=phases)


def _lower_jax_function(case: Case, program: Program, cache: Cache) -> tuple[str, dict[str, Any], Setup]:
    """Return a JAX function's StableHLO, the data for `load`, and the report of the lowering. Its arrays are cached."""
    import jax

    function, program_arrays, _ = split_arrays(program)
    if not program_arrays:
        raise Unsupported(
            "IREE compiles a function of arrays, and this callable takes none. "
            "Return (function, inputs), or use --runtime jax."
        )
    arrays = jax.device_put(program_arrays)
    if any(jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key) for array in arrays):
        raise Unsupported("IREE cannot take a typed random key. Pass jax.random.key_data(key), or use --runtime jax.")
    started = time.perf_counter()
    lowered = lower_native(function, arrays, keep_unused=True)
    source = lowered.as_text()
    seconds = time.perf_counter() - started
    output_dtypes = [str(output.dtype) for output in jax.tree.leaves(lowered.out_info)]

    # JAX orders a pytree's leaves its own way, and finds arrays where `tensor_inputs` does not look.
    arguments = {f"argument.{position}": array for position, array in enumerate(arrays)}

    def write_arguments(folder: Path) -> dict[str, Any]:
        write_tensors(folder / _ARGUMENTS_FILE, arguments)
        return {}

    entry = cache.obtain("arguments", {"arrays": digest(arrays)}, case.model, write_arguments)
    data = {
        "function": "main",
        "tensors": [str(entry.folder / _ARGUMENTS_FILE)],
        "parameters": [],
        "arguments": list(arguments),
        "inputs": [],
        "outputs": output_dtypes,
    }
    return source, data, Setup(facts=_dtype_fact(main_float_dtype(arrays)), phases={"lower": seconds})


def _dtype_fact(dtype: str | None) -> dict[str, Any]:
    """Return facts that hold the dtype, or no facts if it is unknown."""
    return {"dtype": dtype} if dtype else {}


def _bind_parameters(source: str, weights: list[Value], parameters: list[Value]) -> str:
    """Add an entry point `infer` to StableHLO text. It reads some weights from IREE parameters, and calls `main`.

    IREE does what depends on parameters alone once, as the module loads, and not in every call.
    """
    header = re.search(r"func\.func public @main\((.*?)\) -> (.*) \{\n", source)
    assert header, "JAX names a module's entry point main"
    argument_types = re.findall(r"tensor<[^>]*>", header[1])
    result_types = re.findall(r"tensor<[^>]*>", header[2])
    parameter_names = {weights.index(parameter): parameter.name for parameter in parameters}

    declarations = []
    loads = []
    for position, name in parameter_names.items():
        mlir_type = argument_types[position]
        reference = f'#flow.parameter.named<"{PARAMETER_SCOPE}"::"{name}">'
        declarations.append(f"util.global private @weight{position} = {reference} : {mlir_type}")
        loads.append(f"%a{position} = util.global.load @weight{position} : {mlir_type}")
    other_arguments = ", ".join(
        f"%a{position}: {mlir_type}"
        for position, mlir_type in enumerate(argument_types)
        if position not in parameter_names
    )
    operands = ", ".join(f"%a{position}" for position in range(len(argument_types)))
    results = ", ".join(f"%r#{position}" for position in range(len(result_types)))
    result_type_list = ", ".join(result_types)
    lines = [
        *declarations,
        f"func.func public @infer({other_arguments}) -> ({result_type_list}) {{",
        *loads,
        f"%r:{len(result_types)} = func.call @main({operands}) : ({', '.join(argument_types)}) -> ({result_type_list})",
        f"func.return {results} : {result_type_list}",
        "}",
        "func.func private @main(",
    ]
    return source.replace("func.func public @main(", "\n".join(lines), 1)
