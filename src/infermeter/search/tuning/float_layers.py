"""Chooses the single layers of a quantised model that should stay in float."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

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
    saved_seconds: float


def quantized_layers(rows: Sequence[Result]) -> list[QuantizedLayer]:
    """Return the layers whose outputs change, from the rows of `layers` on a float baseline and a quantised side."""
    float_seconds = {row.case["layer"]: _seconds(row) for row in rows if not row.side and row.case.get("layer")}
    layers = []
    for row in rows:
        error = row.metrics.get("own_error")
        path = row.case.get("layer")
        if path and error and error.value and error.value > _NEGLIGIBLE_ERROR:
            before = float_seconds.get(path, 0.0)
            saved_seconds = max(before - _seconds(row), _MIN_SAVED_SHARE * before)
            layers.append(QuantizedLayer(path, error.value**2, saved_seconds))
    return layers


def float_layer_sets(layers: Sequence[QuantizedLayer]) -> list[list[str]]:
    """Return growing sets of layers to keep in float. Those with the most error for the time they save come first."""
    ranked = sorted(layers, key=lambda layer: (layer.saved_seconds / layer.squared_error, -layer.squared_error))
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


def _seconds(row: Result) -> float:
    """Return a layer's time, or 0 if it has none, as when the runtime fused it into another."""
    latency = row.metrics.get("latency")
    return (latency.value or 0.0) if latency else 0.0
