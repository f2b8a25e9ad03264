"""The metrics of a server, from when each request was due and when its chunks came."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from statistics import fmean, median
from typing import Any

from infermeter.analysis.generation import energy_per_token
from infermeter.analysis.measured import Context, Measured
from infermeter.analysis.metrics import per, timing
from infermeter.analysis.series import samples_in, series_of, token_gaps
from infermeter.spec.metrics import REQUEST_RATE, TOKEN_RATE
from infermeter.spec.record import Block, Finding, Metric
from infermeter.stats.intervals import across_processes
from infermeter.text.digits import number, quantity, rough_percent

_Sample = dict[str, list[float]]
_LENGTH_SLACK = 0.05
_LATE = 0.005
_FEWEST_FOR_A_QUEUE = 6


def _rate(waves: list[Block], amounts: list[float], unit: str, confidence: float) -> Metric:
    """Over all the waves' time. Each wave is one observation."""
    seconds = [wave.seconds or 0.0 for wave in waves]
    value, each = sum(amounts) / sum(seconds), [amount / span for amount, span in zip(amounts, seconds)]
    estimate = across_processes(value, each, 1 - confidence) if all(each) else None
    bounds = {"low": estimate.low, "high": estimate.high, "confidence": confidence} if estimate and estimate.low else {}
    return replace(Metric(value, unit, statistic="mean", count=len(waves), values=each), **bounds)  # type: ignore[arg-type]


def _counted(samples: list[_Sample], name: str, reason: str) -> Metric:
    counts = [count for sample in samples for count in sample[name]]
    if len(counts) < len(samples):
        return Metric(None, "tokens", reason)
    return Metric(median(counts), "tokens", statistic="median", mean=fmean(counts), min=min(counts), max=max(counts))


def _is_good(sample: _Sample, limits: dict[str, float]) -> bool:
    taken = {
        "ttft": sample["chunks"][0],
        "latency": sample["chunks"][-1],
        "decode_step": fmean(token_gaps(sample) or [0]),
    }
    return all(taken[name] <= limit for name, limit in limits.items())


def describe(side: Measured, context: Context) -> Measured:
    case, trace, metrics, confidence = side.result.case, side.trace, side.result.metrics, context.rules.confidence
    series = series_of(trace.blocks)
    waves = series.pop("latency")
    by_wave = [samples_in(wave) for wave in waves]
    samples = [sample for wave in by_wave for sample in wave]
    faults = [fault for wave in waves for fault in wave.faults or ()]
    uncounted = trace.reasons.get("output_tokens", "the server told no usage for some requests")
    tokens = _counted(samples, "output_tokens", uncounted)
    no_gaps = Metric(None, "s", tokens.reason or "no answer had a second chunk")
    found = {
        "decode_step": no_gaps,
        "token_gap": no_gaps,
        **{n: timing(blocks, confidence) for n, blocks in series.items()},
    }
    cut = sum(fault.startswith("cut") for fault in faults)
    found.update(
        prefill=Metric(None, "s", "a client cannot tell it from queueing; see ttft"),
        sampling=Metric(None, "s", "a client cannot tell it from the step"),
        throughput=_rate(waves, [len(wave) for wave in by_wave], REQUEST_RATE, confidence),
        decode_throughput=per(found["decode_step"], 1, TOKEN_RATE),
        output_throughput=Metric(None, TOKEN_RATE, tokens.reason),
        total_throughput=Metric(None, TOKEN_RATE, "the server tells no usage"),
        goodput=Metric(None, REQUEST_RATE, "no limit was given; add --goodput"),
        input_tokens=_counted(samples, "prompt_tokens", "the server tells no usage"),
        output_tokens=tokens,
        requests=Metric(len(samples) + len(faults), "requests"),
        failed_requests=Metric(len(faults) - cut, "requests"),
        cut_streams=Metric(cut, "requests"),
        token_energy=energy_per_token(metrics["energy"], tokens.mean)
        if tokens.mean
        else Metric(None, "J", tokens.reason),
    )
    if tokens.value:
        put_out = [sum(sum(sample["output_tokens"]) for sample in wave) for wave in by_wave]
        found["output_throughput"] = _rate(waves, put_out, TOKEN_RATE, confidence)
    if tokens.value and found["input_tokens"].value:
        handled = [sum(sum(each["prompt_tokens"] + each["output_tokens"]) for each in wave) for wave in by_wave]
        found["total_throughput"] = _rate(waves, handled, TOKEN_RATE, confidence)
    if limits := case.get("goodput"):
        good = [float(sum(_is_good(sample, limits) for sample in wave)) for wave in by_wave]
        unknown = "decode_step" in limits and not tokens.value
        found["goodput"] = (
            Metric(None, REQUEST_RATE, tokens.reason) if unknown else _rate(waves, good, REQUEST_RATE, confidence)
        )
    if metrics["energy"].basis == "estimated":  # requests overlap, so each has its share of the wave's time
        assert metrics["energy"].value and metrics["latency"].mean and found["throughput"].value
        joules = metrics["energy"].value / metrics["latency"].mean / found["throughput"].value
        source = str(metrics["energy"].source).replace("x mean latency", "over requests a second")
        found["energy"] = replace(metrics["energy"], value=joules, source=source)
        found["efficiency"] = per(found["energy"], 1, "calls/J")
        found["token_energy"] = energy_per_token(found["energy"], tokens.mean) if tokens.mean else found["token_energy"]
    return side.with_more(
        found,
        [*_faults(faults, len(samples)), *_unseen(samples), *_lengths(case, samples, found), *_queueing(case, by_wave)],
    )


def _faults(faults: list[str], whole: int) -> Iterator[Finding]:
    if faults:
        kinds = "; ".join(f"{count} x {fault}" for fault, count in Counter(faults).most_common(3))
        yield Finding(
            "failed_requests",
            f"{len(faults)} of {len(faults) + whole} requests failed or were cut, and the times are those of the rest "
            f"({kinds}). See the server's log, or lower the load.",
        )


def _unseen(samples: list[_Sample]) -> Iterator[Finding]:
    counts = [count for sample in samples for count in sample.get("unseen", ())]
    if len(counts) > _LENGTH_SLACK * len(samples):
        yield Finding(
            "unseen_tokens",
            f"About {median(counts):.0f} empty chunks or hidden tokens came before the first text, as from a model "
            "that thinks. ttft is the time to that text, and the first token may have come much sooner. "
            "Have the server stream its reasoning and tell its usage, or turn thinking off with --request-arg.",
        )


def _lengths(case: dict[str, Any], samples: list[_Sample], found: dict[str, Metric]) -> Iterator[Finding]:
    given, made = found["input_tokens"], found["output_tokens"]
    if made.mean is None:
        yield Finding("tokens_uncounted", f"A chunk need not be a token, so there is no rate of tokens: {made.reason}.")
        return
    if abs(made.mean / case["new_tokens"] - 1) > _LENGTH_SLACK:
        yield Finding(
            "other_length",
            f"Answers had {number(made.mean)} tokens on average, and not {case['new_tokens']}. "
            "Compare ttft and decode_step, and not latency; or use a server that honours ignore_eos.",
        )
    if (
        given.mean
        and "prompt_tokens" in case
        and abs(given.mean - case["prompt_tokens"]) > max(2, _LENGTH_SLACK * given.mean)
    ):
        yield Finding(
            "other_prompt_length",
            f"The server counted {number(given.mean)} tokens in a prompt, and not {case['prompt_tokens']}. "
            "A chat template adds some, and a file's words vary; give more --prompt-tokens, or --api completions.",
        )
    bundled = sum(len(sample["chunks"]) != sum(sample["output_tokens"]) for sample in samples)
    if bundled > _LENGTH_SLACK * len(samples):
        yield Finding(
            "bundled_tokens",
            f"In {rough_percent(bundled / len(samples))} of the answers a chunk was not one token, so tokens share "
            "the time evenly, and the gaps' percentiles understate the tail. decode_step is too low if the first chunk "
            "held several. Read latency and output_throughput.",
        )


def _queueing(case: dict[str, Any], by_wave: list[list[_Sample]]) -> Iterator[Finding]:
    if "rate" not in case:
        return
    waits = [[sample["chunks"][0] for sample in wave] for wave in by_wave if len(wave) >= _FEWEST_FOR_A_QUEUE]
    ends = [(median(wave[: len(wave) // 3]), median(wave[-(len(wave) // 3) :])) for wave in waits]
    if 2 * sum(last > 2 * first and last - first > 2 / case["rate"] for first, last in ends) > len(ends):
        first, last = (quantity(median(side), "s", 2) for side in zip(*ends))
        yield Finding(
            "overloaded",
            f"The wait for the first token grew from {first} to {last} within a wave: the server cannot keep up, and "
            "the times would grow for as long as the load lasts. Lower --rate.",
        )
    late = sorted(sample["due"][1] - sample["due"][0] for wave in by_wave for sample in wave)
    if "concurrency" not in case and late[len(late) * 9 // 10] > _LATE:
        yield Finding(
            "sent_late",
            f"One request in ten left {quantity(late[len(late) * 9 // 10], 's', 2)} or more after it was due, "
            "which counts in its time. Connections are slow to open, or this machine is busy. Lower --rate.",
        )
