"""Contexts that step into torch's operators, including those that an extension calls from C++."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map

from infermeter.runtimes.torch.dispatch import DispatchWatcher
from infermeter.workloads.check.worker.arrays import GUARD_ELEMENTS, POISON_INTEGER, storage_length

_UNINITIALISED = ("empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided")
_ZEROED = ("zeros", "zeros_like", "new_zeros")
_GUARD_BYTE = 0x5A


def _name_of(operator: Any) -> str:
    """Return an operator's name without its library and its overload, such as `addmm`."""
    return str(getattr(operator, "overloadpacket", operator).__name__)


class OperatorLog(DispatchWatcher):
    """Notes the operators that run, and the dtypes that they return."""

    def __init__(self) -> None:
        super().__init__()
        self.operators: list[str] = []
        self.dtypes: set[str] = set()

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        """Run an operator, and note it."""
        output = operator(*args, **(kwargs or {}))
        self.operators.append(_name_of(operator))
        self.dtypes.update(
            str(leaf.dtype).removeprefix("torch.") for leaf in tree_leaves(output) if torch.is_tensor(leaf)
        )
        return output


class GuardedMemory(OperatorLog):
    """Fills uninitialised tensors, and puts a guard zone behind each tensor that is allocated for a kernel to write.

    With `poisons`, they are filled with NaN, and otherwise with zeros.
    """

    def __init__(self, poisons: bool) -> None:
        super().__init__()
        self._poisons = poisons
        #: Each new tensor, with its shape at first and the bytes of its guard zone.
        self._guarded: list[tuple[Any, Any, Any]] = []

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        """Run an operator. If it allocates a tensor, move that into guarded memory."""
        output = super().__torch_dispatch__(operator, types, args, kwargs)
        name = _name_of(operator)
        if name in (*_UNINITIALISED, *_ZEROED) and _is_plain_allocation(output, kwargs or {}):
            self._guard(output, is_poisoned=self._poisons and name in _UNINITIALISED)
        return output

    def _guard(self, tensor: Any, is_poisoned: bool) -> None:
        """Give a tensor new memory that is filled, and that a guard zone follows."""
        length = storage_length(tensor.shape, tensor.stride())
        memory = torch.zeros(length + GUARD_ELEMENTS, dtype=tensor.dtype, device=tensor.device)
        if is_poisoned:
            memory.fill_(math.nan if tensor.is_floating_point() else POISON_INTEGER)
        guard = memory[length:].view(torch.uint8).fill_(_GUARD_BYTE)
        tensor.set_(memory.untyped_storage(), 0, tensor.shape, tensor.stride())
        self._guarded.append((tensor, tensor.shape, guard))

    def overrun_shape(self) -> tuple[int, ...] | None:
        """Return the shape of a tensor whose guard zone was written to, or None if there is none."""
        for tensor, shape, guard in self._guarded:
            was_resized = tensor.shape != shape
            if not was_resized and bool((guard != _GUARD_BYTE).any()):
                return tuple(shape)
        return None


def _is_plain_allocation(tensor: Any, kwargs: dict[str, Any]) -> bool:
    """Return whether a new tensor is an ordinary one with elements, whose memory can be swapped."""
    is_special = kwargs.get("pin_memory") or kwargs.get("out") is not None
    if is_special or type(tensor) is not torch.Tensor or tensor.layout != torch.strided:
        return False
    return bool(tensor.numel()) and not tensor.is_meta and not tensor.is_quantized


def _to_float64(value: Any) -> Any:
    """Return a floating tensor or dtype as float64, and anything else as it is."""
    if isinstance(value, torch.dtype):
        return torch.float64 if value.is_floating_point else value
    if torch.is_tensor(value) and value.is_floating_point():
        return value.double()
    return value


class InFloat64(DispatchWatcher):
    """Computes every operator in float64, even on tensors that a function holds, makes or casts itself."""

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        """Run an operator in float64. A view, and what is written in place, must stay the very tensor that it is."""
        kwargs = kwargs or {}
        schema = getattr(operator, "_schema", None)
        if schema is None or operator.is_view:
            return operator(*args, **kwargs)
        if schema.is_mutable:
            return operator(args[0], *tree_map(_to_float64, args[1:]), **kwargs)
        draws_numbers = _name_of(operator).startswith("rand")  # in float64 it would draw other ones
        if not draws_numbers:
            args, kwargs = tree_map(_to_float64, (args, kwargs))
        return tree_map(_to_float64, operator(*args, **kwargs))


class AllocationCounter(DispatchWatcher):
    """Reports the bytes of each tensor that is made from a shape, before it is made. The report may raise."""

    def __init__(self, report: Callable[[int], None]) -> None:
        super().__init__()
        self._report = report

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        """Report an operator's allocation, and run it."""
        kwargs = kwargs or {}
        if _name_of(operator) in ("empty", "zeros", "ones", "full", "rand", "randn", "randint"):
            shape = next((argument for argument in args if isinstance(argument, (list, tuple))), ())
            self._report(math.prod(shape) * (kwargs.get("dtype") or torch.float32).itemsize)
        return operator(*args, **kwargs)
