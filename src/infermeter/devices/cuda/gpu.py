"""NVIDIA GPUs, as torch drives them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from infermeter.devices.cuda.timing import EventClock, GpuBatchTimer, time_kernels
from infermeter.devices.device import BatchTimer, Call, Clock, MakeCalls, QueueingDevice
from infermeter.errors import Unsupported

_UNKNOWN_CACHE_BYTES = 64 << 20
# The allocator's smallest block. The compiler takes one for a moment, whatever the model's device.
_SMALLEST_BLOCK_BYTES = 512


class TorchGpu(QueueingDevice):
    """The GPU that a torch program runs on, with any others that its weights are spread over."""

    def __init__(self, places: Sequence[Any]) -> None:
        """`places` are `torch.device` objects, the main one first."""
        self._places = list(places)
        self.uuid = uuid_of(self._places[0])

    def wait(self) -> None:
        """Return once every stream of every GPU has finished."""
        for place in self._places:
            torch.cuda.synchronize(place)

    def memory_in_use(self) -> int:
        """Return the bytes that torch's allocator has handed out on the main GPU."""
        return int(torch.cuda.memory_allocated(self._places[0]))

    def peak_memory(self) -> dict[str, int]:
        """Return the high-water marks of torch's allocator, summed over the GPUs."""
        return {
            "allocated": sum(torch.cuda.max_memory_allocated(place) for place in self._places),
            "reserved": sum(torch.cuda.max_memory_reserved(place) for place in self._places),
        }

    def reset_peak_memory(self) -> None:
        """Release the allocator's cached blocks and forget its high-water marks."""
        torch.cuda.empty_cache()
        for place in self._places:
            torch.cuda.reset_peak_memory_stats(place)

    def clock(self) -> Clock:
        """Return a clock that marks points with CUDA events."""
        return EventClock()

    def time_operator(self, call: Call) -> tuple[Any, float]:
        """Make one short call, and return its result with the seconds of its kernels."""
        return time_kernels(call)

    def batch_timer(self, make_calls: MakeCalls, as_graph: bool = False) -> BatchTimer:
        """Return a timer that reads both the host's clock and the GPU's."""
        return GpuBatchTimer(make_calls, as_graph)

    def cache_flusher(self) -> Call:
        """Return a call that overwrites twice as much memory as the L2 cache holds."""
        properties = torch.cuda.get_device_properties(self._places[0])
        cache_bytes = getattr(properties, "L2_cache_size", _UNKNOWN_CACHE_BYTES)
        flush: Call = torch.empty(2 * cache_bytes, dtype=torch.uint8, device=self._places[0]).zero_
        return flush


def is_available() -> bool:
    """Return whether torch can use a GPU here."""
    return bool(torch.cuda.is_available())


def place_at(index: int, name: str) -> Any:
    """Return the `torch.device` with this index, or refuse the device that the user called `name`."""
    if not is_available():
        cause = "sees no GPU" if torch.version.cuda or torch.version.hip else "is a build without CUDA"
        raise Unsupported(f"torch {torch.__version__} {cause}. Use --device cpu, or see infermeter doctor.")
    if index >= torch.cuda.device_count():
        raise Unsupported(f"There is no {name}. Use cuda:0 to cuda:{torch.cuda.device_count() - 1}.")
    return torch.device("cuda", index)


def make_current(place: Any) -> None:
    """Make this the GPU that `cuda` stands for, and that events and streams are created on."""
    torch.cuda.set_device(place)


def uuid_of(place: Any) -> str:
    """Return the UUID of a GPU, as NVML spells it."""
    return f"GPU-{torch.cuda.get_device_properties(place).uuid}"


def free_memory(index: int) -> int | None:
    """Return the free bytes of the GPU with this index, or None if there is no such GPU."""
    if index >= torch.cuda.device_count():
        return None
    return int(torch.cuda.mem_get_info(index)[0])


def release_cached_memory() -> None:
    """Give the allocator's unused blocks back to the driver, without starting CUDA to do so."""
    if torch.cuda.is_initialized():
        torch.cuda.empty_cache()


def _visible_indexes() -> list[int]:
    """Return the index of each GPU, the current one first. There are none until CUDA has started."""
    if not torch.cuda.is_initialized():
        return []
    current = torch.cuda.current_device()
    return sorted(range(torch.cuda.device_count()), key=lambda index: index != current)


def place_with_tensors() -> Any:
    """Return the GPU on which this process has had tensors, or None.

    That CUDA has started says nothing: importing torchao starts it, and so does compiling a model for the CPU.
    """
    for index in _visible_indexes():
        if torch.cuda.memory_allocated(index) or torch.cuda.max_memory_allocated(index) > _SMALLEST_BLOCK_BYTES:
            return torch.device("cuda", index)
    return None


def opened_places() -> list[Any]:
    """Return the GPUs on which this process may have queued work. Waiting for any other one would open it.

    A kernel needs no tensor of torch's, so this asks for a CUDA context and not for memory.
    """
    has_context = getattr(torch._C, "_cuda_hasPrimaryContext", lambda index: index == torch.cuda.current_device())
    return [torch.device("cuda", index) for index in _visible_indexes() if has_context(index)]
