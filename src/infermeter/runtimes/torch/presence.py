"""Whether code that we cannot see into uses a GPU.

That CUDA is initialised says nothing: importing torchao does it, and so does `torch.compile` for a model on the CPU.
"""

from __future__ import annotations

from typing import Any

import torch

# The allocator's smallest block. The compiler takes one for a moment, whatever the model's device.
_ONE_BLOCK = 512


def _gpus() -> list[int]:
    """The current one first."""
    if not torch.cuda.is_initialized():
        return []
    return sorted(range(torch.cuda.device_count()), key=lambda index: index != torch.cuda.current_device())


def device_in_use() -> Any:
    """The one on which it has had tensors."""
    if torch.backends.mps.is_available() and torch.mps.current_allocated_memory():
        return torch.device("mps", 0)
    for index in _gpus():
        if torch.cuda.memory_allocated(index) or torch.cuda.max_memory_allocated(index) > _ONE_BLOCK:
            return torch.device("cuda", index)
    return torch.device("cpu")


def opened_gpus() -> list[Any]:
    """Those on which it may queue work, as a kernel needs no tensor of torch's. To wait for another would open it."""
    is_open = getattr(torch._C, "_cuda_hasPrimaryContext", lambda index: index == torch.cuda.current_device())
    return [torch.device("cuda", index) for index in _gpus() if is_open(index)]
