"""What the quality pass keeps of a model's raw outputs, whatever its task: whether they are finite, and a sketch."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy

from infermeter.core.exchange.sketches import Sketch
from infermeter.core.exchange.tensors import is_numeric_tensor, is_tensor, leaves, output_parts, to_numpy
from infermeter.core.spec.messages import UNLIKE
from infermeter.tasks.interface import Outputs

_SKETCHED_ELEMENTS = 8192


@dataclass(frozen=True)
class RawOutput:
    """One input's output in brief, to tell how far another side's lies from it."""

    arrays: list[Sketch]
    #: None if there are no plain values. An export has none, so they count only where both sides have them.
    values: Sketch | None = None

    @classmethod
    def of(cls, arrays: list[Any], values: list[Any]) -> RawOutput:
        """Sketch these arrays and plain values."""
        sketches = [Sketch.of(array.squeeze(), _SKETCHED_ELEMENTS) for array in arrays]
        return cls(sketches, Sketch.of(values) if values else None)

    def distance_to(self, other: RawOutput) -> float:
        """Return the relative error of the part that differs most."""
        if len(self.arrays) != len(other.arrays):
            return UNLIKE
        distances = list(map(Sketch.distance_to, self.arrays, other.arrays))
        if self.values and other.values:
            distances.append(self.values.distance_to(other.values))
        return max(distances, default=0.0)


def outputs_of(result: Any, names: list[str]) -> Outputs:
    """Return what a call gave as arrays by name, and plain values. `names` are used if there is one for each array."""
    parts = list(output_parts(result))
    if isinstance(result, list) and not result:  # A detector has found nothing.
        parts = [("0", numpy.zeros(0, "int64"))]
    elif isinstance(result, list) and {type(value) for value in result} == {int, float}:  # These are scores.
        parts = [(str(position), float(value)) for position, value in enumerate(result)]
    outputs = Outputs({})
    for path, value in parts:
        if is_numeric_tensor(value):
            outputs.arrays[path] = to_numpy(value)
        elif is_tensor(value) or isinstance(value, (str, bytes, int, float, list)):
            outputs.values.append(value.tolist() if is_tensor(value) else value)
    if len(names) == len(outputs.arrays):
        outputs.arrays = dict(zip(names, outputs.arrays.values()))
    return outputs


def non_finite_kinds(arrays: list[Any], values: list[Any]) -> set[str]:
    """Return which of `NaN`, `infinity` and `minus infinity` these arrays and plain values hold."""
    floats = [value for _, value in leaves(values) if isinstance(value, float)]
    tests: dict[str, Any] = {"NaN": numpy.isnan, "infinity": numpy.isposinf, "minus infinity": numpy.isneginf}
    kinds = set()
    for array in [*arrays, numpy.array(floats)]:
        if array.dtype.kind in "fc" and not numpy.isfinite(array).all():
            kinds |= {kind for kind, test in tests.items() if test(array.real).any()}
    return kinds
