"""Eager torch: marks at both ends of each layer, inside an ordinary pass through the model."""

from __future__ import annotations

import itertools
from bisect import bisect_right
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch

from infermeter.devices.torch_devices import device_at
from infermeter.errors import Unsupported
from infermeter.runtimes.torch.counting import tensors_in
from infermeter.runtimes.torch.wrapping import bracketed, replaced
from infermeter.workloads.layers.rows import row_name
from infermeter.workloads.layers.worker.passes import Pass


class Timer:
    def __init__(self, model: Any, layers: list[dict[str, Any]], device: Any, backward: bool) -> None:
        if device.type not in ("cpu", "cuda"):
            raise Unsupported(f"Layers cannot be timed on {device.type}. Use --device cpu or cuda.")
        self._model, self._layers, self._backward = model, layers, backward
        self._device = device_at(device)
        self._clock = self._device.clock()
        self._order: list[int] = []
        self._marks: list[Any] = []
        self._timed = bracketed(model, layers, self._order.append, self._clock.mark, self._marks)
        self._numbered = bracketed(model, layers, self._order.append, torch._C._autograd._get_sequence_nr, self._marks)
        self._seeds: list[Any] = []

    def __call__(self, run: Callable[[], Any], timed: bool) -> Pass:
        """`run` calls the model, and does not wait for the device."""
        return {**self._forward_pass(run), **(self._backward_pass(run) if self._backward else {})}

    def _name(self, direction: str, layer: int | None) -> str:
        return (
            row_name(direction, "gap") if layer is None else row_name(direction, "layer", self._layers[layer]["path"])
        )

    def _by_row(self, direction: str, owners: list[int | None], spans: list[float]) -> Pass:
        found: Pass = {}
        for owner, span in zip(owners, spans):
            found.setdefault(self._name(direction, owner), []).append(span)
        return found

    def _owners(self) -> list[int | None]:
        """Of the stretches before, between and after the marks of the layers."""
        return [None, *(owner for layer in self._order for owner in (layer, None))]

    def _forward_pass(self, run: Callable[[], Any]) -> Pass:
        marks, mark = self._marks, self._clock.mark
        del marks[:], self._order[:]
        with replaced(self._timed):
            marks.append(mark())
            run()
            marks.append(mark())
        return self._by_row("forward", self._owners(), self._clock.spans(marks))

    def _backward_pass(self, run: Callable[[], Any]) -> Pass:
        """Autograd numbers its nodes as they are made, and runs them in falling order.

        So each layer's nodes run in one stretch, which a mark before the first of them delimits. A module's
        backward hooks would not do: they put a layer's time on an in-place activation that follows it.
        """
        del self._marks[:], self._order[:]
        with _with_gradients(self._model) as weights:
            with replaced(self._numbered):
                outputs = [each for each in tensors_in(run()) if each.grad_fn is not None]
            if not outputs:
                raise Unsupported(
                    "No output depends on a parameter, so there is no backward pass. Leave --backward out."
                )
            stretches = self._owners()
            owners: list[int | None] = [None]
            marks: list[Any] = []
            nodes = sorted(_nodes(outputs), key=lambda node: -node._sequence_nr())
            for stretch, members in itertools.groupby(
                nodes, lambda node: bisect_right(self._marks, node._sequence_nr())
            ):
                next(members).register_prehook(partial(self._begin, owners, marks, stretches[stretch]))
            if [each.shape for each in self._seeds] != [each.shape for each in outputs]:
                self._seeds = [torch.randn_like(each) / each.numel() for each in outputs]
            self._device.wait()  # else launches would hide behind what is left of the forward pass
            marks.append(self._clock.mark())
            gradients = torch.autograd.grad(outputs, weights, self._seeds, allow_unused=True)
            marks.append(self._clock.mark())
            del gradients
        return self._by_row("backward", owners, self._clock.spans(marks))

    def _begin(self, owners: list[int | None], marks: list[Any], owner: int | None, gradients: Any) -> None:
        marks.append(self._clock.mark())
        owners.append(owner)


def _nodes(outputs: list[Any]) -> set[Any]:
    """Of the backward graph, less those that only store a weight's gradient."""
    found, pending = set(), [each.grad_fn for each in outputs]
    while pending:
        node = pending.pop()
        if node is not None and node not in found and not hasattr(node, "variable"):
            found.add(node)
            pending += [earlier for earlier, _ in node.next_functions]
    return found


@contextmanager
def _with_gradients(model: Any) -> Iterator[list[Any]]:
    weights = [each for each in model.parameters() if each.is_floating_point()]
    frozen = [each for each in weights if not each.requires_grad]
    with torch.inference_mode(False), torch.enable_grad():
        try:
            for each in frozen:
                each.requires_grad_(True)
            yield weights
        finally:
            for each in frozen:
                each.requires_grad_(False)
