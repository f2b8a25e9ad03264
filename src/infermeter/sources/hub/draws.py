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

#: This is a prime, so a pool that is tiled over a matrix repeats no row until there are this many.
_POOL_SIZE = 524_287
#: Smaller tensors get draws of their own.
_MIN_TILED_ELEMENTS = _POOL_SIZE // 16
_MAX_CACHED_POOLS = 16

# torch's own methods are kept here, because `seeded_draws` replaces them on the class.
_draw_normal = torch.Tensor.normal_
_draw_uniform = torch.Tensor.uniform_


def _draw_truncated_normal(values: Any, mean: float, std: float, low: float, high: float, *, generator: Any) -> Any:
    """Fill a tensor from a normal distribution that is cut to [low, high], by inverting its CDF at uniform draws."""
    cdf_bounds = torch.special.ndtr((torch.tensor([low, high], dtype=torch.float64) - mean) / std).tolist()
    probabilities = _draw_uniform(torch.empty_like(values, dtype=torch.float64), *cdf_bounds, generator=generator)
    return values.copy_((torch.special.ndtri(probabilities) * std + mean).clamp(low, high))


class _PooledDraws:
    """Fills tensors with seeded random values. Large ones are tiled from a pool of values that is drawn once."""

    def __init__(self, seed: int) -> None:
        self._generator = torch.Generator().manual_seed(seed)
        self._pool = functools.lru_cache(_MAX_CACHED_POOLS)(self._draw_pool)

    def fill(self, tensor: Any, draw: Callable[..., Any], *parameters: float) -> Any:
        """Fill a tensor in place from the distribution that `draw` and its parameters give, and return it."""
        if tensor.is_meta:
            return tensor
        count = tensor.numel()
        target = tensor.detach()
        if count < _MIN_TILED_ELEMENTS or not tensor.is_contiguous():
            target.copy_(self._draw_fresh(draw, parameters, count).view(tensor.shape))
            return tensor
        start = int(torch.randint(_POOL_SIZE, (), generator=self._generator, device="cpu"))
        tile = self._pool(draw, parameters, tensor.dtype)[start : start + _POOL_SIZE]
        flat = target.view(-1)
        remainder = count % _POOL_SIZE
        flat[: count - remainder].view(-1, _POOL_SIZE).copy_(tile)
        flat[count - remainder :].copy_(tile[:remainder])
        return tensor

    def _draw_fresh(self, draw: Callable[..., Any], parameters: tuple[float, ...], count: int) -> Any:
        """Return this many new float32 values from a distribution."""
        return draw(torch.empty(count, dtype=torch.float32, device="cpu"), *parameters, generator=self._generator)

    def _draw_pool(self, draw: Callable[..., Any], parameters: tuple[float, ...], dtype: Any) -> Any:
        """Return a pool of values from a distribution, twice in a row so that a tile may start anywhere in it."""
        # The pool has a stream of its own, so that it is the same if it leaves the cache and is drawn again.
        generator = torch.Generator().manual_seed(self._generator.initial_seed() ^ _POOL_SIZE)
        values = draw(torch.empty(_POOL_SIZE, dtype=torch.float32, device="cpu"), *parameters, generator=generator)
        return values.to(dtype).repeat(2)


@contextmanager
def seeded_draws(seed: int) -> Iterator[None]:
    """Within this context, torch's common random initialisers are replaced by fast ones that follow the seed."""
    draws = _PooledDraws(seed)

    def normal(tensor: Any, mean: float = 0.0, std: float = 1.0, *, generator: Any = None) -> Any:
        return draws.fill(tensor, _draw_normal, float(mean), float(std))

    def uniform(tensor: Any, low: float = 0.0, to: float = 1.0, *, generator: Any = None) -> Any:
        return draws.fill(tensor, _draw_uniform, float(low), float(to))

    def truncated_normal(tensor: Any, mean: float, std: float, a: float, b: float, generator: Any = None) -> Any:
        return draws.fill(tensor, _draw_truncated_normal, float(mean), float(std), float(a), float(b))

    def randn(*size: Any, generator: Any = None, **options: Any) -> Any:
        return normal(torch.empty(*size, **options))

    def rand(*size: Any, generator: Any = None, **options: Any) -> Any:
        return uniform(torch.empty(*size, **options))

    initialize = transformers.PreTrainedModel.initialize_weights

    def initialize_in_float32(model: Any) -> None:
        """Initialise a model's weights with float32 as the default dtype.

        Whisper works out its sinusoids in the default dtype, where 16 bits cannot count its positions.
        """
        default_dtype = torch.get_default_dtype()
        torch.set_default_dtype(torch.float32)
        try:
            initialize(model)
        finally:
            torch.set_default_dtype(default_dtype)

    with ExitStack() as stack:
        stack.enter_context(_patched(transformers.PreTrainedModel, "initialize_weights", initialize_in_float32))
        # Rarer distributions still draw from the global generator.
        stack.enter_context(torch.random.fork_rng(devices=[]))
        torch.default_generator.manual_seed(seed)
        stack.enter_context(_patched(torch.Tensor, "normal_", normal))
        stack.enter_context(_patched(torch.Tensor, "uniform_", uniform))
        stack.enter_context(_patched(torch, "randn", randn))
        stack.enter_context(_patched(torch, "rand", rand))
        # transformers holds on to `trunc_normal_` itself, so only what that calls can be replaced.
        stack.enter_context(_patched(torch.nn.init, "_no_grad_trunc_normal_", truncated_normal))
        yield


@contextmanager
def _patched(owner: Any, name: str, value: Any) -> Iterator[None]:
    """Replace an attribute of a class or a module within this context. An inherited one is inherited again after."""
    original = vars(owner).get(name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        if original is None:
            delattr(owner, name)
        else:
            setattr(owner, name, original)
