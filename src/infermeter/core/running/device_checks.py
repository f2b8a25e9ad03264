"""Proof that measuring works on a device: work of known cost goes through the same plans as a user's model."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any, Literal

from infermeter.core.planning.plan import make_plan
from infermeter.core.processes.pool import Pool
from infermeter.core.running.execution import Delivery, execute
from infermeter.core.spec.record import Comparison, Record, Result
from infermeter.core.text.digits import number, quantity
from infermeter.devices.cpu import rapl
from infermeter.devices.cuda import nvml
from infermeter.devices.meter import Unavailable
from infermeter.errors import UsageError

_PROBES = Path(__file__).parents[2] / "devices"
#: What a measured time may exceed the witness's by: a share, and the seconds of a launch and a wait.
_TIME_SHARE, _TIME_SLACK = 0.03, 250e-6
_MEGABYTES, _MEMORY_SHARE = 200, 0.05
#: The repeats of the baseline, and of the side that is made slower.
_REPEATS, _PLANTED = 10, 12
#: Launching and waiting do not grow with the repeats, so a true ratio lies this close to theirs.
_PLANTED_SLACK = 0.03
#: Watts that some processor may draw, for where there is no second meter.
_PLAUSIBLE_POWER = (1.0, 2000.0)

State = Literal["passed", "failed", "unclear", "skipped"]


@dataclass(frozen=True)
class Check:
    name: str
    #: `unclear` where noise hid the answer, and `skipped` where the machine lacks the meter.
    state: State
    detail: str


class _Broken(Exception):
    """A probe gave no result."""


@dataclass
class _Prover:
    pool: Pool
    device: str
    python: str | None
    uuid: str | None = None

    @property
    def on_gpu(self) -> bool:
        return self.device != "cpu"

    def measure(self, probe: str, params: dict[str, Any], vs: Sequence[str] = (), **effort: Any) -> Record:
        model = f"{_PROBES / ('cuda' if self.on_gpu else 'cpu') / 'known_work.py'}:{probe}"
        options = dict(effort, set=params, python=self.python, device=self.device if self.on_gpu else None)
        done = execute(make_plan(model, options, vs), Delivery(self.pool.scratch / "proof.jsonl"), pool=self.pool)
        if done.interrupt:
            raise done.interrupt
        for error in filter(None, (result.error for result in done.record.results)):
            if error.kind == "unsupported":
                raise UsageError(error.message.replace(", or see infermeter doctor", ""))
            if error.message.startswith("ModuleNotFoundError: No module named 'torch'"):
                raise UsageError("The checks of a GPU need torch. Install it, or name an interpreter with --python.")
            raise _Broken(error.message)
        self.uuid = (done.record.results[0].setup or {}).get("device_uuid")
        return done.record

    def _timed(self, name: str, probe: str, ms: int, what: str) -> Check:
        witness = self.pool.scratch / f"witness-{probe}-{ms}"
        # Few iterations make few processes, each of which takes a second to open a GPU.
        result = self.measure(probe, {"ms": ms, "witness": str(witness)}, iterations=3, warmup=5).results[0]
        truths = [float(line) for line in witness.read_text().split()]
        if not truths:
            return Check(name, "failed", f"{what} had not ended when the next call began")
        measured, truth = _figure(result, "latency"), median(truths)
        clock = "the device's events" if self.on_gpu else "another clock"
        detail = f"{what} took {quantity(measured, 's')}; {clock} gave {quantity(truth, 's')}"
        return Check(name, _state(measured, truth), detail)

    def known_length(self) -> Iterator[Check]:
        for name, ms in (("short call", 1), ("long call", 20)):
            yield self._timed(name, "spin", ms, "a kernel" if self.on_gpu else "a busy loop")

    def waiting(self) -> Iterator[Check]:
        yield self._timed("waiting", "waits", 10, "work left on another stream" if self.on_gpu else "a sleep")

    def memory(self) -> Iterator[Check]:
        metric = "peak_device_memory" if self.on_gpu else "peak_memory"
        small, large = self.measure("holds", {"mb": [1, 1 + _MEGABYTES]}, iterations=1, warmup=0).results
        grown, wanted = _figure(large, metric) - _figure(small, metric), _MEGABYTES * 1e6
        detail = f"{quantity(wanted, 'B')} held within a call raised the peak by {quantity(grown, 'B')}"
        yield Check("memory", "passed" if abs(grown / wanted - 1) <= _MEMORY_SHARE else "failed", detail)

    def energy(self) -> Iterator[Check]:
        try:
            _ = nvml.Counter(self.uuid or "").read() if self.on_gpu else rapl.counters()
        except Unavailable as reason:
            yield Check("energy", "skipped", str(reason))
            return
        params = {"ms": 20, "witness": str(self.pool.scratch / "witness-energy")}
        with _power_readings(self.uuid) as readings:
            result = self.measure("spin", params, iterations=1, warmup=5, energy=True).results[0]
        metric = result.metrics.get("gpu_energy" if self.on_gpu else "cpu_energy")
        if not metric or metric.value is None:
            yield Check("energy", "skipped", (metric and metric.reason) or "the counter gave nothing")
            return
        watts = metric.value / _figure(result, "latency")
        low, high = (0.8 * min(readings), 1.2 * max(readings)) if readings else _PLAUSIBLE_POWER
        detail = f"{quantity(metric.value, 'J')} a call is {number(watts)} W"
        detail += f"; the power sensor read {number(min(readings))} to {number(max(readings))} W" if readings else ""
        yield Check("energy", "passed" if low <= watts <= high else "failed", detail)

    def comparisons(self) -> Iterator[Check]:
        changes = ["set=copy=1", f"set=repeats={_PLANTED}"]
        effort: dict[str, Any] = {"iterations": 160} if self.on_gpu else {"time": "2s"}
        record = self.measure("arithmetic", {"repeats": _REPEATS}, changes, warmup=5, confidence="99%", **effort)
        same, planted = (each for each in record.comparisons if each.metric == "latency")
        yield judged("identical sides", same, 1.0, "same")
        yield judged("planted difference", planted, _PLANTED / _REPEATS, "slower")


def _state(measured: float, truth: float) -> State:
    """A busy machine can only add time, so a figure that is a little high proves nothing."""
    if truth * (1 - _TIME_SHARE) <= measured <= truth * (1 + _TIME_SHARE) + _TIME_SLACK:
        return "passed"
    return "unclear" if truth < measured < 1.5 * truth else "failed"


def judged(name: str, found: Comparison, truth: float, verdict: str) -> Check:
    """A wide interval that holds the truth is an honest answer. Only a sure and wrong one fails."""
    low, high = found.low or 0.0, found.high or float("inf")
    detail = f"a true ratio of {truth:.2f} read {found.ratio:.3f} ({low:.3f} to {high:.3f}): {found.verdict}"
    if found.verdict not in (verdict, "inconclusive") or not low - _PLANTED_SLACK <= truth <= high + _PLANTED_SLACK:
        return Check(name, "failed", detail)
    return Check(name, "passed" if found.verdict == verdict else "unclear", detail)


def _figure(result: Result, name: str) -> float:
    metric = result.metrics.get(name)
    if not metric or metric.value is None:
        raise _Broken(f"{name} was not measured: {(metric and metric.reason) or 'no reason was given'}")
    return metric.value


@contextmanager
def _power_readings(uuid: str | None) -> Iterator[list[float]]:
    """Watts by a GPU's power sensor, which is another meter than its energy counter."""
    readings: list[float] = []
    stop = threading.Event()

    def watch() -> None:
        with suppress(Unavailable):
            while uuid and not stop.wait(0.2):
                readings.append(nvml.power(uuid))

    thread = threading.Thread(target=watch, daemon=True)
    thread.start()
    try:
        yield readings
    finally:
        stop.set()
        thread.join()


def prove(pool: Pool, device: str, python: str | None) -> list[Check]:
    """One that breaks does not stop the others."""
    if device != "cpu" and device.partition(":")[0] != "cuda":
        raise UsageError(f"doctor has no checks for {device}. Give --device cpu, cuda or cuda:INDEX.")
    prover, checks = _Prover(pool, device, python), list[Check]()
    steps: dict[str, Callable[[], Iterator[Check]]] = {
        "known length": prover.known_length,
        "waiting": prover.waiting,
        "memory": prover.memory,
        "energy": prover.energy,
        "comparisons": prover.comparisons,
    }
    for name, step in steps.items():
        try:
            checks += step()
        except _Broken as broken:
            checks.append(Check(name, "failed", str(broken)))
    return checks
