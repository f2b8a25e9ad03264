"""What torch code computes, counted as its operators are dispatched."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch.utils.flop_counter import flop_registry

from infermeter.core.exchange.tensors import leaves
from infermeter.workloads.op.worker.dispatched import Watcher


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


def _attention_backward(gradient: Any, query: Any, key: Any, value: Any, *rest: Any) -> int:
    """The scores are computed again, and then four gradients."""
    return int(2 * math.prod(query.shape[:-1]) * key.shape[-2] * (3 * query.shape[-1] + 2 * value.shape[-1]))


def _convolution_backward(gradient: Any, source: Any, weight: Any, *rest: Any) -> int:
    """The input's gradient and the weight's each cost what the forward pass does."""
    transposed, wanted = rest[4], rest[-1]
    positions = source if transposed else gradient
    return int(2 * weight.numel() * (positions.numel() // positions.shape[1]) * sum(wanted[:2]))


def _product(first: Any, second: Any, *rest: Any) -> int:
    return int(2 * first.numel() * second.shape[-1])


def _grouped(rows: Any, experts: Any, ends: Any = None, *rest: Any) -> int | None:
    if ends is None:
        return _product(rows, experts)
    return 2 * int(ends[-1]) * math.prod(experts.shape[1:]) if experts.dim() == 3 else None


# Kernels for which torch has no formula; and a convolution's gradient, where its formula overlooks groups.
_FORMULAS: dict[str, Callable[..., int | None]] = {
    "convolution_backward": _convolution_backward,
    "_scaled_dot_product_flash_attention_for_cpu_backward": _attention_backward,
    "_grouped_mm": _grouped,
    "_int_mm": _product,
    "_weight_int8pack_mm": lambda source, weight, scales: _product(source, weight.T),
    **dict.fromkeys(
        ("addmm_", "addbmm", "addbmm_", "baddbmm_", "_addmm_activation"), lambda bias, *rest: _product(*rest)
    ),
    "_scaled_dot_product_flash_attention_for_cpu": _attention,
    "_native_multi_head_attention": _projected_attention,
    "_transformer_encoder_layer_fwd": _encoder_layer,
    "mkldnn_rnn_layer": _recurrent,
    "_cudnn_rnn": lambda x, weights, *rest: (
        2 * math.prod(x.shape[:-1]) * sum(w.numel() for w in weights if w.dim() == 2)
    ),
    "mv": lambda matrix, vector: 2 * matrix.numel(),
    **dict.fromkeys(("addmv", "addmv_"), lambda bias, matrix, vector: 2 * matrix.numel()),
    **dict.fromkeys(("dot", "vdot"), lambda first, second: 2 * first.numel()),
}


_PRODUCT = re.compile(
    r"(^|_)(add|badd)?b?mm(_|$)|matmul|gemm|(?<!upsample_)(?<!upsample_bi)(?<!upsample_tri)linear|conv(?!ert)|attention"
    r"|(?<!_fused)_(rnn|lstm|gru)|^(rnn|lstm|gru)|einsum|tensordot|_euclidean_dist"
)
# Operators that read their first argument only in part, with the bytes that they read of it.
_PARTIAL: dict[str, Callable[[Any, Any], int]] = {
    **dict.fromkeys(("embedding", "index_select", "gather", "index", "take"), lambda args, output: bytes_of([output])),
    **dict.fromkeys(
        ("_embedding_bag", "_embedding_bag_forward_only"),
        lambda args, output: args[1].numel() * bytes_of([args[0]]) // len(args[0]),
    ),
}


def _flops(packet: Any, args: Any, kwargs: dict[str, Any], output: Any) -> int | None:
    """None for a product whose work is not known."""
    name = packet.__name__
    if name not in _FORMULAS and packet not in flop_registry:
        return None if _PRODUCT.search(name) else 0
    if any(torch.is_tensor(each) and (each.is_nested or each.layout != torch.strided) for each in args):
        return None
    return _FORMULAS[name](*args) if name in _FORMULAS else int(flop_registry[packet](*args, **kwargs, out_val=output))


class Counter(Watcher):
    """Totals since `reset`. FLOPs are those of matrix products, convolutions and attention: two for a multiply-add."""

    def __init__(self) -> None:
        super().__init__()
        self.reset()

    def reset(self) -> None:
        self.flops = self.operators = 0
        #: The operators that are not views.
        self.kernels = 0
        #: The products that `flops` lacks.
        self.uncounted: list[str] = []
        #: By id, the tensors that operators took, with the bytes that all of them read or viewed.
        self.taken: dict[int, int] = {}

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, packet = kwargs or {}, getattr(operator, "overloadpacket", operator)
        name = packet.__name__
        if torch.is_inference_mode_enabled() and not types and hasattr(operator, "decompose"):
            with self:  # in that mode, `linear` and the like arrive whole
                if (output := operator.decompose(*args, **kwargs)) is not NotImplemented:
                    return output
        output = operator(*args, **kwargs)
        self.operators += 1
        self.kernels += not getattr(operator, "is_view", False)
        self._note_reads(operator, name, args, kwargs, output)
        if (flops := _flops(packet, args, kwargs, output)) is None:
            self.uncounted.append(name)
        self.flops += flops or 0
        return output

    def _note_reads(self, operator: Any, name: str, args: Any, kwargs: dict[str, Any], output: Any) -> None:
        for place, each in enumerate(tensors_in((args, {**kwargs, "out": None}))):
            if not place and name in _PARTIAL and each.layout == torch.strided and each.numel():
                size = _PARTIAL[name](args, output)
            else:
                size = bytes_of(tensors_in(output) if getattr(operator, "is_view", False) else [each])
            self.taken[id(each)] = self.taken.get(id(each), 0) + size
        for each in tensors_in(kwargs.get("out")):
            self.taken.setdefault(id(each), 0)

    def bytes_read(self, tensors: Iterable[Any]) -> int:
        return sum(min(size := bytes_of([each]), self.taken.get(id(each), size)) for each in tensors)


def tensors_in(value: Any) -> list[Any]:
    """Each once."""
    found = (leaf for _, leaf in leaves(value) if torch.is_tensor(leaf) and not leaf.is_nested)
    return list({id(each): each for each in found}.values())


def bytes_of(tensors: list[Any]) -> int:
    """An expanded or a quantised tensor counts for what it really holds."""
    total = 0
    for each in tensors:
        if hasattr(each, "__tensor_flatten__"):
            total += bytes_of(tensors_in([getattr(each, name) for name in each.__tensor_flatten__()[0]]))
        elif each.layout == torch.strided:
            total += each.element_size() * math.prod(n for n, step in zip(each.shape, each.stride()) if step or not n)
    return total
