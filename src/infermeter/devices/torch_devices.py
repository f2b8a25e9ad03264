"""Turns a `torch.device`, here called a place, into the `Device` that waits for it and measures it."""

from __future__ import annotations

from typing import Any

import torch

from infermeter.devices.cuda import gpu
from infermeter.devices.device import HOST, Device, QueueingDevice
from infermeter.errors import Unsupported


class OtherAccelerator(QueueingDevice):
    """A device of torch's that is neither the CPU nor an NVIDIA GPU, such as Apple's `mps`."""

    def __init__(self, place: Any) -> None:
        self._place = place

    def wait(self) -> None:
        """Return once the accelerator has finished."""
        torch.accelerator.synchronize()

    def peak_memory(self) -> dict[str, int]:
        """Return the allocator's high-water marks, if torch keeps any for this kind of device."""
        allocator: Any = getattr(torch, self._place.type, None)
        if not hasattr(allocator, "max_memory_allocated"):
            return {}
        return {
            "allocated": allocator.max_memory_allocated(self._place),
            "reserved": allocator.max_memory_reserved(self._place),
        }


def device_at(place: Any, *other_places: Any) -> Device:
    """Return the device at `place`. `other_places` are further GPUs that the same program works on."""
    distinct_places = dict.fromkeys((place, *other_places))
    gpus = [candidate for candidate in distinct_places if candidate.type == "cuda"]
    if gpus:
        return gpu.TorchGpu(gpus)
    return HOST if place.type == "cpu" else OtherAccelerator(place)


def place_named(name: str) -> Any:
    """Return the `torch.device` that a value of `--device` names, or refuse one that this machine lacks."""
    kind = name.partition(":")[0]
    if kind == "cpu":
        return torch.device(name)
    if kind == "cuda":
        return gpu.place_at(torch.device(name).index or 0, name)
    is_available = getattr(getattr(torch, kind, None), "is_available", None)
    if is_available is None or not is_available():
        raise Unsupported(f"torch {torch.__version__} has no {kind} device here. Use --device cpu.")
    return torch.empty(0, device=name).device


def place_in_use() -> Any:
    """Return where code that we cannot see into has kept its tensors."""
    if torch.backends.mps.is_available() and torch.mps.current_allocated_memory():
        return torch.device("mps", 0)
    return gpu.place_with_tensors() or torch.device("cpu")
