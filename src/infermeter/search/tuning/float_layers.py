"""Chooses the single layers of a quantised model that should stay in float."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

from infermeter.core.spec.record import Result

#: A relative error up to this counts as none.
_NEGLIGIBLE_ERROR = 1e-4
#: A layer that seems to gain less than this share of its time, or nothing, counts as gaining that much.
_MIN_SAVED_SHARE = 0.1
#: Each attempt keeps enough layers in float to remove this share of the squared error.
_REMOVED_ERROR_SHARES = (0.5, 0.85, 0.97)


@dataclass(frozen=True)
class QuantizedLayer:
    """What quantising one layer costs, and what it gains."""

    path: str
    #: The square of its own relative error. Independent errors add up in squares.
    squared_error: float
    #: The seconds that it saves, or its number of weights where the goal is memory.
    saving: float


def quantized_layers(rows: Sequence[Result], goal: str) -> list[QuantizedLayer]:
    """Return the layers whose outputs change, from the rows of `layers` on a float baseline and a quantised side.

    A layer whose saving is not known, as when the runtime fused it into another, is taken to save the median.
    """
    float_rows = {row.case.get("layer"): row for row in rows if not row.side}
    errors = {}
    savings = {}
    for row in rows:
        path = row.case.get("layer")
        error = _value(row, "own_error")
        if path and error > _NEGLIGIBLE_ERROR:
            errors[path] = error
            if path in float_rows and (saving := _saving(float_rows[path], row, goal)):
                savings[path] = saving
    usual_saving = median(savings.values()) if savings else 1.0
    return [QuantizedLayer(path, error**2, savings.get(path, usual_saving)) for path, error in errors.items()]


def float_layer_sets(layers: Sequence[QuantizedLayer]) -> list[list[str]]:
    """Return growing sets of layers to keep in float. Those with the most error for their saving come first."""
    ranked = sorted(layers, key=lambda layer: (layer.saving / layer.squared_error, -layer.squared_error))
    total_error = sum(layer.squared_error for layer in ranked)
    layer_sets: list[list[str]] = []
    paths: list[str] = []
    removed_error = 0.0
    for share in _REMOVED_ERROR_SHARES:
        for layer in ranked[len(paths) :]:
            if removed_error >= share * total_error:
                break
            paths.append(layer.path)
            removed_error += layer.squared_error
        if 0 < len(paths) < len(ranked) and paths not in layer_sets:
            layer_sets.append(list(paths))
    return layer_sets


def _saving(float_row: Result, quantized_row: Result, goal: str) -> float:
    """Return what quantising a layer saves, or 0 if that was not measured."""
    if goal == "memory":
        return _value(float_row, "parameters")
    before = _value(float_row, "latency")
    after = _value(quantized_row, "latency")
    if not before or not after:
        return 0.0
    return max(before - after, _MIN_SAVED_SHARE * before)


def _value(row: Result, name: str) -> float:
    """Return the value of one of a row's metrics, or 0 if it has none."""
    metric = row.metrics.get(name)
    return (metric.value or 0.0) if metric else 0.0
