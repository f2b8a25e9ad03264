"""NVIDIA GPUs, through NVML. Devices are named by UUID: CUDA and NVML number them differently."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from infermeter.core.spec.setup import Setup
from infermeter.devices.meter import EnergyCounters, Meter, Unavailable
from infermeter.errors import install_line


@contextmanager
def open_library() -> Iterator[Any]:
    """Start NVML and yield its bindings. Any error of NVML's within the block is raised as `Unavailable`."""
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
    """Return the driver's version, and the name, UUID and memory of each GPU of the machine."""
    with open_library() as nvml:
        gpus = []
        for index in range(nvml.nvmlDeviceGetCount()):
            handle = nvml.nvmlDeviceGetHandleByIndex(index)
            gpu = {"name": nvml.nvmlDeviceGetName(handle), "uuid": nvml.nvmlDeviceGetUUID(handle)}
            with suppress(nvml.NVMLError):  # not with unified memory, nor under MIG
                gpu["memory"] = nvml.nvmlDeviceGetMemoryInfo(handle).total
            gpus.append(gpu)
        return {"gpus": gpus, "driver": nvml.nvmlSystemGetDriverVersion()}


@dataclass(frozen=True)
class MemoryUsage:
    """Who holds how much of a GPU's memory."""

    #: The bytes in use on the whole device.
    used: int
    #: Each computing process with its bytes, where the driver reports them. In a container the ids are the host's.
    processes: list[tuple[int, int | None]]


def memory_usage(uuid: str) -> MemoryUsage:
    """Return the memory in use on a GPU, in all and by each process."""
    with open_library() as nvml:
        handle = nvml.nvmlDeviceGetHandleByUUID(uuid)
        running = nvml.nvmlDeviceGetComputeRunningProcesses(handle)
        processes = [(process.pid, process.usedGpuMemory) for process in running]
        return MemoryUsage(nvml.nvmlDeviceGetMemoryInfo(handle).used, processes)


def power(uuid: str) -> float:
    """Return the watts that the whole GPU draws now."""
    with open_library() as nvml:
        return float(nvml.nvmlDeviceGetPowerUsage(nvml.nvmlDeviceGetHandleByUUID(uuid))) / 1e3


@dataclass(frozen=True)
class Counter:
    """The energy counter of a whole GPU. It moves about ten times a second, and does not wrap."""

    uuid: str
    part: str = "gpu"
    wrap: float = 0.0

    def read(self) -> float:
        """Return the joules so far."""
        with open_library() as nvml:
            return float(nvml.nvmlDeviceGetTotalEnergyConsumption(nvml.nvmlDeviceGetHandleByUUID(self.uuid))) / 1e3


@dataclass(frozen=True)
class ClockState:
    """The clock of a GPU's multiprocessors at one moment."""

    megahertz: int
    top_megahertz: int
    #: The bits of NVML's reasons for holding the clock down.
    reasons: int


def clock_state(nvml: Any, uuid: str) -> ClockState:
    """Read a GPU's clock. `nvml` is what `open_library` gave."""
    try:
        handle = nvml.nvmlDeviceGetHandleByUUID(uuid)
        try:
            reasons = nvml.nvmlDeviceGetCurrentClocksEventReasons(handle)
        except (AttributeError, nvml.NVMLError):  # before driver 535, the same bits had another name
            reasons = nvml.nvmlDeviceGetCurrentClocksThrottleReasons(handle)
        megahertz = nvml.nvmlDeviceGetClockInfo(handle, nvml.NVML_CLOCK_SM)
        return ClockState(megahertz, nvml.nvmlDeviceGetMaxClockInfo(handle, nvml.NVML_CLOCK_SM), reasons)
    except nvml.NVMLError as error:
        raise Unavailable(f"NVML says: {error}") from None


class NvmlMeter(Meter):
    """Reads a GPU's memory and energy, and notices other processes on it."""

    def report(self, pid: int, our_processes: int) -> Setup:
        """Return the memory in use on the worker's first GPU, and a finding if others are on it."""
        if not self.gpus:
            return Setup()
        try:
            gpu = memory_usage(self.gpus[0])
        except Unavailable as reason:
            return Setup(reasons=dict.fromkeys(("process_device_memory", "whole_device_memory"), str(reason)))
        setup = Setup(readings={"whole_device_memory": gpu.used})
        process_bytes = dict(gpu.processes).get(pid)
        if len(gpu.processes) == 1:  # in a container, the worker goes by another id
            process_bytes = gpu.processes[0][1]
        if process_bytes:
            setup.readings["process_device_memory"] = process_bytes
        else:
            setup.reasons["process_device_memory"] = "the driver does not name this process, as in a container"
        if len(gpu.processes) > our_processes:
            setup.findings["gpu_shared"] = (
                f"{len(gpu.processes) - our_processes} other process(es) were on this GPU, and may have slowed it. "
                "Wait for them (see nvidia-smi), or pick a free GPU with --device cuda:INDEX."
            )
        return setup

    def energy_counters(self) -> EnergyCounters:
        """Return a counter for each of the worker's GPUs, if all of them can be read."""
        if not self.gpus:
            return EnergyCounters(reasons={"gpu_energy": "this case used no NVIDIA GPU that could be identified"})
        counters = [Counter(uuid) for uuid in self.gpus]
        try:
            for counter in counters:
                counter.read()
        except Unavailable as reason:
            return EnergyCounters(reasons={"gpu_energy": str(reason)})
        return EnergyCounters(counters)
