"""The one table of metrics. A runtime or a workload may bring more."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class MetricKind:
    """The declaration of a metric: its unit, its label, and how it is compared and shown."""

    #: A base SI unit. It is empty for a share or a count.
    unit: str
    label: str
    #: Which direction is better, or None if neither is.
    better: Literal["lower", "higher"] | None = "lower"
    #: Whether two sides get a verdict on it.
    compared: bool = False
    #: A more telling metric. Sides that have that one get no verdict on this one.
    unless: str = ""
    #: Whether only the first process's figure is the true cost, as later ones may find a cache or an import ready.
    once: bool = False
    #: The share by which it may differ for causes that no number of processes shows. None stands for `--drift`.
    drift: float | None = None
    #: Whether it gets a column among the details of a table, under its label.
    column: bool = False


#: The phases of a training step.
TRAINING = ("forward_pass", "backward_pass", "optimizer_step")
TOKEN_RATE = "tokens/s"
REQUEST_RATE = "requests/s"
#: The metric of the time of all calls over their number, stalls included.
MEAN = "mean_latency"
CAPACITY = "capacity"
#: Maps each tail metric that can be gated, such as `p99_latency`, to its timing and its percent.
PERCENTILES = {
    f"p{percent}_{timing}": (timing, percent)
    for timing in ("latency", "prefill", "ttft", "decode_step", "step")
    for percent in (90, 95, 99)
}


def _plain_metrics(unit: str, better: Literal["lower", "higher"] | None, *names: str) -> dict[str, MetricKind]:
    """Declare metrics that get no verdict or column, and whose labels are their names."""
    return {name: MetricKind(unit, name.replace("_", " "), better) for name in names}


METRICS = {
    "latency": MetricKind("s", "latency", compared=True),
    MEAN: MetricKind("s", "mean", compared=True),
    **_plain_metrics("s", "lower", *PERCENTILES),
    "prefill": MetricKind("s", "prefill", compared=True),
    "ttft": MetricKind("s", "first token", compared=True, unless="prefill"),
    "first_turn_ttft": MetricKind("s", "first token of a first turn"),
    "later_turn_ttft": MetricKind("s", "first token of a later turn"),
    "decode_step": MetricKind("s", "decode step", compared=True),
    "time_per_request": MetricKind("s", "time a request", compared=True),
    "device_time": MetricKind("s", "device time", compared=True),
    "step": MetricKind("s", "step", compared=True),
    "forward_pass": MetricKind("s", "forward", compared=True),
    "backward_pass": MetricKind("s", "backward", compared=True),
    "optimizer_step": MetricKind("s", "optimiser", compared=True),
    "peak_memory": MetricKind("B", "memory", compared=True, drift=0.01),
    "peak_device_memory": MetricKind("B", "GPU memory", compared=True, drift=0.01),
    "energy": MetricKind("J", "energy", compared=True),
    CAPACITY: MetricKind("1/s", "capacity", "higher", compared=True),
    "peak_throughput": MetricKind(REQUEST_RATE, "peak throughput", "higher"),
    "throughput": MetricKind("samples/s", "throughput", "higher"),
    **{f"{name}_throughput": MetricKind("samples/s", f"{name.partition('_')[0]} rate", "higher") for name in TRAINING},
    "prefill_throughput": MetricKind(TOKEN_RATE, "prompt throughput", "higher"),
    "decode_throughput": MetricKind(TOKEN_RATE, "decode throughput", "higher"),
    "output_throughput": MetricKind(TOKEN_RATE, "output throughput", "higher"),
    "total_throughput": MetricKind(TOKEN_RATE, "total throughput", "higher"),
    "goodput": MetricKind(REQUEST_RATE, "goodput", "higher"),
    "efficiency": MetricKind("samples/J", "efficiency", "higher"),
    "flop_rate": MetricKind("FLOP/s", "arithmetic rate", "higher"),
    "bandwidth": MetricKind("B/s", "bandwidth", "higher"),
    "ceiling_share": MetricKind("", "share of the ceiling", "higher"),
    "quantized_share": MetricKind("", "quantised", None, column=True),
    "quantization_error": MetricKind("", "output error", column=True),
    "preprocess": MetricKind("s", "preprocessing", column=True),
    "padding_share": MetricKind("", "padding", column=True),
    "real_time_factor": MetricKind("s/s", "real-time factor", column=True),
    "recompilations": MetricKind("count", "recompilations", column=True),
    "own_error": MetricKind("", "own error"),
    "accumulated_error": MetricKind("", "accumulated error"),
    **{name: MetricKind("s", name, once=True) for name in ("import", "load", "export", "quantize", "lower", "compile")},
    **_plain_metrics("s", "lower", "first_call", "warmup", "input_transfer", "output_transfer", "loop_overhead"),
    **_plain_metrics("s", "lower", "layer_sum", "backward_sum", "weight_transfer", "queueing", "dispatch", "service"),
    **_plain_metrics("s", "lower", "tokenize", "sampling", "decode"),
    **_plain_metrics("s", "lower", "first_decode_step", "decode_step_first_half", "token_gap"),
    **_plain_metrics("B", "lower", "memory_growth", "weight_memory", "rest_memory", "cache_memory"),
    **_plain_metrics("B", "lower", "activation_bytes", "bytes_moved"),
    **_plain_metrics("B", "lower", "reserved_device_memory", "process_device_memory", "whole_device_memory"),
    **_plain_metrics("J", "lower", "cpu_energy", "ram_energy", "gpu_energy", "token_energy"),
    **_plain_metrics("requests", "lower", "failed_requests", "cut_streams"),
    **_plain_metrics("requests", None, "requests", "batch_size", "most_streams"),
    **_plain_metrics("tokens", None, "input_tokens", "output_tokens"),
    **_plain_metrics("calls", None, "calls"),
    **_plain_metrics("FLOP", None, "flops"),
    **_plain_metrics("", None, "share", "parameters"),
}
