"""A call's output as named tensors, to be checked here and compared elsewhere."""

from __future__ import annotations

import math
import sys
from array import array
from pathlib import Path
from typing import Any

from infermeter.tensors import Tensor, as_tensor, is_tensor, is_torch_tensor, leaves, write_tensors


def inspect_output(result: Any, path: str | None) -> dict[str, str]:
    """Findings about an output. Given a path, it is saved there too."""
    findings = {}
    try:
        tensors = _output_tensors(result)
        if broken := [name for name, value in tensors.items() if not _is_finite(value)]:
            findings["non_finite"] = (
                f"The output holds NaN or infinity ({broken[0]}), and such values can run at another speed. "
                "Check the inputs and weights, or try a wider --dtype."
            )
        if path:
            write_tensors(path, tensors)
    except Exception as error:  # an odd output or a full disk must not cost the measurement
        if path:
            Path(path).unlink(missing_ok=True)
        findings["outputs_unread"] = (
            f"The outputs could not be checked: {error!r}. Return plain arrays, or free some space in TMPDIR."
        )
    return findings


def _output_tensors(result: Any) -> dict[str, Any]:
    """Arrays keep their path. Plain floats, integers, and text and the like each gather in one vector.

    An object of any other type says nothing that can be compared, and is left out.
    """
    found: dict[str, Any] = {}
    numbers, integers = array("d"), array("q")
    exact: list[str] = []
    for path, value in leaves(result):
        if is_tensor(value):
            if getattr(value.dtype, "kind", "f") in "OUSMm":
                exact.append(repr(value.tolist()))
            else:
                found[f"output {path}".strip()] = value
        elif isinstance(value, float):
            numbers.append(value)
        elif isinstance(value, complex):
            numbers.extend((value.real, value.imag))
        elif isinstance(value, int) and abs(value) < 2**53:
            integers.append(value)
        elif isinstance(value, int):
            exact.append(hex(value))  # decimal digits are limited
        elif isinstance(value, (str, bytes, bytearray, array)):
            exact.append(repr(value))
        elif isinstance(value, (set, frozenset)):
            exact.append(repr(sorted(map(repr, value))))
    if numbers:
        found["numbers"] = Tensor("float", (len(numbers),), memoryview(numbers).cast("B"))
    if integers:
        found["integers"] = Tensor("int64", (len(integers),), memoryview(integers).cast("B"))
    if exact:
        text = "\n".join(exact).encode(errors="backslashreplace")
        found["exact values"] = Tensor("uint8", (len(text),), memoryview(text))
    return found


def _is_finite(value: Any) -> bool:
    if isinstance(value, Tensor):
        return value.dtype != "float" or all(map(math.isfinite, value.data.cast("d")))
    if is_torch_tensor(value):
        return not value.is_floating_point() or bool(value.to_dense().isfinite().all())
    return bool(sys.modules["numpy"].isfinite(as_tensor(value).numpy()).all())
