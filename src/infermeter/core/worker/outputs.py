"""A call's output as named tensors, to be checked here and compared elsewhere."""

from __future__ import annotations

import math
import re
import sys
from array import array
from pathlib import Path
from typing import Any

from infermeter.core.exchange.tensors import (
    EXACT,
    LAYOUT,
    UNREAD,
    WHOLE,
    Tensor,
    as_tensor,
    is_tensor,
    is_torch_tensor,
    output_parts,
    write_tensors,
)
from infermeter.core.text.private import word_hider

_PLAIN = (float, complex, int, str, bytes, bytearray, array, set, frozenset)
_INDEX = re.compile(r"(?<![^.])\d+(?![^.])")


def inspect_output(result: Any, path: str | None, private_inputs: Any = None) -> dict[str, str]:
    """Return the findings about an output. Given a path, save it there too, under names that are safe to store."""
    findings = {}
    try:
        tensors = _output_tensors(result, private_inputs)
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


def _is_unreadable(value: Any) -> bool:
    """A model's cache of keys and values is its own business, and no answer."""
    return not (is_tensor(value) or isinstance(value, _PLAIN) or "Cache" in type(value).__name__)


def _output_tensors(result: Any, private_inputs: Any) -> dict[str, Any]:
    """Arrays keep their path. Objects of a type that is not known here are left out, and named under `UNREAD`."""
    found: dict[str, Any] = {}
    plain: list[tuple[str, Any]] = []
    hide_words = word_hider(private_inputs)
    parts = [(hide_words(path), value) for path, value in output_parts(result)]
    lists = {_INDEX.sub("*", path) for path, value in parts if _INDEX.search(path) and type(value) in (int, float)}
    for path, value in parts:
        if lists and _is_numpy_number(value) and _INDEX.sub("*", path) in lists:
            plain.append((path, value.item()))
        elif is_tensor(value) and getattr(value.dtype, "kind", "f") not in "OUSMm":
            found[f"output {path}".strip()] = value
        elif is_tensor(value) or isinstance(value, _PLAIN):
            plain.append((path, value))
    unread = sorted({type(value).__name__ for _, value in parts if _is_unreadable(value)})
    last = {UNREAD: _text(unread)} if unread else {}
    if not plain:
        return {**found, **last}
    # A mapping's order is no part of its value, and a list's tenth item comes after its ninth.
    plain.sort(key=lambda each: (len(each[0]), each[0]))
    named = (*found.items(), *((f"output {path}".strip(), value) for path, value in plain))
    places = sorted(f"{name} {_kind(name, value)}" for name, value in named)
    return {**found, LAYOUT: _text(places), **_gathered(plain), **last}


def _is_numpy_number(value: Any) -> bool:
    return "numpy" in sys.modules and isinstance(value, sys.modules["numpy"].number)


def _kind(name: str, value: Any) -> str:
    """Which vector a value would gather in, so that two of them cannot change places unseen."""
    dtype = str(value.dtype) if is_tensor(value) else type(value).__name__
    if not re.search("float|complex|int|bool", dtype) and not isinstance(value, (int, float)):
        return "exact"
    return "array" if is_tensor(value) and _INDEX.search(name.removeprefix("output ")) else "number"


def _gathered(plain: list[tuple[str, Any]]) -> dict[str, Tensor]:
    """Numbers whose paths differ only in an index gather in a vector. Text and the like all gather in one."""
    vectors: dict[str, list[float]] = {}
    exact: list[str] = []
    for path, value in plain:
        if isinstance(value, (float, complex)) or (isinstance(value, int) and abs(value) < 2**53):
            numbers = (value.real, value.imag) if isinstance(value, complex) else (value,)
            vectors.setdefault(f"output {_INDEX.sub('*', path)}".strip(), []).extend(numbers)
        elif isinstance(value, int):
            exact.append(hex(value))  # decimal digits are limited
        elif isinstance(value, (set, frozenset)):
            exact.append(repr(sorted(map(repr, value))))
        else:
            exact.append(repr(value.tolist() if is_tensor(value) else value))
    found = {}
    for name, vector in vectors.items():
        whole = bytes(isinstance(each, int) for each in vector)
        dtype, code = ("int64", "q") if all(whole) else ("float", "d")
        found[name] = Tensor(dtype, (len(vector),), memoryview(array(code, vector)).cast("B"))
        if any(whole) and not all(whole):
            found[name + WHOLE] = Tensor("bool", (len(whole),), memoryview(whole))
    return {**found, EXACT: _text(exact)} if exact else found


def _text(lines: list[str]) -> Tensor:
    text = "\n".join(lines).encode(errors="backslashreplace")
    return Tensor("uint8", (len(text),), memoryview(text))


def _is_finite(value: Any) -> bool:
    if isinstance(value, Tensor):
        return value.dtype != "float" or all(map(math.isfinite, value.data.cast("d")))
    if is_torch_tensor(value):
        return not value.is_floating_point() or bool(value.to_dense().isfinite().all())
    return bool(sys.modules["numpy"].isfinite(as_tensor(value).numpy()).all())
