"""How a candidate's answer to one input compares with the baseline's, and with the label."""

from __future__ import annotations

import re
from typing import Any

import numpy

from infermeter.core.spec.quality import OWN, RESHAPED
from infermeter.data.encoding import shown
from infermeter.data.scoring.answers import Reply
from infermeter.data.scoring.choices import Measures, agreement, choices
from infermeter.errors import Unsupported

#: The relative error of an output that is NaN.
_BROKEN = 10.0
# The mildest mask in use is -10,000.
_LEAST_MASK, _MASK_GAP = 8192, 100
NEIGHBOURS, GALLERY, _LEAST_GALLERY = 5, 100, 20
# Chinese and Japanese are written without spaces, and are scored by character.
_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\s\u3040-\u30ff\u3400-\u9fff]+")


def measures_of(base: Reply, other: Reply) -> dict[str, list[float]]:
    """Each measure's sum for the baseline, its sum for the candidate, and what they are sums over."""
    if base.kind != other.kind:
        raise Unsupported(f"the baseline gives {base.kind}, and the candidate {other.kind}. Give both one --task")
    scorers = {"language model": _language, "embeddings": _cosine, "transcripts": _transcripts, "spans": _span}
    found = dict(scorers.get(base.kind, choices)(base, other))
    if base.kind == "numbers":
        found.update(_relative_error(base, other))
    if base.own_score is not None and other.own_score is not None:
        found[OWN] = [base.own_score, other.own_score, 1]
    return {name: list(map(float, sums)) for name, sums in found.items() if sums[2]}


def _span(base: Reply, other: Reply) -> Measures:
    yield "agreement", [1, (base.choices == other.choices).all(), 1]


def _error(ours: Any, theirs: Any) -> float:
    """Of two arrays. Whole numbers are right or wrong."""
    if ours.dtype.kind not in "fc" and theirs.dtype.kind not in "fc":
        return float((ours.ravel() != theirs.ravel()).sum() / max(1, ours.size))
    ours, theirs = (each.ravel().astype(numpy.result_type(each, "float64")) for each in (ours, theirs))
    finite = numpy.isfinite(ours) & numpy.isfinite(theirs)
    if not numpy.array_equal(ours[~finite], theirs[~finite], equal_nan=True):
        return _BROKEN
    # One mask, such as -1e9 among logits, would outweigh any error in the rest.
    masks = finite & (ours.real <= -_LEAST_MASK)
    if masks.any() and abs(ours[finite & ~masks]).max(initial=0) * _MASK_GAP > abs(ours[masks]).min():
        masks[:] = False
    with numpy.errstate(all="ignore"):
        norms = (map(numpy.linalg.norm, (ours[at] - theirs[at], ours[at])) for at in (masks, finite & ~masks))
        return max(float(numpy.fmin(miss / (size or 1.0), _BROKEN)) for miss, size in norms)


def _has_floats(reply: Reply) -> bool:
    return any(each.dtype.kind in "fc" for each in reply.arrays) or any(isinstance(v, float) for v in reply.values)


def _relative_error(base: Reply, other: Reply) -> Measures:
    """Of the worst part of an output. One of another shape is all wrong."""
    if not _has_floats(base) and not _has_floats(other):
        return
    shapes = [[each.squeeze().shape for each in side.arrays] for side in (base, other)]
    # An export returns no plain values.
    if shapes[0] != shapes[1] or (base.values and other.values and len(base.values) != len(other.values)):
        yield "relative_error", [0, 1, 1]
        yield RESHAPED, [0, 1, 1]
        return
    errors, numbers = list(map(_error, base.arrays, other.arrays)), []
    for pair in zip(base.values, other.values):
        if all(isinstance(each, (int, float)) for each in pair) and any(isinstance(each, float) for each in pair):
            numbers.append(pair)
        else:
            errors.append(float(pair[0] != pair[1]))
    errors += [_error(*numpy.array(numbers, "float64").T)] if numbers else []
    yield "relative_error", [0, max(errors), 1]


def _unit(vectors: Any) -> Any:
    with numpy.errstate(all="ignore"):
        wide = vectors.astype("float64")
        return numpy.nan_to_num(wide / numpy.linalg.norm(wide, axis=-1, keepdims=True), posinf=0, neginf=0)


def _cosine(base: Reply, other: Reply) -> Measures:
    if base.vector.shape == other.vector.shape:
        is_same = (base.vector == other.vector).all()
        yield "cosine", [1, 1 if is_same else min(1.0, _unit(base.vector) @ _unit(other.vector)), 1]


def neighbours_kept(ours: list[Any], theirs: list[Any]) -> list[float]:
    """For each of these inputs, the share of its nearest neighbours among them that both sides find."""
    if len(ours) < _LEAST_GALLERY:
        return []
    nearest = []
    for vectors in map(_unit, map(numpy.stack, (ours, theirs))):
        likeness = vectors @ vectors.T
        numpy.fill_diagonal(likeness, -2)
        nearest.append(numpy.argsort(-likeness, 1, kind="stable")[:, :NEIGHBOURS].tolist())
    return [len(set(a) & set(b)) / NEIGHBOURS for a, b in zip(*nearest)]


def _language(base: Reply, other: Reply) -> Measures:
    count = min(len(base.logs), len(other.logs))
    assert base.tokens is not None and other.tokens is not None
    is_alike = base.first == other.first and base.tokens[: base.first + count] == other.tokens[: base.first + count]
    if is_alike and base.logs.shape[1] == other.logs.shape[1]:
        gaps = (numpy.einsum("v,v", numpy.exp(ours), ours - theirs) for ours, theirs in zip(base.logs, other.logs))
        yield "kl_divergence", [0, sum(max(0.0, float(gap)) for gap in gaps), count]
        yield agreement(base.choices[:count], other.choices[:count])
    if base.surprises is None or other.surprises is None:
        return
    if is_alike:
        count = min(len(base.surprises), len(other.surprises))
        yield "perplexity", [base.surprises[:count].sum(), other.surprises[:count].sum(), count]
    elif base.ends and other.ends and len(shared := sorted(set(base.ends) & set(other.ends))) > 1:
        # Other tokenizers: each side's surprise at the same characters, for each of the baseline's tokens.
        inside = [(shared[0] < (ends := numpy.array(each.ends)[1:])) & (ends <= shared[-1]) for each in (base, other)]
        yield "perplexity", [base.surprises[inside[0]].sum(), other.surprises[inside[1]].sum(), inside[0].sum()]


def words_of(text: str) -> list[str]:
    """Without case and punctuation."""
    import unicodedata

    text = text.casefold().replace("\u2019", "'")
    kept = "".join(" " if unicodedata.category(each)[0] == "P" and each != "'" else each for each in text)
    return [word for each in _WORD.findall(kept) if (word := each.strip("'"))]


def word_errors(said: list[str], heard: list[str]) -> int:
    """The fewest substitutions, deletions and insertions."""
    above = list(range(len(heard) + 1))
    for number, word in enumerate(said, 1):
        row = [number]
        for at, other in enumerate(heard):
            row.append(min(above[at] + (word != other), above[at + 1] + 1, row[at] + 1))
        above = row
    return above[-1]


def _transcripts(base: Reply, other: Reply) -> Measures:
    ours, theirs = words_of(base.text or ""), words_of(other.text or "")
    yield "agreement", [1, ours == theirs, 1]
    yield "word_changes", [0, word_errors(ours, theirs), max(1, len(ours))]
    if base.label is not None:
        said = words_of(base.label)
        yield "word_error_rate", [word_errors(said, ours), word_errors(said, theirs), max(1, len(said))]


def answer_text(reply: Reply) -> str:
    if reply.text is not None:
        return shown(reply.text)
    is_one = reply.choices is not None and reply.choices.size == 1
    if not is_one and reply.kind != "spans" and not (reply.names and reply.kind == "token classes"):
        return ""
    picked = reply.choices.ravel().tolist()
    return shown(
        ["NaN" if each < 0 and reply.classes else reply.names[each] if reply.names else each for each in picked]
    )
