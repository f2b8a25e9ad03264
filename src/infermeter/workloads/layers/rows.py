"""The names by which the worker of `layers` hands its rows and its facts to the controller.

A row is one line of the layers' table. Its name is a direction (`forward` or `backward`), a kind and a path, with a
space between them. The kind is `layer`, `gap` for the time between layers, or `unmapped` for a runtime's nodes that
belong to no single layer.
"""

from __future__ import annotations

#: Joins the paths of layers that a runtime has fused.
FUSED_SEPARATOR = " + "
#: The reason that is stored in place of a layer's error when that error is infinite.
NOT_FINITE_REASON = "its output holds NaN or infinity, and the baseline's does not"

#: The fact that describes each layer.
LAYERS_FACT = "layers"
#: The fact that holds a candidate's `LayerErrors`.
ERRORS_FACT = "layer_errors"
#: The fact that says how the layers were timed. The names below are its values.
METHOD_FACT = "layer_method"
TIMED_IN_PLACE = "in place"
TIMED_BY_PROFILER = "profiler"
TIMED_BY_COUNTERS = "counters"
TIMED_ALONE = "alone"


def row_name(direction: str, kind: str, path: str = "") -> str:
    """Return the name under which a block's parts hold a row's times."""
    return f"{direction} {kind} {path}"


def is_row(name: str) -> bool:
    """Return whether the name of a block's part is that of a row, and not of a metric such as `device_time`."""
    return " " in name


def split_row(name: str) -> tuple[str, str, str]:
    """Return the direction, the kind and the path in a row's name."""
    direction, kind, path = name.split(" ", 2)
    return direction, kind, path


#: The rows of a forward pass's time between layers, and of the nodes whose layer is not known.
GAP_ROW = row_name("forward", "gap")
UNMAPPED_ROW = row_name("forward", "unmapped")
