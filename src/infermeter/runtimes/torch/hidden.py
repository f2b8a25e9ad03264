"""A module behind a plain callable, which we can put neither in eval mode nor in inference mode."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import torch

from infermeter.core.spec.setup import Setup


def audit(call: Callable[[], Any]) -> Setup:
    """Frames are watched, since a hook would change which kernels run."""
    modes: dict[str, None] = {}
    trains = False

    def watch(frame: Any, event: str, argument: Any) -> None:
        nonlocal trains
        if event != "call":
            return
        name = frame.f_code.co_name
        trains |= name in ("backward", "grad")
        if name == "forward" and isinstance(module := frame.f_locals.get("self"), torch.nn.Module):
            if torch.is_grad_enabled() and any(each.requires_grad for each in module.parameters()):
                modes["autograd"] = None
            if module.training:
                modes["training mode"] = None

    usual = sys.getprofile()
    sys.setprofile(watch)
    try:
        call()
    finally:
        sys.setprofile(usual)
    if trains or not modes:
        return Setup()
    message = (
        f"The callable runs a torch module with {' and '.join(modes)} on, which inference does not need. Return the "
        "module and its inputs from the factory, or call model.eval() and wrap the call in torch.inference_mode()."
    )
    return Setup(findings={"autograd_on": message})
