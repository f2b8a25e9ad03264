"""Turns a call's output into named tensors, to be checked here and compared elsewhere."""

from __future__ import annotations

import math
import re
import sys
from array import array
from pathlib import Path
from typing import Any

from infermeter.core.exchange.tensors import (
    EXACT_VALUES_ENTRY,
    INTEGER_MASK_SUFFIX,
    LAYOUT_ENTRY,
    UNREAD_TYPES_ENTRY,
    Tensor,
    as_tensor,
    is_numeric_tensor,
    is_tensor,
    is_torch_tensor,
    output_parts,
    write_tensors,
)
from infermeter.core.text.private import word_hider

_PLAIN_TYPES = (float, complex, int, str, bytes, bytearray, array, set, frozenset)
#: An index in a path such as `scores.3`.
_INDEX = re.compile(r"(?<![^.])\d+(?![^.])")
#: Integers from here on are not exact as floats.
_EXACT_INTEGER_LIMIT = 2**53


def inspect_output(result: Any, path: str | None, private_inputs: Any = None) -> dict[str, str]:
    """Return the findings about an output. Given a path, save it there too, under names that are safe to store."""
    findings = {}
    try:
        tensors = _output_tensors(result, private_inputs)
        if non_finite := [name for name, tensor in tensors.items() if not _is_finite(tensor)]:
            findings["non_finite"] = (
                f"The output holds NaN or infinity ({non_finite[0]}), and such values can run at another speed. "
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


def _output_tensors(result: Any, private_inputs: Any) -> dict[str, Any]:
    """Return any output as tensors by name. Arrays keep their path, and plain values are packed into a few more.

    Objects of a type that is not known here are left out, and their types are named under `UNREAD_TYPES_ENTRY`.
    """
    hide_words = word_hider(private_inputs)
    parts = [(hide_words(path), value) for path, value in output_parts(result)]
    tensors, plain_values = _split_arrays_from_plain_values(parts)
    if plain_values:
        # A mapping's order is no part of its value, and a list's tenth item comes after its ninth.
        plain_values.sort(key=lambda part: (len(part[0]), part[0]))
        named_values = [*tensors.items(), *((_output_name(path), value) for path, value in plain_values)]
        tensors[LAYOUT_ENTRY] = _text_tensor(
            sorted(f"{name} {_layout_kind(name, value)}" for name, value in named_values)
        )
        tensors.update(_pack_plain_values(plain_values))
    if unread_types := sorted({type(value).__name__ for _, value in parts if _is_unreadable(value)}):
        tensors[UNREAD_TYPES_ENTRY] = _text_tensor(unread_types)
    return tensors


def _split_arrays_from_plain_values(parts: list[tuple[str, Any]]) -> tuple[dict[str, Any], list[tuple[str, Any]]]:
    """Return an output's numeric arrays by name, and its other readable values with their paths.

    A NumPy scalar in a list that has Python numbers too counts as one of those.
    """
    arrays: dict[str, Any] = {}
    plain_values: list[tuple[str, Any]] = []
    number_lists = {
        _INDEX.sub("*", path) for path, value in parts if _INDEX.search(path) and type(value) in (int, float)
    }
    for path, value in parts:
        if number_lists and _is_numpy_number(value) and _INDEX.sub("*", path) in number_lists:
            plain_values.append((path, value.item()))
        elif is_numeric_tensor(value):
            arrays[_output_name(path)] = value
        elif is_tensor(value) or isinstance(value, _PLAIN_TYPES):
            plain_values.append((path, value))
    return arrays, plain_values


def _output_name(path: str) -> str:
    """Return the name under which the part of an output at this path is saved."""
    return f"output {path}".strip()


def _is_unreadable(value: Any) -> bool:
    """Return whether a part of an output cannot be compared, though it should be. A key-value cache is no answer."""
    return not (is_tensor(value) or isinstance(value, _PLAIN_TYPES) or "Cache" in type(value).__name__)


def _is_numpy_number(value: Any) -> bool:
    """Return whether a value is a NumPy scalar number, without importing NumPy."""
    return "numpy" in sys.modules and isinstance(value, sys.modules["numpy"].number)


def _layout_kind(name: str, value: Any) -> str:
    """Return how a part of an output is stored: `exact`, `array` or `number`.

    The layout lists that for each part, so that two parts of different kinds cannot change places unseen.
    """
    dtype = str(value.dtype) if is_tensor(value) else type(value).__name__
    if not re.search("float|complex|int|bool", dtype) and not isinstance(value, (int, float)):
        return "exact"
    return "array" if is_tensor(value) and _INDEX.search(name.removeprefix("output ")) else "number"


def _pack_plain_values(plain_values: list[tuple[str, Any]]) -> dict[str, Tensor]:
    """Pack plain values into tensors by name.

    Numbers whose paths differ only in an index make one vector. All else makes one text, which must match exactly.
    """
    vectors: dict[str, list[float]] = {}
    exact_texts: list[str] = []
    for path, value in plain_values:
        if isinstance(value, (float, complex)) or (isinstance(value, int) and abs(value) < _EXACT_INTEGER_LIMIT):
            numbers = (value.real, value.imag) if isinstance(value, complex) else (value,)
            vectors.setdefault(_output_name(_INDEX.sub("*", path)), []).extend(numbers)
        else:
            exact_texts.append(_exact_text(value))
    tensors = {}
    for name, vector in vectors.items():
        is_integer = bytes(isinstance(number, int) for number in vector)
        dtype, type_code = ("int64", "q") if all(is_integer) else ("float", "d")
        tensors[name] = Tensor(dtype, (len(vector),), memoryview(array(type_code, vector)).cast("B"))
        if any(is_integer) and not all(is_integer):
            tensors[name + INTEGER_MASK_SUFFIX] = Tensor("bool", (len(is_integer),), memoryview(is_integer))
    if exact_texts:
        tensors[EXACT_VALUES_ENTRY] = _text_tensor(exact_texts)
    return tensors


def _exact_text(value: Any) -> str:
    """Return a text that is the same for equal values, in any process."""
    if isinstance(value, int):
        return hex(value)  # decimal digits are limited
    if isinstance(value, (set, frozenset)):
        return repr(sorted(map(repr, value)))
    return repr(value.tolist() if is_tensor(value) else value)


def _text_tensor(lines: list[str]) -> Tensor:
    """Return lines of text as a tensor of bytes."""
    text = "\n".join(lines).encode(errors="backslashreplace")
    return Tensor("uint8", (len(text),), memoryview(text))


def _is_finite(tensor: Any) -> bool:
    """Return whether a tensor of any library holds neither NaN nor infinity."""
    if isinstance(tensor, Tensor):
        return tensor.dtype != "float" or all(map(math.isfinite, tensor.data.cast("d")))
    if is_torch_tensor(tensor):
        return not tensor.is_floating_point() or bool(tensor.to_dense().isfinite().all())
    return bool(sys.modules["numpy"].isfinite(as_tensor(tensor).numpy()).all())
