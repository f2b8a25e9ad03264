"""Describes this machine for the record."""

from __future__ import annotations

import os
import platform
from pathlib import Path
from typing import Any

import psutil

from infermeter import __version__
from infermeter.devices.cpu import host
from infermeter.devices.cuda import nvml
from infermeter.devices.meter import Unavailable

# Only variables that are known to change speed are recorded: any other might hold a secret.
_RECORDED_VARIABLES = (
    "ATEN_CPU_CAPABILITY", "CUDA_LAUNCH_BLOCKING", "CUDA_VISIBLE_DEVICES", "DNNL_MAX_CPU_ISA", "GOMP_CPU_AFFINITY",
    "KMP_AFFINITY", "KMP_BLOCKTIME", "LD_PRELOAD", "MALLOC_CONF", "MKL_NUM_THREADS", "NVIDIA_TF32_OVERRIDE",
    "OMP_NUM_THREADS", "OMP_PLACES", "OMP_PROC_BIND", "OMP_WAIT_POLICY", "ONEDNN_MAX_CPU_ISA", "OPENBLAS_CORETYPE",
    "OPENBLAS_NUM_THREADS", "PYTORCH_CUDA_ALLOC_CONF", "XLA_FLAGS",
)  # fmt: skip


def _read(path: str | Path) -> str:
    """Return a file's text without the space around it, or an empty text if it cannot be read."""
    try:
        return Path(path).read_text().strip()
    except OSError:
        return ""


def _value_of(line: str) -> str:
    """Return the value of a `name: value` line."""
    _, _, value = line.partition(":")
    return value.strip()


def _cpu_name() -> str:
    """Return the processor's model name, or else the nearest thing to it that the platform gives."""
    lines = _read("/proc/cpuinfo").splitlines()
    name_line = next((line for line in lines if line.startswith("model name")), "")
    return _value_of(name_line) or platform.processor() or platform.machine()


def _describe_gpus() -> dict[str, Any]:
    """Return the GPUs and their driver. Without NVML, return only their names, and under `nvml` the reason."""
    try:
        return nvml.describe_gpus()
    except Unavailable as reason:
        # The driver tells this much without NVML.
        gpus = []
        for file in Path("/proc/driver/nvidia/gpus").glob("*/information"):
            name_line, _, _ = _read(file).partition("\n")
            gpus.append({"name": _value_of(name_line)})
        return {"gpus": gpus, "driver": None, "nvml": str(reason)}


def describe_machine() -> dict[str, Any]:
    """Return this machine's hardware, limits and system, and the environment variables that affect speed."""
    return {
        "infermeter": __version__,
        "cpu": {
            "name": _cpu_name(),
            "architecture": platform.machine(),
            "physical_cores": psutil.cpu_count(logical=False),
            "logical_cores": psutil.cpu_count(),
            "usable_cores": len(host.usable_cpus()),
            "governor": _read("/sys/devices/system/cpu/cpu0/cpufreq/scaling_governor") or None,
        },
        "memory": psutil.virtual_memory().total,
        "container": {"cpu_limit": host.cpu_limit(), "memory_limit": host.memory_limit()},
        **_describe_gpus(),
        "os": {
            "system": platform.system(),
            "release": platform.release(),
            "libc": " ".join(platform.libc_ver()),
        },
        "variables": {name: os.environ[name] for name in _RECORDED_VARIABLES if name in os.environ},
    }
