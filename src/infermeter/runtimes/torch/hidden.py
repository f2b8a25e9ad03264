"""Checks a torch module that hides behind a plain callable, where we can set neither eval nor inference mode."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import torch

from infermeter.core.spec.setup import Setup


def audit(call: Callable[[], Any]) -> Setup:
    """Make the call once, and warn if it runs a torch module with autograd or training mode on, yet does not train.

    It watches Python frames, because a hook on the module would change which kernels run.
    """
    needless_modes: dict[str, None] = {}  # an ordered set
    computes_gradients = False

    def watch_frame(frame: Any, event: str, argument: Any) -> None:
        """Note each call that computes gradients, and the modes of each module whose `forward` is called."""
        nonlocal computes_gradients
        if event != "call":
            return
        function_name = frame.f_code.co_name
        if function_name in ("backward", "grad"):
            computes_gradients = True
        if function_name != "forward":
            return
        module = frame.f_locals.get("self")
        if not isinstance(module, torch.nn.Module):
            return
        if torch.is_grad_enabled() and any(parameter.requires_grad for parameter in module.parameters()):
            needless_modes["autograd"] = None
        if module.training:
            needless_modes["training mode"] = None

    previous_profiler = sys.getprofile()
    sys.setprofile(watch_frame)
    try:
        call()
    finally:
        sys.setprofile(previous_profiler)
    if computes_gradients or not needless_modes:
        return Setup()
    modes = " and ".join(needless_modes)
    message = (
        f"The callable runs a torch module with {modes} on, which inference does not need. Return the "
        "module and its inputs from the factory, or call model.eval() and wrap the call in torch.inference_mode()."
    )
    return Setup(findings={"autograd_on": message})
