"""The names under which a block's parts hold the rows of `layers`."""

from __future__ import annotations

#: Joins the paths of layers that a runtime has fused.
FUSED = " + "
#: The facts that describe each layer, and that say how they were timed.
LAYERS, LAYER_METHOD = "layers", "layer_method"
#: The fact that holds a candidate's `LayerErrors`, and the reason of an error that has no size.
LAYER_ERRORS, NOT_FINITE = "layer_errors", "its output holds NaN or infinity, and the baseline's does not"


def row_name(direction: str, kind: str, path: str = "") -> str:
    return f"{direction} {kind} {path}"


def is_row(name: str) -> bool:
    return " " in name


def split_row(name: str) -> tuple[str, str, str]:
    """Its direction, its kind of result, and its path."""
    direction, kind, path = name.split(" ", 2)
    return direction, kind, path
