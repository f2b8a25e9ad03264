"""Counts the FLOPs that torch code computes and the bytes that it reads, as its operators are dispatched."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import torch

from infermeter.core.exchange.tensors import leaves
from infermeter.runtimes.torch.dispatch import DispatchWatcher, is_wrapper_subclass
from infermeter.runtimes.torch.flops import flops_of

#: Operators that read only as much of their first argument as they return.
_LOOK_UPS = ("embedding", "index_select", "gather", "index", "take")
#: Operators that read one row of their first argument for each index in their second.
_BAG_LOOK_UPS = ("_embedding_bag", "_embedding_bag_forward_only")


class WorkCounter(DispatchWatcher):
    """A context that adds up the work of the operators which are dispatched in it, since the last `reset`."""

    def __init__(self) -> None:
        super().__init__()
        self.reset()

    def reset(self) -> None:
        """Forget everything that has been counted."""
        #: The FLOPs of matrix products, convolutions and attention.
        self.flops = 0
        self.operators = 0
        #: The number of operators that are not views.
        self.kernels = 0
        #: The names of the products whose work is missing from `flops`.
        self.uncounted: list[str] = []
        #: For the `id` of each tensor that operators took, the bytes that all of them read or viewed.
        self._bytes_read_by_id: dict[int, int] = {}

    def was_used(self, tensor: Any) -> bool:
        """Return whether any operator took this tensor as an argument."""
        return id(tensor) in self._bytes_read_by_id

    def bytes_read(self, tensors: Iterable[Any]) -> int:
        """Return the bytes read of these tensors. Each counts at most once, and in full if it was not seen."""
        total = 0
        for tensor in tensors:
            size = bytes_of([tensor])
            total += min(size, self._bytes_read_by_id.get(id(tensor), size))
        return total

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        """Run an operator, and count its work."""
        kwargs = kwargs or {}
        # The other kind is a higher-order operator, such as `cond`, which has no schema.
        is_overload = isinstance(operator, torch._ops.OpOverload)
        if is_overload and not types and torch.is_inference_mode_enabled():
            # In that mode `linear` and the like arrive whole, and only their parts have formulas.
            with self:
                output = operator.decompose(*args, **kwargs)
            if output is not NotImplemented:
                return output
        output = operator(*args, **kwargs)

        packet = operator.overloadpacket if is_overload else operator
        is_view = is_overload and operator.is_view
        self.operators += 1
        if not is_view:
            self.kernels += 1
        self._count_reads(packet.__name__, is_view, args, kwargs, output)
        flops = flops_of(packet, args, kwargs, output)
        if flops is None:
            self.uncounted.append(packet.__name__)
        else:
            self.flops += flops
        return output

    def _count_reads(self, name: str, is_view: bool, args: Any, kwargs: dict[str, Any], output: Any) -> None:
        """Add the bytes that one call read of each of its tensors. It reads nothing of an `out` argument."""
        inputs = tensors_in((args, {**kwargs, "out": None}))
        for position, tensor in enumerate(inputs):
            may_be_table = position == 0 and tensor.layout == torch.strided and tensor.numel() > 0
            if may_be_table and name in _LOOK_UPS:
                size = bytes_of([output])
            elif may_be_table and name in _BAG_LOOK_UPS:
                table, indices = args[:2]
                size = indices.numel() * bytes_of([table]) // len(table)
            elif is_view:
                size = bytes_of(tensors_in(output))
            else:
                size = bytes_of([tensor])
            self._bytes_read_by_id[id(tensor)] = self._bytes_read_by_id.get(id(tensor), 0) + size
        for tensor in tensors_in(kwargs.get("out")):
            self._bytes_read_by_id.setdefault(id(tensor), 0)


def tensors_in(value: Any) -> list[Any]:
    """Return the torch tensors in a nest of containers, each once. Ragged (nested) tensors are left out."""
    tensors = [leaf for _, leaf in leaves(value) if torch.is_tensor(leaf) and not leaf.is_nested]
    return list({id(tensor): tensor for tensor in tensors}.values())


def bytes_of(tensors: list[Any]) -> int:
    """Return the bytes that these tensors hold. An expanded or a quantised one counts for what it really stores."""
    total = 0
    for tensor in tensors:
        if is_wrapper_subclass(tensor):
            inner_names, _ = tensor.__tensor_flatten__()
            total += bytes_of(tensors_in([getattr(tensor, name) for name in inner_names]))
        elif tensor.layout == torch.strided:
            total += tensor.element_size() * _stored_elements(tensor)
    return total


def _stored_elements(tensor: Any) -> int:
    """Return how many distinct elements a strided tensor has. An axis with a stride of 0 repeats the same ones."""
    if 0 in tensor.shape:
        return 0
    return int(math.prod(length for length, stride in zip(tensor.shape, tensor.stride()) if stride))
