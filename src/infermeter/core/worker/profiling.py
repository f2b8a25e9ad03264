"""A profiled pass: what the process does during a call, and what its runtime's profiler shows."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from infermeter.core.spec.messages import Profiled
from infermeter.runtimes.runner import Runner

#: Plain calls are watched for this long, or this often.
_WATCH_SECONDS = 0.3
_MAX_CALLS = 50
#: Environment variables that hide some of the processor's instructions from a library.
_INSTRUCTION_LIMITS = (
    "ATEN_CPU_CAPABILITY",
    "ONEDNN_MAX_CPU_ISA",
    "DNNL_MAX_CPU_ISA",
    "MKL_ENABLE_INSTRUCTIONS",
    "OPENBLAS_CORETYPE",
)


def profile(runner: Runner, call: Callable[[], Any], runtime: str) -> Profiled:
    """Return where a call's time goes: to which operators, if the runtime shows that, and to which kinds of waiting."""
    with runner.context():
        call()
        running_before, waiting_before = _scheduler_seconds()
        calls, seconds = _call_for_a_while(call)
        running_after, waiting_after = _scheduler_seconds()
        if runner.profile:
            profiled = runner.profile(call, calls, seconds / calls)
        else:
            profiled = Profiled(seconds / calls, limits=f"The {runtime} runtime does not show its operators.")
    running = running_after - running_before
    waiting = waiting_after - waiting_before
    contention = idle = 0.0
    if running > 0 and not runner.device.uuid:
        busy_share = min(1.0, (running + waiting) / seconds)
        contention = busy_share * waiting / (running + waiting)
        idle = 1 - busy_share
    return replace(
        profiled,
        contention=contention,
        idle=idle,
        cores=len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1,
        flags=_processor_flags(),
        instruction_limits=_instruction_limits(),
    )


def _call_for_a_while(call: Callable[[], Any]) -> tuple[int, float]:
    """Make the call once or more, for a fraction of a second. Return how many calls that were, and their seconds."""
    calls = 0
    began = time.perf_counter()
    while not calls or (time.perf_counter() - began < _WATCH_SECONDS and calls < _MAX_CALLS):
        call()
        calls += 1
    return calls, time.perf_counter() - began


def _scheduler_seconds() -> tuple[float, float]:
    """Return the seconds that this process's threads have run, and those that they were ready and had no core."""
    running_ns = waiting_ns = 0
    for file in Path("/proc/self/task").glob("*/schedstat"):
        with suppress(OSError, ValueError):
            fields = list(map(int, file.read_text().split()))
            running_ns += fields[0]
            waiting_ns += fields[1]
    return running_ns / 1e9, waiting_ns / 1e9


def _processor_flags() -> list[str]:
    """Return the processor's features, such as `avx2`, as far as Linux lists them."""
    with suppress(OSError):
        if match := re.search(r"^(?:flags|Features)\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE):
            return match[1].split()
    return []


def _instruction_limits() -> list[str]:
    """Return each environment variable that hides processor instructions, as `NAME=VALUE`."""
    return [f"{name}={os.environ[name]}" for name in _INSTRUCTION_LIMITS if os.environ.get(name)]
