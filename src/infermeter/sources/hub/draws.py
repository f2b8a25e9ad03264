"""Fast, seeded random draws for a model's own initialisation.

Drawing is nearly all the time that building a model takes. Only the draws are replaced here: constructors
and `init_weights` run as they always do, so buffers, tied weights and fixed tables come out as the
architecture means them to, and nothing is left uninitialised.

Every number is drawn in float32 and then cast, so that dtypes differ only by rounding.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
import transformers

#: A prime: tiled over a matrix, the pool repeats no row until there are this many.
_POOL = 524_287
_POOLS_KEPT = 16

_normal, _uniform = torch.Tensor.normal_, torch.Tensor.uniform_


def _truncated(values: Any, mean: float, std: float, low: float, high: float, *, generator: Any) -> Any:
    """The normal distribution's quantiles, at uniform draws between those of the bounds."""
    bounds = torch.special.ndtr((torch.tensor([low, high], dtype=torch.float64) - mean) / std).tolist()
    quantiles = _uniform(torch.empty_like(values, dtype=torch.float64), *bounds, generator=generator)
    return values.copy_((torch.special.ndtri(quantiles) * std + mean).clamp(low, high))


class _Draws:
    def __init__(self, seed: int) -> None:
        self._generator = torch.Generator().manual_seed(seed)
        self._pool = functools.lru_cache(_POOLS_KEPT)(self._new_pool)

    def fill(self, tensor: Any, draw: Callable[..., Any], *parameters: float) -> Any:
        if tensor.is_meta:
            return tensor
        count, target = tensor.numel(), tensor.detach()
        if count < _POOL // 16 or not tensor.is_contiguous():
            target.copy_(self._fresh(draw, parameters, count).view(tensor.shape))
            return tensor
        start = int(torch.randint(_POOL, (), generator=self._generator, device="cpu"))
        tile = self._pool(draw, parameters, tensor.dtype)[start : start + _POOL]
        flat, whole = target.view(-1), count - count % _POOL
        flat[:whole].view(-1, _POOL).copy_(tile)
        flat[whole:].copy_(tile[: count - whole])
        return tensor

    def _fresh(self, draw: Callable[..., Any], parameters: tuple[float, ...], count: int) -> Any:
        return draw(torch.empty(count, dtype=torch.float32, device="cpu"), *parameters, generator=self._generator)

    def _new_pool(self, draw: Callable[..., Any], parameters: tuple[float, ...], dtype: Any) -> Any:
        """Twice over, so that a tile may start anywhere. It has its own stream, as it may be made again."""
        generator = torch.Generator().manual_seed(self._generator.initial_seed() ^ _POOL)
        values = draw(torch.empty(_POOL, dtype=torch.float32, device="cpu"), *parameters, generator=generator)
        return values.to(dtype).repeat(2)


@contextmanager
def seeded_draws(seed: int) -> Iterator[None]:
    draws = _Draws(seed)

    def normal(tensor: Any, mean: float = 0.0, std: float = 1.0, *, generator: Any = None) -> Any:
        return draws.fill(tensor, _normal, float(mean), float(std))

    def uniform(tensor: Any, low: float = 0.0, to: float = 1.0, *, generator: Any = None) -> Any:
        return draws.fill(tensor, _uniform, float(low), float(to))

    def truncated(tensor: Any, mean: float, std: float, a: float, b: float, generator: Any = None) -> Any:
        return draws.fill(tensor, _truncated, float(mean), float(std), float(a), float(b))

    def creating(fill: Callable[[Any], Any]) -> Callable[..., Any]:
        def create(*size: Any, generator: Any = None, **options: Any) -> Any:
            return fill(torch.empty(*size, **options))

        return create

    initialize = transformers.PreTrainedModel.initialize_weights

    def initialize_in_float32(model: Any) -> None:
        """Whisper works out its sinusoids in the default dtype, where 16 bits cannot count its positions."""
        default = torch.get_default_dtype()
        torch.set_default_dtype(torch.float32)
        try:
            initialize(model)
        finally:
            torch.set_default_dtype(default)

    with ExitStack() as stack:
        stack.enter_context(_replaced(transformers.PreTrainedModel, "initialize_weights", initialize_in_float32))
        # Rarer distributions still draw from the global generator.
        stack.enter_context(torch.random.fork_rng(devices=[]))
        torch.default_generator.manual_seed(seed)
        stack.enter_context(_replaced(torch.Tensor, "normal_", normal))
        stack.enter_context(_replaced(torch.Tensor, "uniform_", uniform))
        stack.enter_context(_replaced(torch, "randn", creating(normal)))
        stack.enter_context(_replaced(torch, "rand", creating(uniform)))
        # transformers holds on to `trunc_normal_` itself, so only what that calls can be replaced.
        stack.enter_context(_replaced(torch.nn.init, "_no_grad_trunc_normal_", truncated))
        yield


@contextmanager
def _replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    own = vars(owner).get(name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        if own is None:
            delattr(owner, name)
        else:
            setattr(owner, name, own)
