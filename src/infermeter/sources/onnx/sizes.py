"""Sizes for the symbolic dimensions of an ONNX file's inputs."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from typing import Any

from infermeter.core.spec.case import DEFAULT_BATCH, DEFAULT_SEQ, Case
from infermeter.core.spec.registry import flag
from infermeter.errors import UsageError, suggestion
from infermeter.sources.onnx.graph import declared_shape, numpy_dtype

#: Case field to the symbols that exporters use for it, in lower case.
_SYMBOLS = {
    "batch": r"n|b|bs|batch(_?(size|dim))?",
    "decoder_seq": r"(decoder|target)_seq(uence)?(_?len(gth)?)?",
    "seq": r"((encoder|text|max)_)?seq(uence)?(_?len(gth)?)?|(num_)?tokens",
    "image_size": r"h|w|(image_)?(height|width)|image_size",
}
# An exporter's own numbering says nothing about an axis, so its position decides.
_MEANINGLESS = r"(s|u|unk__|dim_?|dynamicdimension\.?)\d+|.*_dynamic_axes_\d+|\?|none"
_PER_TOKEN = r"(.*_)?(ids|tokens|mask)"
_CHANNELS = (1, 3)


@dataclass(frozen=True)
class _Axis:
    input: str
    #: What `--dim` calls it. None where its size is fixed.
    name: str | None
    size: int | None
    #: The case field that sets it.
    role: str | None
    #: Whether nothing but its coming first makes it the batch. In a recurrent net, time comes first.
    guessed: bool = False


def resolve(case: Case, inputs: list[Any]) -> tuple[dict[str, list[int]], dict[str, Any]]:
    """Each input's shape, and the case fields as they came out."""
    by_input = {value.name: _axes(value) for value in inputs}
    axes = [axis for group in by_input.values() for axis in group]
    sizes = _given_sizes(case, axes)
    axes = _settle_batch(case, axes)
    for role in _SYMBOLS:
        sizes = {**_sizes_for_role(case, role, axes, sizes), **sizes}
    for axis in axes:
        if axis.name and axis.name not in sizes:
            size = _sum_of_symbols(axis.name, sizes)
            if size is not None:
                sizes[axis.name] = size
    unset = sorted({axis.name for axis in axes if axis.name and axis.name not in sizes})
    if case.data:  # the real inputs bring their own
        sizes.update(dict.fromkeys(unset, 1))
    elif unset:
        # Sums follow from their parts.
        wanted = " ".join(f"--dim {name}=N" for name in [n for n in unset if "+" not in n] or unset)
        raise UsageError(f"{case.model} has symbolic dimensions without a size. Give {wanted}.")

    def size_of(axis: _Axis) -> int:
        return sizes[axis.name] if axis.name else axis.size or 0

    facts: dict[str, Any] = {}
    for role in _SYMBOLS:
        used = {size_of(axis) for axis in _playing(role, axes)}
        if len(used) == 1 and not any(axis.name in unset for axis in _playing(role, axes)):
            facts[role] = used.pop()
    return {name: [size_of(axis) for axis in group] for name, group in by_input.items()}, facts


def _settle_batch(case: Case, axes: list[_Axis]) -> list[_Axis]:
    """A guess stands only where it cannot inflate the throughput, or where `--batch` bears it out."""
    playing = _playing("batch", axes)
    if not all(axis.guessed for axis in playing):
        named = {axis.input for axis in playing if not axis.guessed}
        return [replace(axis, role=None) if axis.guessed and axis.input in named else axis for axis in axes]
    if case.batch is None:
        if all((case.dim.get(axis.name, 1) if axis.name else axis.size) == 1 for axis in playing):
            return axes
        return [
            replace(axis, role=None) if axis.guessed and (not axis.name or axis.name in case.dim) else axis
            for axis in axes
        ]
    meant = [axis for axis in axes if axis.size == case.batch and axis.role in (None, "batch")]
    if not meant or any(axis.name and axis.name not in case.dim for axis in playing):
        return axes
    return [replace(a, role="batch" if a is meant[0] else None) if a is meant[0] or a.guessed else a for a in axes]


def _axes(value: Any) -> list[_Axis]:
    shape = declared_shape(value)
    by_position = _usual_roles(value, shape)
    axes = []
    for index, size in enumerate(shape):
        role = by_position.get(index)
        guessed = role == "batch" and len(by_position) == 1
        if isinstance(size, int):
            axes.append(_Axis(value.name, None, size, role, guessed))
            continue
        if size and not re.fullmatch(_MEANINGLESS, size.lower()):
            named = next((r for r, symbols in _SYMBOLS.items() if re.fullmatch(symbols, size.lower())), None)
            # `N` may be any count, unless it comes first.
            role = None if named == "batch" and len(size) == 1 and index else named
            guessed = False
        axes.append(_Axis(value.name, size or f"{value.name}:{index}", None, role, guessed))
    return axes


def _usual_roles(value: Any, shape: list[int | str | None]) -> dict[int, str]:
    roles = {0: "batch"} if len(shape) > 1 else {}
    name = value.name.lower()
    whole = numpy_dtype(value.type.tensor_type.elem_type).kind in "iub"
    if len(shape) == 2 and whole and re.fullmatch(_PER_TOKEN, name):
        roles[1] = "decoder_seq" if name.startswith("decoder") else "seq"
    elif len(shape) == 4 and shape[1] in _CHANNELS and not re.search("past|cache|mask", name):
        roles.update({2: "image_size", 3: "image_size"})
    elif len(shape) == 4 and shape[3] in _CHANNELS:
        roles.update({1: "image_size", 2: "image_size"})
    return roles


def _playing(role: str, axes: list[_Axis]) -> list[_Axis]:
    """The axes in this role. A fixed one counts only if none is free: it may be a table, or broadcast."""
    found = [axis for axis in axes if axis.role == role]
    return [axis for axis in found if axis.name] or found


def _given_sizes(case: Case, axes: list[_Axis]) -> dict[str, int]:
    names = {axis.name for axis in axes if axis.name}
    for name, size in case.dim.items():
        if name not in names:
            remedy = suggestion(name, names) if names else "All its sizes are fixed."
            raise UsageError(f"{case.model} has no symbolic dimension {name}. {remedy}")
        if type(size) is not int or size < 0:
            raise UsageError(f"--dim {name}={size} is not a size. Give a whole number, 0 or more.")
    return dict(case.dim)


def _sizes_for_role(case: Case, role: str, axes: list[_Axis], known: dict[str, int]) -> dict[str, int]:
    playing = _playing(role, axes)
    wanted = getattr(case, role)
    if wanted is not None:
        option = f"{flag(role)} {wanted}"
        if not playing:
            names = sorted({axis.name for axis in axes if axis.name})
            remedy = f"Use --dim with one of: {', '.join(names)}." if names else "All its sizes are fixed."
            raise UsageError(f"{option} sets no dimension of {case.model}. {remedy}")
        for axis in playing:
            if axis.name is None and axis.size != wanted:
                raise UsageError(
                    f"{option} contradicts {case.model}, which fixes that size of {axis.input} "
                    f"at {axis.size}. Leave it out, or export the model with a dynamic axis."
                )
            if axis.name and known.get(axis.name, wanted) != wanted:
                raise UsageError(f"{option} contradicts --dim {axis.name}={known[axis.name]}. Give only one.")
    else:
        defaults = {"batch": DEFAULT_BATCH, "seq": DEFAULT_SEQ, "decoder_seq": case.seq or DEFAULT_SEQ}
        siblings = (known[axis.name] for axis in playing if axis.name in known)
        wanted = next(siblings, defaults.get(role))
    return {axis.name: wanted for axis in playing if axis.name and wanted is not None}


def _sum_of_symbols(name: str, sizes: dict[str, int]) -> int | None:
    """A decoder's mask is as long as `past_sequence_length + sequence_length`."""
    if name == "total_sequence_length":
        name = "past_sequence_length + sequence_length"
    parts = [part.strip() for part in name.split("+")]
    if len(parts) > 1 and all(part.isdecimal() or part in sizes for part in parts):
        return sum(int(part) if part.isdecimal() else sizes[part] for part in parts)
    return None
