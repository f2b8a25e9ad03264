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

_SECONDS, _MOST_CALLS = 0.3, 50
_CAPS = (
    "ATEN_CPU_CAPABILITY",
    "ONEDNN_MAX_CPU_ISA",
    "DNNL_MAX_CPU_ISA",
    "MKL_ENABLE_INSTRUCTIONS",
    "OPENBLAS_CORETYPE",
)


def _scheduled() -> tuple[float, float]:
    """The seconds that this process's threads have run, and those that they were ready and had no core."""
    ran = waited = 0
    for file in Path("/proc/self/task").glob("*/schedstat"):
        with suppress(OSError, ValueError):
            own = list(map(int, file.read_text().split()))
            ran, waited = ran + own[0], waited + own[1]
    return ran / 1e9, waited / 1e9


def _flags() -> list[str]:
    with suppress(OSError):
        if found := re.search(r"^(?:flags|Features)\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE):
            return found[1].split()
    return []


def profile(runner: Runner, call: Callable[[], Any], runtime: str) -> Profiled:
    with runner.context():
        call()
        calls, before, began = 0, _scheduled(), time.perf_counter()
        while not calls or (time.perf_counter() - began < _SECONDS and calls < _MOST_CALLS):
            call()
            calls += 1
        seconds, (ran, waited) = time.perf_counter() - began, (now - then for now, then in zip(_scheduled(), before))
        found = Profiled(seconds / calls, limits=f"The {runtime} runtime does not show its operators.")
        if runner.profile:
            found = runner.profile(call, calls, seconds / calls)
    is_known = ran > 0 and not runner.device.uuid
    busy = min(1.0, (ran + waited) / seconds) if is_known else 1.0
    return replace(
        found,
        contention=busy * waited / (ran + waited) if is_known else 0.0,
        idle=1 - busy,
        cores=len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1,
        flags=_flags(),
        capped=next((f"{name}={os.environ[name]}" for name in _CAPS if os.environ.get(name)), ""),
    )
