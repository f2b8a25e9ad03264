"""The metrics of a generation, from the timestamps of its tokens."""

from __future__ import annotations

from dataclasses import replace
from statistics import median
from typing import Any

from infermeter.core.analysis.findings import few_samples
from infermeter.core.analysis.measured import Context, Measured
from infermeter.core.analysis.metrics import rate_metric, timing_metric
from infermeter.core.analysis.outputs import AllowedDifference
from infermeter.core.analysis.series import samples_in, series_of, token_gaps
from infermeter.core.analysis.workload import Analysis
from infermeter.core.spec.case import replicas
from infermeter.core.spec.metrics import TOKEN_RATE
from infermeter.core.spec.record import Block, Finding, Metric, OutputCheck, Outputs
from infermeter.core.spec.trace import Trace
from infermeter.workloads.generate.token_check import check_tokens

#: The metrics that need a second token.
_STEP_METRICS = ("first_decode_step", "decode_step", "decode_step_first_half", "decode")
_NO_STEPS = Metric(None, "s", "the one token comes from prefill; give --new-tokens 2 or more")
#: The metrics that need to know when logits were ready, which an engine does not show.
_HIDDEN_BY_ENGINE = {
    "prefill": Metric(None, "s", "an engine does not tell it from picking the first token; see ttft"),
    "sampling": Metric(None, "s", "an engine does not tell it from the step, so decode_step includes it"),
    "first_decode_step": Metric(None, "s", "an engine may hand over several tokens at once; see token_gap"),
    "decode_step_first_half": Metric(None, "s", "an engine may hand over several tokens at once; see token_gap"),
}
_NOT_STREAMED = Metric(None, "s", "the engine handed over all its tokens at once")
_NOT_STREAMED_MESSAGE = (
    "The engine handed over all its tokens at once, so ttft is the whole generation's time, and no step was timed. "
    "Read latency, or have the engine yield each token as soon as it exists."
)


def energy_per_token(energy: Metric, tokens: float) -> Metric:
    """Return the whole generation's joules, prefill included, over the number of tokens that it put out."""

    def per_token(joules: float | None) -> float | None:
        return None if joules is None else joules / tokens

    return replace(
        energy, value=per_token(energy.value), low=per_token(energy.low), high=per_token(energy.high), values=None
    )


class GenerateAnalysis(Analysis):
    """Turns the timestamps of tokens into a generation's metrics, and compares greedy tokens."""

    def describe(self, side: Measured, context: Context) -> Measured:
        """Add the times of a generation's phases, its rates of tokens and its energy for each token."""
        case = side.result.case
        confidence = context.rules.confidence
        batch = case["batch"] * replicas(case)
        step_count = case["new_tokens"] - 1
        series = series_of(side.trace.blocks)
        samples = [sample for block in series.pop("latency") for sample in samples_in(block)]
        is_engine = any("chunks" in sample for sample in samples)

        metrics = {name: timing_metric(blocks, confidence) for name, blocks in series.items()}
        findings = []
        if is_engine:
            metrics.update(_HIDDEN_BY_ENGINE)
        if step_count < 1:
            metrics.update(dict.fromkeys(_STEP_METRICS, _NO_STEPS))
        elif is_engine and "decode_step" not in series:
            metrics.update(dict.fromkeys(_STEP_METRICS, _NOT_STREAMED))
            findings.append(Finding("bundled_tokens", _NOT_STREAMED_MESSAGE))
        elif is_engine:
            metrics["decode"] = timing_metric(_engine_decode_blocks(series["decode_step"], step_count), confidence)
            metrics["decode_step"] = _with_positions(metrics["decode_step"], list(map(token_gaps, samples)))
        else:
            metrics["decode_step"] = _with_positions(metrics["decode_step"], [sample["steps"] for sample in samples])
        metrics["prefill_throughput"] = _prefill_throughput(case, metrics["prefill"], batch)
        metrics["decode_throughput"] = rate_metric(metrics["decode"], batch * step_count, TOKEN_RATE)
        metrics["token_energy"] = energy_per_token(side.result.metrics["energy"], batch * case["new_tokens"])
        # An engine's `decode_step` has one value for each generation: the mean of its gaps.
        steps_per_sample = 1 if is_engine else max(1, step_count)
        findings += few_samples(metrics["decode_step"], steps_per_sample)
        return side.with_more(metrics, findings)

    def compares_fresh_inputs(self) -> bool:
        """Return False, as generations are compared on their own prompt."""
        return False

    def compare_outputs(
        self, baseline: Trace, candidate: Trace, allowed: AllowedDifference
    ) -> tuple[Outputs, OutputCheck]:
        """Return whether the two sides generate the same greedy tokens, with the evidence."""
        return check_tokens(baseline, candidate, allowed)


def _with_positions(decode_step: Metric, step_seconds: list[list[float]]) -> Metric:
    """Add the median seconds of the step at each position, given each generation's steps, if it has any."""
    by_position = zip(*(steps for steps in step_seconds if steps))
    return replace(decode_step, by_position=[median(seconds) for seconds in by_position])


def _engine_decode_blocks(step_blocks: list[Block], step_count: int) -> list[Block]:
    """Return blocks of the seconds from each generation's first token to its last, given those of its mean step."""
    return [replace(block, values=[step * step_count for step in block.values]) for block in step_blocks]


def _prefill_throughput(case: dict[str, Any], prefill: Metric, batch: int) -> Metric:
    """Return the prompt tokens that are read in a second, or why there is no such rate."""
    if "prompt_tokens" not in case:
        return Metric(None, TOKEN_RATE, "this model's input is not text")
    return rate_metric(prefill, batch * case["prompt_tokens"], TOKEN_RATE)
