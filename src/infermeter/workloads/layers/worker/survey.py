"""Makes the untimed passes that find a module's layers, and what each one takes, gives and computes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from infermeter.core.building.program import Built, on_host
from infermeter.core.exchange.tensors import map_tensors
from infermeter.runtimes.interface import is_native
from infermeter.runtimes.runner import Runner
from infermeter.runtimes.torch import running as eager
from infermeter.runtimes.torch.counting import WorkCounter, bytes_of, tensors_in
from infermeter.runtimes.torch.wrapping import Forward, forwards_replaced, modules_by_path, with_signature_of
from infermeter.sources.layer_names import lineage
from infermeter.sources.program import module_weights
from infermeter.workloads.layers.worker.module_arguments import constructor_arguments, type_name_of
from infermeter.workloads.layers.worker.selection import ModelPart, build_tree, select_layers

#: The keys of a layer's description that are added up over its calls in one pass.
_TOTALS = ("calls", "flops", "operators", "kernels", "weight_bytes", "input_bytes", "output_bytes")


@dataclass(frozen=True)
class LayerCall:
    """One call of a layer, with copies of its inputs."""

    #: The layer's description, as in `Survey.layers`.
    layer: dict[str, Any]
    module: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


@dataclass
class Survey:
    """What a pass through a torch module showed of its layers."""

    #: The eager runner that made the pass.
    runner: Runner
    #: A description of each layer as plain data, in the order of their first calls.
    layers: list[dict[str, Any]] = field(default_factory=list)
    #: The index of the layer for each call of a pass.
    call_order: list[int] = field(default_factory=list)
    #: Those calls themselves, if their inputs were to be kept.
    calls: list[LayerCall] = field(default_factory=list)


def survey_module(built: Built, keep_inputs: bool) -> Survey:
    """Find a module's layers and count their work: on its device for torch itself, and on the host before an export."""
    case, program = built.case, built.program
    if not is_native(case):
        case = replace(case, device=None)
        program = on_host(program)
    runner = eager.start(case, program)
    modules = modules_by_path(program.function)
    with runner.context():
        root = _tree_of(modules, _called_paths(modules, runner.call))
        return _Surveyor(runner, modules, keep_inputs).survey(select_layers(root, case))


def _called_paths(modules: dict[str, Any], run_model: Callable[[], Any]) -> set[str]:
    """Run the model once, and return the paths of the modules that were called."""
    called_paths = set()

    def noting_calls(path: str, forward: Forward) -> Forward:
        """Return a `forward` that notes its module's path, and calls this one."""

        def noting_forward(*args: Any, **kwargs: Any) -> Any:
            called_paths.add(path)
            return forward(*args, **kwargs)

        return with_signature_of(forward, noting_forward)

    replacements = [(module, noting_calls(path, module.forward)) for path, module in modules.items()]
    with forwards_replaced(replacements):
        run_model()
    return called_paths


def _tree_of(modules: dict[str, Any], called_paths: set[str]) -> ModelPart:
    """Return the tree of the modules that were called, and of those around them."""
    used_paths = {""}
    for path in called_paths:
        used_paths.update(lineage(path))
    parts = []
    for path, module in modules.items():
        if path in used_paths:
            weight_shapes = tuple(tuple(weight.shape) for weight in module.parameters(recurse=False))
            parts.append(ModelPart(path, type_name_of(module), path in called_paths, weight_shapes))
    root, *inner_parts = parts
    return build_tree(root, inner_parts)


class _Surveyor:
    """Makes one pass through a module with a counting `forward` in place of that of each layer."""

    def __init__(self, runner: Runner, modules: dict[str, Any], keep_inputs: bool) -> None:
        self._survey = Survey(runner)
        self._modules = modules
        self._keep_inputs = keep_inputs
        self._counter = WorkCounter()
        self._layer_index_by_path: dict[str, int] = {}
        self._is_inside_layer = False

    def survey(self, layers: list[ModelPart]) -> Survey:
        """Run the model once, and return the survey of these layers."""
        replacements = []
        for part in layers:
            for path in part.called_paths():
                module = self._modules[path]
                replacements.append((module, self._counting_forward(part, module)))
        with forwards_replaced(replacements), torch.inference_mode(False), torch.no_grad(), self._counter:
            self._survey.runner.call()
        return self._survey

    def _counting_forward(self, part: ModelPart, module: Any) -> Forward:
        """Return a `forward` for a module that adds each of its calls to the description of the layer `part`."""
        forward = module.forward

        def counting_forward(*args: Any, **kwargs: Any) -> Any:
            if self._is_inside_layer:  # A shared module is part of the layer that calls it.
                return forward(*args, **kwargs)
            inputs = tensors_in((args, kwargs))
            layer = self._note_call(part, inputs)
            if self._keep_inputs:
                copied_args, copied_kwargs = map_tensors((args, kwargs), _detached_copy)
                self._survey.calls.append(LayerCall(layer, module, copied_args, copied_kwargs))
            self._is_inside_layer = True
            self._counter.reset()
            try:
                output = forward(*args, **kwargs)
            finally:
                self._is_inside_layer = False
            outputs = tensors_in(output)
            self._add_work(layer, module, inputs, outputs)
            # A list of modules gives what its last member gives.
            if layer["calls"] == 1 or not part.is_called:
                layer["output_shapes"] = _shapes_of(outputs)
            return output

        return with_signature_of(forward, counting_forward)

    def _note_call(self, part: ModelPart, inputs: list[Any]) -> dict[str, Any]:
        """Add a call of a layer to the order of calls. Return the layer's description, which its first call creates."""
        layers = self._survey.layers
        if part.path not in self._layer_index_by_path:
            self._layer_index_by_path[part.path] = len(layers)
            layers.append(_describe(part, self._modules[part.path], inputs))
        layer_index = self._layer_index_by_path[part.path]
        self._survey.call_order.append(layer_index)
        return layers[layer_index]

    def _add_work(self, layer: dict[str, Any], module: Any, inputs: list[Any], outputs: list[Any]) -> None:
        """Add what was counted in the call that has just ended to a layer's totals."""
        counter = self._counter
        layer["calls"] += 1
        layer["flops"] += counter.flops
        layer["operators"] += counter.operators
        layer["kernels"] += counter.kernels
        layer["weight_bytes"] += counter.bytes_read(module_weights(module))
        layer["input_bytes"] += counter.bytes_read(inputs)
        layer["output_bytes"] += bytes_of(outputs)
        if counter.uncounted:
            layer["uncounted"] = counter.uncounted[0]


def _describe(part: ModelPart, module: Any, inputs: list[Any]) -> dict[str, Any]:
    """Return the description of a layer at its first call, with all its totals at 0."""
    return {
        "path": part.path,
        "type": part.type,
        "entries": part.called_paths(),
        "arguments": constructor_arguments(module),
        "input_shapes": _shapes_of(inputs),
        "parameters": sum(weight.numel() for weight in module.parameters()),
        **dict.fromkeys(_TOTALS, 0),
    }


def _shapes_of(tensors: list[Any]) -> list[list[int]]:
    """Return the tensors' shapes as JSON data."""
    return [list(tensor.shape) for tensor in tensors]


def _detached_copy(value: Any) -> Any:
    """Return a copy of a torch tensor without its gradient's history, and any other value as it is."""
    return value.detach().clone() if torch.is_tensor(value) else value
