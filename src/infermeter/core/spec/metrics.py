"""The one table of metrics. A runtime or a workload may bring more."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class MetricKind:
    #: Base SI. Empty for a share or a count.
    unit: str
    label: str
    #: None where neither way is.
    better: Literal["lower", "higher"] | None = "lower"
    #: Whether two sides get a verdict on it; but not where they have the metric `unless`, which says it better.
    compared: bool = False
    unless: str = ""
    #: Whether only the first process's figure is the true cost, as later ones may find a cache or an import ready.
    once: bool = False
    #: How far it may differ, as a share, for causes that no number of processes shows. None for `--drift`.
    drift: float | None = None
    #: Whether it gets a column among the details of a table, under its label.
    column: bool = False


#: The phases of a training step.
TRAINING = ("forward_pass", "backward_pass", "optimizer_step")
TOKEN_RATE, REQUEST_RATE = "tokens/s", "requests/s"
#: The time of all calls over their number, stalls included.
MEAN = "mean_latency"
CAPACITY = "capacity"
#: The tails that can be gated, each with its timing and its percent.
PERCENTILES = {
    f"p{percent}_{timing}": (timing, percent)
    for timing in ("latency", "prefill", "ttft", "decode_step", "step")
    for percent in (90, 95, 99)
}

METRICS = {
    "latency": MetricKind("s", "latency", compared=True),
    MEAN: MetricKind("s", "mean", compared=True),
    **{name: MetricKind("s", name.replace("_", " ")) for name in PERCENTILES},
    "prefill": MetricKind("s", "prefill", compared=True),
    "ttft": MetricKind("s", "first token", compared=True, unless="prefill"),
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
    **{
        name: MetricKind(unit, name.replace("_", " "), better)  # type: ignore[arg-type]
        for unit, better, names in (
            ("s", "lower", "first_call warmup input_transfer output_transfer loop_overhead layer_sum backward_sum"),
            ("s", "lower", "weight_transfer queueing dispatch service"),
            ("s", "lower", "tokenize sampling decode first_decode_step decode_step_first_half token_gap"),
            ("B", "lower", "memory_growth weight_memory rest_memory cache_memory activation_bytes bytes_moved"),
            ("B", "lower", "reserved_device_memory process_device_memory whole_device_memory"),
            ("J", "lower", "cpu_energy ram_energy gpu_energy token_energy"),
            ("requests", "lower", "failed_requests cut_streams"),
            ("requests", None, "requests batch_size most_streams"),
            ("tokens", None, "input_tokens output_tokens"),
            ("calls", None, "calls"),
            ("FLOP", None, "flops"),
            ("", None, "share parameters"),
        )
        for name in names.split()
    },
}
