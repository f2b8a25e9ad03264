"""`--explain`: says why a side takes as long as it does, from its profile and the baseline's."""

from __future__ import annotations

from dataclasses import replace

from infermeter.core.analysis.cause_rules import missing_instructions, operator_causes, process_causes, remaining_causes
from infermeter.core.analysis.gpu_causes import describe_gpu_use, gpu_causes
from infermeter.core.analysis.profiled_side import KIND_LABELS, LAUNCHES, ProfiledSide, split_time
from infermeter.core.spec.gpu_use import SYNCHRONISATION, TRANSFERS
from infermeter.core.spec.messages import Profiled
from infermeter.core.spec.record import Cause, Explanation, Record
from infermeter.core.text.digits import quantity
from infermeter.core.text.secrets import redact_text

_MAX_CAUSES = 3
#: A cause or a gain that is a smaller share of a call than this is not reported.
_MIN_SHARE = 0.05
#: A wait for the GPU is counted and not estimated, so it is reported from a smaller share.
_MIN_SHARE_BY_CODE = {SYNCHRONISATION: 0.01}
_MAX_TENSORS_LISTED = 2
#: The words for the kinds of time in which a side may gain, where those are not the kind's own name.
_GAIN_LABELS = {**KIND_LABELS, LAUNCHES: "launching kernels", TRANSFERS: "copies to and from the GPU"}


def with_explanations(record: Record, profiles: dict[int, Profiled | str], secrets: list[str]) -> Record:
    """Return the record with an explanation on each profiled side. The first such side is the others' baseline.

    `profiles` holds, by side, its profile or the reason why it has none.
    """
    ratios = {
        comparison.candidate: comparison.ratio
        for comparison in record.comparisons
        if comparison.metric == "mean_latency"
    }
    baseline: ProfiledSide | None = None
    results = []
    for result in record.results:
        profile = None if result.parent or result.side is None else profiles.get(result.side)
        if isinstance(profile, Profiled):
            call_seconds = result.metrics["mean_latency"].value or profile.seconds
            if baseline and result.id in ratios:
                call_seconds = baseline.seconds * ratios[result.id]
            side = split_time(result, profile, call_seconds)
            result = replace(result, explanation=_explain(side, baseline))
            if baseline is None:
                baseline = side
        elif profile:
            summary = f"It could not be profiled: {redact_text(profile, secrets)}"
            result = replace(result, explanation=Explanation(summary=summary))
        results.append(result)
    return replace(record, results=results)


def _explain(side: ProfiledSide, baseline: ProfiledSide | None) -> Explanation:
    """Return the largest causes of a side's time, with a summary and the place where its memory peaks."""
    ranked = sorted(_significant_causes(side, baseline), key=lambda cause: -cause.share)
    causes = [replace(cause, share=round(min(1.0, cause.share), 3)) for cause in ranked[:_MAX_CAUSES]]
    summary = _describe_gain(side, baseline) or side.profile.limits or None
    if not summary and not causes:
        summary = "No cause stands out."
    return Explanation(causes, summary, _describe_memory_peak(side.profile), describe_gpu_use(side))


def _significant_causes(side: ProfiledSide, baseline: ProfiledSide | None) -> list[Cause]:
    """Return every cause that takes enough of the side's call to be reported, the named ones first."""
    has_operator_times = side.seconds_by_operator and (not baseline or baseline.seconds_by_operator)
    # Graph breaks and recompilations already explain why the operators are separate.
    is_partly_uncompiled = side.profile.graph_breaks or side.profile.recompilations
    named = list(process_causes(side))
    if instructions := missing_instructions(side, baseline):
        named.append(instructions)
    if has_operator_times and not is_partly_uncompiled:
        named.extend(operator_causes(side, baseline))
    # Quantising and lost fusions already count the launches that they add.
    counts_launches = any(cause.code in ("quantising", "lost_fusions") and cause.share >= _MIN_SHARE for cause in named)
    named.extend(cause for cause in gpu_causes(side, baseline) if not (counts_launches and cause.code == LAUNCHES))
    named = [cause for cause in named if cause.share >= _MIN_SHARE_BY_CODE.get(cause.code, _MIN_SHARE)]
    if not has_operator_times:
        return named
    general = remaining_causes(side, baseline, sum(cause.share for cause in named))
    return named + [cause for cause in general if cause.share >= _MIN_SHARE]


def _describe_gain(side: ProfiledSide, baseline: ProfiledSide | None) -> str | None:
    """Return a sentence on the kind of operator in which a faster side gains most, or None if it is not faster."""
    if not baseline or side.seconds > baseline.seconds * (1 - _MIN_SHARE):
        return None
    if not (side.seconds_by_operator and baseline.seconds_by_operator):
        return None
    kind = max(baseline.seconds_by_kind, key=lambda kind: baseline.seconds_in(kind) - side.seconds_in(kind))
    before = quantity(baseline.seconds_in(kind), "s", 2)
    after = quantity(side.seconds_in(kind), "s", 2)
    return f"It gains most in {_GAIN_LABELS.get(kind, kind)}: {before} -> {after}."


def _describe_memory_peak(profile: Profiled) -> str | None:
    """Return a sentence on the layer where memory peaks and the largest tensors there, if the profile has any."""
    tensors = profile.alive
    if not tensors:
        return None
    total_bytes = sum(size for size, _, _ in tensors)
    largest = ", ".join(
        f"{shape} from {layer or 'the model itself'} ({quantity(size, 'B')})"
        for size, shape, layer in sorted(tensors, reverse=True)[:_MAX_TENSORS_LISTED]
    )
    noun = "tensors" if len(tensors) > 1 else "tensor"
    return (
        f"Memory peaks in {profile.peak_layer or 'the model itself'}, with {quantity(total_bytes, 'B')} alive "
        f"beside the weights, in {len(tensors)} {noun}. The largest: {largest}."
    )
