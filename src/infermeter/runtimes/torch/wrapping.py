"""Replaces the `forward` of torch modules for a while. Unlike hooks, that leaves torch's fused fast paths on."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

Forward = Callable[..., Any]


def modules_by_path(model: Any) -> dict[str, Any]:
    """Return a model's modules, each under its first dotted path. The model itself is under the empty path.

    A scripted module calls its children without Python, so they are left out.
    """
    modules: dict[str, Any] = {}
    visited_ids: set[int] = set()

    def visit(path: str, module: Any) -> None:
        """Add a module and everything below it, unless another path has led to it already."""
        if id(module) in visited_ids:
            return
        visited_ids.add(id(module))
        modules[path] = module
        if isinstance(module, torch.jit.ScriptModule):
            return
        for name, child in module.named_children():
            visit(f"{path}.{name}" if path else name, child)

    visit("", model)
    return modules


@contextmanager
def forwards_replaced(replacements: Iterable[tuple[Any, Forward]]) -> Iterator[None]:
    """Give each module another `forward` inside this context, and put back what it had afterwards."""
    originals = []
    try:
        for module, forward in replacements:
            attributes = vars(module)
            originals.append((attributes, attributes.get("forward")))
            attributes["forward"] = forward
        yield
    finally:
        for attributes, instance_forward in originals:
            if instance_forward is None:
                del attributes["forward"]  # That uncovers the method of its class.
            else:
                attributes["forward"] = instance_forward


def with_signature_of(forward: Forward, wrapper: Forward) -> Forward:
    """Return the wrapper, marked so that code which inspects it finds the signature of the `forward` that it wraps."""
    wrapper.__wrapped__ = forward  # type: ignore[attr-defined]
    return wrapper


def marking_forwards(
    model: Any,
    layers: list[dict[str, Any]],
    on_enter: Callable[[int], Any],
    make_mark: Callable[[], Any],
    marks: list[Any],
) -> list[tuple[Any, Forward]]:
    """Return replacements for the layers' `forward` that append a mark to `marks` at both ends of each call.

    Each first passes its layer's index to `on_enter`. A shared module that is called inside another layer is part of
    that layer, and leaves no marks.
    """
    append_mark = marks.append
    is_inside_layer = False

    def with_marks(layer_index: int, forward: Forward) -> Forward:
        """Return a `forward` that marks both ends of this one."""

        def marked_forward(*args: Any, **kwargs: Any) -> Any:
            nonlocal is_inside_layer
            if is_inside_layer:
                return forward(*args, **kwargs)
            is_inside_layer = True
            on_enter(layer_index)
            append_mark(make_mark())
            try:
                return forward(*args, **kwargs)
            finally:
                append_mark(make_mark())
                is_inside_layer = False

        return with_signature_of(forward, marked_forward)

    modules = modules_by_path(model)
    replacements = []
    for layer_index, layer in enumerate(layers):
        for path in layer["entries"]:
            module = modules[path]
            replacements.append((module, with_marks(layer_index, module.forward)))
    return replacements
