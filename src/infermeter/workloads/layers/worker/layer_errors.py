"""Measures how far each layer's output is from the baseline's.

A layer's own error is the one it makes on the baseline's inputs to it. Its accumulated error is the one on the inputs
that really reach it. The baseline records its layers' tensors, and a candidate reads them in a process of its own.
"""

from __future__ import annotations

import json
import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy

from infermeter.core.building.program import build
from infermeter.core.exchange.tensors import read_tensors, write_tensors
from infermeter.core.spec import registry
from infermeter.core.spec.case import Case
from infermeter.core.spec.messages import LayerErrors
from infermeter.errors import Unsupported
from infermeter.sources.program import Inputs
from infermeter.workloads.interface import Job
from infermeter.workloads.layers.worker.tap import LayerTensors, Tap, input_arrays, layer_tap_of

_MAX_BATCHES = 32
_MAX_RECORDED_BYTES = 1 << 30
#: A value of this magnitude or more stands for minus infinity, as in a mask, and is left out of an error.
_MASK_MAGNITUDE = 1e30
#: Sides of different dtypes get the same inputs, but rounded. Inputs within this relative error count as the same.
_MAX_INPUT_ROUNDING_ERROR = 0.02


@dataclass(frozen=True)
class _Batch:
    """One batch of the real inputs."""

    inputs: Inputs
    #: Whether it holds an input that calibrated this side's quantisation.
    has_calibration_input: bool


@dataclass(frozen=True)
class _Recording:
    """What the baseline took and computed for one batch."""

    model_inputs: list[Any]
    layers: dict[str, LayerTensors]


def record(job: Job, layers: list[dict[str, Any]], runtime: str, folder: Path) -> None:
    """Write the tensors of the baseline's layers into `folder`, a file for each batch. `runtime` is the candidate's."""
    tap, batches = _open(replace(job, case=_on_runtime(job.case, runtime)), layers)
    recorded_bytes = 0
    for number, batch in enumerate(batches):
        model_inputs = [array.copy() for array in input_arrays(batch.inputs)]
        file = folder / str(number)
        _write_recording(file, _Recording(model_inputs, tap.run(batch.inputs, {})))
        recorded_bytes += file.stat().st_size
        if recorded_bytes > _MAX_RECORDED_BYTES:
            break


def compare(job: Job, layers: list[dict[str, Any]], folder: Path) -> LayerErrors:
    """Return the errors of a candidate's layers on each recorded batch, except those that calibrated it."""
    tap, batches = _open(job, layers)
    errors = LayerErrors()
    for number, batch in enumerate(batches):
        file = folder / str(number)
        if not file.exists():
            break
        if batch.has_calibration_input:
            continue
        baseline = _read_recording(file)
        if not _are_same_inputs(baseline.model_inputs, input_arrays(batch.inputs)):
            raise Unsupported("The sides get different inputs. Give them the same --data, --batch and tokenizer.")
        _add_errors_of_batch(errors, tap, batch.inputs, baseline.layers)
    if not errors.accumulated and any(batch.has_calibration_input for batch in batches):
        raise Unsupported("Each batch holds inputs that calibrated this side. Give more --data, or --calibration.")
    return errors


def relative_error(expected: Any, actual: Any) -> float:
    """Return the norm of two arrays' difference over that of `expected`, or infinity if `actual` overflowed."""
    expected = expected.astype("float64")
    is_unmasked = numpy.abs(expected) < _MASK_MAGNITUDE
    expected = expected[is_unmasked]
    actual = actual.astype("float64")[is_unmasked]
    if not numpy.isfinite(actual).all():
        return math.inf
    scale = numpy.linalg.norm(expected) or numpy.linalg.norm(actual)
    return float(numpy.linalg.norm(actual - expected) / scale) if scale else 0.0


def _open(job: Job, layers: list[dict[str, Any]]) -> tuple[Tap, list[_Batch]]:
    """Build the job's model. Return a tap on its layers, and some batches that are spread evenly over its data."""
    built = build(job, fingerprint=False)
    tapping = layer_tap_of(str(built.case.runtime))
    job.announce("layer errors")
    assert built.feed
    calls = built.feed.calls()
    dataset = built.feed.batches
    positions = numpy.linspace(0, len(calls) - 1, min(len(calls), _MAX_BATCHES)).round().astype(int).tolist()
    tap = tapping.open_tap(job, built, layers)
    batches = []
    for position in positions:
        row_hashes = {dataset.index.hashes[row] for row in calls.groups[position]}
        batches.append(_Batch(calls[position], has_calibration_input=bool(row_hashes & dataset.calibrated_on)))
    return tap, batches


def _on_runtime(baseline: Case, runtime: str) -> Case:
    """Return the baseline's case on a candidate's runtime, as only one runtime cuts two models at the same places.

    Plain floating-point arithmetic is the same on any runtime, but quantisation and autocast are not.
    """
    if baseline.runtime == runtime:
        return baseline
    if not baseline.runtime and registry.runtime(runtime).native:
        return baseline
    if baseline.is_quantized or baseline.autocast:
        raise Unsupported(
            "The baseline's quantisation or autocast cannot be repeated on the candidate's runtime. "
            "Give both sides one runtime, or make the float model the baseline."
        )
    return replace(baseline, runtime=runtime)


def _write_recording(file: Path, recording: _Recording) -> None:
    """Write a recording as a tensor file. Each array is named by its layer's path, its role and its position."""
    groups = [("", "model", recording.model_inputs)]
    for path, tensors in recording.layers.items():
        groups.append((path, "input", tensors.inputs))
        groups.append((path, "output", tensors.outputs))
    arrays_by_name = {}
    for path, role, arrays in groups:
        for position, array in enumerate(arrays):
            arrays_by_name[json.dumps([path, role, position])] = array
    write_tensors(file, arrays_by_name)


def _read_recording(file: Path) -> _Recording:
    """Return the recording that `_write_recording` put in a file."""
    recording = _Recording([], {})
    for name, tensor in read_tensors(file).items():
        path, role, _ = json.loads(name)
        if role == "model":
            arrays = recording.model_inputs
        else:
            layer = recording.layers.setdefault(path, LayerTensors())
            arrays = layer.inputs if role == "input" else layer.outputs
        arrays.append(tensor.numpy())
    return recording


def _add_errors_of_batch(errors: LayerErrors, tap: Tap, inputs: Inputs, baseline: dict[str, LayerTensors]) -> None:
    """Run the candidate as it is, and again with the baseline's inputs to its layers, and add both kinds of error."""
    as_it_runs = {path: tensors for path, tensors in tap.run(inputs, {}).items() if path in baseline}
    substitutes = {}
    for path, tensors in as_it_runs.items():
        if _have_same_shapes(baseline[path].inputs, tensors.inputs):
            substitutes[path] = baseline[path].inputs
    isolated = {path: tensors for path, tensors in tap.run(inputs, substitutes).items() if path in substitutes}

    for path in as_it_runs:
        expected = baseline[path].outputs
        if not expected:
            continue
        for errors_by_path, tensors_by_path in ((errors.accumulated, as_it_runs), (errors.own, isolated)):
            actual = tensors_by_path[path].outputs if path in tensors_by_path else []
            if _have_same_shapes(expected, actual):
                largest_error = max(map(relative_error, expected, actual))
                errors_by_path.setdefault(path, []).append(largest_error)
            else:
                errors.reasons[path] = "its tensors have other shapes than the baseline's"


def _have_same_shapes(first: list[Any], second: list[Any]) -> bool:
    """Return whether two lists hold arrays of the same shapes, in the same order."""
    return [array.shape for array in first] == [array.shape for array in second]


def _are_same_inputs(baseline_inputs: list[Any], candidate_inputs: list[Any]) -> bool:
    """Return whether two sides got the same inputs: equal integers, and floats that differ only by rounding."""
    if not _have_same_shapes(baseline_inputs, candidate_inputs):
        return False
    for expected, actual in zip(baseline_inputs, candidate_inputs):
        if expected.dtype.kind in "iub":
            is_same = numpy.array_equal(expected, actual)
        else:
            is_same = relative_error(expected, actual) < _MAX_INPUT_ROUNDING_ERROR
        if not is_same:
            return False
    return True
