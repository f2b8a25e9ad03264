"""A call's output as named tensors, to be checked here and compared elsewhere."""

from __future__ import annotations

import math
import sys
from array import array
from typing import Any

from infermeter.tensors import Tensor, as_tensor, is_tensor, is_torch_tensor, leaves


def output_tensors(result: Any) -> dict[str, Any]:
    """Arrays keep their path. Plain numbers gather in one vector, and all that must be equal in another.

    An object of any other type says nothing that can be compared, and is left out.
    """
    found: dict[str, Any] = {}
    numbers = array("d")
    exact: list[str] = []
    for path, value in leaves(result):
        if is_tensor(value):
            if getattr(value.dtype, "kind", "f") in "OUSMm":
                exact.append(repr(value.tolist()))
            else:
                found[path or "output"] = value
        elif isinstance(value, float):
            numbers.append(value)
        elif isinstance(value, complex):
            numbers.extend((value.real, value.imag))
        elif isinstance(value, int):
            exact.append(hex(value))  # decimal digits are limited
        elif isinstance(value, (str, bytes, bytearray, array)):
            exact.append(repr(value))
        elif isinstance(value, (set, frozenset)):
            exact.append(repr(sorted(map(repr, value))))
    if numbers:
        found["numbers"] = Tensor("float", (len(numbers),), memoryview(numbers).cast("B"))
    if exact:
        text = "\n".join(exact).encode(errors="backslashreplace")
        found["exact values"] = Tensor("uint8", (len(text),), memoryview(text))
    return found


def is_finite(value: Any) -> bool:
    if isinstance(value, Tensor):
        return value.dtype != "float" or all(map(math.isfinite, value.data.cast("d")))
    if is_torch_tensor(value):
        return not value.is_floating_point() or bool(value.to_dense().isfinite().all())
    return bool(sys.modules["numpy"].isfinite(as_tensor(value).numpy()).all())
