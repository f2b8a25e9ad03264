"""Contexts that apply torch's global settings for a block of calls.

In a live comparison the sides share a process with each other and with the user, so each setting is put back after
the block.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch

from infermeter.sources.program import is_module


@contextmanager
def threads(count: int | None) -> Iterator[None]:
    """Set torch's intra-op thread count for the block. None leaves it as it is."""
    previous_count = torch.get_num_threads()
    if count is None or count == previous_count:
        yield
        return
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(previous_count)


@contextmanager
def precision(level: str | None, place: Any) -> Iterator[None]:
    """Set the float32 precision of matrix products and of cuDNN alike for the block, if `place` is a CUDA GPU.

    By default torch lets cuDNN's convolutions use TF32, though not its matrix products. With a `level` of None, cuDNN
    follows the products' current level.
    """
    if place.type != "cuda":
        yield
        return
    previous_level = matmul_precision()
    previous_tf32_in_cudnn = _cudnn_allows_tf32()
    level = level or previous_level
    _set_precision(level, tf32_in_cudnn=level != "highest")
    try:
        yield
    finally:
        _set_precision(previous_level, previous_tf32_in_cudnn)


def matmul_precision() -> str:
    """Return torch's current precision for float32 matrix products, such as `highest` or `high`."""
    try:
        return str(torch.get_float32_matmul_precision())
    except RuntimeError:  # torch refuses to answer once `fp32_precision`, its newer setting, has been used
        return "high" if torch.backends.cuda.matmul.fp32_precision == "tf32" else "highest"


def _cudnn_allows_tf32() -> bool:
    """Return whether cuDNN's convolutions may use TF32, by torch's newer setting where it has that."""
    cudnn = torch.backends.cudnn
    if hasattr(cudnn, "conv"):
        return bool(cudnn.conv.fp32_precision == "tf32")
    return bool(cudnn.allow_tf32)


def _set_precision(matmul_level: str, tf32_in_cudnn: bool) -> None:
    """Set the float32 precision of matrix products and of cuDNN, in torch's old and new settings, which must agree."""
    torch.set_float32_matmul_precision(matmul_level)
    cudnn = torch.backends.cudnn
    cudnn.allow_tf32 = tf32_in_cudnn
    if hasattr(cudnn, "conv"):
        cudnn_precision = "tf32" if tf32_in_cudnn else "ieee"
        cudnn.conv.fp32_precision = cudnn_precision
        cudnn.rnn.fp32_precision = cudnn_precision


def autocast(dtype: str | None, place: Any) -> Any:
    """Return a context that autocasts to `dtype` on this kind of device, or one that does nothing for None."""
    if not dtype:
        return nullcontext()
    return torch.autocast(place.type, getattr(torch, dtype))


@contextmanager
def eval_mode(function: Any) -> Iterator[None]:
    """Put a module in eval mode for the block, and leave any other callable alone.

    It sets the `training` flags and does not call `eval()`, so that a live module can be put back exactly.
    """
    training_modules = []
    if is_module(function):
        training_modules = [module for module in function.modules() if getattr(module, "training", False)]
    for module in training_modules:
        module.training = False
    try:
        yield
    finally:
        for module in training_modules:
            module.training = True
