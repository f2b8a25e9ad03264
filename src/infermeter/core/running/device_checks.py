"""Checks that measuring works on a device: work of known cost goes through the same plans as a user's model."""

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
from infermeter.core.spec.record import Comparison, Error, Metric, Record, Result
from infermeter.core.text.digits import number, quantity
from infermeter.devices.cpu import rapl
from infermeter.devices.cuda import nvml
from infermeter.devices.meter import Unavailable
from infermeter.errors import UsageError

_DEVICES_FOLDER = Path(__file__).parents[2] / "devices"
#: A measured time may differ from the witness's by this share, and exceed it by the time of a launch and a wait.
_TIME_TOLERANCE_SHARE = 0.03
_LAUNCH_AND_WAIT_SECONDS = 250e-6
#: A time that is too high, but less than this many times the truth, may be the work of a busy machine.
_MAX_NOISE_FACTOR = 1.5
_HELD_MEGABYTES = 200
_MEMORY_TOLERANCE_SHARE = 0.05
#: How often the baseline repeats its work, and how often the side that is made slower does.
_BASELINE_REPEATS = 10
_SLOWER_REPEATS = 12
#: Launching and waiting do not grow with the repeats, so a true ratio lies this close to theirs.
_RATIO_TOLERANCE = 0.03
#: The range that some processor may draw, for where there is no second meter.
_PLAUSIBLE_WATTS = (1.0, 2000.0)
_POWER_POLL_SECONDS = 0.2

State = Literal["passed", "failed", "unclear", "skipped"]


@dataclass(frozen=True)
class Check:
    """The result of one check, with a sentence that gives its figures."""

    name: str
    #: `unclear` where noise hid the answer, and `skipped` where the machine lacks the meter.
    state: State
    detail: str


class _ProbeFailed(Exception):
    """A probe gave no result."""


def check_device(pool: Pool, device: str, python: str | None) -> list[Check]:
    """Run all the checks on a device, and return their results. One that breaks does not stop the others."""
    if device != "cpu" and device.partition(":")[0] != "cuda":
        raise UsageError(f"doctor has no checks for {device}. Give --device cpu, cuda or cuda:INDEX.")
    checker = _DeviceChecker(pool, device, python)
    steps: dict[str, Callable[[], Iterator[Check]]] = {
        "known length": checker.check_known_lengths,
        "waiting": checker.check_waiting,
        "memory": checker.check_memory,
        "energy": checker.check_energy,
        "comparisons": checker.check_comparisons,
    }
    checks = []
    for name, step in steps.items():
        try:
            for check in step():
                checks.append(check)
        except _ProbeFailed as failure:
            checks.append(Check(name, "failed", str(failure)))
    return checks


class _DeviceChecker:
    """Measures the probes in a device's `known_work.py`, and compares the figures with the truth."""

    def __init__(self, pool: Pool, device: str, python: str | None) -> None:
        self._pool = pool
        self._device = device
        self._python = python
        self._on_gpu = device != "cpu"
        #: The GPU that the last probe ran on.
        self._gpu_uuid: str | None = None

    def check_known_lengths(self) -> Iterator[Check]:
        """Check that a short and a long call are timed rightly."""
        work = "a kernel" if self._on_gpu else "a busy loop"
        yield self._check_time("short call", "spin", 1, work)
        yield self._check_time("long call", "spin", 20, work)

    def check_waiting(self) -> Iterator[Check]:
        """Check that a call's time includes what it only waits for."""
        work = "work left on another stream" if self._on_gpu else "a sleep"
        yield self._check_time("waiting", "waits", 10, work)

    def check_memory(self) -> Iterator[Check]:
        """Check that memory which is held only during a call raises the peak by its size."""
        metric = "peak_device_memory" if self._on_gpu else "peak_memory"
        small, large = self._measure("holds", {"mb": [1, 1 + _HELD_MEGABYTES]}, iterations=1, warmup=0).results
        growth_bytes = _metric_value(large, metric) - _metric_value(small, metric)
        held_bytes = _HELD_MEGABYTES * 1e6
        detail = f"{quantity(held_bytes, 'B')} held within a call raised the peak by {quantity(growth_bytes, 'B')}"
        is_close = abs(growth_bytes / held_bytes - 1) <= _MEMORY_TOLERANCE_SHARE
        yield Check("memory", "passed" if is_close else "failed", detail)

    def check_energy(self) -> Iterator[Check]:
        """Check that a call's energy gives a power that the GPU's sensor confirms, or else one that is plausible."""
        try:
            self._try_energy_counter()
        except Unavailable as reason:
            yield Check("energy", "skipped", str(reason))
            return
        params = {"ms": 20, "witness": str(self._pool.scratch / "witness-energy")}
        with _power_readings(self._gpu_uuid) as sensor_watts:
            result = self._measure("spin", params, iterations=1, warmup=5, energy=True).results[0]
        metric = result.metrics.get("gpu_energy" if self._on_gpu else "cpu_energy")
        if not metric or metric.value is None:
            yield Check("energy", "skipped", _why_missing(metric) or "the counter gave nothing")
            return
        yield _judge_energy(metric.value, _metric_value(result, "latency"), sensor_watts)

    def check_comparisons(self) -> Iterator[Check]:
        """Check that identical sides are called the same, and that a side with more work is called slower."""
        changes = ["set=copy=1", f"set=repeats={_SLOWER_REPEATS}"]
        budget: dict[str, Any] = {"iterations": 160} if self._on_gpu else {"time": "2s"}
        params = {"repeats": _BASELINE_REPEATS}
        record = self._measure("arithmetic", params, changes, warmup=5, confidence="99%", **budget)
        identical, slower = (comparison for comparison in record.comparisons if comparison.metric == "latency")
        yield judge_comparison("identical sides", identical, 1.0, "same")
        yield judge_comparison("planted difference", slower, _SLOWER_REPEATS / _BASELINE_REPEATS, "slower")

    def _try_energy_counter(self) -> None:
        """Raise `Unavailable` if the device has no energy counter that can be read."""
        if self._on_gpu:
            nvml.Counter(self._gpu_uuid or "").read()
        else:
            rapl.counters()

    def _check_time(self, name: str, probe: str, milliseconds: int, work: str) -> Check:
        """Compare a probe's measured time with the times that it writes to a witness file by a clock of its own."""
        witness = self._pool.scratch / f"witness-{probe}-{milliseconds}"
        params = {"ms": milliseconds, "witness": str(witness)}
        # Few iterations make few processes, each of which takes a second to open a GPU.
        result = self._measure(probe, params, iterations=3, warmup=5).results[0]
        true_times = [float(line) for line in witness.read_text().split()]
        if not true_times:
            return Check(name, "failed", f"{work} had not ended when the next call began")
        measured = _metric_value(result, "latency")
        truth = median(true_times)
        clock = "the device's events" if self._on_gpu else "another clock"
        detail = f"{work} took {quantity(measured, 's')}; {clock} gave {quantity(truth, 's')}"
        return Check(name, _judge_time(measured, truth), detail)

    def _measure(self, probe: str, params: dict[str, Any], vs: Sequence[str] = (), **settings: Any) -> Record:
        """Measure a probe as `run` would measure a user's factory, and return the record."""
        script = _DEVICES_FOLDER / ("cuda" if self._on_gpu else "cpu") / "known_work.py"
        options = dict(settings, set=params, python=self._python, device=self._device if self._on_gpu else None)
        plan = make_plan(f"{script}:{probe}", options, vs)
        execution = execute(plan, Delivery(self._pool.scratch / "proof.jsonl"), pool=self._pool)
        if execution.interrupt:
            raise execution.interrupt
        for result in execution.record.results:
            if result.error:
                raise _exception_for(result.error)
        self._gpu_uuid = (execution.record.results[0].setup or {}).get("device_uuid")
        return execution.record


def _exception_for(error: Error) -> Exception:
    """Return a `UsageError` for a probe's error that would stop every check, and `_ProbeFailed` for any other."""
    if error.kind == "unsupported":
        return UsageError(error.message.replace(", or see infermeter doctor", ""))
    if error.message.startswith("ModuleNotFoundError: No module named 'torch'"):
        return UsageError("The checks of a GPU need torch. Install it, or name an interpreter with --python.")
    return _ProbeFailed(error.message)


def _judge_time(measured: float, truth: float) -> State:
    """Return whether a measured time is right. A busy machine can only add time, so one a little high is unclear."""
    lowest = truth * (1 - _TIME_TOLERANCE_SHARE)
    highest = truth * (1 + _TIME_TOLERANCE_SHARE) + _LAUNCH_AND_WAIT_SECONDS
    if lowest <= measured <= highest:
        return "passed"
    if truth < measured < _MAX_NOISE_FACTOR * truth:
        return "unclear"
    return "failed"


def _judge_energy(joules: float, seconds: float, sensor_watts: list[float]) -> Check:
    """Return whether a call's energy gives a power near the sensor's readings or, without any, a plausible one."""
    watts = joules / seconds
    detail = f"{quantity(joules, 'J')} a call is {number(watts)} W"
    if sensor_watts:
        low, high = 0.8 * min(sensor_watts), 1.2 * max(sensor_watts)
        detail += f"; the power sensor read {number(min(sensor_watts))} to {number(max(sensor_watts))} W"
    else:
        low, high = _PLAUSIBLE_WATTS
    return Check("energy", "passed" if low <= watts <= high else "failed", detail)


def judge_comparison(name: str, comparison: Comparison, true_ratio: float, true_verdict: str) -> Check:
    """Return whether a comparison found the truth.

    A wide interval that holds the truth is an honest answer, and is unclear. Only a sure and wrong one fails.
    """
    low = comparison.low or 0.0
    high = comparison.high or float("inf")
    verdict = comparison.verdict
    detail = f"a true ratio of {true_ratio:.2f} read {comparison.ratio:.3f} ({low:.3f} to {high:.3f}): {verdict}"
    holds_truth = low - _RATIO_TOLERANCE <= true_ratio <= high + _RATIO_TOLERANCE
    if holds_truth and verdict == true_verdict:
        return Check(name, "passed", detail)
    if holds_truth and verdict == "inconclusive":
        return Check(name, "unclear", detail)
    return Check(name, "failed", detail)


def _metric_value(result: Result, name: str) -> float:
    """Return the value of one of a result's metrics, or raise `_ProbeFailed` if it has none."""
    metric = result.metrics.get(name)
    if not metric or metric.value is None:
        raise _ProbeFailed(f"{name} was not measured: {_why_missing(metric) or 'no reason was given'}")
    return metric.value


def _why_missing(metric: Metric | None) -> str | None:
    """Return the reason that a metric gives for having no value, if there is one."""
    return metric.reason if metric else None


@contextmanager
def _power_readings(gpu_uuid: str | None) -> Iterator[list[float]]:
    """Yield a list that fills with watts from a GPU's power sensor, which is another meter than its energy counter."""
    readings: list[float] = []
    stop = threading.Event()

    def read_until_stopped() -> None:
        with suppress(Unavailable):
            while gpu_uuid and not stop.wait(_POWER_POLL_SECONDS):
                readings.append(nvml.power(gpu_uuid))

    thread = threading.Thread(target=read_until_stopped, daemon=True)
    thread.start()
    try:
        yield readings
    finally:
        stop.set()
        thread.join()
