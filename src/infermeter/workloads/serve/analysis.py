"""The metrics of a server, from when each request was due and when its chunks came."""

from __future__ import annotations

from statistics import fmean, median

from infermeter.core.analysis.measured import Context, Measured
from infermeter.core.analysis.metrics import rate_metric, timing_metric
from infermeter.core.analysis.series import samples_in, series_of, token_gaps
from infermeter.core.analysis.workload import Analysis
from infermeter.core.spec.load import SEARCH, limits_of
from infermeter.core.spec.metrics import REQUEST_RATE, TOKEN_RATE
from infermeter.core.spec.record import Block, Comparison, Metric
from infermeter.search.capacity.analysis import with_load
from infermeter.search.capacity.estimate import seems_to_keep
from infermeter.search.capacity.waves import rate_of
from infermeter.workloads.generate.analysis import energy_per_token
from infermeter.workloads.serve import findings
from infermeter.workloads.serve.answers.recording import with_answer_verdicts, with_load_verdict
from infermeter.workloads.serve.findings import Sample

_NO_USAGE = "the server tells no usage"


class ServeAnalysis(Analysis):
    """Turns the times at which chunks arrived into a server's metrics."""

    def describe(self, side: Measured, context: Context) -> Measured:
        """Add a server's times, rates and counts of tokens and requests, with the findings about them."""
        case = side.result.case
        confidence = context.rules.confidence
        series = series_of(side.trace.blocks)
        waves = series.pop("latency")
        samples = [sample for wave in waves for sample in samples_in(wave)]
        counted_waves = [*waves, *_search_waves_within_limits(side)]
        faults = [fault for wave in counted_waves for fault in wave.faults or ()]
        answered_count = sum(len(wave.values) for wave in counted_waves)
        cut_count = sum(fault.startswith("cut") for fault in faults)
        is_streamed = "chunks" in samples[0]

        why_uncounted = "an embedding has no tokens"
        if is_streamed:
            why_uncounted = side.trace.reasons.get("output_tokens", "the server told no usage for some requests")
        input_tokens = _token_count(samples, "prompt_tokens", _NO_USAGE)
        output_tokens = _token_count(samples, "output_tokens", why_uncounted)

        no_gaps = Metric(None, "s", output_tokens.reason or "no answer had a second chunk")
        metrics = {"decode_step": no_gaps, "token_gap": no_gaps}
        metrics.update({name: timing_metric(blocks, confidence) for name, blocks in series.items()})
        metrics.update(
            prefill=Metric(None, "s", "a client cannot tell it from queueing; see ttft"),
            sampling=Metric(None, "s", "a client cannot tell it from the step"),
            throughput=rate_of(waves, [len(samples_in(wave)) for wave in waves], REQUEST_RATE, confidence),
            decode_throughput=rate_metric(metrics["decode_step"], 1, TOKEN_RATE),
            output_throughput=Metric(None, TOKEN_RATE, output_tokens.reason),
            total_throughput=Metric(None, TOKEN_RATE, _NO_USAGE),
            goodput=_goodput(waves, case.get("goodput"), output_tokens, confidence),
            input_tokens=input_tokens,
            output_tokens=output_tokens,
            requests=Metric(answered_count + len(faults), "requests"),
            failed_requests=Metric(len(faults) - cut_count, "requests"),
            cut_streams=Metric(cut_count, "requests"),
        )
        if output_tokens.value:
            metrics["output_throughput"] = _token_rate(waves, ("output_tokens",), confidence)
        if output_tokens.value and input_tokens.value:
            metrics["total_throughput"] = _token_rate(waves, ("prompt_tokens", "output_tokens"), confidence)

        new_findings = [*findings.failed_requests(faults, answered_count), *findings.unseen_tokens(samples)]
        if is_streamed:
            new_findings += findings.token_counts(case, samples, metrics)
        new_findings += findings.queueing(case, waves)
        side = with_load(side.with_more(metrics, new_findings), context)
        token_energy = Metric(None, "J", output_tokens.reason)
        if output_tokens.mean:
            token_energy = energy_per_token(side.result.metrics["energy"], output_tokens.mean)
        return with_load_verdict(side.with_more({"token_energy": token_energy}), context)

    def revise_comparisons(
        self, sides: list[Measured], comparisons: list[Comparison], context: Context
    ) -> list[Comparison]:
        """Return a group's comparisons with the verdict on each candidate's answers."""
        return with_answer_verdicts(sides, comparisons, context)


def _search_waves_within_limits(side: Measured) -> list[Block]:
    """Return the waves of a search for capacity that kept the limits, whose failed requests must be reported.

    Failures at a load that breaks the limits are only what the search looks for.
    """
    search_waves = (block for block in side.trace.blocks if block.phase == SEARCH)
    return [wave for wave in search_waves if seems_to_keep([wave], limits_of(side.case.limit))]


def _token_count(samples: list[Sample], part: str, why_missing: str) -> Metric:
    """Return the median of a count of tokens over the requests, or the reason if any request lacks that count."""
    counts = [count for sample in samples for count in sample.get(part, ())]
    if len(counts) < len(samples):
        return Metric(None, "tokens", why_missing)
    return Metric(median(counts), "tokens", statistic="median", mean=fmean(counts), min=min(counts), max=max(counts))


def _token_rate(waves: list[Block], parts: tuple[str, ...], confidence: float) -> Metric:
    """Return the tokens a second of all streams together, counting the tokens in these parts of each request."""
    totals = [sum(count for sample in samples_in(wave) for part in parts for count in sample[part]) for wave in waves]
    return rate_of(waves, totals, TOKEN_RATE, confidence)


def _goodput(waves: list[Block], limits: dict[str, float] | None, output_tokens: Metric, confidence: float) -> Metric:
    """Return the requests a second that kept all limits of `--goodput`, or why that is not known."""
    if not limits:
        return Metric(None, REQUEST_RATE, "no limit was given; add --goodput")
    if "decode_step" in limits and not output_tokens.value:
        return Metric(None, REQUEST_RATE, output_tokens.reason)
    good_counts = [
        sum(_keeps_limits(latency, sample, limits) for latency, sample in zip(wave.values, samples_in(wave)))
        for wave in waves
    ]
    return rate_of(waves, good_counts, REQUEST_RATE, confidence)


def _keeps_limits(latency: float, sample: Sample, limits: dict[str, float]) -> bool:
    """Return whether one request kept every limit. Its latency stands in for any time that it does not have."""
    seconds = {"latency": latency}
    if "chunks" in sample:
        seconds["ttft"] = sample["chunks"][0]
        seconds["decode_step"] = fmean(token_gaps(sample) or [0])
    return all(seconds.get(name, latency) <= limit for name, limit in limits.items())
