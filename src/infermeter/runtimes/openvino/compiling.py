"""Compiles a model with OpenVINO for the shapes and precision of a case."""

from __future__ import annotations

import re
import time
from pathlib import Path
from typing import Any

from infermeter.core.spec.case import Case
from infermeter.errors import Unsupported
from infermeter.runtimes.converters.onnx.export import OnnxModel
from infermeter.runtimes.runner import size_ranges, tensor_inputs
from infermeter.sources.program import Program

#: OpenVINO's name for each dtype that it can compute in.
_PRECISION_NAMES = {"float32": "f32", "float16": "f16", "bfloat16": "bf16"}
#: OpenVINO's mark for an axis whose size differs from call to call.
_DYNAMIC_SIZE = -1
_OUT_OF_MEMORY = re.compile("bad_alloc|[Ff]ailed to allocate|[Cc]annot allocate|out of memory")
_MAX_CAUSE_CHARACTERS = 300


def check_precision(dtype: str) -> None:
    """Raise `Unsupported` for a dtype that OpenVINO cannot compute in."""
    if dtype not in _PRECISION_NAMES:
        raise Unsupported(f"OpenVINO would compute {dtype} in float32. Use float32, or --runtime onnxruntime.")


def inference_dtype(compiled: Any) -> str:
    """Return the dtype that a compiled model computes in, by our name for it where we have one."""
    precision = compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name()
    for dtype, name in _PRECISION_NAMES.items():
        if name == precision:
            return dtype
    return str(precision)


def input_shapes(case: Case, model: OnnxModel, program: Program) -> dict[str, list[int]]:
    """Return the shape to compile each input for. An axis is dynamic if its size varies, or if streams split it."""
    shapes = {}
    for name, axis_ranges in zip(model.inputs, size_ranges(program)):
        shapes[name] = [smallest if smallest == largest else _DYNAMIC_SIZE for smallest, largest in axis_ranges]
    if not case.streams:
        return shapes
    _check_batch_can_be_split(case, model, program)
    return {name: [_DYNAMIC_SIZE, *shape[1:]] for name, shape in shapes.items()}


def _check_batch_can_be_split(case: Case, model: OnnxModel, program: Program) -> None:
    """Raise `Unsupported` unless all inputs share a free batch axis, with a row and a thread for each stream."""
    leading_sizes = {tuple(tensor.shape[:1]) for tensor in tensor_inputs(program).values()}
    lacks_free_batch_axis = any(not shape or isinstance(shape[0], int) for shape in model.inputs.values())
    if len(leading_sizes) > 1 or lacks_free_batch_axis:
        raise Unsupported("--streams splits the batch, so every input needs a free batch axis. Leave it out.")
    batch_size = leading_sizes.pop()[0]
    if (case.streams or 1) > min(batch_size, case.threads or 1):
        raise Unsupported("Each stream needs an input and a thread. Give fewer --streams, or a larger --batch.")


def compile_config(case: Case, dtype: str, time_nodes: bool) -> dict[str, Any]:
    """Return the properties with which OpenVINO compiles and loads the case's model, whose weights have `dtype`."""
    return {
        "PERFORMANCE_HINT": "LATENCY",
        "NUM_STREAMS": str(case.streams or 1),
        "INFERENCE_NUM_THREADS": case.threads,
        # Left alone, it computes float32 models in bfloat16 where the processor can.
        "INFERENCE_PRECISION_HINT": _PRECISION_NAMES[case.autocast or dtype],
        # No other runtime pins its threads.
        "ENABLE_CPU_PINNING": False,
        "PERF_COUNT": time_nodes,
    }


def compile_to_file(source: Path, shapes: dict[str, list[int]], config: dict[str, Any], target: Path) -> dict[str, Any]:
    """Compile the model in `source` for the CPU, write it to `target`, and return the `seconds` that compiling took."""
    import openvino

    core = openvino.Core()
    started = time.perf_counter()
    try:
        model = core.read_model(source)
        input_names = {name for port in model.inputs for name in port.get_names()}
        model.reshape({name: openvino.PartialShape(shape) for name, shape in shapes.items() if name in input_names})
        compiled = core.compile_model(model, "CPU", config)
    except Exception as error:
        if isinstance(error, (MemoryError, OSError)) or _OUT_OF_MEMORY.search(str(error)):
            raise
        cause = _short_cause(error)
        raise Unsupported(f"OpenVINO cannot compile this model: {cause}. Try --runtime onnxruntime.") from error
    seconds = time.perf_counter() - started
    actual_dtype = inference_dtype(compiled)
    wanted_precision = config["INFERENCE_PRECISION_HINT"]
    if _PRECISION_NAMES.get(actual_dtype) != wanted_precision:
        raise Unsupported(
            f"on this processor OpenVINO has no {wanted_precision} and would compute in {actual_dtype}. Use float32."
        )
    target.write_bytes(compiled.export_model().getbuffer())
    return {"seconds": seconds}


def _short_cause(error: Exception) -> str:
    """Return the line of an OpenVINO error that says what went wrong, without the source lines that precede it."""
    message = str(error)
    conversion_failure = re.search("No conversion rule found for operations: .*|Conversion is failed for: .*", message)
    if conversion_failure:
        return conversion_failure[0][:_MAX_CAUSE_CHARACTERS]
    lines = [line for line in message.splitlines() if line.strip() and not line.startswith("Exception from")]
    cause = lines[-1] if lines else type(error).__name__
    return cause[:_MAX_CAUSE_CHARACTERS].rstrip(". ")
