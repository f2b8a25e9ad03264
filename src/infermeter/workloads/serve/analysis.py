"""The metrics of a server, from when each request was due and when its chunks came."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from statistics import fmean, median
from typing import Any

from infermeter.core.analysis.measured import Context, Measured
from infermeter.core.analysis.metrics import per, timing
from infermeter.core.analysis.series import samples_in, series_of, token_gaps
from infermeter.core.analysis.workload import Analysis
from infermeter.core.spec.load import SEARCH, length_range, limits_of
from infermeter.core.spec.metrics import REQUEST_RATE, TOKEN_RATE
from infermeter.core.spec.record import Block, Finding, Metric
from infermeter.core.text.digits import number, quantity, rough_percent
from infermeter.search.capacity.analysis import with_load
from infermeter.search.capacity.estimate import seems_to_keep
from infermeter.search.capacity.waves import growth, rate_of
from infermeter.workloads.generate.analysis import energy_per_token

_Sample = dict[str, list[float]]
_LENGTH_SLACK = 0.05
_LATE = 0.005


def _counted(samples: list[_Sample], name: str, reason: str) -> Metric:
    counts = [count for sample in samples for count in sample.get(name, ())]
    if len(counts) < len(samples):
        return Metric(None, "tokens", reason)
    return Metric(median(counts), "tokens", statistic="median", mean=fmean(counts), min=min(counts), max=max(counts))


def _is_good(latency: float, sample: _Sample, limits: dict[str, float]) -> bool:
    taken = {"latency": latency}
    if "chunks" in sample:
        taken.update(ttft=sample["chunks"][0], decode_step=fmean(token_gaps(sample) or [0]))
    return all(taken.get(name, latency) <= limit for name, limit in limits.items())


class ServeAnalysis(Analysis):
    """Turns the times at which chunks arrived into a server's metrics."""

    def describe(self, side: Measured, context: Context) -> Measured:
        case, trace, confidence = side.result.case, side.trace, context.rules.confidence
        series = series_of(trace.blocks)
        waves = series.pop("latency")
        by_wave = [samples_in(wave) for wave in waves]
        samples = [sample for wave in by_wave for sample in wave]
        # Failures at a load that breaks the limits are what a search looks for. Those at any other are news.
        kept = (
            each for each in trace.blocks if each.phase == SEARCH and seems_to_keep([each], limits_of(side.case.limit))
        )
        counted = [*waves, *kept]
        faults = [fault for wave in counted for fault in wave.faults or ()]
        answered = sum(len(wave.values) for wave in counted)
        uncounted = trace.reasons.get("output_tokens", "the server told no usage for some requests")
        streams = "chunks" in samples[0]
        tokens = _counted(samples, "output_tokens", uncounted if streams else "an embedding has no tokens")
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
            throughput=rate_of(waves, [len(wave) for wave in by_wave], REQUEST_RATE, confidence),
            decode_throughput=per(found["decode_step"], 1, TOKEN_RATE),
            output_throughput=Metric(None, TOKEN_RATE, tokens.reason),
            total_throughput=Metric(None, TOKEN_RATE, "the server tells no usage"),
            goodput=Metric(None, REQUEST_RATE, "no limit was given; add --goodput"),
            input_tokens=_counted(samples, "prompt_tokens", "the server tells no usage"),
            output_tokens=tokens,
            requests=Metric(answered + len(faults), "requests"),
            failed_requests=Metric(len(faults) - cut, "requests"),
            cut_streams=Metric(cut, "requests"),
        )
        if tokens.value:
            put_out = [sum(sum(sample["output_tokens"]) for sample in wave) for wave in by_wave]
            found["output_throughput"] = rate_of(waves, put_out, TOKEN_RATE, confidence)
        if tokens.value and found["input_tokens"].value:
            handled = [sum(sum(each["prompt_tokens"] + each["output_tokens"]) for each in wave) for wave in by_wave]
            found["total_throughput"] = rate_of(waves, handled, TOKEN_RATE, confidence)
        if limits := case.get("goodput"):
            good = [sum(_is_good(*each, limits) for each in zip(wave.values, own)) for wave, own in zip(waves, by_wave)]
            unknown = "decode_step" in limits and not tokens.value
            found["goodput"] = (
                Metric(None, REQUEST_RATE, tokens.reason) if unknown else rate_of(waves, good, REQUEST_RATE, confidence)
            )
        doubts = [*_faults(faults, answered), *_unseen(samples), *(_lengths(case, samples, found) if streams else ())]
        side = with_load(side.with_more(found, [*doubts, *_queueing(case, waves, by_wave)]), context)
        energy = side.result.metrics["energy"]
        by_token = energy_per_token(energy, tokens.mean) if tokens.mean else Metric(None, "J", tokens.reason)
        return side.with_more({"token_energy": by_token})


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
    asked = fmean(sample.get("asked_tokens", [case.get("new_tokens", 0)])[0] for sample in samples)
    least, most = length_range(case.get("prompt_tokens", 0))
    if abs(made.mean / asked - 1) > _LENGTH_SLACK:
        yield Finding(
            "other_length",
            f"Answers had {number(made.mean)} tokens on average, and not {round(asked, 1):g}. "
            "Compare ttft and decode_step, and not latency; or use a server that honours ignore_eos.",
        )
    if given.mean and most and max(least - given.mean, given.mean - most) > max(2, _LENGTH_SLACK * given.mean):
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


def _queueing(case: dict[str, Any], waves: list[Block], by_wave: list[list[_Sample]]) -> Iterator[Finding]:
    if not (rate := waves[0].rate):
        return
    waits = [
        [each[0] for each in wave.parts["chunks"]] if wave.parts and "chunks" in wave.parts else wave.values
        for wave in waves
    ]
    if ends := growth(rate, waits):
        first, last = (quantity(each, "s", 2) for each in ends)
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
