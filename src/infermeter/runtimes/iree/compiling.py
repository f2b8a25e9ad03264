"""Compiles a program for IREE, from the StableHLO that JAX lowers it to or from an ONNX file."""

from __future__ import annotations

import hashlib
import re
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from iree.compiler import tools

from infermeter.core.exchange.cache import Cache, Entry, processor_features, versions
from infermeter.core.spec.case import Case
from infermeter.core.spec.messages import Artifact
from infermeter.devices.cuda.driver import describe_gpu, gpu_index
from infermeter.errors import Unsupported
from infermeter.runtimes.iree.constants import STACK_BYTES
from infermeter.runtimes.iree.jax_lowering import lower_with_jax
from infermeter.sources.program import Program

_MODULE_FILE = "module.vmfb"
# Data tiling is left off, as it is by default: with it, IREE 3.14 fails on masked attention.
_CPU_FLAGS = [
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=host",
    f"--iree-llvmcpu-stack-allocation-limit={STACK_BYTES}",
]
#: The compute capabilities to try, newest first, for a GPU whose own is unknown to IREE.
_FALLBACK_CAPABILITIES = (120, 89, 86, 80, 75, 70, 60)
#: A program of one kernel, which shows quickly whether IREE can compile for a target.
_PROBE_PROGRAM = """func.func @main(%a: tensor<8xf32>) -> tensor<8xf32> {
  %0 = stablehlo.add %a, %a : tensor<8xf32>
  return %0 : tensor<8xf32>
}"""
_MAX_CAUSE_CHARACTERS = 300


def compile_program(case: Case, program: Program, cache: Cache) -> Artifact:
    """Lower an ONNX file, a torch module or a JAX function to MLIR, and compile that into the cache for IREE."""
    flags = _compiler_flags(case)
    if isinstance(program.function, Path):
        from infermeter.runtimes.iree.onnx_import import import_onnx_file

        source, data, setup = import_onnx_file(program)
    else:
        source, data, setup = lower_with_jax(case, program, cache)
    if "float64" in [setup.facts.get("dtype"), *data["outputs"]]:
        raise Unsupported("IREE would compute float64 in float32. Use another --dtype, or another runtime.")
    entry = _compile_into_cache(case, source, flags, cache)
    setup = replace(
        setup,
        phases={**setup.phases, "compile": entry.data["seconds"]},
        cached={**setup.cached, "lower": False, "compile": entry.hit},
    )
    return Artifact({**data, "module": str(entry.folder / _MODULE_FILE)}, setup)


def _compiler_flags(case: Case) -> list[str]:
    """Return the flags that make IREE's compiler optimise fully for the case's device."""
    gpu = gpu_index(case.device)
    if gpu is None:
        target_flags = _CPU_FLAGS
    else:
        target = cuda_target(describe_gpu(gpu).architecture)
        target_flags = ["--iree-hal-target-device=cuda", f"--iree-cuda-target={target}"]
    return [*target_flags, "--iree-opt-level=O3"]


def cuda_target(architecture: str) -> str:
    """Return the CUDA target to compile for, given a GPU's architecture such as `sm_80`.

    IREE lacks some, such as sm_90. The target is then the nearest older one, whose PTX the driver compiles forward.
    """
    gpu_capability = int(architecture.removeprefix("sm_"))
    older_capabilities = [capability for capability in _FALLBACK_CAPABILITIES if capability < gpu_capability]
    for capability in (gpu_capability, *older_capabilities):
        flags = ["--iree-hal-target-device=cuda", f"--iree-cuda-target=sm_{capability}"]
        with suppress(tools.CompilerToolError):
            tools.compile_str(_PROBE_PROGRAM, extra_args=flags)
            return f"sm_{capability}"
    raise Unsupported(f"IREE cannot compile for {architecture}. Use --device cpu, or another runtime.")


def _compile_into_cache(case: Case, source: bytes, flags: list[str], cache: Cache) -> Entry:
    """Return the cache entry that holds this MLIR as a compiled IREE module, compiling it if there is none."""

    def build(folder: Path) -> dict[str, Any]:
        """Compile into the entry's folder, and return the `seconds` that it took."""
        started = time.perf_counter()
        try:
            tools.compile_str(source, output_file=str(folder / _MODULE_FILE), extra_args=flags)
        except tools.CompilerToolError as error:
            diagnostic = re.search(r"error: (.*)", str(error))
            if not diagnostic:
                raise
            cause = diagnostic[1][:_MAX_CAUSE_CHARACTERS]
            raise Unsupported(f"IREE cannot compile this program: {cause}. Use another runtime.") from error
        return {"seconds": time.perf_counter() - started}

    key = {
        "program": hashlib.sha256(source).hexdigest(),
        "flags": flags,
        "processor": processor_features(),
        "versions": versions("iree-base-compiler", "iree-base-runtime"),
    }
    return cache.obtain("iree", key, f"{case.model}, compiled for {case.device or 'cpu'}", build)
