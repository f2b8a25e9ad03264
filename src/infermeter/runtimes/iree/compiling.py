"""Compile a program for IREE, from the StableHLO that JAX lowers it to or from an ONNX file."""

from __future__ import annotations

import dataclasses
import hashlib
import re
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from iree.compiler import tools

from infermeter.core.exchange.cache import Cache, Entry, processor, versions
from infermeter.core.exchange.tensors import digest, write_tensors
from infermeter.core.spec.case import Case
from infermeter.core.spec.messages import Artifact
from infermeter.core.spec.setup import Setup
from infermeter.devices.cuda.driver import describe_gpu, gpu_index
from infermeter.errors import Unsupported
from infermeter.runtimes.converters.aten.graph import Value, float_type, read_graph
from infermeter.runtimes.iree.constants import SCOPE, STACK_BYTES
from infermeter.runtimes.jax.running import lower_native, split_arrays
from infermeter.runtimes.runner import tensor_inputs
from infermeter.sources.program import Program, is_module

# Data tiling is left off, as it is by default: with it, IREE 3.14 fails on masked attention.
_CPU_FLAGS = [
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=host",
    f"--iree-llvmcpu-stack-allocation-limit={STACK_BYTES}",
]

_OLDER_GPUS = (120, 89, 86, 80, 75, 70, 60)
_ONE_KERNEL = """func.func @main(%a: tensor<8xf32>) -> tensor<8xf32> {
  %0 = stablehlo.add %a, %a : tensor<8xf32>
  return %0 : tensor<8xf32>
}"""
_FLOATS = {"float32": "f32", "float16": "f16", "bfloat16": "bf16"}


def convert(case: Case, program: Program, cache: Cache) -> Artifact:
    flags = _flags(case)
    if isinstance(program.function, Path):
        from infermeter.runtimes.iree.onnx_import import import_file

        source, data, setup = import_file(program)
    else:
        import jax

        # JAX only lowers here, and must take no GPU for that.
        jax.config.update("jax_platforms", "cpu")
        # IREE computes in the types that it is given, and has no use for XLA's precision marks.
        with jax.default_matmul_precision(None):
            route = _from_module if is_module(program.function) else _from_function
            text, data, setup = route(case, program, cache)
        source = text.encode()
    if "float64" in [setup.facts.get("dtype"), *data["outputs"]]:
        raise Unsupported("IREE would compute float64 in float32. Use another --dtype, or another runtime.")
    entry = _compile(case, source, flags, cache)
    return Artifact(
        {**data, "module": str(entry.folder / "module.vmfb")},
        dataclasses.replace(
            setup,
            phases={**setup.phases, "compile": entry.data["seconds"]},
            cached={**setup.cached, "lower": False, "compile": entry.hit},
        ),
    )


def _flags(case: Case) -> list[str]:
    index = gpu_index(case.device)
    if index is None:
        target = _CPU_FLAGS
    else:
        target = [
            "--iree-hal-target-device=cuda",
            f"--iree-cuda-target={cuda_target(describe_gpu(index).architecture)}",
        ]
    return [*target, "--iree-opt-level=O3"]


def cuda_target(architecture: str) -> str:
    """IREE lacks some, such as sm_90. Then it is the nearest older one, whose PTX the driver compiles forward."""
    own = int(architecture.removeprefix("sm_"))
    for number in (own, *(each for each in _OLDER_GPUS if each < own)):
        flags = ["--iree-hal-target-device=cuda", f"--iree-cuda-target=sm_{number}"]
        with suppress(tools.CompilerToolError):
            tools.compile_str(_ONE_KERNEL, extra_args=flags)
            return f"sm_{number}"
    raise Unsupported(f"IREE cannot compile for {architecture}. Use --device cpu, or another runtime.")


def _from_module(case: Case, program: Program, cache: Cache) -> tuple[str, dict[str, Any], Setup]:
    import jax

    from infermeter.runtimes.converters.aten import capture
    from infermeter.runtimes.converters.aten.interpreter import as_function, exact_types, signature

    paths, exported = capture.obtain(case, program, cache)
    graph = read_graph(paths["graph"])
    begin = time.perf_counter()
    with exact_types():
        lowered = jax.jit(as_function(graph, widen_products=True), keep_unused=True).lower(*signature(graph))
    parameters = [weight for weight in graph.weights if weight.dtype in _FLOATS and all(weight.shape)]
    source = _bind_parameters(lowered.as_text(), graph.weights, parameters)
    seconds = time.perf_counter() - begin
    data = {
        "function": "infer",
        "tensors": [paths["weights"], paths["constants"]],
        "parameters": [weight.name for weight in parameters],
        "arguments": [weight.name for weight in graph.weights if weight not in parameters],
        "inputs": list(tensor_inputs(program)),
        "outputs": [output.dtype for output in graph.outputs],
    }
    phases = {**exported.phases, "lower": seconds}
    return source, data, dataclasses.replace(exported, facts=_dtype_fact(graph.dtype()), phases=phases)


def _from_function(case: Case, program: Program, cache: Cache) -> tuple[str, dict[str, Any], Setup]:
    import jax

    function, found, _ = split_arrays(program)
    if not found:
        raise Unsupported(
            "IREE compiles a function of arrays, and this callable takes none. "
            "Return (function, inputs), or use --runtime jax."
        )
    arrays = jax.device_put(found)
    if any(jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key) for array in arrays):
        raise Unsupported("IREE cannot take a typed random key. Pass jax.random.key_data(key), or use --runtime jax.")
    begin = time.perf_counter()
    lowered = lower_native(function, arrays, keep_unused=True)
    source = lowered.as_text()
    seconds = time.perf_counter() - begin
    outputs = [str(output.dtype) for output in jax.tree.leaves(lowered.out_info)]

    # JAX orders a pytree's leaves its own way, and finds arrays where `tensor_inputs` does not look.
    named = {f"argument.{i}": array for i, array in enumerate(arrays)}

    def build(folder: Path) -> dict[str, Any]:
        write_tensors(folder / "arguments.tensors", named)
        return {}

    entry = cache.obtain("arguments", {"arrays": digest(arrays)}, case.model, build)
    data = {
        "function": "main",
        "tensors": [str(entry.folder / "arguments.tensors")],
        "parameters": [],
        "arguments": list(named),
        "inputs": [],
        "outputs": outputs,
    }
    dtype = float_type((str(array.dtype), array.shape) for array in arrays)
    return source, data, Setup(facts=_dtype_fact(dtype), phases={"lower": seconds})


def _dtype_fact(dtype: str | None) -> dict[str, Any]:
    return {"dtype": dtype} if dtype else {}


def _bind_parameters(source: str, weights: list[Value], parameters: list[Value]) -> str:
    """Add an entry point, `infer`, that reads these weights from IREE parameters.

    IREE does what depends on parameters alone once, as the module loads, and not in every call.
    """
    header = re.search(r"func\.func public @main\((.*?)\) -> (.*) \{\n", source)
    assert header, "JAX names a module's entry point main"
    takes, gives = (re.findall(r"tensor<[^>]*>", part) for part in header.groups())
    bound = {weights.index(parameter): parameter.name for parameter in parameters}
    lines = [
        f'util.global private @weight{i} = #flow.parameter.named<"{SCOPE}"::"{name}"> : {takes[i]}'
        for i, name in bound.items()
    ]
    free = ", ".join(f"%a{i}: {kind}" for i, kind in enumerate(takes) if i not in bound)
    operands = ", ".join(f"%a{i}" for i in range(len(takes)))
    results = ", ".join(f"%r#{i}" for i in range(len(gives)))
    lines += [
        f"func.func public @infer({free}) -> ({', '.join(gives)}) {{",
        *(f"%a{i} = util.global.load @weight{i} : {takes[i]}" for i in bound),
        f"%r:{len(gives)} = func.call @main({operands}) : ({', '.join(takes)}) -> ({', '.join(gives)})",
        f"func.return {results} : {', '.join(gives)}",
        "}",
        "func.func private @main(",
    ]
    return source.replace("func.func public @main(", "\n".join(lines), 1)


def _compile(case: Case, source: bytes, flags: list[str], cache: Cache) -> Entry:
    def build(folder: Path) -> dict[str, Any]:
        begin = time.perf_counter()
        try:
            tools.compile_str(source, output_file=str(folder / "module.vmfb"), extra_args=flags)
        except tools.CompilerToolError as error:
            cause = re.search(r"error: (.*)", str(error))
            if not cause:
                raise
            raise Unsupported(f"IREE cannot compile this program: {cause[1][:300]}. Use another runtime.") from error
        return {"seconds": time.perf_counter() - begin}

    key = {
        "program": hashlib.sha256(source).hexdigest(),
        "flags": flags,
        "processor": processor(),
        "versions": versions("iree-base-compiler", "iree-base-runtime"),
    }
    return cache.obtain("iree", key, f"{case.model}, compiled for {case.device or 'cpu'}", build)
