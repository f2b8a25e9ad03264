"""Whether two saved outputs agree."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import repeat, takewhile
from pathlib import Path
from typing import Any

from infermeter.core.exchange.tensors import EXACT, LAYOUT, UNREAD, WHOLE, read_index
from infermeter.core.spec.record import OutputCheck, Outputs

# Relative error allowed, by the coarsest arithmetic on either side. `float` is Python's own, which
# often holds a float32 result.
TOLERANCES = {
    "float64": 1e-7,
    "complex128": 1e-7,
    "float": 1e-5,
    "float32": 5e-4,
    "complex64": 5e-4,
    "tf32": 1e-2,
    "float16": 1e-2,
    "bfloat16": 6e-2,
}
#: The arithmetic of a quantised side. Its error on one input decides nothing, short of this one: zeros have 1.
QUANTIZED, BROKEN = "int8", 0.9
# A few logits may well lie near zero on a made-up input, and any error is then a large one.
_LEAST_TO_BE_BROKEN = 8
# One wrong element hardly moves a norm, so each is held to this many times the tolerance too.
_ELEMENT_SLACK = 10
_CHUNK_ELEMENTS = 1 << 18
# The mildest mask in use is -10,000.
_LEAST_MASK, _MASK_GAP = 8192, 100
# So few of Python's numbers are a record, such as (count, loss), and a large one says nothing of the others' rounding.
_LONGEST_RECORD = 16
DATA_ADVICE = ", but synthetic inputs cannot show that a quantised model is right. Give real ones with --data"
_OTHER_VALUES = "values that must be equal are not"
_OTHER_LAYOUT = "the candidate's output has other keys, lengths or nesting"
_POSITIONAL = re.compile(r"output[ \d.]*")

_Entry = tuple[str, tuple[int, ...], int, int]


@dataclass(frozen=True)
class _Difference:
    """`cause` is empty where the outputs agree."""

    cause: str = ""
    relative: float | None = None
    absolute: float | None = None
    tolerance: float | None = None


@dataclass(frozen=True)
class Allowed:
    """By how much two sides' outputs may differ."""

    #: The dtypes that the sides compute in, and the user's own limit.
    arithmetic: frozenset[str] = frozenset()
    tolerance: float | None = None
    #: Whether a side is an export, which returns arrays alone.
    is_exported: bool = False
    #: Whether one side may give further arrays after the other's, as two forms of a model do.
    in_common: bool = False
    #: Whether the sides run on different runtimes, which may name the same arrays in other ways.
    may_rename: bool = False
    #: For each output of a few numbers, the largest norm that it had on any input. On one it may well lie near zero.
    usual_norms: Mapping[str, float] = field(default_factory=dict)

    @property
    def is_quantized(self) -> bool:
        return QUANTIZED in self.arithmetic

    @property
    def only_if_broken(self) -> bool:
        return self.is_quantized and not self.tolerance

    def error(self, *dtypes: str) -> float:
        usual = max((TOLERANCES.get(name, 0.0) for name in (*self.arithmetic, *dtypes)), default=0.0)
        return self.tolerance or (BROKEN if self.is_quantized else usual)


def unproven(check: OutputCheck) -> tuple[Outputs, OutputCheck]:
    """Of a quantised side that is not plainly broken."""
    return "unchecked", replace(check, message=f"{check.message}{DATA_ADVICE}", tolerance=None)


def compare_outputs(baseline: Path, candidate: Path, allowed: Allowed) -> tuple[Outputs, OutputCheck]:
    """Compare the outputs that two calls saved."""
    if not baseline.exists() or not candidate.exists():
        return "unchecked", OutputCheck("they could not be saved")
    index = read_index(baseline)
    if not index:
        return "unchecked", OutputCheck("the baseline returns nothing that can be compared", nothing_to_check=True)
    doubt = _why_unproven(baseline, index)
    if index.keys() == {UNREAD}:
        return "unchecked", OutputCheck(doubt)
    difference = _compare(baseline, candidate, allowed)
    if difference.cause == _OTHER_VALUES and allowed.only_if_broken:
        return unproven(OutputCheck("their texts differ"))
    if difference.cause:
        return "differ", OutputCheck(difference.cause, difference.relative, difference.absolute, difference.tolerance)
    message = f"relative error {difference.relative:.1e}" if difference.relative else "identical"
    errors = difference.relative or 0.0, difference.absolute or 0.0
    check = OutputCheck(message, *errors, difference.tolerance, doubt=doubt or None)
    return unproven(check) if allowed.is_quantized else ("match", check)


def _why_unproven(path: Path, index: dict[str, _Entry]) -> str:
    """Return why agreeing with this output shows little, if that is so."""
    if UNREAD in index:
        types = b"".join(_chunks(path, index[UNREAD])).decode().replace("\n", " and a ")
        return f"the baseline returns a {types}, which cannot be compared. Return arrays, numbers or text"
    for name, entry in index.items():
        if entry[0] in TOLERANCES and _size(entry) and _is_mostly_not_finite(path, entry):
            return f"the baseline's own {name} is mostly NaN or infinite. Check its inputs and weights"
    return ""


def _is_mostly_not_finite(path: Path, entry: _Entry) -> bool:
    """Many infinities beside some numbers are a mask."""
    import numpy

    counts = [(numpy.isnan(chunk).sum(), numpy.isfinite(chunk).sum()) for chunk in _arrays(path, entry, widen=False)]
    not_numbers, finite = map(sum, zip(*counts))
    return bool(not finite or 2 * not_numbers > _size(entry))


def float_dtypes(path: Path) -> list[str]:
    """Return the floating types of a saved output."""
    return [entry[0] for entry in read_index(path).values() if entry[0] in TOLERANCES]


def norms_of_small_outputs(paths: Iterable[Path]) -> dict[str, float]:
    """Return the largest norm that each output of a few numbers has in these files."""
    import numpy

    norms: dict[str, float] = {}
    for path in filter(Path.exists, paths):
        for name, entry in read_index(path).items():
            if entry[0] in TOLERANCES and 0 < _size(entry) < _LEAST_TO_BE_BROKEN:
                sizes = numpy.abs(next(_arrays(path, entry)))
                norm = float(numpy.linalg.norm(sizes[sizes < _LEAST_MASK]))
                norms[name] = max(norms.get(name, 0.0), norm)
    return norms


def _arrays_alone(index: dict[str, _Entry]) -> dict[str, _Entry]:
    return dict(takewhile(lambda each: each[0] != LAYOUT, index.items()))


def _compare(first: Path, second: Path, allowed: Allowed) -> _Difference:
    ours, theirs = read_index(first), read_index(second)
    ours.pop(UNREAD, None)
    theirs.pop(UNREAD, None)
    arrays = _arrays_alone(ours), _arrays_alone(theirs)
    if allowed.is_exported and (LAYOUT in ours) != (LAYOUT in theirs) and len(arrays[0]) == len(arrays[1]):
        ours, theirs = arrays
    if allowed.in_common and all(arrays):
        count = min(map(len, arrays))
        names = [name for name in arrays[0] if name in arrays[1]]
        ours, theirs = ({n: each[n] for n in (names if len(names) == count else list(each)[:count])} for each in arrays)
    wholes = [{name: side.pop(name) for name in list(side) if name.endswith(WHOLE)} for side in (ours, theirs)]
    layout, other = ours.pop(LAYOUT, None), theirs.pop(LAYOUT, None)
    if layout and other and list(_chunks(first, layout)) != list(_chunks(second, other)):
        return _Difference(_OTHER_LAYOUT)
    if len(ours) != len(theirs):
        return _Difference(f"the baseline gives {len(ours)} output(s), and the candidate {len(theirs)}")
    if not (allowed.may_rename or allowed.is_exported or allowed.in_common) and _has_moved(ours, theirs):
        return _Difference(_OTHER_LAYOUT)
    # An export may lose the names, and keeps the order.
    renamed = (name for name in theirs if name not in ours)
    is_positional = all(_POSITIONAL.fullmatch(name) for name in ours.keys() & theirs.keys())
    if is_positional and ours.keys() != theirs.keys():
        partners = list(theirs)
    else:
        partners = [name if name in theirs else next(renamed) for name in ours]
    worst = _Difference()
    for (name, entry), own_name in zip(ours.items(), partners):
        partner = theirs[own_name]
        if entry[1] != partner[1] and not _size(entry) == _size(partner) == 1:
            shapes = f"{name} has shape {list(partner[1])}, not {list(entry[1])}"
            return _Difference(_OTHER_VALUES if name == EXACT else shapes)
        if all(a == b for a, b in zip(_chunks(first, entry), _chunks(second, partner))) and entry[0] == partner[0]:
            continue
        if name == EXACT:
            return _Difference(_OTHER_VALUES)
        tolerance, usual_norm = allowed.error(entry[0], partner[0]), allowed.usual_norms.get(name, 0.0)
        found = _measure(
            name, (first, entry), (second, partner), tolerance, 0.0 if allowed.is_quantized else usual_norm
        )
        sides = (first, entry, wholes[0].get(name + WHOLE)), (second, partner, wholes[1].get(own_name + WHOLE))
        if allowed.only_if_broken and found.relative is not None:
            found = _unless_broken(name, found, entry)
        elif found.relative is not None and _integers_differ(*sides):
            found = replace(found, cause=f"{name} has other integers, which must be equal", tolerance=0.0)
        if found.cause:
            return found
        worst = max(worst, found, key=lambda each: each.relative or 0.0)
    return worst


def _has_moved(ours: Mapping[str, _Entry], theirs: Mapping[str, _Entry]) -> bool:
    """Return whether an array has another key or index. A list in place of a mapping or an array is no such change."""

    def form(name: str) -> tuple[bool, ...]:
        return tuple(step.isdigit() for step in re.split(r"[ .]", name))

    ours_alone = {form(name) for name in ours if name not in theirs}
    return any(form(name) in ours_alone for name in theirs if name not in ours and "*" not in name)


def _unless_broken(name: str, found: _Difference, entry: _Entry) -> _Difference:
    """A quantised side may well pick another class, so integers prove nothing."""
    error = found.relative or 0.0
    is_broken = entry[0] in TOLERANCES and error > BROKEN and (_size(entry) >= _LEAST_TO_BE_BROKEN or error == 1)
    cause = f"{name} has a relative error of {error:.2g}, which is more than quantising explains"
    return replace(found, cause=cause if is_broken else "")


def _integers_differ(*sides: tuple[Path, _Entry, _Entry | None]) -> bool:
    """Where both sides have one. Each side is a file, an entry, and the entry that marks its integers."""
    if any(entry[0] in TOLERANCES and not marks for _, entry, marks in sides):
        return False
    values = [_arrays(path, entry, widen=False) for path, entry, _ in sides]
    masks = [_arrays(path, marks, widen=False) if marks else repeat(True) for path, _, marks in sides]
    return any(((ours != theirs) & one & other).any() for ours, theirs, one, other in zip(*values, *masks))


def _size(entry: _Entry) -> int:
    return math.prod(entry[1])


def _chunks(path: Path, entry: _Entry) -> Iterator[bytes]:
    """Piece by piece, as logits can be larger than the controller should ever be."""
    _, _, offset, size = entry
    step = _CHUNK_ELEMENTS * (size // max(1, _size(entry)))
    with open(path, "rb") as file:
        file.seek(offset)
        for start in range(0, size, max(1, step)):
            yield file.read(min(step, size - start))


def _arrays(path: Path, entry: _Entry, widen: bool = True) -> Iterator[Any]:
    import numpy

    for chunk in _chunks(path, entry):
        if entry[0] == "bfloat16":  # the upper half of a float32
            values = (numpy.frombuffer(chunk, numpy.uint16).astype(numpy.uint32) << 16).view(numpy.float32)
        else:
            values = numpy.frombuffer(chunk, entry[0])
        yield values.astype(numpy.result_type(values, numpy.float64)) if widen else values


def _mask_level(path: Path, entry: _Entry) -> float:
    """The size from which elements are masks, such as -1e9: negative, alike, and far larger than all the others."""
    import numpy

    def largest(level: float, positive: bool = False) -> float:
        sizes = (each.real if positive else numpy.abs(each) for each in _arrays(path, entry))
        return max((float(size[size < level].max(initial=-1.0)) for size in sizes), default=-1.0)

    level, top = math.inf, largest(math.inf)
    while top >= _LEAST_MASK and "complex" not in entry[0]:
        below = largest(top / 2)
        if not 0 <= below <= top / _MASK_GAP or largest(math.inf, positive=True) > below:
            break
        level, top = top / 2, below
    return level


def _measure(
    name: str, ours: tuple[Path, _Entry], theirs: tuple[Path, _Entry], tolerance: float, least_norm: float
) -> _Difference:
    import numpy

    def finite_pairs(masks: bool = False) -> Iterator[tuple[Any, Any]]:
        for expected, got in zip(_arrays(*ours), _arrays(*theirs)):
            finite = numpy.isfinite(expected) & numpy.isfinite(got)
            if not numpy.array_equal(expected[~finite], got[~finite], equal_nan=True):
                raise FloatingPointError
            size = numpy.abs(expected)
            wanted = finite & ((size >= level) == masks)
            yield size[wanted], numpy.abs(got[wanted] - expected[wanted])

    try:
        with numpy.errstate(all="ignore"):
            level = _mask_level(*ours)  # one mask would outweigh any error in the rest
            sums = [((size**2).sum(), (miss**2).sum(), miss.max(initial=0.0)) for size, miss in finite_pairs()]
            norm, error = (math.sqrt(sum(each[column] for each in sums)) for column in (0, 1))
            norm = max(norm, least_norm)
            typical = norm / math.sqrt(_size(ours[1]) or 1)
            if "float" in (ours[1][0], theirs[1][0]):
                is_record = _size(ours[1]) <= _LONGEST_RECORD
                middle = 0.0 if is_record else numpy.nanmedian(numpy.abs(next(_arrays(*ours))))
                typical = min(typical, max(1.0, float(middle)))
            stray = any((miss > _ELEMENT_SLACK * tolerance * (size + typical)).any() for size, miss in finite_pairs())
            masks = finite_pairs(masks=True) if level < math.inf else ()
            misses = [((miss / size).max(initial=0.0), miss.max(initial=0.0)) for size, miss in masks]
    except FloatingPointError:
        return _Difference(f"{name} has NaN or infinity in other places", tolerance=tolerance)
    except TypeError:
        return _Difference(f"{name} is not the same, and errors in {theirs[1][0]} cannot be measured")
    absolute = float(max((each[-1] for each in (*sums, *misses)), default=0.0))
    relative = float(max([error / norm if norm else error, *(each[0] for each in misses)]))
    if not math.isfinite(relative + absolute):
        return _Difference(f"{name} differs by more than a float holds", tolerance=tolerance)
    cause = ""
    if relative > tolerance:
        cause = f"{name} has a relative error of {relative:.1e}, and the tolerance is {tolerance:g}"
    elif stray and norm:
        cause = f"some elements of {name} are off by up to {absolute:.2g}"
    return _Difference(cause, relative, absolute, tolerance)
