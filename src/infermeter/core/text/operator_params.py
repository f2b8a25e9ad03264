"""Writes an operator's parameters as text."""

from __future__ import annotations

import json
import re
from typing import Any

#: Matches a tensor among an operator's parameters, as `workloads/op/worker/replaying.py` writes it. The groups are
#: the dtype, the shape, any strides, and either the two ends of its values' range or a `+` for positive values.
TENSOR_PATTERN = re.compile(r"(\w+)(\[[\d,]*\])(?:/(\[[\d,]*\]))?(?:=(-?\d+)\.\.(-?\d+)|(\+))?")


def operator_words(params: dict[str, Any]) -> str:
    """Return an operator's parameters as words such as `m=64 shape=[2,3]`. Those that are None are left out."""
    return " ".join(f"{name}={_value_text(value)}" for name, value in params.items() if value is not None)


def _value_text(value: Any) -> str:
    """Return a text or an integer as it is, and any other value as compact JSON without quotes."""
    if type(value) in (str, int):
        return str(value)
    return json.dumps(value, separators=(",", ":")).replace('"', "")
