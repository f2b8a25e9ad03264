"""NVIDIA GPUs, through NVML. Devices are named by UUID: CUDA and NVML number them differently."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from infermeter.errors import install_line
from infermeter.meters import Unavailable


@contextmanager
def _library() -> Iterator[Any]:
    try:
        import pynvml
    except ImportError:
        raise Unavailable(f"NVML's bindings are not installed: {install_line('nvidia')}") from None
    try:
        pynvml.nvmlInit()
        try:
            yield pynvml
        finally:
            pynvml.nvmlShutdown()
    except pynvml.NVMLError as error:
        raise Unavailable(f"NVML says: {error}") from None


def describe_gpus() -> dict[str, Any]:
    with _library() as nvml:
        handles = [nvml.nvmlDeviceGetHandleByIndex(index) for index in range(nvml.nvmlDeviceGetCount())]
        gpus = [{"name": nvml.nvmlDeviceGetName(each), "uuid": nvml.nvmlDeviceGetUUID(each)} for each in handles]
        for gpu, handle in zip(gpus, handles):
            with suppress(nvml.NVMLError):  # not with unified memory, nor under MIG
                gpu["memory"] = nvml.nvmlDeviceGetMemoryInfo(handle).total
        return {"gpus": gpus, "driver": nvml.nvmlSystemGetDriverVersion()}


@dataclass(frozen=True)
class Usage:
    #: Bytes in use on the whole device.
    used: int
    #: Each computing process with its bytes, where the driver tells them. In a container the ids are the host's.
    processes: list[tuple[int, int | None]]


def usage(uuid: str) -> Usage:
    with _library() as nvml:
        handle = nvml.nvmlDeviceGetHandleByUUID(uuid)
        running = nvml.nvmlDeviceGetComputeRunningProcesses(handle)
        return Usage(nvml.nvmlDeviceGetMemoryInfo(handle).used, [(p.pid, p.usedGpuMemory) for p in running])


def power(uuid: str) -> float:
    """Watts, of the whole device."""
    with _library() as nvml:
        return float(nvml.nvmlDeviceGetPowerUsage(nvml.nvmlDeviceGetHandleByUUID(uuid))) / 1e3


@dataclass(frozen=True)
class Counter:
    """The whole device's energy. It moves about ten times a second, and does not wrap."""

    uuid: str
    part: str = "gpu"
    wrap: float = 0.0

    def read(self) -> float:
        with _library() as nvml:
            return float(nvml.nvmlDeviceGetTotalEnergyConsumption(nvml.nvmlDeviceGetHandleByUUID(self.uuid))) / 1e3
