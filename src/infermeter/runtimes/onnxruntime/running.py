"""ONNX Runtime, on an `.onnx` file or on the export of a torch module."""

from __future__ import annotations

import importlib.util
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from infermeter.core.exchange.cache import Cache, versions
from infermeter.core.exchange.tensors import as_tensor
from infermeter.core.spec.case import Case
from infermeter.core.spec.messages import Artifact, Profiled
from infermeter.core.spec.setup import Setup
from infermeter.devices.cuda.driver import describe_gpu, device_at_index, gpu_index
from infermeter.errors import Unsupported, install_line
from infermeter.runtimes.converters.onnx.export import OnnxModel, onnx_model, require
from infermeter.runtimes.onnxruntime import binding, cuda_graphs, options, session, survey
from infermeter.runtimes.onnxruntime.declaration import graph_capture_option
from infermeter.runtimes.onnxruntime.fusing import fused
from infermeter.runtimes.onnxruntime.quantization import calibration_of, quantized
from infermeter.runtimes.runner import Runner, size_ranges, tensor_inputs
from infermeter.sources.program import Inputs, Program

IMPORTS = ("numpy", "onnxruntime")
_ATTENTION = ("Softmax", "Transpose", "Reshape", "Add", "Mul", "Where")


def check(case: Case) -> None:
    """Raise `UsageError` for a provider or a session option that cannot be right."""
    if importlib.util.find_spec("onnxruntime"):
        options.providers(case)
        options.check_session_options(case)
        cuda_graphs.check(case)


def convert(case: Case, program: Program, cache: Cache, any_size: bool = False) -> Artifact:
    """With `any_size`, the program's inputs are only an example."""
    extra = "onnx-gpu" if options.wants_gpu(case) else "onnx"
    require(extra, "onnxruntime")
    check(case)
    provider = options.providers(case)[0][0]
    _require_provider(provider)
    if provider in options.NVIDIA:
        describe_gpu(gpu_index(case.device) or 0)  # a missing GPU is told before the export, not after

    model = onnx_model(case, program, cache, extra, any_size)
    inputs = {name: as_tensor(value).numpy() for name, value in tensor_inputs(program).items()}
    if case.fusions:
        model = fused(case, model, cache)
    if case.quantize:
        model = quantized(case, model, calibration_of(program), cache, symmetric=provider == options.TENSORRT)
    data: dict[str, Any] = {
        "path": str(model.path),
        "inputs": list(model.inputs),
        "sizes": {} if any_size else _symbol_sizes(model, size_ranges(program)),
        "dtype": model.dtype,
        "weight_bytes": model.weight_bytes,
    }
    setup = model.setup
    if provider == options.TENSORRT:
        data["ranges"] = dict(zip(model.inputs, size_ranges(program))) if len(program.shapes) > 1 else {}
        data, setup = _build_engines(case, model, data, inputs, cache)
    elif provider != options.CPU or case.quantize or model.dtype not in (None, "float32"):
        data["survey"] = survey.take(case, data, inputs, cache.staging)
    return Artifact(data, replace(setup, weight_bytes=model.weight_bytes))


def open_session(case: Case, data: dict[str, Any]) -> tuple[Any, int | None, Setup]:
    """The session, and the GPU that it really runs on."""
    started = time.perf_counter()
    opened = session.create(case, data)
    # With cached engines this was no compilation, and `convert` has told how long the real one took.
    phases = {} if "engines" in data else {"compile": time.perf_counter() - started}

    wanted = options.providers(case)[0][0]
    facts, findings = survey.judge(wanted, opened.get_providers(), data["dtype"], data.get("survey"))
    used = next(name for name in opened.get_providers() if options.short_name(name) == facts["provider"])
    facts.update(session.facts(opened, used))
    facts.update({name: each for name, each in options.read_back(opened).items() if getattr(case, name)})
    if case.quantize and survey.ran_only_floats(data["survey"]):
        findings["not_quantized"] = (
            "No matrix product or convolution ran on integers, so this is not int8 speed. "
            "The model may have none with constant weights; else try --optimization all, or the other scheme."
        )
    cached = {"compile": False} if "compile" in phases else {}
    return opened, session.gpu_index(opened, used), Setup(facts, phases, cached, findings, data["weight_bytes"])


def load(case: Case, artifact: Artifact, inputs: dict[str, Any]) -> Runner:
    opened, gpu, setup = open_session(case, artifact.data)

    def named(arrays: dict[str, Any]) -> dict[str, Any]:
        return dict(zip(artifact.data["inputs"], arrays.values()))

    def prepare(arrays: dict[str, Any]) -> binding.Prepared:
        return binding.prepare(opened, named(arrays), gpu, case.io_binding != "off")

    def call_on(other: Inputs) -> Callable[[], Any]:
        return buffers.call_on(named(other[1])) if buffers else prepare(other[1]).call

    buffers = None
    if gpu is not None and graph_capture_option(case):
        buffers = cuda_graphs.FixedBuffers(opened, named(inputs), gpu)
    bound = buffers.prepared if buffers else prepare(inputs)
    setup.facts["io_binding"] = "off" if bound.transfer_seconds is None else "on"
    if bound.transfer_seconds is not None:
        setup.phases["input_transfer"] = bound.transfer_seconds

    def profile(call: Callable[[], Any], calls: int, seconds: float) -> Profiled:
        if gpu is not None:
            return Profiled(seconds, limits="On a GPU, ONNX Runtime's profiler times only the launches.")
        operators, counts = dict[str, float](), dict[str, int]()
        for group in survey.take(case, artifact.data, inputs, Path(tempfile.gettempdir()), min(calls, 10))["groups"]:
            operators[group["op"]] = operators.get(group["op"], 0.0) + group["time"] / 1e6
            counts[group["op"]] = counts.get(group["op"], 0) + group["count"]
        is_unfused = "Softmax" in operators and not case.fusions
        return Profiled(seconds, operators, counts, unfused=list(_ATTENTION) * is_unfused)

    return Runner(bound.call, setup, bound.to_host, device=device_at_index(gpu), call_on=call_on, profile=profile)


def _require_provider(provider: str) -> None:
    import onnxruntime

    available = onnxruntime.get_available_providers()
    if provider in available:
        return
    if provider in options.NVIDIA:
        remedy = f"The CPU and GPU packages clash: pip uninstall onnxruntime, then {install_line('onnx-gpu')}"
    else:
        remedy = f"Install a build that has it, or use one of: {', '.join(available)}."
    raise Unsupported(f"this build of ONNX Runtime has no {provider}. {remedy}")


def _symbol_sizes(model: OnnxModel, ranges: list[list[tuple[int, int]]]) -> dict[str, int]:
    """Of the symbols that have one size in every call."""
    return {
        symbol: least
        for declared, own in zip(model.inputs.values(), ranges)
        for symbol, (least, most) in zip(declared, own)
        if isinstance(symbol, str) and least == most
    }


def _build_engines(
    case: Case, model: OnnxModel, data: dict[str, Any], inputs: dict[str, Any], cache: Cache
) -> tuple[dict[str, Any], Setup]:
    """TensorRT takes minutes, so it builds once, under the cache's lock, and the workers only read."""
    providers = options.providers(case)
    key = {
        "model": model.key(),
        "shapes": [value.shape for value in inputs.values()],
        "ranges": data["ranges"],
        "options": [providers, case.optimization, case.session_option, case.matmul_precision],
        "gpu": describe_gpu(gpu_index(case.device) or 0).uuid,
        **versions("onnxruntime-gpu", "tensorrt", "tensorrt-cu12", "tensorrt-cu13"),
    }

    def build(folder: Path) -> dict[str, Any]:
        taken = survey.take(case, {**data, "engines": str(folder)}, inputs, cache.staging)
        if options.TENSORRT not in taken["providers"]:
            raise _NoEngine(taken)
        return taken

    try:
        entry = cache.obtain("tensorrt", key, f"{case.model} as TensorRT engines", build)
    except _NoEngine as failure:
        return {**data, "survey": failure.args[0]}, model.setup
    setup = replace(
        model.setup,
        phases={**model.setup.phases, "compile": entry.data["seconds"]},
        cached={**model.setup.cached, "compile": entry.hit},
    )
    return {**data, "engines": str(entry.folder), "survey": entry.data}, setup


class _NoEngine(Exception):
    """TensorRT did not start. That is not cached, because installing it changes nothing in the key."""
