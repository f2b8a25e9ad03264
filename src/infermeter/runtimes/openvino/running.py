"""Runs a model with OpenVINO on the CPU, from the same ONNX files as ONNX Runtime.

`convert` compiles for the case's shapes and keeps the compiled model. A timed worker maps that file.
"""

from __future__ import annotations

import ctypes
import functools
import mmap
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from infermeter.core.exchange.cache import Cache, processor_features, versions
from infermeter.core.spec.case import Case
from infermeter.core.spec.messages import Artifact
from infermeter.core.spec.setup import Setup
from infermeter.errors import Unsupported
from infermeter.runtimes.converters.onnx.export import onnx_model, require_modules
from infermeter.runtimes.openvino import compiling
from infermeter.runtimes.openvino.quantization import quantize_model
from infermeter.runtimes.quantization import calibration_of
from infermeter.runtimes.runner import Runner
from infermeter.sources.program import Inputs, Program

IMPORTS = ("numpy", "openvino")

_COMPILED_FILE = "model.blob"
#: Copies arrays, by name, into the input tensors of an inference request.
_SetInputs = Callable[[Any, dict[str, Any]], None]


def convert(case: Case, program: Program, cache: Cache, counted: bool = False, any_size: bool = False) -> Artifact:
    """Export the program to ONNX, quantise it if asked, and compile it into the cache for `load`.

    With `counted`, each node keeps its mean time. With `any_size`, one export must hold for all input sizes.
    """
    if case.device not in (None, "cpu"):
        raise Unsupported(f"OpenVINO does not run on {case.device}. Use --device cpu, or --runtime onnxruntime.")
    require_modules("openvino", extra="openvino")
    compiling.check_precision(case.dtype or "float32")
    model = onnx_model(case, program, cache, "openvino", any_size)
    dtype = model.dtype or "float32"
    compiling.check_precision(dtype)
    if case.autocast and dtype != "float32":
        raise Unsupported(f"--autocast starts from float32, and this model is {dtype}. Leave one out.")
    if case.quantize:
        model = quantize_model(case, model, calibration_of(program), cache)

    shapes = compiling.input_shapes(case, model, program)
    config = compiling.compile_config(case, dtype, time_nodes=counted)
    key = {
        "model": model.key(),
        "shapes": shapes,
        "config": config,
        "cpu": processor_features(),
        **versions("openvino"),
    }
    label = f"{case.model} compiled by OpenVINO, for inputs of {list(shapes.values())}"
    entry = cache.obtain(
        "openvino",
        key,
        label,
        lambda folder: compiling.compile_to_file(model.path, shapes, config, folder / _COMPILED_FILE),
    )
    setup = replace(
        model.setup,
        phases={**model.setup.phases, "compile": entry.data["seconds"]},
        cached={**model.setup.cached, "compile": entry.hit},
        weight_bytes=model.weight_bytes,
    )
    data = {
        "path": str(entry.folder / _COMPILED_FILE),
        "source": str(model.path),
        "inputs": list(shapes),
        "config": config,
    }
    return Artifact(data, setup)


def load(case: Case, artifact: Artifact, inputs: dict[str, Any]) -> Runner:
    """Map the model that `convert` compiled into memory, and return a runner that calls it on `inputs`."""
    import openvino

    mapping, blob = _map_file(artifact.data["path"])
    compiled = openvino.Core().import_model(blob, "CPU", artifact.data["config"])
    request = compiled.create_infer_request()
    # OpenVINO has read every weight, and made packed copies of most. What it still needs is paged in again.
    mapping.madvise(mmap.MADV_DONTNEED)

    set_inputs = functools.partial(_set_inputs, compiled, artifact.data["inputs"])
    setup = replace(_report_settings(case, compiled), weight_bytes=artifact.setup.weight_bytes)
    # The compiled model only points into the mapping, so the runner's call has to keep that alive.
    weights = (mapping, blob)
    if case.streams:
        return _multi_stream_runner(compiled, case.streams, set_inputs, inputs, setup, weights)
    return _single_stream_runner(compiled, request, set_inputs, inputs, setup, weights)


def _map_file(path: str) -> tuple[mmap.mmap, Any]:
    """Map a file read-only. Return the mapping, and an OpenVINO tensor of bytes that shares its memory."""
    import numpy
    import openvino

    with open(path, "rb") as file:
        mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    # OpenVINO only reads it, but will not share an array that is marked read-only.
    address = numpy.frombuffer(mapping, numpy.uint8).ctypes.data
    byte_array_type = ctypes.c_uint8 * len(mapping)
    unprotected_view = numpy.ctypeslib.as_array(byte_array_type.from_address(address))
    return mapping, openvino.Tensor(unprotected_view, shared_memory=True)


def _single_stream_runner(
    compiled: Any, request: Any, set_inputs: _SetInputs, inputs: dict[str, Any], setup: Setup, weights: object
) -> Runner:
    """Return a runner whose call runs the whole batch as one request, and which keeps `weights` alive."""
    started = time.perf_counter()
    set_inputs(request, inputs)
    setup = replace(setup, phases={"input_transfer": time.perf_counter() - started})

    def call(_keep_alive: object = weights) -> Any:
        request.infer(share_outputs=True)
        return request

    # Other inputs get a second request, made on first use, so that `call` keeps its own.
    get_second_request = functools.cache(compiled.create_infer_request)

    def call_on(other_inputs: Inputs) -> Callable[[], Any]:
        """Copy other inputs into the second request, and return the call that runs it."""
        _, arrays = other_inputs
        second_request = get_second_request()
        set_inputs(second_request, arrays)

        def call_second() -> Any:
            second_request.infer(share_outputs=True)
            return second_request

        return call_second

    return Runner(call, setup, to_host=_copy_outputs, call_on=call_on, plans_shapes=True)


def _multi_stream_runner(
    compiled: Any, streams: int, set_inputs: _SetInputs, inputs: dict[str, Any], setup: Setup, weights: object
) -> Runner:
    """Return a runner whose call splits the batch over several streams, and which keeps `weights` alive."""
    from infermeter.runtimes.openvino.streams import StreamRequests, join_outputs

    main_requests = StreamRequests(compiled, streams, set_inputs)
    # Other inputs get requests of their own, so that `call` keeps its inputs.
    second_requests = StreamRequests(compiled, streams, set_inputs)
    run_requests = main_requests.call_on(inputs)

    def call(_keep_alive: object = weights) -> Any:
        return run_requests()

    def to_host(requests: list[Any]) -> list[Any]:
        return join_outputs([_copy_outputs(request) for request in requests])

    def call_on(other_inputs: Inputs) -> Callable[[], Any]:
        _, arrays = other_inputs
        return second_requests.call_on(arrays)

    return Runner(call, setup, to_host=to_host, call_on=call_on, plans_shapes=True)


def _set_inputs(compiled: Any, input_names: list[str], request: Any, inputs: dict[str, Any]) -> None:
    """Copy arrays into a request's input tensors. `input_names` has the model's name for each array, in order."""
    import openvino

    arrays = dict(zip(input_names, inputs.values()))
    for port in compiled.inputs:
        (name,) = port.get_names() & arrays.keys()
        if port.get_partial_shape().is_dynamic:
            request.set_tensor(port, openvino.Tensor(port.get_element_type(), list(arrays[name].shape)))
        _numpy_view(request.get_tensor(port))[...] = arrays[name]


def _copy_outputs(request: Any) -> list[Any]:
    """Return copies of a finished request's outputs, as NumPy arrays."""
    return [_numpy_view(tensor).copy() for tensor in request.output_tensors]


def _numpy_view(tensor: Any) -> Any:
    """Return a NumPy array that shares the memory of an OpenVINO tensor."""
    # NumPy has no bfloat16, so OpenVINO shows those bytes as another type.
    if tensor.element_type.get_type_name() == "bf16":
        import ml_dtypes

        return tensor.data.view(ml_dtypes.bfloat16)
    return tensor.data


def _report_settings(case: Case, compiled: Any) -> Setup:
    """Report the dtype, streams and threads that a compiled model really uses, and warn if the threads differ."""
    threads = compiled.get_property("INFERENCE_NUM_THREADS")
    facts: dict[str, Any]
    if case.autocast:
        facts = {"dtype": "float32", "autocast": compiling.inference_dtype(compiled)}
    else:
        facts = {"dtype": compiling.inference_dtype(compiled)}
    if case.streams:
        facts["streams"] = int(compiled.get_property("NUM_STREAMS"))
    facts.update(device="cpu", threads=threads, matmul_precision="highest")
    findings = {}
    if threads != case.threads:
        findings["threads"] = (
            f"OpenVINO uses {threads} of the {case.threads} threads asked for, as it takes no more than "
            f"the cores that it sees. For a fair comparison give --threads {threads}."
        )
    return Setup(facts, findings=findings)
