"""What torch code computes, counted as its operators are dispatched."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch
from torch.utils.flop_counter import flop_registry

from infermeter.operators.dispatched import Watcher
from infermeter.tensors import leaves


def _attention(query: Any, key: Any, value: Any, *rest: Any) -> int:
    return int(2 * math.prod(query.shape[:-1]) * key.shape[-2] * (query.shape[-1] + value.shape[-1]))


def _projected_attention(query: Any, key: Any, value: Any, width: int, *rest: Any) -> int:
    return int(4 * width * (query.numel() + key.numel()) + 4 * query.numel() * key.shape[-2])


def _encoder_layer(source: Any, width: int, *rest: Any) -> int:
    matrices = [each for each in rest if torch.is_tensor(each) and each.dim() == 2][2:4]
    feed_forward = 2 * source.numel() // width * sum(each.numel() for each in matrices)
    return int(_projected_attention(source, source, source, width) + feed_forward)


def _recurrent(source: Any, first: Any, second: Any, *rest: Any) -> int:
    return int(2 * math.prod(source.shape[:-1]) * (first.numel() + second.numel()))


# Fused kernels for which torch has no formula, and would count nothing.
_FORMULAS: dict[str, Callable[..., int]] = {
    "_scaled_dot_product_flash_attention_for_cpu": _attention,
    "_native_multi_head_attention": _projected_attention,
    "_transformer_encoder_layer_fwd": _encoder_layer,
    "mkldnn_rnn_layer": _recurrent,
    "_cudnn_rnn": lambda x, weights, *rest: (
        2 * math.prod(x.shape[:-1]) * sum(w.numel() for w in weights if w.dim() == 2)
    ),
    "mv": lambda matrix, vector: 2 * matrix.numel(),
    "addmv": lambda bias, matrix, vector: 2 * matrix.numel(),
    "dot": lambda first, second: 2 * first.numel(),
}


class Counter(Watcher):
    """Running totals. FLOPs are those of matrix products, convolutions and attention: two for a multiply-add.

    Use it outside inference mode, where `linear` and the like arrive undecomposed.
    """

    def __init__(self) -> None:
        super().__init__()
        self.flops = self.operators = 0
        #: The operators that are not views.
        self.kernels = 0
        #: Bytes of embedding tables that were passed in, and not read.
        self.unread = 0

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        output = operator(*args, **(kwargs or {}))
        packet = getattr(operator, "overloadpacket", operator)
        self.operators += 1
        self.kernels += not getattr(operator, "is_view", False)
        if packet.__name__ in _FORMULAS:
            self.flops += _FORMULAS[packet.__name__](*args)
        elif packet in flop_registry:
            self.flops += flop_registry[packet](*args, **(kwargs or {}), out_val=output)
        elif packet.__name__ == "embedding":
            self.unread += args[0].nbytes - min(args[0].nbytes, output.nbytes)
        return output


def tensors_in(value: Any) -> list[Any]:
    """Each once."""
    found = (leaf for _, leaf in leaves(value) if torch.is_tensor(leaf) and not leaf.is_nested)
    return list({id(each): each for each in found}.values())


def bytes_of(tensors: list[Any]) -> int:
    """An expanded tensor counts for what it really holds."""
    dense = (each for each in tensors if each.layout == torch.strided)
    return sum(t.element_size() * math.prod(n for n, step in zip(t.shape, t.stride()) if step or not n) for t in dense)
