"""The machine, as the record describes it."""

from __future__ import annotations

import os
import platform
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from infermeter import __version__
from infermeter.devices.cpu import host
from infermeter.devices.cuda import nvml
from infermeter.devices.meter import Unavailable

# Only variables that are known to change speed are recorded: any other might hold a secret.
_VARIABLES = (
    "ATEN_CPU_CAPABILITY", "CUDA_LAUNCH_BLOCKING", "CUDA_VISIBLE_DEVICES", "DNNL_MAX_CPU_ISA", "GOMP_CPU_AFFINITY",
    "KMP_AFFINITY", "KMP_BLOCKTIME", "LD_PRELOAD", "MALLOC_CONF", "MKL_NUM_THREADS", "NVIDIA_TF32_OVERRIDE",
    "OMP_NUM_THREADS", "OMP_PLACES", "OMP_PROC_BIND", "OMP_WAIT_POLICY", "ONEDNN_MAX_CPU_ISA", "OPENBLAS_CORETYPE",
    "OPENBLAS_NUM_THREADS", "PYTORCH_CUDA_ALLOC_CONF", "XLA_FLAGS",
)  # fmt: skip


def _read(path: str) -> str:
    with suppress(OSError):
        return Path(path).read_text().strip()
    return ""


def _cpu_name() -> str:
    names = (line.partition(":")[2] for line in _read("/proc/cpuinfo").splitlines() if line.startswith("model name"))
    return next(names, "").strip() or platform.processor() or platform.machine()


def _gpus() -> dict[str, Any]:
    try:
        return nvml.describe_gpus()
    except Unavailable as reason:
        # The driver tells this much without NVML.
        names = (_read(str(file)).partition("\n")[0] for file in Path("/proc/driver/nvidia/gpus").glob("*/information"))
        return {
            "gpus": [{"name": name.partition(":")[2].strip()} for name in names],
            "driver": None,
            "nvml": str(reason),
        }


def describe_machine() -> dict[str, Any]:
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
        **_gpus(),
        "os": {
            "system": platform.system(),
            "release": platform.release(),
            "libc": " ".join(platform.libc_ver()),
        },
        "variables": {name: os.environ[name] for name in _VARIABLES if name in os.environ},
    }
