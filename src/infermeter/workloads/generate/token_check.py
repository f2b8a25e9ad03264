"""Whether two sides generate the same greedy tokens; and if not, where they part and by what margin."""

from __future__ import annotations

from dataclasses import replace

from infermeter.core.analysis.outputs import Allowed, unproven
from infermeter.core.exchange.tensors import read_tensors
from infermeter.core.spec.record import OutputCheck, Outputs
from infermeter.core.spec.trace import Trace
from infermeter.core.text.digits import count_of, number


def check_tokens(baseline: Trace, candidate: Trace, limits: Allowed) -> tuple[Outputs, OutputCheck]:
    """Rounding can swap two tokens whose logits nearly tie, and from there the texts rightly differ."""
    import numpy

    files = [side.outputs.get("late") for side in (baseline, candidate)]
    if not all(file and file.exists() for file in files):
        return "unchecked", OutputCheck("they could not be saved")
    ours, theirs = (
        {name.split()[-1]: each.numpy() for name, each in read_tensors(str(file)).items()} for file in files
    )
    if any(ours[name].shape != theirs[name].shape for name in ours):
        return "differ", OutputCheck("the sides have vocabularies of different sizes")
    if not numpy.isfinite(ours["scores"][:, :, 0]).all():
        return "unchecked", OutputCheck("the baseline's own logits are NaN or infinite. Check its weights and dtype")
    is_broken = numpy.isfinite(ours["logits"]) & ~numpy.isfinite(theirs["logits"])
    if is_broken.any() or not numpy.isfinite(theirs["scores"][:, :, 0]).all():
        return "differ", OutputCheck("some logits are NaN or infinite", is_fault=True)
    allowed = limits.error("float32")

    same = ours["tokens"][:, :, 0] == theirs["tokens"][:, :, 0]  # step by row
    # Logits can be compared for as long as both sides have read the same tokens.
    comparable = numpy.cumsum(~same, 0) - ~same == 0
    pairs = [(ours["logits"], theirs["logits"]), (ours["scores"][comparable], theirs["scores"][comparable])]
    finite = [(a.astype("float64"), b, numpy.isfinite(a) & numpy.isfinite(b)) for a, b in pairs]
    error = max(float(numpy.linalg.norm(a[ok] - b[ok]) / (numpy.linalg.norm(a[ok]) or 1.0)) for a, b, ok in finite)
    wrong = (
        f"the logits have a relative error of {error:.1e}, and the tolerance is {allowed:g}" if error > allowed else ""
    )
    if limits.is_quantized and not wrong:
        parted = None if same.all() else int(numpy.nonzero(~same)[0][0])
        told = "the same greedy tokens" if parted is None else f"greedy tokens part at token {parted + 1}"
        return unproven(OutputCheck(f"{told}; the logits' relative error is {error:.1e}", error, parted_at=parted))
    checked_on = f"{comparable.sum()} greedy tokens of {count_of(same.shape[1], 'prompt')}"
    if same.all():
        told = f"all {same.size} greedy tokens are the same"
        if wrong:
            return "differ", OutputCheck(f"{told}, but {wrong}", error, tolerance=allowed)
        message = f"{told}; the logits' relative error is {error:.1e}"
        return "match", OutputCheck(message, error, tolerance=allowed, checked_on=checked_on)

    partings = []
    for step, row in zip(*numpy.nonzero(comparable & ~same)):
        scores, rank = (
            ours["scores"][step, row],
            numpy.flatnonzero(ours["tokens"][step, row] == theirs["tokens"][step, row, 0]),
        )
        margin = float(scores[0] - scores[rank[0] if len(rank) else -1])
        # Each of the two logits may be off by the tolerance.
        is_tie = len(rank) > 0 and margin <= 2 * allowed * float(abs(scores).max())
        partings.append((is_tie, int(step), int(row), margin, "" if len(rank) else "over "))
    is_tie, step, row, margin, over = min(partings)
    told = (
        f"greedy tokens part at token {step + 1} of sequence {row + 1}, by a logit margin of {over}{number(margin, 2)}"
    )
    message = f"{told}; {wrong}" if wrong else f"{told}, which is {'a near tie' if is_tie else 'no near tie'}"
    check = OutputCheck(message, error, tolerance=allowed, parted_at=step, logit_margin=margin)
    return ("match", replace(check, checked_on=checked_on)) if is_tie and not wrong else ("differ", check)
