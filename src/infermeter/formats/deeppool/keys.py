"""A layer's key, which DeepPool's planner must be able to build again letter for letter."""

from __future__ import annotations

import json
import re
from typing import Any

from infermeter.core.spec.record import Result
from infermeter.formats.reading.imported import as_list, as_object

_WINDOW = ("kernel_size", "padding", "stride")
_POINTWISE = {"kernel_size": 1, "padding": 0, "stride": 1}
_PLAIN = {
    "Conv2d": ("conv2d", ("in_channels", "out_channels", *_WINDOW)),
    "Linear": ("linear", ("bias", "in_features", "out_features")),
    "MaxPool2d": ("maxPool2d", _WINDOW),
    "AvgPool2d": ("avgPool2d", _WINDOW),
}


def _squared(value: Any) -> Any:
    return value[0] if isinstance(value, list) and len(value) == 2 and value[0] == value[1] else value


def _spelling(kind: str, told: dict[str, Any], dims: list[Any]) -> tuple[str, dict[str, Any]]:
    if kind in _PLAIN:
        return _PLAIN[kind][0], {name: _squared(told[name]) for name in _PLAIN[kind][1] if name in told}
    if kind == "ReLU":
        return "ReLU2d" if len(dims) == 3 else "ReLU1d", {"inplace": bool(told.get("inplace")), **_POINTWISE}
    if kind == "AdaptiveAvgPool2d" and "output_size" in told:
        sizes = as_list(told["output_size"]) or [told["output_size"]]
        return "adAvgPool2d", {"output_height": sizes[0], "output_width": sizes[-1]}
    if kind == "Flatten":
        return "flatten", {"kernel_size": 1}
    if (
        "bottleneck" in kind.lower()
        and {"inplanes", "planes", "stride", "base_width", "dilation", "groups"} <= told.keys()
    ):
        block = {name: told[name] for name in ("base_width", "dilation", "groups", "inplanes", "planes")}
        wide, stride = 4 * told["planes"], told["stride"]
        shortcut = {"downsampleParams": [[told["inplanes"], wide, stride], wide], "stride": stride}
        return "ResnetBottleneck", {**block, **(shortcut if told.get("downsample") else {})}
    return kind, told


def key_of(row: Result, layout: str, renames: dict[str, str]) -> str:
    """`renames` is from a path or a type to a name."""
    setup = row.setup or {}
    kind, dims = str(setup.get("type") or "layer"), as_list([*as_list(setup.get("input_shapes")), None][0])[1:]
    name, params = _spelling(kind, as_object(setup.get("arguments")), dims)
    name = renames.get(str(row.case.get("layer"))) or renames.get(kind) or renames.get(name) or name
    bare = layout != "A" and len(dims) == 1

    def spelt(value: Any) -> str:
        return json.dumps(value, sort_keys=True, separators=(",", ":")).replace(" ", "\\u0020")

    word = re.sub(r"\W|^(?=\d)", "_", name, flags=re.ASCII)
    return f"{word}{spelt(params)}[{row.case.get('batch') or 1}]{spelt(dims[0] if bare else dims)}"
