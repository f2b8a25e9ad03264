"""Why a side takes as long as it does, from its profile and the baseline's."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from infermeter.core.spec.messages import Profiled
from infermeter.core.spec.record import Cause, Explanation, Record, Result
from infermeter.core.text.digits import quantity, rough_percent
from infermeter.core.text.secrets import redact_text

_MOST_CAUSES, _LEAST_SHARE = 3, 0.05
#: An operator's kind, by the first pattern that its name has.
_KINDS = {
    "products": r"mm($|_)|mat_?mul|gemm|linear$|^linear|conv(?!ert)|fullyconnected|attention|encoder_layer"
    r"|lstm|gru|rnn|einsum",
    "quantising": r"quantiz",
    "casts": r"^cast|^convert|_to_copy",
    "copies": r"^copy|clone|contiguous|^cat$|concat|^transpose$|memcpy|reorder|^stack|^repeat|^tile",
}
_LABELS = {"products": "products and convolutions", "other": "other operators", "outside": "code outside operators"}
_FUSED = re.compile(r"fused|biasgelu|skip.*norm|attention|encoder_layer|nchwc|compiled", re.IGNORECASE)
_HALF = ("bfloat16", "float16")
_INTEGER = ("dynamic-int8", "static-int8")
_FLAGS = {
    "bfloat16": ("avx512_bf16", "amx_bf16", "bf16"),
    "float16": ("avx512_fp16", "amx_fp16", "asimdhp"),
    "int8": ("avx512_vnni", "avx_vnni", "amx_int8", "asimddp"),
}


@dataclass(frozen=True)
class _Side:
    result: Result
    profile: Profiled
    #: By operator, and by kind: seconds in a call as it was timed, without the profiler.
    operators: Counter[str]
    kinds: Counter[str]
    seconds: float

    @property
    def case(self) -> dict[str, Any]:
        return self.result.case

    @property
    def is_quantized(self) -> bool:
        return (
            self.case.get("quantize", "none") != "none"
            or "quantized_share" in self.result.metrics
            or self.kinds["quantising"] > 0
        )

    @property
    def around(self) -> float:
        """All but the products."""
        return self.seconds - self.kinds["products"]

    @property
    def fused(self) -> int:
        return sum(count for name, count in self.profile.counts.items() if _FUSED.search(name))


def _kind(operator: str) -> str:
    return next((kind for kind, pattern in _KINDS.items() if re.search(pattern, operator.lower())), "other")


def _side(result: Result, profile: Profiled, seconds: float) -> _Side:
    scale = seconds / max(profile.seconds, sum(profile.operators.values()))
    operators: Any = Counter({name: spent * scale for name, spent in profile.operators.items()})
    kinds: Any = Counter()
    for name, spent in operators.items():
        kinds[_kind(name)] += spent
    kinds["outside"] = max(0.0, seconds - sum(operators.values()))
    return _Side(result, profile, operators, kinds, seconds)


def _largest(side: _Side, base: _Side | None, *kinds: str) -> str:
    added = {
        name: spent - (base.operators[name] if base else 0)
        for name, spent in side.operators.items()
        if _kind(name) in kinds
    }
    return ", ".join(sorted((name for name in added if added[name] > 0), key=lambda name: -added[name])[:3])


def _of_the_process(side: _Side) -> Iterator[Cause]:
    profile = side.profile
    threads, cores = side.case.get("threads") or 1, profile.cores
    remedy = (
        f"Try --threads {cores}." if threads > cores else "Stop other work on this machine, or try fewer --threads."
    )
    told = (
        f"{threads} threads share {cores} core{'s' * (cores > 1)}."
        if threads > cores
        else "its threads wait for a free core."
    )
    yield Cause("thread_contention", profile.contention, told, remedy)
    yield Cause(
        "autograd", profile.autograd, "autograd records each operation.", "Wrap the call in torch.inference_mode()."
    )
    uncompiled = profile.uncompiled
    if profile.recompilations:
        where = "; ".join(profile.recompilations[:2])
        told = f"torch.compile compiles again and again, or has given up: {where}."
        yield Cause("recompilations", uncompiled, told, "Keep that value fixed, or try --compile-option dynamic=true.")
    elif profile.graph_breaks:
        where = "; ".join(profile.graph_breaks[:2])
        told = f"it runs outside compiled code, after {len(profile.graph_breaks)} graph break(s): {where}."
        yield Cause(
            "graph_breaks",
            uncompiled,
            told,
            "Move those lines out of the model; --compile-option fullgraph=true finds each.",
        )
    yield Cause(
        "waiting", profile.idle, "it computes nothing, and waits.", "Look for a sleep, a lock, a file or the network."
    )


def _missing_instructions(side: _Side, base: _Side | None) -> Iterator[Cause]:
    if side.case.get("device", "cpu") != "cpu":
        return
    products, before = side.kinds["products"], base.kinds["products"] if base else 0.0
    half = next((each for each in (side.case.get("autocast"), side.case.get("dtype")) if each in _HALF), None)
    lacking = [
        kind for kind, flags in _FLAGS.items() if side.profile.flags and not set(flags) & set(side.profile.flags)
    ]
    if limit := side.profile.capped:
        told = f"{limit} keeps it from the processor's newer instructions."
        yield Cause(
            "missing_instructions", 1 - (base.seconds if base else 0) / side.seconds, told, "Unset that variable."
        )
    elif half in lacking:
        told = f"this processor has no {half} instructions, so its products are emulated."
        yield Cause("missing_instructions", (products - before) / side.seconds, told, "Use float32, or try int8.")
    elif "int8" in lacking and base and not base.is_quantized and side.case.get("quantize") in _INTEGER:
        effect = "are slower than float ones" if products > before else "take about twice as long as they could"
        told = f"this processor has no int8 dot product (VNNI), so the integer products {effect}."
        advice = "Measure on the processor that will serve it" + ", or try another --runtime" * (products > before)
        yield Cause("missing_instructions", max(products / 2, products - before) / side.seconds, told, f"{advice}.")


def _of_operators(side: _Side, base: _Side | None) -> Iterator[Cause]:
    def added(*kinds: str) -> float:
        return sum(side.kinds[kind] - (base.kinds[kind] if base else 0.0) for kind in kinds) / side.seconds

    around, is_eager = ("quantising", "casts", "copies", "other", "outside"), side.profile.is_eager
    if side.is_quantized and not (base and base.is_quantized):
        # torchao quantises with ordinary operators, and Python between them.
        kinds = around if is_eager else around[:2]
        products = rough_percent(side.kinds["products"] / side.seconds)
        steps = _largest(side, base, *kinds)
        told = f"quantising, copying and rescaling around the products ({steps}). The products take {products}."
        remedy = (
            "Try runtime=torch-compile, which fuses those steps."
            if is_eager
            else "Try another scheme, or fusions=transformer."
        )
        yield Cause("quantising", added(*kinds), told, remedy)
        return
    if base and side.fused < base.fused:
        lost = ", ".join(
            [
                name
                for name, count in base.profile.counts.items()
                if _FUSED.search(name) and side.profile.counts.get(name, 0) < count
            ][:3]
        )
        told = f"separate operators ({_largest(side, base, *around[1:])}) do what the baseline fuses ({lost})."
        yield Cause(
            "lost_fusions", added(*around), told, "Go back to the baseline's attention, optimisation level or runtime."
        )
        return
    if not base:
        glue = sum(side.operators[name] for name in side.profile.unfused) / side.seconds
        yield Cause("lost_fusions", glue, "attention runs as separate operators.", "Try --fusions transformer.")
    yield Cause(
        "casts",
        added("casts"),
        "casts from one type to another.",
        "Keep the model in one type: --dtype, and not --autocast.",
    )
    yield Cause(
        "copies",
        added("copies"),
        f"copies ({_largest(side, base, 'copies')}).",
        "Look for contiguous, clone, cat and transposes; try --runtime torch-compile.",
    )


def _the_rest(side: _Side, base: _Side | None, known: float) -> Iterator[Cause]:
    """What no named cause accounts for."""
    for kind, label in _LABELS.items():
        share = (side.kinds[kind] - (base.kinds[kind] if base else 0.0)) / side.seconds
        share = min(share, 1 - known - (base.seconds / side.seconds if base and base.seconds < side.seconds else 0.0))
        names = _largest(side, base, kind)
        advice = {
            "products": "infermeter layers shows which." if base else "Try int8, or infermeter tune.",
            "other": "infermeter layers shows where.",
            "outside": "Try a larger --batch" + (", or --runtime torch-compile." if side.profile.is_eager else "."),
        }
        yield Cause(kind, share, f"{'more time in ' * bool(base)}{label}{names and f' ({names})'}.", advice[kind])


def _summary(side: _Side, base: _Side | None) -> str | None:
    if not base or side.seconds > base.seconds * (1 - _LEAST_SHARE) or not (side.operators and base.operators):
        return None
    kind = max(base.kinds, key=lambda each: base.kinds[each] - side.kinds[each])
    before, after = (quantity(each.kinds[kind], "s", 2) for each in (base, side))
    return f"It gains most in {_LABELS.get(kind, kind)}: {before} -> {after}."


def _peak(profile: Profiled) -> str | None:
    if not profile.alive:
        return None
    total, largest = sum(size for size, _, _ in profile.alive), sorted(profile.alive, reverse=True)[:2]
    listed = ", ".join(
        f"{shape} from {layer or 'the model itself'} ({quantity(size, 'B')})" for size, shape, layer in largest
    )
    return (
        f"Memory peaks in {profile.peak_layer or 'the model itself'}, with {quantity(total, 'B')} alive "
        f"beside the weights, in {len(profile.alive)} tensor{'s' * bool(profile.alive[1:])}. The largest: {listed}."
    )


def explanation(side: _Side, base: _Side | None) -> Explanation:
    named = [*_of_the_process(side), *_missing_instructions(side, base)]
    is_broken_up = side.profile.graph_breaks or side.profile.recompilations  # which explains its separate operators
    if side.operators and (not base or base.operators) and not is_broken_up:
        named += _of_operators(side, base)
    named = [each for each in named if each.share >= _LEAST_SHARE]
    rest = (
        _the_rest(side, base, sum(each.share for each in named))
        if side.operators and (not base or base.operators)
        else ()
    )
    ranked = sorted((each for each in (*named, *rest) if each.share >= _LEAST_SHARE), key=lambda each: -each.share)
    causes = [replace(each, share=round(min(1.0, each.share), 3)) for each in ranked[:_MOST_CAUSES]]
    summary = _summary(side, base) or side.profile.limits or ("No cause stands out." if not causes else None)
    return Explanation(causes, summary, _peak(side.profile))


def with_explanations(record: Record, profiles: dict[int, Profiled | str], secrets: list[str]) -> Record:
    """By side: its profile, or why it has none."""
    ratios = {each.candidate: each.ratio for each in record.comparisons if each.metric == "mean_latency"}
    base, results = None, []
    for result in record.results:
        profile = None if result.parent or result.side is None else profiles.get(result.side)
        if isinstance(profile, Profiled):
            mean = result.metrics["mean_latency"].value or profile.seconds
            side = _side(result, profile, base.seconds * ratios[result.id] if base and result.id in ratios else mean)
            result, base = replace(result, explanation=explanation(side, base)), base or side
        elif profile:
            result = replace(
                result, explanation=Explanation(summary=f"It could not be profiled: {redact_text(profile, secrets)}")
            )
        results.append(result)
    return replace(record, results=results)
