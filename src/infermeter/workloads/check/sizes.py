"""Finds the sizes of a problem, and the other values that each is tried at."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

from infermeter.core.spec.case import Case
from infermeter.workloads.check.messages import Outline

#: A constructor's smaller numbers are mostly kernel widths, strides and the like, which a kernel may well fix.
_MIN_CONSTRUCTOR_SIZE = 16
#: Sizes for a small input. They differ, so that mixed-up axes show, and are too many for a sum to be mere luck.
_SMALL_SIZES = (17, 19, 23, 29, 31)
#: The search for the smallest failing input tries these. Each lies just past a common width of a tile.
_SHRINKING_LADDER = (1, 3, 9, 33, 129, 513, 2049)
#: If the reference refuses an odd size, as it does for a number of channels in groups, these steps are tried.
_STEPS_FOR_GROUPS = (2, 4, 8, 16, 32, 64)
#: A size in `--input`, such as the 128 of `ids=1x128:int64`.
_AXIS = re.compile(r"(?:^|(?<=[x=+]))\d+(?=$|[x:+])")


@dataclass(frozen=True)
class Size:
    """One size of a problem: a constant or a parameter, an entry of one, or all of `--input`'s axes of one length."""

    #: It is empty for axes of `--input`.
    name: str
    value: int
    #: Its place in a list, such as `input_shape`.
    index: int | None = None
    #: Whether the model's constructor gets it.
    shapes_model: bool = False


#: Other values for some of a problem's sizes.
Resizing = Mapping[Size, int]


def sizes_of(case: Case, outline: Outline) -> list[Size]:
    """Return the numbers of a problem that may be its sizes."""
    sizes = [Size("", length) for length in dict.fromkeys(map(int, _AXIS.findall(case.input or "")))]
    lengths = [size.value for size in sizes]
    for name, value in outline.sizes.items():
        if value in lengths:  # it changes along with those axes
            continue
        shapes_model = name in outline.constructor_sizes
        if isinstance(value, list):
            sizes += [Size(name, entry, index, shapes_model) for index, entry in enumerate(value)]
        else:
            sizes.append(Size(name, value, None, shapes_model))
    return [size for size in sizes if size.value >= (_MIN_CONSTRUCTOR_SIZE if size.shapes_model else 1)]


def resized(case: Case, outline: Outline, resizing: Resizing) -> Case:
    """Return the case with the `--set` and the `--input` that give it these sizes."""
    params = dict(case.params)
    lengths = {}
    for size, value in resizing.items():
        if not size.name:
            lengths[size.value] = value
            params.update({name: value for name, own in outline.sizes.items() if own == size.value})
        elif size.index is None:
            params[size.name] = value
        else:
            entries = list(params.get(size.name, outline.sizes[size.name]))
            entries[size.index] = value
            params[size.name] = entries
    shapes = case.input and _AXIS.sub(lambda axis: str(lengths.get(int(axis[0]), axis[0])), case.input)
    return replace(case, params=params, input=shapes)


def resizings_to_try(sizes: list[Size], multiple: int) -> list[list[Resizing]]:
    """Return the other sizes to try. Of each inner list, the first that the reference accepts is used.

    Each size is changed alone, to one that is no multiple of a tile. Then all are made small, and all a little larger.
    """
    trials: list[list[Resizing]] = [[{size: value} for value in _nearby(size.value, multiple)] for size in sizes]
    small = {size: _rounded_up(_SMALL_SIZES[place % len(_SMALL_SIZES)], multiple) for place, size in enumerate(sizes)}
    small = {size: value for size, value in small.items() if value < size.value}
    larger = {size: _rounded_up((size.value + 2) | 1, multiple) for size in sizes}
    for resizing in (small, larger):
        of_inputs_only = {size: value for size, value in resizing.items() if not size.shapes_model}
        alternatives = [resizing] if of_inputs_only == resizing else [resizing, of_inputs_only]
        trials.append([alternative for alternative in alternatives if alternative])
    return [alternatives for alternatives in trials if alternatives]


def _nearby(value: int, multiple: int) -> list[int]:
    """Return sizes near this one that fit as few tiles as they can, the best first."""
    if multiple > 1:
        count = value // multiple
        return [multiple * _odd_neighbour(count)]
    return [_odd_neighbour(value), *(value - step for step in _STEPS_FOR_GROUPS if value - step > 1)]


def _odd_neighbour(value: int) -> int:
    """Return the nearest odd number below this one, or above it where that would be 1."""
    below = (value - 2) | 1
    return below if below > 1 else (value + 1) | 1 | 2


def _rounded_up(value: int, multiple: int) -> int:
    """Return the smallest multiple that is not below a value."""
    return -(-value // multiple) * multiple


def smaller_values(value: int, multiple: int) -> list[int]:
    """Return the values below this one that the search for a smaller failing input tries, the smallest first."""
    ladder = dict.fromkeys(_rounded_up(step, multiple) for step in _SHRINKING_LADDER)
    return [step for step in ladder if step < value]
