"""The rules that name possible causes of a side's time, each with its share of a call and a remedy.

Where there is a baseline, a share counts only the time beyond what the baseline spends on the same thing.
"""

from __future__ import annotations

from collections.abc import Iterator

from infermeter.core.analysis.profiled_side import KIND_LABELS, LAUNCHES, ProfiledSide, added_share, operator_kind
from infermeter.core.spec.messages import Profiled
from infermeter.core.spec.record import Cause
from infermeter.core.text.digits import rough_percent

_HALF_PRECISION_DTYPES = ("bfloat16", "float16")
_INT8_SCHEMES = ("dynamic-int8", "static-int8")
#: A processor has instructions for a type if it has any of these flags.
_CPU_FLAGS_BY_DTYPE = {
    "bfloat16": ("avx512_bf16", "amx_bf16", "bf16"),
    "float16": ("avx512_fp16", "amx_fp16", "asimdhp"),
    "int8": ("avx512_vnni", "avx_vnni", "amx_int8", "asimddp"),
}
_NON_PRODUCT_KINDS = ("quantising", "casts", "copies", "other", "outside", LAUNCHES)
_MAX_OPERATORS_LISTED = 3
_MAX_SOURCE_LINES_LISTED = 2


def process_causes(side: ProfiledSide) -> Iterator[Cause]:
    """Yield the causes that concern the process as a whole: contention, autograd, compiling and waiting."""
    profile = side.profile
    yield _thread_contention(side)
    yield Cause(
        "autograd", profile.autograd, "autograd records each operation.", "Wrap the call in torch.inference_mode()."
    )
    if uncompiled := _uncompiled_code(profile):
        yield uncompiled
    yield Cause(
        "waiting", profile.idle, "it computes nothing, and waits.", "Look for a sleep, a lock, a file or the network."
    )


def _thread_contention(side: ProfiledSide) -> Cause:
    """Return the cause for the time that the side's threads spend waiting for a core."""
    threads = side.case.get("threads") or 1
    cores = side.profile.cores
    if threads > cores:
        message = f"{threads} threads share {cores} {'cores' if cores > 1 else 'core'}."
        advice = f"Try --threads {cores}."
    else:
        message = "its threads wait for a free core."
        advice = "Stop other work on this machine, or try fewer --threads."
    return Cause("thread_contention", side.profile.contention, message, advice)


def _uncompiled_code(profile: Profiled) -> Cause | None:
    """Return the cause for the time that a compiled model spends outside compiled code, if the profile shows why."""
    if profile.recompilations:
        places = "; ".join(profile.recompilations[:_MAX_SOURCE_LINES_LISTED])
        message = f"torch.compile compiles again and again, or has given up: {places}."
        advice = "Keep that value fixed, or try --compile-option dynamic=true."
        return Cause("recompilations", profile.uncompiled, message, advice)
    if profile.graph_breaks:
        places = "; ".join(profile.graph_breaks[:_MAX_SOURCE_LINES_LISTED])
        message = f"it runs outside compiled code, after {len(profile.graph_breaks)} graph break(s): {places}."
        advice = "Move those lines out of the model; --compile-option fullgraph=true finds each."
        return Cause("graph_breaks", profile.uncompiled, message, advice)
    return None


def missing_instructions(side: ProfiledSide, baseline: ProfiledSide | None) -> Cause | None:
    """Return the cause for a side on the CPU that lacks, or is kept from, the instructions for its number type."""
    if side.case.get("device", "cpu") != "cpu":
        return None
    if baseline and (cause := _added_instruction_limit(side, baseline)):
        return cause

    dtypes = (side.case.get("autocast"), side.case.get("dtype"))
    half_dtype = next((dtype for dtype in dtypes if dtype in _HALF_PRECISION_DTYPES), None)
    if half_dtype and _lacks_instructions(side.profile, half_dtype):
        share = added_share(side, baseline, "products")
        message = f"this processor has no {half_dtype} instructions, so its products are emulated."
        return Cause("missing_instructions", share, message, "Use float32, or try int8.")

    is_int8 = side.case.get("quantize") in _INT8_SCHEMES
    if is_int8 and baseline and not baseline.is_quantized and _lacks_instructions(side.profile, "int8"):
        return _missing_int8_dot_product(side, baseline)
    return None


def _added_instruction_limit(side: ProfiledSide, baseline: ProfiledSide) -> Cause | None:
    """Return the cause for a side that has a limit on instructions in its environment, which the baseline lacks.

    A limit that both sides have explains no difference, and may belong to a library that neither uses.
    """
    for variable in side.profile.instruction_limits:
        if variable not in baseline.profile.instruction_limits:
            share = 1 - baseline.seconds / side.seconds
            message = f"{variable} keeps it from the processor's newer instructions."
            return Cause("missing_instructions", share, message, "Unset that variable.")
    return None


def _lacks_instructions(profile: Profiled, dtype: str) -> bool:
    """Return whether the processor's flags are known, and show no instructions for this type."""
    return bool(profile.flags) and set(_CPU_FLAGS_BY_DTYPE[dtype]).isdisjoint(profile.flags)


def _missing_int8_dot_product(side: ProfiledSide, baseline: ProfiledSide) -> Cause:
    """Return the cause for an int8 side whose integer products run without a dot product instruction."""
    int8_seconds, float_seconds = side.seconds_in("products"), baseline.seconds_in("products")
    if int8_seconds > float_seconds:
        effect = "are slower than float ones"
        advice = "Measure on the processor that will serve it, or try another --runtime."
    else:
        effect = "take about twice as long as they could"
        advice = "Measure on the processor that will serve it."
    share = max(int8_seconds / 2, int8_seconds - float_seconds) / side.seconds
    message = f"this processor has no int8 dot product (VNNI), so the integer products {effect}."
    return Cause("missing_instructions", share, message, advice)


def operator_causes(side: ProfiledSide, baseline: ProfiledSide | None) -> Iterator[Cause]:
    """Yield the causes that the side's operators show: quantising, lost fusions, or else casts and copies."""
    if side.is_quantized and not (baseline and baseline.is_quantized):
        yield _quantising_overhead(side, baseline)
        return
    if baseline and sum(side.fused_counts.values()) < sum(baseline.fused_counts.values()):
        yield _lost_fusions(side, baseline)
        return
    if not baseline:
        share = sum(side.seconds_by_operator.get(name, 0.0) for name in side.profile.unfused) / side.seconds
        yield Cause("lost_fusions", share, "attention runs as separate operators.", "Try --fusions transformer.")
    yield Cause(
        "casts",
        added_share(side, baseline, "casts"),
        "casts from one type to another.",
        "Keep the model in one type: --dtype, and not --autocast.",
    )
    yield Cause(
        "copies",
        added_share(side, baseline, "copies"),
        f"copies ({_list_costliest_operators(side, baseline, 'copies')}).",
        "Look for contiguous, clone, cat and transposes; try --runtime torch-compile.",
    )


def _quantising_overhead(side: ProfiledSide, baseline: ProfiledSide | None) -> Cause:
    """Return the cause for the time that a quantised side spends around its products."""
    kinds: tuple[str, ...]
    if side.profile.is_eager:
        # torchao quantises with ordinary operators, and Python between them.
        kinds = _NON_PRODUCT_KINDS
        advice = "Try runtime=torch-compile, which fuses those steps."
    else:
        kinds = ("quantising", "casts")
        advice = "Try another scheme, or fusions=transformer."
    operators = _list_costliest_operators(side, baseline, *kinds)
    products_share = rough_percent(side.seconds_in("products") / side.seconds)
    message = (
        f"quantising, copying and rescaling around the products ({operators}). The products take {products_share}."
    )
    return Cause("quantising", added_share(side, baseline, *kinds), message, advice)


def _lost_fusions(side: ProfiledSide, baseline: ProfiledSide) -> Cause:
    """Return the cause for a side that runs as separate operators what the baseline fuses."""
    lost = [name for name, count in baseline.fused_counts.items() if side.profile.counts.get(name, 0) < count]
    separate = _list_costliest_operators(side, baseline, "casts", "copies", "other", "outside")
    return Cause(
        "lost_fusions",
        added_share(side, baseline, *_NON_PRODUCT_KINDS),
        f"separate operators ({separate}) do what the baseline fuses ({', '.join(lost[:_MAX_OPERATORS_LISTED])}).",
        "Go back to the baseline's attention, optimisation level or runtime.",
    )


def remaining_causes(side: ProfiledSide, baseline: ProfiledSide | None, explained_share: float) -> Iterator[Cause]:
    """Yield a general cause for each kind of time, up to the share of a call that no named cause has explained."""
    unexplained_share = 1 - explained_share
    if baseline and baseline.seconds < side.seconds:
        unexplained_share -= baseline.seconds / side.seconds
    smaller_type = "--dtype bfloat16" if side.profile.gpu and side.case.get("dtype") == "float32" else "int8"
    advice = {
        "products": "infermeter layers shows which." if baseline else f"Try {smaller_type}, or infermeter tune.",
        "other": "infermeter layers shows where.",
        "outside": "Try a larger --batch, or --runtime torch-compile."
        if side.profile.is_eager
        else "Try a larger --batch.",
    }
    for kind, label in KIND_LABELS.items():
        message = f"more time in {label}" if baseline else label
        if operators := _list_costliest_operators(side, baseline, kind):
            message += f" ({operators})"
        share = min(added_share(side, baseline, kind), unexplained_share)
        yield Cause(kind, share, f"{message}.", advice[kind])


def _list_costliest_operators(side: ProfiledSide, baseline: ProfiledSide | None, *kinds: str) -> str:
    """Return the names, joined by commas, of the few operators of these kinds that add most to the baseline's time."""
    baseline_seconds = baseline.seconds_by_operator if baseline else {}
    added_seconds = {
        name: seconds - baseline_seconds.get(name, 0.0)
        for name, seconds in side.seconds_by_operator.items()
        if operator_kind(name) in kinds
    }
    slower = [name for name, seconds in added_seconds.items() if seconds > 0]
    return ", ".join(sorted(slower, key=lambda name: -added_seconds[name])[:_MAX_OPERATORS_LISTED])
