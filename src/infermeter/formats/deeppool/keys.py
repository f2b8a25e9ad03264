"""Building a layer's key, which DeepPool's planner must be able to build again letter for letter."""

from __future__ import annotations

import json
import re
from typing import Any

from infermeter.core.spec.record import Result
from infermeter.formats.reading.values import as_list, as_object, first_item

_WINDOW_ARGUMENTS = ("kernel_size", "padding", "stride")
_POINTWISE_WINDOW = {"kernel_size": 1, "padding": 0, "stride": 1}
#: For each type of layer, this gives DeepPool's name for it, and the arguments that its key holds.
_SIMPLE_LAYERS = {
    "Conv2d": ("conv2d", ("in_channels", "out_channels", *_WINDOW_ARGUMENTS)),
    "Linear": ("linear", ("bias", "in_features", "out_features")),
    "MaxPool2d": ("maxPool2d", _WINDOW_ARGUMENTS),
    "AvgPool2d": ("avgPool2d", _WINDOW_ARGUMENTS),
}
_BOTTLENECK_ARGUMENTS = ("base_width", "dilation", "groups", "inplanes", "planes")
_BOTTLENECK_EXPANSION = 4


def layer_key(row: Result, layout: str, renames: dict[str, str]) -> str:
    """Return a layer's key, which has the form `name{params}[batch][input dims]`.

    `renames` gives the user's name for a layer's path, for its type, or for DeepPool's name of it.
    """
    setup = row.setup or {}
    layer_type = str(setup.get("type") or "layer")
    dims = as_list(first_item(setup.get("input_shapes")))[1:]
    name, params = _name_and_params(layer_type, as_object(setup.get("arguments")), dims)
    name = renames.get(str(row.case.get("layer"))) or renames.get(layer_type) or renames.get(name) or name
    identifier = re.sub(r"\W|^(?=\d)", "_", name, flags=re.ASCII)
    shape = dims[0] if layout != "A" and len(dims) == 1 else dims
    return f"{identifier}{_compact_json(params)}[{row.case.get('batch') or 1}]{_compact_json(shape)}"


def _compact_json(value: Any) -> str:
    """Return JSON with sorted keys and without any space, because a space ends the key."""
    return json.dumps(value, sort_keys=True, separators=(",", ":")).replace(" ", "\\u0020")


def _name_and_params(layer_type: str, arguments: dict[str, Any], dims: list[Any]) -> tuple[str, dict[str, Any]]:
    """Return DeepPool's name and parameters for a layer. A type that it does not know keeps its own."""
    if layer_type in _SIMPLE_LAYERS:
        name, keys = _SIMPLE_LAYERS[layer_type]
        return name, {key: _collapse_square(arguments[key]) for key in keys if key in arguments}
    if layer_type == "ReLU":
        name = "ReLU2d" if len(dims) == 3 else "ReLU1d"
        return name, {"inplace": bool(arguments.get("inplace")), **_POINTWISE_WINDOW}
    if layer_type == "AdaptiveAvgPool2d" and "output_size" in arguments:
        sizes = as_list(arguments["output_size"]) or [arguments["output_size"]]
        return "adAvgPool2d", {"output_height": sizes[0], "output_width": sizes[-1]}
    if layer_type == "Flatten":
        return "flatten", {"kernel_size": 1}
    if "bottleneck" in layer_type.lower() and arguments.keys() >= {*_BOTTLENECK_ARGUMENTS, "stride"}:
        return "ResnetBottleneck", _bottleneck_params(arguments)
    return layer_type, arguments


def _bottleneck_params(arguments: dict[str, Any]) -> dict[str, Any]:
    """Return the parameters of a ResNet bottleneck block. Only one that downsamples has a stride among them."""
    params = {key: arguments[key] for key in _BOTTLENECK_ARGUMENTS}
    if arguments.get("downsample"):
        out_channels = _BOTTLENECK_EXPANSION * arguments["planes"]
        params["downsampleParams"] = [[arguments["inplanes"], out_channels, arguments["stride"]], out_channels]
        params["stride"] = arguments["stride"]
    return params


def _collapse_square(value: Any) -> Any:
    """Return a pair of equal sizes as one size, and any other value unchanged."""
    is_square = isinstance(value, list) and len(value) == 2 and value[0] == value[1]
    return value[0] if is_square else value
