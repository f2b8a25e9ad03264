"""Standing in for modules' `forward` for a while. Unlike hooks, that leaves torch's fused fast paths on."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

Forward = Callable[..., Any]


def modules_of(model: Any) -> dict[str, Any]:
    """Each under its first path. A scripted module calls its children without Python, so they cannot be seen."""
    found: dict[str, Any] = {}
    seen: set[int] = set()

    def visit(path: str, module: Any) -> None:
        if id(module) not in seen:
            seen.add(id(module))
            found[path] = module
            for name, child in () if isinstance(module, torch.jit.ScriptModule) else module.named_children():
                visit(f"{path}.{name}" if path else name, child)

    visit("", model)
    return found


@contextmanager
def replaced(forwards: Iterable[tuple[Any, Forward]]) -> Iterator[None]:
    earlier = []
    try:
        for module, forward in forwards:
            earlier.append((vars(module), vars(module).get("forward")))
            vars(module)["forward"] = forward
        yield
    finally:
        for attributes, own in earlier:
            del attributes["forward"]
            attributes.update({} if own is None else {"forward": own})


def bracketed(
    model: Any, layers: list[dict[str, Any]], enter: Callable[[int], Any], mark: Callable[[], Any], marks: list[Any]
) -> list[tuple[Any, Forward]]:
    """Forwards that tell `enter` the layer's index, and add a `mark` to `marks` at both ends of its call.

    A shared module that is called inside another layer is part of that layer.
    """
    modules, keep, inside = modules_of(model), marks.append, False

    def bracket(index: int, forward: Forward) -> Forward:
        def timed(*args: Any, **kwargs: Any) -> Any:
            nonlocal inside
            if inside:
                return forward(*args, **kwargs)
            inside = True
            enter(index)
            keep(mark())
            try:
                return forward(*args, **kwargs)
            finally:
                keep(mark())
                inside = False

        timed.__wrapped__ = forward  # type: ignore[attr-defined]  # for code that reads the signature
        return timed

    return [(modules[p], bracket(i, modules[p].forward)) for i, layer in enumerate(layers) for p in layer["entries"]]
