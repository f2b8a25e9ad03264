"""Converting the targets of optimum-benchmark's report into our metrics, with the tool's known mistakes corrected."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from infermeter.core.spec.record import Block, Finding, Metric
from infermeter.core.text.digits import number
from infermeter.formats.optimum import ENERGY_METRICS, JOULES_IN_KWH, MEMORY_METRICS
from infermeter.formats.reading.figures import SINGLE_SAMPLE, single_sample_findings, timing_metric
from infermeter.formats.reading.importer import Importer
from infermeter.formats.reading.record_parts import NO_VALUE, is_false_zero, stated_metrics, timed_blocks
from infermeter.formats.reading.values import as_object, as_text

#: Without a generation, the first of these targets that a report has covers the whole call.
_MAIN_TARGETS = ("forward", "call", "train", "overall")
#: This gives our name for the latency of each other target. One that is not listed keeps its name.
_METRIC_BY_TARGET = {
    "load_model": "load",
    "first_forward": "first_call",
    "first_call": "first_call",
    "first_generate": "second_call",
    "per_step": "step",
    "per_token": "decode_step",
    "forward": "prefill",  # beside generate, in 0.0.1
}
_STATISTICS = ("count", "mean", "stdev", "p50", "p90", "p95", "p99")


class ReportConverter:
    """Converts one report. Calling `metrics` also fills `findings` and `samples`."""

    def __init__(self, report: dict[str, Any], case: dict[str, Any], backend_version: str, importer: Importer) -> None:
        self._targets = {name: target for name, target in report.items() if as_object(target)}
        self._case = case
        self._is_on_rocm = "rocm" in backend_version
        self._importer = importer
        self._generates = "prompt_tokens" in case
        candidates = ("generate",) if self._generates else _MAIN_TARGETS
        #: The target that covers the whole call. It is empty if the report has none.
        self._main_target = next((name for name in candidates if name in self._targets), "")
        self._samples_by_target = {
            name: importer.parse_samples(self._section(name, "latency").get("values")) for name in self._targets
        }
        self.findings: list[Finding] = []
        self.samples: list[Block] = []

    def metrics(self) -> dict[str, Metric]:
        """Return all the report's metrics under our names."""
        latency = self._latency()
        metrics = {"latency": latency, **self._other_timings()}
        if "second_call" in metrics:
            metrics["first_call"] = Metric(None, "s", "what the file calls first_generate is the second call")
        metrics["throughput"] = self._throughput(latency)
        if self._generates:
            metrics.update(self._generation_metrics(metrics.get("prefill", NO_VALUE)))
        for target in ("train", "warmup", "overall"):  # 0.0.1 gives a whole run's time, and no step's
            section = self._section(target, "latency")
            if "mean" not in section:
                metrics[f"{target}_time"] = self._importer.parse_metric(section.get("total"), "s")
        metrics.update(self._memory_metrics())
        metrics.update(self._energy_metrics())
        if latency.value and not latency.count:
            self.findings.append(SINGLE_SAMPLE)
        self.findings += single_sample_findings(latency)
        return stated_metrics(metrics)

    def _section(self, target: str, name: str) -> dict[str, Any]:
        """Return one section of a target, such as its `latency`, or an empty dict if the report lacks it."""
        return as_object(self._targets.get(target, {}).get(name))

    def _samples_of(self, target: str) -> list[float]:
        """Return the valid samples of a target's latency, in seconds."""
        return self._samples_by_target.get(target, [])

    def _timing(self, target: str) -> Metric:
        """Return a target's latency, from its statistics and samples."""
        section = self._section(target, "latency")
        stated = {key: section.get(key) for key in _STATISTICS}
        return timing_metric(self._importer, self.findings, target, 1.0, self._samples_of(target), **stated)

    def _rate(self, target: str, section_name: str = "throughput", scale: float = 1.0) -> Metric:
        """Return a target's throughput or efficiency as the file states it."""
        section = self._section(target, section_name)
        unit = (as_text(section.get("unit")) or "samples/s").replace("/kWh", "/J")
        return self._importer.parse_metric(
            section.get("value"), unit, scale, f"{target}.{section_name}", statistic="mean"
        )

    def _latency(self) -> Metric:
        """Return the whole call's latency, and keep its samples. Some reports have only its prefill and its decode."""
        prefill = self._samples_of("prefill")
        decode = self._samples_of("decode")
        if self._main_target or not prefill or not decode:
            self.samples = timed_blocks(self._samples_of(self._main_target))
            return self._timing(self._main_target)
        if len(prefill) != len(decode):
            return Metric(sum(prefill) / len(prefill) + sum(decode) / len(decode), "s", statistic="sum of means")
        totals = [first + rest for first, rest in zip(prefill, decode)]  # decode is the rest of the same call
        self.samples = timed_blocks(totals)
        return timing_metric(self._importer, self.findings, "generate", 1.0, totals)

    def _other_timings(self) -> dict[str, Metric]:
        """Return the latency of every target but the main one and `per_token`, sorted by our name for it."""
        timings = {}
        for target in self._targets:
            if target in (self._main_target, "per_token"):
                continue
            is_name_taken = target == "latency" or target in timings
            default_name = f"{target}_time" if is_name_taken else target
            timings[_METRIC_BY_TARGET.get(target, default_name)] = self._timing(target)
        return {name: timings[name] for name in sorted(timings)}

    def _throughput(self, latency: Metric) -> Metric:
        """Return the throughput in samples. Where the file's is known to be inflated, correct it with a finding."""
        stated = self._rate(self._main_target)
        batch = self._case.get("batch")
        derived = Metric(batch / latency.mean, "samples/s", statistic="mean") if batch and latency.mean else None
        if not stated.value or not latency.mean or stated.unit != "samples/s":
            if self._generates:
                return derived or NO_VALUE
            return stated
        samples_per_call = stated.value * latency.mean
        steps = latency.count or 1
        if self._counts_tokens_as_samples(samples_per_call):
            cause = "a rate of tokens"
            corrected = derived or Metric(None, "samples/s", "the file's is a rate of tokens")
        elif self._case.get("train") and steps > 1 and samples_per_call >= 0.99 * steps * (batch or 1):
            cause = f"too high by its {steps} steps"
            corrected = replace(stated, value=stated.value / steps)
        else:
            return stated
        message = (
            f"The file's {self._main_target} throughput, {number(stated.value)} samples/s, is {cause}, and is not used."
        )
        self.findings.append(Finding("inflated_throughput", message))
        return corrected

    def _counts_tokens_as_samples(self, samples_per_call: float) -> bool:
        """Return whether a generation's throughput counts tokens, although its unit says samples.

        That shows as more samples in a call than the batch has. With no batch, a `per_token` target is the only sign.
        """
        if self._main_target != "generate":
            return False
        if batch := self._case.get("batch"):
            return bool(samples_per_call > 1.5 * batch)
        return "per_token" in self._targets

    def _generation_metrics(self, prefill: Metric) -> dict[str, Metric]:
        """Return a generation's rates in tokens, and the time of its decode steps."""
        prefill_rate = self._rate("prefill")
        overall_rate = self._rate("generate")
        if prefill_rate.unit != "tokens/s":  # from 0.5 it counts prompts
            tokens = (self._case.get("batch") or 0) * (self._case.get("prompt_tokens") or 0)
            tokens_per_second = tokens / prefill.mean if tokens and prefill.mean else None
            prefill_rate = self._importer.parse_metric(tokens_per_second, "tokens/s", statistic="mean")
        metrics = {
            "prefill_throughput": prefill_rate,
            "decode_throughput": self._rate("decode"),
            "decode_step": self._decode_step(),
        }
        if overall_rate.unit == "tokens/s":
            metrics["output_throughput"] = overall_rate
        return metrics

    def _decode_step(self) -> Metric:
        """Return the time of a decode step, without the duplicate samples that the tool writes from version 0.5.

        There, n calls of T tokens leave T n (n + 1) / 2 - n values, because each call repeats those before it.
        """
        samples = self._samples_of("per_token")
        decode = self._samples_of("decode")
        calls = len(decode)
        if calls <= 1:
            return self._timing("per_token")
        tokens, remainder = divmod(len(samples) + calls, calls * (calls + 1) // 2)
        if remainder or tokens < 2 or sum(samples) < 1.2 * sum(decode):
            return self._timing("per_token")
        # The last repeat holds every call, and each T-th value in it is the gap between two calls.
        last_repeat = samples[1 - calls * tokens :]
        steps = [seconds for position, seconds in enumerate(last_repeat, 1) if position % tokens]
        message = (
            f"per_token holds {len(samples):,} values, as each call repeats the tokens of those before it. "
            f"Only the {len(steps):,} real ones are used."
        )
        self.findings.append(Finding("duplicated_samples", message))
        return timing_metric(self._importer, self.findings, "per_token", 1.0, steps)

    def _memory_metrics(self) -> dict[str, Metric]:
        """Return the whole call's peak memory. In a generation, the peak of `decode` is that of the whole call."""
        sections = (self._section(target, "memory") for target in (self._main_target, "decode", "prefill"))
        memory: dict[str, Any] = next(filter(None, sections), {})
        metrics = {}
        for key, name in MEMORY_METRICS.items():
            metrics[name] = self._importer.parse_metric(memory.get(key), "B", 1e6, key)
            if is_false_zero(metrics[name]):
                message = f"{key} is 0 MB, which means that it could not be read. It is left out."
                self.findings.append(Finding("false_zero", message))
        if self._is_on_rocm and metrics["whole_device_memory"].value:
            metrics["whole_device_memory"] = Metric(None, "B", "on ROCm the file gives the card's size, not its use")
        return metrics

    def _energy_metrics(self) -> dict[str, Metric]:
        """Return the whole call's efficiency and energy. The energy may be the sum of prefill's and decode's."""
        targets = [self._main_target] if self._section(self._main_target, "energy") else ["prefill", "decode"]
        metrics = {"efficiency": self._rate(self._main_target, "efficiency", 1 / JOULES_IN_KWH)}
        for key, name in ENERGY_METRICS.items():
            parts = [self._importer.parse_number(self._section(target, "energy").get(key), key) for target in targets]
            total = None if None in parts else sum(filter(None, parts))
            metrics[name] = self._importer.parse_metric(
                total, "J", JOULES_IN_KWH, basis="estimated", source="CodeCarbon"
            )
        return metrics
