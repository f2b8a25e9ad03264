"""What the CUDA driver says about a GPU, for runtimes that have no way of their own to ask."""

from __future__ import annotations

import ctypes
import uuid
from collections.abc import Callable
from dataclasses import dataclass

from infermeter.devices.device import HOST, Device
from infermeter.errors import Unsupported

# CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR and _MINOR.
_CAPABILITY_MAJOR = 75
_CAPABILITY_MINOR = 76
_UUID_BYTES = 16


@dataclass(frozen=True)
class Gpu:
    """The identity of one GPU."""

    #: Its UUID, as NVML spells it.
    uuid: str
    #: Its architecture, such as `sm_90`.
    architecture: str


def gpu_index(device: str | None) -> int | None:
    """Return the index in `cuda` or `cuda:INDEX`, or None for the CPU. Any other device is refused."""
    kind, _, index = (device or "cpu").partition(":")
    if kind not in ("cpu", "cuda"):
        raise Unsupported(f"this runtime has no {device} device. Use cpu, cuda or cuda:INDEX.")
    return int(index or 0) if kind == "cuda" else None


def newest_cuda() -> int | None:
    """Return the major version of the newest CUDA that the driver runs, or None. Asking does not start the driver."""
    version = ctypes.c_int()
    try:
        status = ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    except OSError:
        return None
    return None if status else version.value // 1000


def describe_gpu(index: int) -> Gpu:
    """Return a GPU's UUID and architecture. This starts the driver, so the process must not fork afterwards."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        raise Unsupported("there is no NVIDIA driver on this machine. Use --device cpu.") from None

    def call_driver(function: str, *args: object) -> None:
        status = getattr(driver, function)(*args)
        if status:
            raise Unsupported(
                f"cuda:{index} cannot be used: {function} gave CUDA error {status}. "
                "Check nvidia-smi and CUDA_VISIBLE_DEVICES, or use --device cpu."
            )

    device, major, minor = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
    uuid_bytes = ctypes.create_string_buffer(_UUID_BYTES)
    call_driver("cuInit", 0)
    call_driver("cuDeviceGet", ctypes.byref(device), index)
    call_driver("cuDeviceGetUuid", uuid_bytes, device)
    call_driver("cuDeviceGetAttribute", ctypes.byref(major), _CAPABILITY_MAJOR, device)
    call_driver("cuDeviceGetAttribute", ctypes.byref(minor), _CAPABILITY_MINOR, device)
    return Gpu(f"GPU-{uuid.UUID(bytes=uuid_bytes.raw)}", f"sm_{major.value}{minor.value}")


def copy_to_host(host: int, device: int, size: int) -> None:
    """Copy `size` bytes from a GPU address to a host address. That GPU's context must be this thread's current one."""
    copy = ctypes.CDLL("libcuda.so.1").cuMemcpyDtoH_v2
    if status := copy(ctypes.c_void_p(host), ctypes.c_uint64(device), ctypes.c_size_t(size)):
        raise RuntimeError(f"copying an output from the GPU failed with CUDA error {status}")


class SelfWaitingGpu(Device):
    """A GPU under a runtime whose own calls wait for it."""

    def __init__(self, index: int, read_peaks: Callable[[], dict[str, int]]) -> None:
        self.uuid = describe_gpu(index).uuid
        self._read_peaks = read_peaks

    def peak_memory(self) -> dict[str, int]:
        """Return the high-water marks of the runtime's allocator."""
        return self._read_peaks()


def device_at_index(index: int | None, read_peaks: Callable[[], dict[str, int]] = dict) -> Device:
    """Return the GPU with this index, or the host for None. `read_peaks` asks the runtime's allocator."""
    return HOST if index is None else SelfWaitingGpu(index, read_peaks)
