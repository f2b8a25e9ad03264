"""Runs an `.onnx` file, or the export of a torch module, with ONNX Runtime."""

from __future__ import annotations

import importlib.util
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from infermeter.core.exchange.cache import Cache
from infermeter.core.exchange.tensors import as_tensor
from infermeter.core.spec.case import Case
from infermeter.core.spec.messages import Artifact, Profiled
from infermeter.core.spec.setup import Setup
from infermeter.devices.cuda.driver import describe_gpu, device_at_index, gpu_index
from infermeter.errors import Unsupported, install_line
from infermeter.runtimes.converters.onnx.export import OnnxModel, onnx_model, require_modules
from infermeter.runtimes.onnxruntime import binding, cuda_graphs, options, session, survey, tensorrt
from infermeter.runtimes.onnxruntime.declaration import graph_capture_option
from infermeter.runtimes.onnxruntime.fusing import fuse_operators
from infermeter.runtimes.onnxruntime.quantization import quantize_model
from infermeter.runtimes.quantization import calibration_of
from infermeter.runtimes.runner import Runner, size_ranges, tensor_inputs
from infermeter.sources.program import Inputs, Program

IMPORTS = ("numpy", "onnxruntime")
#: The operators that an attention consists of until `--fusions` makes them one.
_UNFUSED_ATTENTION_OPERATORS = ("Softmax", "Transpose", "Reshape", "Add", "Mul", "Where")
_MAX_PROFILED_CALLS = 10
_MICROSECONDS_PER_SECOND = 1e6


def check(case: Case) -> None:
    """Raise `UsageError` for a provider or a session option that cannot be right."""
    if importlib.util.find_spec("onnxruntime"):
        options.providers(case)
        options.check_session_options(case)
        cuda_graphs.check(case)


def convert(case: Case, program: Program, cache: Cache, any_size: bool = False) -> Artifact:
    """Export the program to ONNX, fuse and quantise it as the case asks, and return what `load` needs to run it.

    With `any_size`, the program's inputs are only an example, and the session will take other sizes too.
    """
    extra = "onnx-gpu" if options.wants_gpu(case) else "onnx"
    require_modules("onnxruntime", extra=extra)
    check(case)
    provider = options.wanted_provider(case)
    _require_provider(provider)
    if provider in options.NVIDIA:
        describe_gpu(gpu_index(case.device) or 0)  # a missing GPU is reported before the export, not after

    model = onnx_model(case, program, cache, extra, any_size)
    inputs = {name: as_tensor(value).numpy() for name, value in tensor_inputs(program).items()}
    if case.fusions:
        model = fuse_operators(case, model, cache)
    if case.quantize:
        model = quantize_model(case, model, calibration_of(program), cache, symmetric=provider == options.TENSORRT)
    data: dict[str, Any] = {
        "path": str(model.path),
        "inputs": list(model.inputs),
        "sizes": {} if any_size else _fixed_symbol_sizes(model, program),
        "dtype": model.dtype,
        "weight_bytes": model.weight_bytes,
    }
    setup = model.setup
    may_fall_back = provider != options.CPU or bool(case.quantize) or model.dtype not in (None, "float32")
    if provider == options.TENSORRT:
        shapes_vary = len(program.shapes) > 1
        data["ranges"] = dict(zip(model.inputs, size_ranges(program))) if shapes_vary else {}
        data, setup = tensorrt.build_engines(case, model, data, inputs, cache)
    elif may_fall_back:
        data["survey"] = survey.profile_session(case, data, inputs, cache.staging)
    return Artifact(data, replace(setup, weight_bytes=model.weight_bytes))


def _require_provider(provider: str) -> None:
    """Raise `Unsupported`, with a remedy, if the installed ONNX Runtime lacks this execution provider."""
    import onnxruntime

    available = onnxruntime.get_available_providers()
    if provider in available:
        return
    if provider in options.NVIDIA:
        remedy = f"The CPU and GPU packages clash: pip uninstall onnxruntime, then {install_line('onnx-gpu')}"
    else:
        remedy = f"Install a build that has it, or use one of: {', '.join(available)}."
    raise Unsupported(f"this build of ONNX Runtime has no {provider}. {remedy}")


def _fixed_symbol_sizes(model: OnnxModel, program: Program) -> dict[str, int]:
    """Return the size of each symbolic input axis of the model that has the same size in all the program's calls."""
    sizes = {}
    for declared_shape, axis_ranges in zip(model.inputs.values(), size_ranges(program)):
        for symbol, (smallest, largest) in zip(declared_shape, axis_ranges):
            if isinstance(symbol, str) and smallest == largest:
                sizes[symbol] = smallest
    return sizes


def open_session(case: Case, data: dict[str, Any]) -> tuple[Any, int | None, Setup]:
    """Create the session for an artifact's `data`. Return it, the index of its GPU if any, and what it really uses."""
    started = time.perf_counter()
    inference_session = session.create(case, data)
    phases = {}
    cached = {}
    # With cached engines this was no compilation, and `convert` has reported how long the real one took.
    if "engines" not in data:
        phases["compile"] = time.perf_counter() - started
        cached["compile"] = False

    started_providers = inference_session.get_providers()
    facts, findings = survey.find_fallbacks(
        options.wanted_provider(case), started_providers, data["dtype"], data.get("survey")
    )
    provider = next(name for name in started_providers if options.short_name(name) == facts["provider"])
    facts.update(session.read_facts(inference_session, provider))
    for option, value in options.read_back(inference_session).items():
        if getattr(case, option):
            facts[option] = value
    if case.quantize and survey.ran_only_floats(data["survey"]):
        findings["not_quantized"] = (
            "No matrix product or convolution ran on integers, so this is not int8 speed. "
            "The model may have none with constant weights; else try --optimization all, or the other scheme."
        )
    setup = Setup(facts=facts, phases=phases, cached=cached, findings=findings, weight_bytes=data["weight_bytes"])
    return inference_session, session.gpu_index(inference_session, provider), setup


def load(case: Case, artifact: Artifact, inputs: dict[str, Any]) -> Runner:
    """Open a session on the model that `convert` made, and return a runner that calls it on `inputs`."""
    inference_session, gpu, setup = open_session(case, artifact.data)
    use_binding = case.io_binding != "off"

    def by_graph_name(arrays: dict[str, Any]) -> dict[str, Any]:
        return dict(zip(artifact.data["inputs"], arrays.values()))

    graph_buffers = None
    if gpu is not None and graph_capture_option(case):
        graph_buffers = cuda_graphs.FixedBuffers(inference_session, by_graph_name(inputs), gpu)
        prepared = graph_buffers.prepared
    else:
        prepared = binding.prepare(inference_session, by_graph_name(inputs), gpu, use_binding)
    if prepared.transfer_seconds is None:
        setup.facts["io_binding"] = "off"
    else:
        setup.facts["io_binding"] = "on"
        setup.phases["input_transfer"] = prepared.transfer_seconds

    def call_on(other_inputs: Inputs) -> Callable[[], Any]:
        _, arrays = other_inputs
        if graph_buffers is not None:
            return graph_buffers.call_on(by_graph_name(arrays))
        return binding.prepare(inference_session, by_graph_name(arrays), gpu, use_binding).call

    def profile(call: Callable[[], Any], calls: int, seconds: float) -> Profiled:
        if gpu is not None:
            return Profiled(seconds, limits="On a GPU, ONNX Runtime's profiler times only the launches.")
        return _profile_operators(case, artifact.data, inputs, calls, seconds)

    return Runner(
        prepared.call, setup, to_host=prepared.to_host, device=device_at_index(gpu), call_on=call_on, profile=profile
    )


def _profile_operators(
    case: Case, data: dict[str, Any], inputs: dict[str, Any], calls: int, seconds: float
) -> Profiled:
    """Profile a second session for `--explain`, and report each operator's time. `seconds` is a call's usual time."""
    scratch = Path(tempfile.gettempdir())
    profile = survey.profile_session(case, data, inputs, scratch, min(calls, _MAX_PROFILED_CALLS))
    operator_seconds: dict[str, float] = {}
    operator_counts: dict[str, int] = {}
    for group in profile["groups"]:
        operator = group["op"]
        operator_seconds[operator] = operator_seconds.get(operator, 0.0) + group["time"] / _MICROSECONDS_PER_SECOND
        operator_counts[operator] = operator_counts.get(operator, 0) + group["count"]
    has_unfused_attention = "Softmax" in operator_seconds and not case.fusions
    unfused = list(_UNFUSED_ATTENTION_OPERATORS) if has_unfused_attention else []
    return Profiled(seconds, operators=operator_seconds, counts=operator_counts, unfused=unfused)
