"""Chooses sizes for the symbolic dimensions of an ONNX file's inputs.

Each axis may have a role, which is the case field that sets its size: `batch`, `seq`, `decoder_seq` or `image_size`.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from typing import Any

from infermeter.core.spec.case import DEFAULT_BATCH, DEFAULT_SEQ, Case
from infermeter.core.spec.registry import flag
from infermeter.errors import UsageError, suggestion
from infermeter.sources.onnx.graph import declared_shape, numpy_dtype

#: Maps each role to a pattern for the symbols that exporters use for it, in lower case.
_ROLE_PATTERNS = {
    "batch": r"n|b|bs|batch(_?(size|dim))?",
    "decoder_seq": r"(decoder|target)_seq(uence)?(_?len(gth)?)?",
    "seq": r"((encoder|text|max)_)?seq(uence)?(_?len(gth)?)?|(num_)?tokens",
    "image_size": r"h|w|(image_)?(height|width)|image_size",
}
#: Matches an exporter's own numbering. That says nothing about an axis, so its position decides its role.
_GENERATED_SYMBOL = r"(s|u|unk__|dim_?|dynamicdimension\.?)\d+|.*_dynamic_axes_\d+|\?|none"
#: Matches the names of inputs that hold one value for each token.
_PER_TOKEN_INPUT = r"(.*_)?(ids|tokens|mask)"
_IMAGE_CHANNEL_COUNTS = (1, 3)


@dataclass(frozen=True)
class _Axis:
    """One axis of one of a graph's inputs. It has either a symbol or a fixed size."""

    input_name: str
    #: The name by which `--dim` sets it.
    symbol: str | None
    fixed_size: int | None
    #: The case field that sets it, if any.
    role: str | None
    #: Whether it is taken for the batch only because it comes first. In a recurrent net, time comes first.
    is_guessed_batch: bool = False

    def size(self, symbol_sizes: dict[str, int]) -> int:
        """Return the size that this axis's symbol was given, or else its fixed size."""
        if self.symbol:
            return symbol_sizes[self.symbol]
        return self.fixed_size or 0


def resolve(case: Case, inputs: list[Any]) -> tuple[dict[str, list[int]], dict[str, Any]]:
    """Return the shape of each of a graph's inputs for this case, and the sizes that the case's fields came to."""
    axes_by_input = {value.name: _axes_of_input(value) for value in inputs}
    axes = [axis for input_axes in axes_by_input.values() for axis in input_axes]
    symbol_sizes = _sizes_from_dim_option(case, axes)
    axes = _settle_batch_guesses(case, axes)
    for role in _ROLE_PATTERNS:
        for symbol, size in _sizes_for_role(case, role, axes, symbol_sizes).items():
            symbol_sizes.setdefault(symbol, size)
    for axis in axes:
        if axis.symbol and axis.symbol not in symbol_sizes:
            total = _sum_of_symbols(axis.symbol, symbol_sizes)
            if total is not None:
                symbol_sizes[axis.symbol] = total

    unset = [symbol for symbol in _symbols(axes) if symbol not in symbol_sizes]
    if unset and not case.data:
        raise _unset_symbols_error(case, unset)
    symbol_sizes.update(dict.fromkeys(unset, 1))  # These are placeholders, as real inputs bring their own sizes.

    facts: dict[str, Any] = {}
    for role in _ROLE_PATTERNS:
        role_axes = _axes_in_role(role, axes)
        role_sizes = {axis.size(symbol_sizes) for axis in role_axes}
        if len(role_sizes) == 1 and not any(axis.symbol in unset for axis in role_axes):
            facts[role] = role_sizes.pop()
    shapes = {name: [axis.size(symbol_sizes) for axis in input_axes] for name, input_axes in axes_by_input.items()}
    return shapes, facts


def _symbols(axes: list[_Axis]) -> list[str]:
    """Return the distinct symbols of these axes, sorted."""
    return sorted({axis.symbol for axis in axes if axis.symbol})


def _unset_symbols_error(case: Case, symbols: list[str]) -> UsageError:
    """Return the error that lists the `--dim` options which a graph still needs."""
    # A sum, such as `past + new`, follows from its terms.
    plain_symbols = [symbol for symbol in symbols if "+" not in symbol]
    options = " ".join(f"--dim {symbol}=N" for symbol in plain_symbols or symbols)
    return UsageError(f"{case.model} has symbolic dimensions without a size. Give {options}.")


def _settle_batch_guesses(case: Case, axes: list[_Axis]) -> list[_Axis]:
    """Return the axes, with the batch role taken from those where it was a guess that may be wrong.

    A guess stands only where it cannot inflate the throughput, or where `--batch` bears it out.
    """
    batch_axes = _axes_in_role("batch", axes)
    inputs_with_sure_batch = {axis.input_name for axis in batch_axes if not axis.is_guessed_batch}
    guesses = [axis for axis in axes if axis.is_guessed_batch]
    if inputs_with_sure_batch:
        return _without_role(axes, [axis for axis in guesses if axis.input_name in inputs_with_sure_batch])

    if case.batch is None:
        batch_sizes = [case.dim.get(axis.symbol, 1) if axis.symbol else axis.fixed_size for axis in batch_axes]
        if all(size == 1 for size in batch_sizes):
            return axes
        return _without_role(axes, [axis for axis in guesses if not axis.symbol or axis.symbol in case.dim])

    # If `--batch` has no free axis to set, it points out the first axis whose size is fixed at that value.
    has_free_axis = any(axis.symbol and axis.symbol not in case.dim for axis in batch_axes)
    matching = [axis for axis in axes if axis.fixed_size == case.batch and axis.role in (None, "batch")]
    if has_free_axis or not matching:
        return axes
    settled = []
    for axis in axes:
        if axis is matching[0]:
            settled.append(replace(axis, role="batch"))
        elif axis.is_guessed_batch:
            settled.append(replace(axis, role=None))
        else:
            settled.append(axis)
    return settled


def _without_role(axes: list[_Axis], chosen: list[_Axis]) -> list[_Axis]:
    """Return all the axes, with the role taken from the chosen ones."""
    return [replace(axis, role=None) if axis in chosen else axis for axis in axes]


def _axes_of_input(value: Any) -> list[_Axis]:
    """Return the axes of a graph's input, each with the role that its symbol or else its position suggests."""
    shape = declared_shape(value)
    usual_roles = _roles_by_position(value, shape)
    axes = []
    for index, size in enumerate(shape):
        role = usual_roles.get(index)
        is_guessed_batch = role == "batch" and len(usual_roles) == 1
        if isinstance(size, int):
            axes.append(_Axis(value.name, symbol=None, fixed_size=size, role=role, is_guessed_batch=is_guessed_batch))
            continue
        if size and not re.fullmatch(_GENERATED_SYMBOL, size.lower()):
            role = _role_of_symbol(size, index)
            is_guessed_batch = False
        symbol = size or f"{value.name}:{index}"
        axes.append(_Axis(value.name, symbol=symbol, fixed_size=None, role=role, is_guessed_batch=is_guessed_batch))
    return axes


def _role_of_symbol(symbol: str, axis_index: int) -> str | None:
    """Return the case field that an axis's symbol stands for, such as `seq` for `sequence_length`, or None."""
    for role, pattern in _ROLE_PATTERNS.items():
        if re.fullmatch(pattern, symbol.lower()):
            # A single letter such as `N` may be any count, unless it comes first.
            is_ambiguous = role == "batch" and len(symbol) == 1 and axis_index > 0
            return None if is_ambiguous else role
    return None


def _roles_by_position(value: Any, shape: list[int | str | None]) -> dict[int, str]:
    """Return the usual role of an input's axes, by index, if the input looks like a batch, tokens or an image."""
    roles = {0: "batch"} if len(shape) > 1 else {}
    name = value.name.lower()
    is_integer = numpy_dtype(value.type.tensor_type.elem_type).kind in "iub"
    if len(shape) == 2 and is_integer and re.fullmatch(_PER_TOKEN_INPUT, name):
        roles[1] = "decoder_seq" if name.startswith("decoder") else "seq"
    elif len(shape) == 4 and shape[1] in _IMAGE_CHANNEL_COUNTS and not re.search("past|cache|mask", name):
        roles.update({2: "image_size", 3: "image_size"})
    elif len(shape) == 4 and shape[3] in _IMAGE_CHANNEL_COUNTS:
        roles.update({1: "image_size", 2: "image_size"})
    return roles


def _axes_in_role(role: str, axes: list[_Axis]) -> list[_Axis]:
    """Return the symbolic axes with this role, or the fixed ones if there are no others.

    Beside a symbolic one, a fixed axis may belong to a table, or be broadcast.
    """
    role_axes = [axis for axis in axes if axis.role == role]
    return [axis for axis in role_axes if axis.symbol] or role_axes


def _sizes_from_dim_option(case: Case, axes: list[_Axis]) -> dict[str, int]:
    """Return the sizes that `--dim` gives, after checking that each names a symbol and is a whole number."""
    symbols = _symbols(axes)
    for symbol, size in case.dim.items():
        if symbol not in symbols:
            remedy = suggestion(symbol, symbols) if symbols else "All its sizes are fixed."
            raise UsageError(f"{case.model} has no symbolic dimension {symbol}. {remedy}")
        if type(size) is not int or size < 0:
            raise UsageError(f"--dim {symbol}={size} is not a size. Give a whole number, 0 or more.")
    return dict(case.dim)


def _sizes_for_role(case: Case, role: str, axes: list[_Axis], symbol_sizes: dict[str, int]) -> dict[str, int]:
    """Return one size for all the symbols in a role: the case's, else one that a symbol has, else the default."""
    role_axes = _axes_in_role(role, axes)
    size = getattr(case, role)
    if size is not None:
        _check_option_fits(case, role, axes, symbol_sizes)
    else:
        defaults = {"batch": DEFAULT_BATCH, "seq": DEFAULT_SEQ, "decoder_seq": case.seq or DEFAULT_SEQ}
        sibling_sizes = (symbol_sizes[axis.symbol] for axis in role_axes if axis.symbol in symbol_sizes)
        size = next(sibling_sizes, defaults.get(role))
    if size is None:
        return {}
    return dict.fromkeys(_symbols(role_axes), size)


def _check_option_fits(case: Case, role: str, axes: list[_Axis], symbol_sizes: dict[str, int]) -> None:
    """Refuse a size option, such as `--batch`, that sets no axis, or that contradicts a fixed size or `--dim`."""
    size = getattr(case, role)
    option = f"{flag(role)} {size}"
    role_axes = _axes_in_role(role, axes)
    if not role_axes:
        symbols = _symbols(axes)
        remedy = f"Use --dim with one of: {', '.join(symbols)}." if symbols else "All its sizes are fixed."
        raise UsageError(f"{option} sets no dimension of {case.model}. {remedy}")
    for axis in role_axes:
        if axis.symbol is None and axis.fixed_size != size:
            raise UsageError(
                f"{option} contradicts {case.model}, which fixes that size of {axis.input_name} "
                f"at {axis.fixed_size}. Leave it out, or export the model with a dynamic axis."
            )
        if axis.symbol and symbol_sizes.get(axis.symbol, size) != size:
            raise UsageError(f"{option} contradicts --dim {axis.symbol}={symbol_sizes[axis.symbol]}. Give only one.")


def _sum_of_symbols(symbol: str, symbol_sizes: dict[str, int]) -> int | None:
    """Return the size of a symbol that is a sum of numbers and sized symbols, or None for any other.

    For example, a decoder's mask is as long as `past_sequence_length + sequence_length`.
    """
    if symbol == "total_sequence_length":
        symbol = "past_sequence_length + sequence_length"
    terms = [term.strip() for term in symbol.split("+")]
    if len(terms) > 1 and all(term.isdecimal() or term in symbol_sizes for term in terms):
        return sum(int(term) if term.isdecimal() else symbol_sizes[term] for term in terms)
    return None
