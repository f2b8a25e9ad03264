"""A report's targets as the metrics that they really are, with the tool's known mistakes put right."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from infermeter.core.spec.record import Block, Finding, Metric
from infermeter.core.text.digits import number
from infermeter.formats.optimum import ENERGY, JOULES_IN_KWH, MEMORY
from infermeter.formats.reading.figures import ONE_SAMPLE, if_single, timing
from infermeter.formats.reading.imported import NO_VALUE, Imported, as_object, as_text, blocks, known

KEYS = ("memory", "latency", "throughput", "energy", "efficiency")
_WHOLES = ("generate", "forward", "call", "train", "overall")
# A target's latency, under our name for it. Any other keeps its own.
_TIMES = {
    "load_model": "load",
    "first_forward": "first_call",
    "first_call": "first_call",
    "first_generate": "second_call",
    "per_step": "step",
    "per_token": "decode_step",
    "forward": "prefill",  # beside generate, in 0.0.1
}
_STATED = ("count", "mean", "stdev", "p50", "p90", "p95", "p99")


class Targets:
    def __init__(self, report: dict[str, Any], case: dict[str, Any], version: str, into: Imported) -> None:
        self._report = {name: target for name, target in report.items() if as_object(target)}
        self._case, self._on_rocm, self._into = case, "rocm" in version, into
        self._generates = "prompt_tokens" in case
        wholes = (name for name in _WHOLES if name in self._report and (name == "generate") == self._generates)
        self._whole = next(wholes, "")
        self._values = {name: into.samples(self._part(name, "latency").get("values")) for name in self._report}
        self.findings: list[Finding] = []
        self.samples: list[Block] = []

    def _part(self, target: str, key: str) -> dict[str, Any]:
        return as_object(self._report.get(target, {}).get(key))

    def _timing(self, target: str) -> Metric:
        stated = {key: self._part(target, "latency").get(key) for key in _STATED}
        return timing(self._into, self.findings, target, 1.0, self._values.get(target, []), **stated)

    def _rate(self, target: str, key: str = "throughput", scale: float = 1.0) -> Metric:
        part = self._part(target, key)
        unit = (as_text(part.get("unit")) or "samples/s").replace("/kWh", "/J")
        return self._into.metric(part.get("value"), unit, scale, f"{target}.{key}", statistic="mean")

    def metrics(self) -> dict[str, Metric]:
        metrics = {"latency": self._latency()}
        for name in self._report.keys() - {self._whole, "per_token"}:
            metrics[_TIMES.get(name, name if name not in metrics else f"{name}_time")] = self._timing(name)
        metrics = {name: metrics[name] for name in sorted(metrics, key=lambda name: (name != "latency", name))}
        if "second_call" in metrics:
            metrics["first_call"] = Metric(None, "s", "what the file calls first_generate is the second call")
        metrics["throughput"] = self._throughput(metrics["latency"])
        if self._generates:
            metrics.update(self._generation(metrics))
        for name in ("train", "warmup", "overall"):  # 0.0.1 gives a whole run's time, and no step's
            if "mean" not in self._part(name, "latency"):
                metrics[f"{name}_time"] = self._into.metric(self._part(name, "latency").get("total"), "s")
        metrics.update(self._memory())
        metrics.update(self._energy())
        if metrics["latency"].value and not metrics["latency"].count:
            self.findings.append(ONE_SAMPLE)
        self.findings += if_single(metrics["latency"])
        return known(metrics)

    def _latency(self) -> Metric:
        values, prefill, decode = (self._values.get(name, []) for name in (self._whole, "prefill", "decode"))
        if not self._whole and prefill and len(prefill) == len(decode):  # decode is the rest of the same call
            values = [first + rest for first, rest in zip(prefill, decode)]
            latency = timing(self._into, self.findings, "generate", 1.0, values)
        elif not self._whole and prefill and decode:
            latency = Metric(sum(prefill) / len(prefill) + sum(decode) / len(decode), "s", statistic="sum of means")
        else:
            latency = self._timing(self._whole)
        self.samples = blocks(values)
        return latency

    def _throughput(self, latency: Metric) -> Metric:
        stated, batch = self._rate(self._whole), self._case.get("batch")
        honest = Metric(batch / latency.mean, "samples/s", statistic="mean") if batch and latency.mean else None
        if not (stated.value and latency.mean and stated.unit == "samples/s"):
            return (honest or NO_VALUE) if self._generates else stated
        volume, steps = stated.value * latency.mean, latency.count or 1
        if self._whole == "generate" and volume > 1.5 * (batch or ("per_token" not in self._report) * volume):
            cause, right = "a rate of tokens", honest or Metric(None, "samples/s", "the file's is a rate of tokens")
        elif self._case.get("train") and steps > 1 and volume >= 0.99 * steps * (batch or 1):
            cause, right = f"too high by its {steps} steps", replace(stated, value=stated.value / steps)
        else:
            return stated
        told = f"The file's {self._whole} throughput, {number(stated.value)} samples/s, is {cause}, and is not used."
        self.findings.append(Finding("inflated_throughput", told))
        return right

    def _generation(self, metrics: dict[str, Metric]) -> dict[str, Metric]:
        prefill, whole = self._rate("prefill"), self._rate("generate")
        tokens = (self._case.get("batch") or 0) * (self._case.get("prompt_tokens") or 0)
        if prefill.unit != "tokens/s":  # from 0.5 it counts prompts
            mean = metrics["prefill"].mean if "prefill" in metrics else None
            prefill = self._into.metric(tokens / mean if tokens and mean else None, "tokens/s", statistic="mean")
        found = {"prefill_throughput": prefill, "decode_throughput": self._rate("decode"), "decode_step": self._steps()}
        return {**found, **({"output_throughput": whole} if whole.unit == "tokens/s" else {})}

    def _steps(self) -> Metric:
        """From 0.5, n calls of T tokens leave T n (n + 1) / 2 - n values: each call repeats those before it."""
        values, decode = self._values.get("per_token", []), self._values.get("decode", [])
        calls = len(decode)
        length, rest = divmod(len(values) + calls, calls * (calls + 1) // 2) if calls > 1 else (0, 1)
        if rest or length < 2 or sum(values) < 1.2 * sum(decode):
            return self._timing("per_token")
        real = [each for place, each in enumerate(values[1 - calls * length :], 1) if place % length]
        told = f"per_token holds {len(values):,} values, as each call repeats the tokens of those before it."
        self.findings.append(Finding("duplicated_samples", f"{told} Only the {len(real):,} real ones are used."))
        return timing(self._into, self.findings, "per_token", 1.0, real)

    def _memory(self) -> dict[str, Metric]:
        """Of a generation, decode's is the whole call's."""
        target = next((name for name in (self._whole, "decode", "prefill") if self._part(name, "memory")), "")
        found = {}
        for key, name in MEMORY.items():
            found[name] = self._into.metric(self._part(target, "memory").get(key), "B", 1e6, key)
            if found[name].reason == "the file has 0":
                told = f"{key} is 0 MB, which means that it could not be read. It is left out."
                self.findings.append(Finding("false_zero", told))
        if self._on_rocm and found["whole_device_memory"].value:
            found["whole_device_memory"] = Metric(None, "B", "on ROCm the file gives the card's size, not its use")
        return found

    def _energy(self) -> dict[str, Metric]:
        targets = [self._whole] if self._part(self._whole, "energy") else ["prefill", "decode"]
        found = {"efficiency": self._rate(self._whole, "efficiency", 1 / JOULES_IN_KWH)}
        for key, name in ENERGY.items():
            parts = [self._into.number(self._part(target, "energy").get(key), key) for target in targets]
            total = None if None in parts else sum(filter(None, parts))
            found[name] = self._into.metric(total, "J", JOULES_IN_KWH, basis="estimated", source="CodeCarbon")
        return found
