"""The columns of a generation's tables, and of a server's."""

from __future__ import annotations

from statistics import median

from infermeter.core.spec.record import Result
from infermeter.core.text.digits import number, quantity
from infermeter.report.columns import NONE, Column, count, metric, or_status, percentile, rate, spread

_STRETCHES = 4


def _mean(name: str) -> Column:
    def cell(result: Result) -> str:
        mean = result.metrics.get(name, NONE).mean
        return "" if mean is None else quantity(mean, "s")

    return cell


def _curve(result: Result) -> str:
    """The median step in each quarter of the positions."""
    steps = result.metrics.get("decode_step", NONE).by_position or []
    if len(steps) < 2 * _STRETCHES:
        return ""
    levels = [
        median(steps[len(steps) * i // _STRETCHES : len(steps) * (i + 1) // _STRETCHES]) for i in range(_STRETCHES)
    ]
    return " ".join(number(level * 1e3) for level in levels)


def _requests(name: str) -> Column:
    return lambda result: str(result.metrics.get(name, NONE).value or "")


GENERATION = (
    {
        "TTFT": or_status(metric("ttft")),
        "prompt tok/s": rate("prefill_throughput", "tokens/s"),
        "step": metric("decode_step"),
        "+/-": spread("decode_step"),
        "decode tok/s": rate("decode_throughput", "tokens/s"),
        "output tok/s": rate("output_throughput", "tokens/s"),
        "whole": metric("latency"),
        "n": count("latency"),
    },
    {
        "tokenise": metric("tokenize"),
        "prefill": metric("prefill"),
        "first step": metric("first_decode_step"),
        "sampling": metric("sampling"),
        "cache": metric("cache_memory"),
        "memory": metric("peak_memory"),
    },
    {
        "step p90": percentile("decode_step", "p90"),
        "p99": percentile("decode_step", "p99"),
        "mean": _mean("decode_step"),
        "first half": _mean("decode_step_first_half"),
        "ms by quarter": _curve,
    },
)
SERVING = (
    {
        "TTFT": or_status(metric("ttft")),
        "+/-": spread("ttft"),
        "p99": percentile("ttft", "p99"),
        "a token": metric("decode_step"),
        "token p99": percentile("decode_step", "p99"),
        "whole": metric("latency"),
        "whole p99": percentile("latency", "p99"),
    },
    {
        "output tok/s": rate("output_throughput", "tokens/s"),
        "total tok/s": rate("total_throughput", "tokens/s"),
        "a stream": rate("decode_throughput", "tokens/s"),
        "gap": metric("token_gap"),
        "gap p99": percentile("token_gap", "p99"),
        "requests/s": rate("throughput", "requests/s"),
        "goodput": rate("goodput", "requests/s"),
        "sent": _requests("requests"),
        "failed": _requests("failed_requests"),
        "cut": _requests("cut_streams"),
        "memory": metric("peak_memory"),
    },
)
