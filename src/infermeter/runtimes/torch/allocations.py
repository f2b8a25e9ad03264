"""Finds the moment in a module's call at which its intermediate tensors hold the most memory."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch

from infermeter.core.exchange.tensors import leaves
from infermeter.runtimes.torch.dispatch import DispatchWatcher, is_wrapper_subclass

#: A tensor's bytes, its dtype and shape as text, and the path of the layer that allocated it.
Allocation = tuple[int, str, str]


def find_memory_peak(module: Any, call: Callable[[], Any]) -> tuple[str, list[Allocation]]:
    """Make the call once. Return the layer in which the most memory was held, and the tensors that were alive then."""
    watcher = _AllocationWatcher()

    def leave_layer(*_: Any) -> None:
        watcher.layer_stack.pop()

    with ExitStack() as hooks, watcher:
        for path, layer in module.named_modules():
            if isinstance(layer, torch.jit.ScriptModule):
                continue

            def enter_layer(*_: Any, path: str = path) -> None:
                watcher.layer_stack.append(path)

            hooks.enter_context(layer.register_forward_pre_hook(enter_layer))
            hooks.enter_context(layer.register_forward_hook(leave_layer))
        call()
    return watcher.peak_layer, watcher.alive_at_peak


class _AllocationWatcher(DispatchWatcher):
    """Tracks the tensors that operators allocate for as long as their memory is held, and remembers the peak."""

    def __init__(self) -> None:
        super().__init__()
        #: The paths of the layers that are running, the innermost last.
        self.layer_stack = [""]
        self.peak_layer = ""
        self.alive_at_peak: list[Allocation] = []
        self._alive_by_address: dict[int, Allocation] = {}
        self._peak_bytes = 0

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        """Run an operator, track the outputs that it allocated, and update the peak."""
        if any(is_wrapper_subclass(tensor_type) for tensor_type in types):
            return NotImplemented  # it comes back as operators on plain tensors
        output = operator(*args, **(kwargs or {}))
        input_addresses = {tensor.untyped_storage().data_ptr() for tensor in _dense_tensors((args, kwargs))}
        for tensor in _dense_tensors(output):
            address = tensor.untyped_storage().data_ptr()
            if address not in input_addresses and address not in self._alive_by_address:
                self._track(tensor)
        self._update_peak()
        return output

    def _track(self, tensor: Any) -> None:
        """Count a newly allocated tensor as alive until its storage is freed."""
        storage = tensor.untyped_storage()
        address = storage.data_ptr()
        dtype = str(tensor.dtype).removeprefix("torch.")
        shape = "x".join(map(str, tensor.shape))
        self._alive_by_address[address] = (storage.nbytes(), f"{dtype}[{shape}]", self.layer_stack[-1])
        weakref.finalize(storage, self._alive_by_address.pop, address, None)

    def _update_peak(self) -> None:
        """Remember the running layer and the tensors that are alive, if they hold more memory than ever before."""
        alive = list(self._alive_by_address.values())
        held_bytes = sum(size for size, _, _ in alive)
        if held_bytes > self._peak_bytes:
            self._peak_bytes = held_bytes
            self.peak_layer = self.layer_stack[-1]
            self.alive_at_peak = alive


def _dense_tensors(value: Any) -> list[Any]:
    """Return the torch tensors in a nested value that have ordinary storage: those neither sparse nor nested."""
    tensors = (leaf for _, leaf in leaves(value) if torch.is_tensor(leaf))
    return [tensor for tensor in tensors if tensor.layout == torch.strided and not tensor.is_nested]
