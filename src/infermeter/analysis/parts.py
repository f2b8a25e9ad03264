"""The metrics of a call that is timed in parts, such as a training step or a pipeline's denoising."""

from infermeter.analysis.measured import Context, Measured
from infermeter.analysis.metrics import per, samples_a_call, timing
from infermeter.analysis.series import series_of
from infermeter.spec import registry


def describe(side: Measured, context: Context) -> Measured:
    series, samples = series_of(side.trace.blocks), samples_a_call(side.result.case)
    parts = {name: timing(own, context.rules.confidence) for name, own in series.items() if name != "latency"}
    rated = (name for name in parts if f"{name}_throughput" in registry.metrics())
    return side.with_more(
        {**parts, **{f"{name}_throughput": per(parts[name], samples, "samples/s") for name in rated if samples}}
    )
