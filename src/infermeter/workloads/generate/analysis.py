"""The metrics of a generation, from the timestamps of its tokens."""

from __future__ import annotations

from dataclasses import replace
from statistics import median
from typing import Any

from infermeter.core.analysis.findings import few_samples
from infermeter.core.analysis.measured import Context, Measured
from infermeter.core.analysis.metrics import per, timing
from infermeter.core.analysis.outputs import Allowed
from infermeter.core.analysis.series import samples_in, series_of, token_gaps
from infermeter.core.analysis.workload import Analysis
from infermeter.core.spec.case import replicas
from infermeter.core.spec.metrics import TOKEN_RATE
from infermeter.core.spec.record import Block, Metric, OutputCheck, Outputs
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
        timed_blocks = series.pop("latency")
        samples = [sample for block in timed_blocks for sample in samples_in(block)]
        is_engine = any("chunks" in sample for sample in samples)

        metrics = {name: timing(blocks, confidence) for name, blocks in series.items()}
        if is_engine:
            metrics.update(_HIDDEN_BY_ENGINE)
        if step_count < 1:
            metrics.update(dict.fromkeys(_STEP_METRICS, _NO_STEPS))
        elif is_engine:
            metrics["decode"] = timing([_after_first_token(block) for block in timed_blocks], confidence)
            metrics["decode_step"] = _with_positions(metrics["decode_step"], list(map(token_gaps, samples)))
        else:
            metrics["decode_step"] = _with_positions(metrics["decode_step"], [sample["steps"] for sample in samples])
        metrics["prefill_throughput"] = _prefill_throughput(case, metrics["prefill"], batch)
        metrics["decode_throughput"] = per(metrics["decode"], batch * step_count, TOKEN_RATE)
        metrics["token_energy"] = energy_per_token(side.result.metrics["energy"], batch * case["new_tokens"])
        # An engine's `decode_step` has one value for each generation: the mean of its gaps.
        steps_per_sample = 1 if is_engine else max(1, step_count)
        return side.with_more(metrics, few_samples(metrics["decode_step"], steps_per_sample))

    def compares_fresh_inputs(self) -> bool:
        """Return False, as generations are compared on their own prompt."""
        return False

    def compare_outputs(self, baseline: Trace, candidate: Trace, allowed: Allowed) -> tuple[Outputs, OutputCheck]:
        """Return whether the two sides generate the same greedy tokens, with the evidence."""
        return check_tokens(baseline, candidate, allowed)


def _with_positions(decode_step: Metric, step_seconds: list[list[float]]) -> Metric:
    """Add the median seconds of the step at each position, given each generation's steps."""
    return replace(decode_step, by_position=[median(at_position) for at_position in zip(*step_seconds)])


def _after_first_token(block: Block) -> Block:
    """Return a block of an engine's generations with the seconds from each one's first token to its last."""
    seconds = [sample["chunks"][-1] - sample["chunks"][0] for sample in samples_in(block)]
    return replace(block, values=seconds, parts=None)


def _prefill_throughput(case: dict[str, Any], prefill: Metric, batch: int) -> Metric:
    """Return the prompt tokens that are read in a second, or why there is no such rate."""
    if "prompt_tokens" not in case:
        return Metric(None, TOKEN_RATE, "this model's input is not text")
    return per(prefill, batch * case["prompt_tokens"], TOKEN_RATE)
