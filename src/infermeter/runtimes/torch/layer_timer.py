"""Times the layers of an eager module with marks at both ends of each, inside an ordinary pass through the model."""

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
from infermeter.runtimes.torch.wrapping import forwards_replaced, marking_forwards
from infermeter.workloads.layers.rows import row_name
from infermeter.workloads.layers.worker.sampler import PassTimes


class LayerTimer:
    """Runs passes through a module, and splits the time of each between its layers and the gaps around them."""

    def __init__(self, model: Any, layers: list[dict[str, Any]], place: Any, backward: bool) -> None:
        """`place` is the model's `torch.device`. With `backward`, each pass is followed by a backward pass."""
        if place.type not in ("cpu", "cuda"):
            raise Unsupported(f"Layers cannot be timed on {place.type}. Use --device cpu or cuda.")
        self._model = model
        self._layers = layers
        self._times_backward = backward
        self._device = device_at(place)
        self._clock = self._device.clock()
        #: The index of the layer of each call in the current pass, and the marks at both ends of those calls.
        self._call_order: list[int] = []
        self._marks: list[Any] = []
        note_call = self._call_order.append
        self._clocked_forwards = marking_forwards(model, layers, note_call, self._clock.mark, self._marks)
        next_node_number = torch._C._autograd._get_sequence_nr
        self._numbered_forwards = marking_forwards(model, layers, note_call, next_node_number, self._marks)
        self._output_gradients: list[Any] = []

    def time_pass(self, run_model: Callable[[], Any], timed: bool) -> PassTimes:
        """Make one pass, and return each row's seconds. `run_model` must not wait for the device."""
        times = self._time_forward(run_model)
        if self._times_backward:
            times.update(self._time_backward(run_model))
        return times

    def _time_forward(self, run_model: Callable[[], Any]) -> PassTimes:
        """Run the model with the clock's marks around each layer, and return the seconds between the marks."""
        self._forget_last_pass()
        marks, make_mark = self._marks, self._clock.mark
        with forwards_replaced(self._clocked_forwards):
            marks.append(make_mark())
            run_model()
            marks.append(make_mark())
        return self._by_row("forward", self._layer_of_each_span(), self._clock.spans(marks))

    def _time_backward(self, run_model: Callable[[], Any]) -> PassTimes:
        """Run the model again with autograd on, and return the seconds of each layer's part of the backward pass.

        Autograd numbers its nodes as they are made, and runs them in falling order. So each layer's nodes run in one
        span, which a mark before the first of them delimits. A module's backward hooks would not do: they put a
        layer's time on an in-place activation that follows it.
        """
        marks: list[Any] = []
        span_layers: list[int | None] = [None]

        def begin_span(layer_index: int | None, gradients: Any) -> None:
            marks.append(self._clock.mark())
            span_layers.append(layer_index)

        with _gradients_enabled(self._model) as weights:
            outputs = self._run_with_node_numbers(run_model)
            for node, layer_index in self._first_node_of_each_span(outputs):
                node.register_prehook(partial(begin_span, layer_index))
            output_gradients = self._gradients_for(outputs)
            self._device.wait()  # Otherwise launches would hide behind what is left of the forward pass.
            marks.append(self._clock.mark())
            gradients = torch.autograd.grad(outputs, weights, output_gradients, allow_unused=True)
            marks.append(self._clock.mark())
            del gradients  # They are freed only now, outside the timed spans.
        return self._by_row("backward", span_layers, self._clock.spans(marks))

    def _run_with_node_numbers(self, run_model: Callable[[], Any]) -> list[Any]:
        """Run the model with autograd's node numbers as the marks, and return the outputs that have a gradient."""
        self._forget_last_pass()
        with forwards_replaced(self._numbered_forwards):
            outputs = [output for output in tensors_in(run_model()) if output.grad_fn is not None]
        if not outputs:
            raise Unsupported("No output depends on a parameter, so there is no backward pass. Leave --backward out.")
        return outputs

    def _first_node_of_each_span(self, outputs: list[Any]) -> Iterator[tuple[Any, int | None]]:
        """Yield the autograd node that runs first in each span of the backward pass, with the index of its layer."""
        span_layers = self._layer_of_each_span()

        def span_of(node: Any) -> int:
            return bisect_right(self._marks, node._sequence_nr())

        nodes = sorted(_backward_nodes(outputs), key=lambda node: node._sequence_nr(), reverse=True)
        for span, nodes_of_span in itertools.groupby(nodes, span_of):
            yield next(nodes_of_span), span_layers[span]

    def _gradients_for(self, outputs: list[Any]) -> list[Any]:
        """Return random gradients to start the backward pass from. They are kept while the shapes stay the same."""
        if [gradient.shape for gradient in self._output_gradients] != [output.shape for output in outputs]:
            self._output_gradients = [torch.randn_like(output) / output.numel() for output in outputs]
        return self._output_gradients

    def _forget_last_pass(self) -> None:
        """Empty the lists that the replaced forwards append to."""
        self._marks.clear()
        self._call_order.clear()

    def _layer_of_each_span(self) -> list[int | None]:
        """Return the layer's index for each span of the last pass, or None before, between and after the layers."""
        span_layers: list[int | None] = [None]
        for layer_index in self._call_order:
            span_layers += [layer_index, None]
        return span_layers

    def _by_row(self, direction: str, span_layers: list[int | None], span_seconds: list[float]) -> PassTimes:
        """Group the seconds of a pass's spans under the rows of their layers. The others go under the gap's row."""
        times: PassTimes = {}
        for layer_index, seconds in zip(span_layers, span_seconds):
            if layer_index is None:
                row = row_name(direction, "gap")
            else:
                row = row_name(direction, "layer", self._layers[layer_index]["path"])
            times.setdefault(row, []).append(seconds)
        return times


def _backward_nodes(outputs: list[Any]) -> set[Any]:
    """Return the nodes of the outputs' backward graph, without those that only store a weight's gradient."""
    nodes = set()
    pending = [output.grad_fn for output in outputs]
    while pending:
        node = pending.pop()
        if node is None or node in nodes or isinstance(node, torch._C._functions.AccumulateGrad):
            continue
        nodes.add(node)
        pending += [earlier_node for earlier_node, _ in node.next_functions]
    return nodes


@contextmanager
def _gradients_enabled(model: Any) -> Iterator[list[Any]]:
    """Turn autograd on for all of a model's floating weights, even frozen ones, and give those weights."""
    weights = [weight for weight in model.parameters() if weight.is_floating_point()]
    frozen_weights = [weight for weight in weights if not weight.requires_grad]
    with torch.inference_mode(False), torch.enable_grad():
        try:
            for weight in frozen_weights:
                weight.requires_grad_(True)
            yield weights
        finally:
            for weight in frozen_weights:
                weight.requires_grad_(False)
