"""Finds out what this machine can measure, and how noisy it is."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from infermeter.core.analysis.findings import is_busy
from infermeter.core.analysis.metrics import by_round
from infermeter.core.analysis.pairing import pair_up
from infermeter.core.measuring.loop import Loop
from infermeter.core.processes.inspection import check_cases
from infermeter.core.processes.pool import Pool, open_pool
from infermeter.core.running.device_checks import check_device
from infermeter.core.running.machine import describe_machine
from infermeter.core.spec import registry
from infermeter.core.spec.case import Case
from infermeter.core.spec.settings import Rules, SamplingSettings
from infermeter.core.stats.describe import deviation, percentile
from infermeter.devices.cpu import rapl
from infermeter.devices.cuda import nvml
from infermeter.devices.meter import Unavailable
from infermeter.errors import UsageError, install_line
from infermeter.sources.declarations import HUB_MODEL

_KNOWN_WORK = Path(__file__).parents[2] / "devices" / "cpu" / "known_work.py"
_TIMEOUT_SECONDS = 120
#: The error rate of the comparison that shows the noise.
_ALPHA = 0.05
#: Speed is said to vary much if processes differ by more than this share.
_NOISY_SHARE = 0.03
#: An interval's half width is capped at this, as it may be infinite.
_MAX_RESOLUTION = 10.0


def examine(python: str | None, device: str | None = None) -> dict[str, Any]:
    """Return what `doctor` shows: the environment, runtimes, meters, noise and advice.

    With a `device`, it also checks that measuring on that device gives the right figures.
    """
    case = Case(f"{_KNOWN_WORK}:arithmetic", python=python)
    checks = None
    with open_pool(timeout=_TIMEOUT_SECONDS) as pool:
        check_cases(pool, [case])
        environment = {**describe_machine(), **pool.environment(case)}
        if device:
            checks = check_device(pool, device, python)
        noise = _measure_noise(case, pool)
    report: dict[str, Any] = {
        "environment": environment,
        "runtimes": _runtimes(environment["packages"]),
        "meters": _meters(environment),
        "noise": noise,
        "advice": _advice(environment, noise),
    }
    if checks is not None:
        report["checks"] = [asdict(check) for check in checks]
    return report


def _measure_noise(case: Case, pool: Pool) -> dict[str, Any]:
    """Compare a fixed piece of work with itself, through the same loop as any other case, and return its spread."""
    settings = SamplingSettings(time=0.8, warmup=20, uncertainty=1e-6)
    outcome = Loop([case, case], pool, settings, Rules(), _ALPHA).run()
    first, second = outcome.traces
    error = first.error or second.error
    if error:
        raise UsageError(f"A worker cannot run here: {error.message}. Check --python and the memory limits.")
    rounds = [sorted(samples) for trace in outcome.traces for samples in by_round(trace.blocks).values()]
    all_samples = sorted(sample for samples in rounds for sample in samples)
    interquartile_range = percentile(all_samples, 75) - percentile(all_samples, 25)
    ratio = pair_up(first, second, _ALPHA)["latency"].ratio
    return {
        "between_calls": interquartile_range / percentile(all_samples, 50),
        "between_processes": deviation([math.log(percentile(samples, 50)) for samples in rounds]),
        "resolution": min(ratio.half_width, _MAX_RESOLUTION),
        "sampled": first.spent + second.spent,
        "neighbours": outcome.neighbours,
        "busy": is_busy(outcome.neighbours, outcome.cores),
    }


def _runtimes(versions: dict[str, str]) -> dict[str, dict[str, Any]]:
    """Return whether each runtime is installed, given the versions of the interpreter's packages."""
    runtimes = {}
    for name, runtime in registry.runtimes().items():
        if runtime.packages:
            runtimes[name] = _availability(runtime.packages, runtime.extra, versions)
    runtimes["transformers models"] = _availability(("transformers",), HUB_MODEL.extra, versions)
    return runtimes


def _availability(packages: tuple[str, ...], extra: str, versions: dict[str, str]) -> dict[str, Any]:
    """Return whether any of these packages is installed, with its version or else the command that installs it."""
    version = next((versions[name] for name in packages if name in versions), None)
    return {"available": bool(version), "detail": version or install_line(extra)}


def _meters(environment: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Return whether each meter works here, with what it reads or else why it cannot."""
    probes: dict[str, Callable[[], str]] = {
        "time": _describe_clock,
        "peak memory": _describe_memory_meter,
        "CPU energy": _describe_cpu_energy_meter,
        "GPU energy": partial(_describe_gpu_energy_meter, environment),
    }
    meters: dict[str, dict[str, Any]] = {}
    for name, probe in probes.items():
        try:
            meters[name] = {"available": True, "detail": probe()}
        except Unavailable as reason:
            meters[name] = {"available": False, "detail": str(reason)}
    return meters


def _describe_clock() -> str:
    """Return words for the resolution of the clock that times calls."""
    nanoseconds = time.get_clock_info("perf_counter").resolution * 1e9
    return f"a clock with steps of {nanoseconds:.0f} ns"


def _describe_memory_meter() -> str:
    """Return words for how peak memory is read. Where the peak cannot be reset, it includes loading."""
    if Path("/proc/self/clear_refs").exists():
        return "the kernel's high-water mark"
    return "the kernel's high-water mark, loading included"


def _describe_cpu_energy_meter() -> str:
    """Return words for the parts whose energy RAPL counts, or raise `Unavailable`."""
    parts = sorted({counter.part for counter in rapl.counters()})
    return f"RAPL ({', '.join(parts)})"


def _describe_gpu_energy_meter(environment: dict[str, Any]) -> str:
    """Read the first GPU's energy counter, and return the meter's name, or raise `Unavailable`."""
    if not environment["gpus"]:
        raise Unavailable("no NVIDIA GPU was found")
    if "nvml" in environment:  # it holds the reason why NVML does not work
        raise Unavailable(environment["nvml"])
    nvml.Counter(environment["gpus"][0]["uuid"]).read()
    return "NVML"


def _advice(environment: dict[str, Any], noise: dict[str, Any]) -> list[str]:
    """Return what the user could do to get steadier or fuller measurements on this machine."""
    governor = environment["cpu"]["governor"]
    quota = environment["container"]["cpu_limit"]
    advice = []
    if noise["busy"]:
        advice.append(f"Other processes are using {noise['neighbours']:.1f} cores. Stop them before measuring.")
    if noise["between_processes"] > _NOISY_SHARE:
        advice.append("Speed varies much over time. Compare with --vs, never across two runs, and allow more --time.")
    if governor not in (None, "performance"):
        advice.append(f"The CPU governor is {governor}. For a steady clock: sudo cpupower frequency-set -g performance")
    if quota and quota < environment["cpu"]["usable_cores"]:
        advice.append(
            f"The container may use {quota} cores' worth of time. More --threads than that will be throttled."
        )
    if environment["gpus"] and "nvml" in environment:
        advice.append(f"For the GPU's memory, energy and other users: {install_line('nvidia')}")
    return advice
