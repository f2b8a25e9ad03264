"""What this machine can measure, and how noisy it is."""

from __future__ import annotations

import math
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

from infermeter.core.analysis.findings import is_busy
from infermeter.core.analysis.metrics import by_round
from infermeter.core.analysis.pairing import pair_up
from infermeter.core.measuring.loop import Loop
from infermeter.core.processes.inspection import check_cases
from infermeter.core.processes.pool import Pool, open_pool
from infermeter.core.running.device_checks import prove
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

_PROBE = Path(__file__).parents[2] / "devices" / "cpu" / "known_work.py"
_NOISY = 0.03


def examine(python: str | None, device: str | None = None) -> dict[str, Any]:
    """With a `device`, the measuring is proved on it too."""
    case = Case(f"{_PROBE}:arithmetic", python=python)
    with open_pool(timeout=120) as pool:
        check_cases(pool, [case])
        environment = {**describe_machine(), **pool.environment(case)}
        checks = {"checks": list(map(asdict, prove(pool, device, python)))} if device else {}
        noise = _noise(case, pool)
    return {
        "environment": environment,
        "runtimes": _runtimes(environment["packages"]),
        "meters": _meters(environment),
        "noise": noise,
        "advice": _advice(environment, noise),
        **checks,
    }


def _noise(case: Case, pool: Pool) -> dict[str, Any]:
    """Compare a fixed piece of work with itself, through the same loop as any other case."""
    outcome = Loop([case, case], pool, SamplingSettings(time=0.8, warmup=20, uncertainty=1e-6), Rules(), 0.05).run()
    first, second = outcome.traces
    if error := first.error or second.error:
        raise UsageError(f"A worker cannot run here: {error.message}. Check --python and the memory limits.")
    rounds = [sorted(values) for trace in outcome.traces for values in by_round(trace.blocks).values()]
    pooled = sorted(value for values in rounds for value in values)
    return {
        "between_calls": (percentile(pooled, 75) - percentile(pooled, 25)) / percentile(pooled, 50),
        "between_processes": deviation([math.log(percentile(values, 50)) for values in rounds]),
        "resolution": min(pair_up(first, second, 0.05)["latency"].ratio.half_width, 10.0),
        "sampled": first.spent + second.spent,
        "neighbours": outcome.neighbours,
        "busy": is_busy(outcome.neighbours, outcome.cores),
    }


def _runtimes(packages: dict[str, str]) -> dict[str, dict[str, Any]]:
    def found(names: tuple[str, ...], extra: str) -> dict[str, Any]:
        version = next((packages[name] for name in names if name in packages), None)
        return {"available": bool(version), "detail": version or install_line(extra)}

    runtimes = {name: found(each.packages, each.extra) for name, each in registry.runtimes().items() if each.packages}
    return {**runtimes, "transformers models": found(("transformers",), HUB_MODEL.extra)}


def _meters(environment: dict[str, Any]) -> dict[str, dict[str, Any]]:
    def gpu_energy() -> str:
        if not environment["gpus"]:
            raise Unavailable("no NVIDIA GPU was found")
        if "nvml" in environment:
            raise Unavailable(environment["nvml"])
        nvml.Counter(environment["gpus"][0]["uuid"]).read()
        return "NVML"

    def peak_memory() -> str:
        resets = Path("/proc/self/clear_refs").exists()
        return "the kernel's high-water mark" + ("" if resets else ", loading included")

    probes = {
        "time": lambda: f"a clock with steps of {time.get_clock_info('perf_counter').resolution * 1e9:.0f} ns",
        "peak memory": peak_memory,
        "CPU energy": lambda: f"RAPL ({', '.join(sorted({counter.part for counter in rapl.counters()}))})",
        "GPU energy": gpu_energy,
    }
    meters: dict[str, dict[str, Any]] = {}
    for name, probe in probes.items():
        try:
            meters[name] = {"available": True, "detail": probe()}
        except Unavailable as reason:
            meters[name] = {"available": False, "detail": str(reason)}
    return meters


def _advice(environment: dict[str, Any], noise: dict[str, Any]) -> list[str]:
    cpu, quota = environment["cpu"], environment["container"]["cpu_limit"]
    checks = [
        (
            noise["busy"],
            f"Other processes are using {noise['neighbours']:.1f} cores. Stop them before measuring.",
        ),
        (
            noise["between_processes"] > _NOISY,
            "Speed varies much over time. Compare with --vs, never across two runs, and allow more --time.",
        ),
        (
            cpu["governor"] not in (None, "performance"),
            f"The CPU governor is {cpu['governor']}. For a steady clock: sudo cpupower frequency-set -g performance",
        ),
        (
            quota and quota < cpu["usable_cores"],
            f"The container may use {quota} cores' worth of time. More --threads than that will be throttled.",
        ),
        (
            environment["gpus"] and "nvml" in environment,
            f"For the GPU's memory, energy and other users: {install_line('nvidia')}",
        ),
    ]
    return [advice for applies, advice in checks if applies]
