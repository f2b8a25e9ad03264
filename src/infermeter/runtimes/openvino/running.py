"""OpenVINO on the CPU, from the same ONNX files as ONNX Runtime.

`convert` compiles for the case's shapes and keeps the compiled model. A timed worker maps that file.
"""

from __future__ import annotations

import ctypes
import functools
import mmap
import re
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from infermeter.core.exchange.cache import Cache, processor, versions
from infermeter.core.spec.case import Case
from infermeter.core.spec.messages import Artifact
from infermeter.core.spec.setup import Setup
from infermeter.errors import Unsupported
from infermeter.runtimes.converters.onnx.export import OnnxModel, onnx_model, require
from infermeter.runtimes.onnxruntime.quantization import calibration_of
from infermeter.runtimes.openvino.quantization import quantized
from infermeter.runtimes.runner import Runner, size_ranges, tensor_inputs
from infermeter.sources.program import Inputs, Program

IMPORTS = ("numpy", "openvino")

_BLOB = "model.blob"
_PRECISIONS = {"float32": "f32", "float16": "f16", "bfloat16": "bf16"}
_OUT_OF_MEMORY = re.compile("bad_alloc|[Ff]ailed to allocate|[Cc]annot allocate|out of memory")


def convert(case: Case, program: Program, cache: Cache, counted: bool = False, any_size: bool = False) -> Artifact:
    """With `counted`, each node keeps its mean time."""
    if case.device not in (None, "cpu"):
        raise Unsupported(f"OpenVINO does not run on {case.device}. Use --device cpu, or --runtime onnxruntime.")
    require("openvino", "openvino")
    _check_precision(case.dtype or "float32")
    model = onnx_model(case, program, cache, "openvino", any_size)
    dtype = model.dtype or "float32"
    _check_precision(dtype)
    if case.autocast and dtype != "float32":
        raise Unsupported(f"--autocast starts from float32, and this model is {dtype}. Leave one out.")
    if case.quantize:
        model = quantized(case, model, calibration_of(program), cache)
    # -1 is a size that differs from call to call.
    sizes = ([least if least == most else -1 for least, most in axes] for axes in size_ranges(program))
    shapes = dict(zip(model.inputs, sizes))
    if case.streams:
        shapes = _for_streams(case, model, shapes, program)
    config = {
        "PERFORMANCE_HINT": "LATENCY",
        "NUM_STREAMS": str(case.streams or 1),
        "INFERENCE_NUM_THREADS": case.threads,
        # Left alone, it computes float32 models in bfloat16 where the processor can.
        "INFERENCE_PRECISION_HINT": _PRECISIONS[case.autocast or dtype],
        # No other runtime pins its threads.
        "ENABLE_CPU_PINNING": False,
        "PERF_COUNT": counted,
    }
    entry = cache.obtain(
        "openvino",
        {
            "model": model.key(),
            "shapes": shapes,
            "config": config,
            "cpu": processor(),
            **versions("openvino"),
        },
        f"{case.model} compiled by OpenVINO, for inputs of {list(shapes.values())}",
        lambda folder: _compile(model.path, shapes, config, folder / _BLOB),
    )
    setup = replace(
        model.setup,
        phases={**model.setup.phases, "compile": entry.data["seconds"]},
        cached={**model.setup.cached, "compile": entry.hit},
        weight_bytes=model.weight_bytes,
    )
    data = {"path": str(entry.folder / _BLOB), "source": str(model.path), "inputs": list(shapes), "config": config}
    return Artifact(data, setup)


def _for_streams(case: Case, model: OnnxModel, shapes: dict[str, list[int]], program: Program) -> dict[str, list[int]]:
    """Each request takes a part of the batch."""
    batches = {tuple(value.shape[:1]) for value in tensor_inputs(program).values()}
    if len(batches) > 1 or any(not declared or isinstance(declared[0], int) for declared in model.inputs.values()):
        raise Unsupported("--streams splits the batch, so every input needs a free batch axis. Leave it out.")
    if (case.streams or 1) > min(batches.pop()[0], case.threads or 1):
        raise Unsupported("Each stream needs an input and a thread. Give fewer --streams, or a larger --batch.")
    return {name: [-1, *shape[1:]] for name, shape in shapes.items()}


def load(case: Case, artifact: Artifact, inputs: dict[str, Any]) -> Runner:
    import numpy
    import openvino

    with open(artifact.data["path"], "rb") as file:
        mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    # OpenVINO only reads it, but will not share an array that is marked read-only.
    address = numpy.frombuffer(mapping, numpy.uint8).ctypes.data
    view = numpy.ctypeslib.as_array((ctypes.c_uint8 * len(mapping)).from_address(address))
    blob = openvino.Tensor(view, shared_memory=True)
    compiled = openvino.Core().import_model(blob, "CPU", artifact.data["config"])
    request = compiled.create_infer_request()
    # OpenVINO has read every weight, and made packed copies of most. What it still needs is paged in again.
    mapping.madvise(mmap.MADV_DONTNEED)

    def fill(request: Any, inputs: dict[str, Any]) -> None:
        arrays = dict(zip(artifact.data["inputs"], inputs.values()))
        for port in compiled.inputs:
            (name,) = port.get_names() & arrays.keys()
            if port.get_partial_shape().is_dynamic:
                request.set_tensor(port, openvino.Tensor(port.get_element_type(), list(arrays[name].shape)))
            _view(request.get_tensor(port))[...] = arrays[name]

    facts, findings = _read_back(case, compiled)
    if case.streams:
        from infermeter.runtimes.openvino.streams import joined, split_calls

        own, others = (split_calls(compiled, case.streams, fill) for _ in range(2))
        split = own(inputs)
        return Runner(
            lambda _weights=(mapping, blob): split(),  # type: ignore[misc]
            Setup(facts, findings=findings, weight_bytes=artifact.setup.weight_bytes),
            lambda done: joined(list(map(_outputs, done))),
            call_on=lambda other: others(other[1]),
        )
    started = time.perf_counter()
    fill(request, inputs)
    phases = {"input_transfer": time.perf_counter() - started}

    # The compiled model only points into the mapping, so the call has to keep that alive.
    def call(_weights: object = (mapping, blob)) -> Any:
        request.infer(share_outputs=True)
        return request

    second = functools.cache(compiled.create_infer_request)  # so that `call` keeps its own inputs

    def call_on(other: Inputs) -> Callable[[], Any]:
        fill(own := second(), other[1])

        def call() -> Any:
            own.infer(share_outputs=True)
            return own

        return call

    setup = Setup(facts, phases, findings=findings, weight_bytes=artifact.setup.weight_bytes)
    return Runner(call, setup, _outputs, call_on=call_on)


def _outputs(request: Any) -> list[Any]:
    return [_view(tensor).copy() for tensor in request.output_tensors]


def _check_precision(dtype: str) -> None:
    if dtype not in _PRECISIONS:
        raise Unsupported(f"OpenVINO would compute {dtype} in float32. Use float32, or --runtime onnxruntime.")


def _precision(compiled: Any) -> str:
    name = compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name()
    return next((dtype for dtype, short in _PRECISIONS.items() if short == name), str(name))


def _compile(source: Path, shapes: dict[str, list[int]], config: dict[str, Any], target: Path) -> dict[str, Any]:
    import openvino

    core = openvino.Core()
    started = time.perf_counter()
    try:
        model = core.read_model(source)
        names = {name for port in model.inputs for name in port.get_names()}
        model.reshape({name: openvino.PartialShape(shape) for name, shape in shapes.items() if name in names})
        compiled = core.compile_model(model, "CPU", config)
    except Exception as error:
        if isinstance(error, (MemoryError, OSError)) or _OUT_OF_MEMORY.search(str(error)):
            raise
        raise Unsupported(f"OpenVINO cannot compile this model: {_cause(error)}. Try --runtime onnxruntime.") from error
    seconds = time.perf_counter() - started
    used, wanted = _precision(compiled), config["INFERENCE_PRECISION_HINT"]
    if _PRECISIONS.get(used) != wanted:
        raise Unsupported(f"on this processor OpenVINO has no {wanted} and would compute in {used}. Use float32.")
    target.write_bytes(compiled.export_model().getbuffer())
    return {"seconds": seconds}


def _cause(error: Exception) -> str:
    """OpenVINO's messages start with the source lines that they passed through."""
    text = str(error)
    if named := re.search("No conversion rule found for operations: .*|Conversion is failed for: .*", text):
        return named[0][:300]
    lines = [line for line in text.splitlines() if line.strip() and not line.startswith("Exception from")]
    return (lines[-1] if lines else type(error).__name__)[:300].rstrip(". ")


def _read_back(case: Case, compiled: Any) -> tuple[dict[str, Any], dict[str, str]]:
    threads = compiled.get_property("INFERENCE_NUM_THREADS")
    facts = {
        **(
            {"dtype": "float32", "autocast": _precision(compiled)} if case.autocast else {"dtype": _precision(compiled)}
        ),
        **({"streams": int(compiled.get_property("NUM_STREAMS"))} if case.streams else {}),
        "device": "cpu",
        "threads": threads,
        "matmul_precision": "highest",
    }
    findings = {}
    if threads != case.threads:
        findings["threads"] = (
            f"OpenVINO uses {threads} of the {case.threads} threads asked for, as it takes no more than "
            f"the cores that it sees. For a fair comparison give --threads {threads}."
        )
    return facts, findings


def _view(tensor: Any) -> Any:
    # NumPy has no bfloat16, so OpenVINO shows those bytes as another type.
    if tensor.element_type.get_type_name() == "bf16":
        import ml_dtypes

        return tensor.data.view(ml_dtypes.bfloat16)
    return tensor.data
