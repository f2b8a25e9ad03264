"""How far each layer's output is from the baseline's: with the baseline's input, and with what really reaches it.

The baseline writes down what its layers take and give, and a candidate reads that in a process of its own.
"""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy

from infermeter.core.building.program import build
from infermeter.core.exchange.tensors import as_tensor, read_tensors, write_tensors
from infermeter.core.spec import registry
from infermeter.core.spec.case import Case
from infermeter.core.spec.messages import LayerErrors
from infermeter.core.spec.parts import imported
from infermeter.errors import Unsupported
from infermeter.runtimes.runner import tensor_inputs
from infermeter.sources.program import Inputs, Program
from infermeter.workloads.interface import Job

_MOST_INPUTS, _MOST_BYTES = 32, 1 << 30
# Anything larger stands for minus infinity, as in a mask.
_LARGEST = 1e30
# Sides of different dtypes get the same inputs, rounded.
_SAME_INPUT = 0.02
_UNLIKE = "its tensors have other shapes than the baseline's"


@dataclass
class Seen:
    """The floating-point arrays that a layer took and gave in one pass, in their order."""

    inputs: list[Any] = field(default_factory=list)
    outputs: list[Any] = field(default_factory=list)


#: Runs the model once, and tells what each layer saw. The layers that it names get these inputs in place of their own.
Tap = Callable[[Inputs, Mapping[str, list[Any]]], dict[str, Seen]]


def _tapped(job: Job, layers: list[dict[str, Any]]) -> tuple[Tap, list[Inputs], set[int]]:
    """With the calls to make, and the numbers of those that have calibrated this side."""
    built = build(job, fingerprint=False)
    if not (module := registry.runtime(str(built.case.runtime)).layer_tap):
        raise Unsupported(f"{built.case.runtime} does not show what its layers give. Use torch or onnxruntime.")
    job.announce("layer errors")
    assert built.feed
    calls, batches = built.feed.calls(), built.feed.batches
    places = numpy.linspace(0, len(calls) - 1, min(len(calls), _MOST_INPUTS)).round().astype(int).tolist()
    hashes = ({batches.index.hashes[row] for row in calls.groups[place]} for place in places)
    calibrating = {number for number, own in enumerate(hashes) if own & batches.calibrated_on}
    return imported(module).tap(job, built, layers), [calls[place] for place in places], calibrating


def _on_runtime(case: Case, runtime: str) -> Case:
    """Only one runtime cuts two models at the same places. Plain floating-point arithmetic is the same on any."""
    if (case.runtime or runtime) != runtime or (not case.runtime and not registry.runtime(runtime).native):
        if case.is_quantized or case.autocast:
            raise Unsupported(
                "The baseline's quantisation or autocast cannot be repeated on the candidate's runtime. "
                "Give both sides one runtime, or make the float model the baseline."
            )
        return replace(case, runtime=runtime)
    return case


def _arrays(inputs: Inputs) -> list[Any]:
    return [as_tensor(each).numpy() for each in tensor_inputs(Program(None, *inputs)).values()]


def record(job: Job, layers: list[dict[str, Any]], runtime: str, folder: Path) -> None:
    """A tensor file for each input. `runtime` is the candidate's."""
    tap, sequence, _ = _tapped(replace(job, case=_on_runtime(job.case, runtime)), layers)
    written = 0
    for number, inputs in enumerate(sequence):
        given = [each.copy() for each in _arrays(inputs)]
        parts = [("", "given", given)]
        parts += [(path, *part) for path, seen in tap(inputs, {}).items() for part in vars(seen).items()]
        named = {json.dumps([path, kind, i]): each for path, kind, arrays in parts for i, each in enumerate(arrays)}
        write_tensors(folder / str(number), named)
        if (written := written + (folder / str(number)).stat().st_size) > _MOST_BYTES:
            break


def _recorded(file: Path) -> tuple[list[Any], dict[str, Seen]]:
    given: list[Any] = []
    seen: dict[str, Seen] = {}
    for name, tensor in read_tensors(file).items():
        path, kind, _ = json.loads(name)
        (given if kind == "given" else getattr(seen.setdefault(path, Seen()), kind)).append(tensor.numpy())
    return given, seen


def compare(job: Job, layers: list[dict[str, Any]], folder: Path) -> LayerErrors:
    tap, sequence, calibrating = _tapped(job, layers)
    found = LayerErrors()
    for number, inputs in enumerate(sequence):
        if not (folder / str(number)).exists():
            break
        if number in calibrating:
            continue
        given, base = _recorded(folder / str(number))
        ours = _arrays(inputs)
        if not _alike(given, ours) or not all(map(_is_same_input, given, ours)):
            raise Unsupported("The sides get different inputs. Give them the same --data, --batch and tokenizer.")
        reached = {path: seen for path, seen in tap(inputs, {}).items() if path in base}
        fed = {path: base[path].inputs for path in reached if _alike(base[path].inputs, reached[path].inputs)}
        alone = tap(inputs, fed)
        for path, seen in reached.items():
            expected = base[path].outputs
            for errors, got in ((found.accumulated, seen), (found.own, alone.get(path) if path in fed else None)):
                if got and expected and _alike(expected, got.outputs):
                    errors.setdefault(path, []).append(max(map(relative_error, expected, got.outputs)))
                elif expected:
                    found.reasons[path] = _UNLIKE
    if not found.accumulated and calibrating:
        raise Unsupported("Each batch holds inputs that calibrated this side. Give more --data, or --calibration.")
    return found


def _alike(ours: list[Any], theirs: list[Any]) -> bool:
    return [each.shape for each in ours] == [each.shape for each in theirs]


def _is_same_input(ours: Any, theirs: Any) -> bool:
    return numpy.array_equal(ours, theirs) if ours.dtype.kind in "iub" else relative_error(ours, theirs) < _SAME_INPUT


def relative_error(expected: Any, got: Any) -> float:
    """The norm of the difference over the norm of what was expected. It is infinite where `got` overflowed."""
    expected, got = expected.astype("float64"), got.astype("float64")
    real = numpy.abs(expected) < _LARGEST
    expected, got = expected[real], got[real]
    if not numpy.isfinite(got).all():
        return math.inf
    scale = numpy.linalg.norm(expected) or numpy.linalg.norm(got)
    return float(numpy.linalg.norm(got - expected) / scale) if scale else 0.0
