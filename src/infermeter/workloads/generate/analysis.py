"""The metrics of a generation, from the timestamps of its tokens."""

from __future__ import annotations

from dataclasses import replace
from statistics import median

from infermeter.core.analysis.findings import few_samples
from infermeter.core.analysis.measured import Context, Measured
from infermeter.core.analysis.metrics import per, timing
from infermeter.core.analysis.outputs import Allowed
from infermeter.core.analysis.series import samples_in, series_of
from infermeter.core.analysis.workload import Analysis
from infermeter.core.spec.case import replicas
from infermeter.core.spec.metrics import TOKEN_RATE
from infermeter.core.spec.record import Metric, OutputCheck, Outputs
from infermeter.core.spec.trace import Trace
from infermeter.workloads.generate.token_check import check_tokens

_OF_STEPS = ("first_decode_step", "decode_step", "decode_step_first_half", "decode")


def energy_per_token(energy: Metric, tokens: float) -> Metric:
    """The whole generation's joules, prefill included, over the tokens that it put out."""

    def share(joules: float | None) -> float | None:
        return joules and joules / tokens

    return replace(energy, value=share(energy.value), low=share(energy.low), high=share(energy.high), values=None)


class GenerateAnalysis(Analysis):
    """Turns the timestamps of tokens into a generation's metrics, and compares greedy tokens."""

    def describe(self, side: Measured, context: Context) -> Measured:
        case, trace, metrics, confidence = side.result.case, side.trace, side.result.metrics, context.rules.confidence
        series, batch, count = series_of(trace.blocks), case["batch"] * replicas(case), case["new_tokens"]
        found = {name: timing(blocks, confidence) for name, blocks in series.items() if name != "latency"}
        if count > 1:
            steps = [sample["steps"] for block in series["latency"] for sample in samples_in(block)]
            found["decode_step"] = replace(found["decode_step"], by_position=[median(each) for each in zip(*steps)])
        else:
            found.update(
                dict.fromkeys(
                    _OF_STEPS, Metric(None, "s", "the one token comes from prefill; give --new-tokens 2 or more")
                )
            )
        if "prompt_tokens" in case:
            found["prefill_throughput"] = per(found["prefill"], batch * case["prompt_tokens"], TOKEN_RATE)
        else:
            found["prefill_throughput"] = Metric(None, TOKEN_RATE, "this model's input is not text")
        found["decode_throughput"] = per(found["decode"], batch * (count - 1), TOKEN_RATE)
        found["token_energy"] = energy_per_token(metrics["energy"], batch * count)
        return side.with_more(found, few_samples(found["decode_step"], max(1, count - 1)))

    def compares_fresh_inputs(self) -> bool:
        """Return False, as generations are compared on their own prompt."""
        return False

    def compare_outputs(self, baseline: Trace, candidate: Trace, allowed: Allowed) -> tuple[Outputs, OutputCheck]:
        """Return whether the two sides generate the same greedy tokens, with the evidence."""
        return check_tokens(baseline, candidate, allowed)
