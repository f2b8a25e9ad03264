"""Untimed passes that find a module's layers, and what each one takes, gives and computes."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from infermeter.core.building.program import Built, on_host
from infermeter.core.exchange.tensors import map_tensors
from infermeter.core.spec.case import Case
from infermeter.runtimes.interface import is_native
from infermeter.runtimes.runner import Runner
from infermeter.runtimes.torch import running as eager
from infermeter.runtimes.torch.counting import Counter, bytes_of, tensors_in
from infermeter.runtimes.torch.wrapping import Forward, modules_of, replaced
from infermeter.sources.program import module_weights
from infermeter.workloads.layers.worker.selection import Part, select, tree

_PLAIN = (bool, int, float, str)


@dataclass(frozen=True)
class Call:
    """One call of a layer, with copies of its inputs."""

    layer: int
    module: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


@dataclass
class Survey:
    #: Plain data, in the order of their first calls.
    layers: list[dict[str, Any]]
    #: The index of the layer for each call of a pass.
    order: list[int] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)


def _called(modules: dict[str, Any], run: Callable[[], Any]) -> set[str]:
    called = set()

    def noting(path: str, forward: Forward) -> Forward:
        def note(*args: Any, **kwargs: Any) -> Any:
            called.add(path)
            return forward(*args, **kwargs)

        note.__wrapped__ = forward  # type: ignore[attr-defined]
        return note

    with replaced([(module, noting(path, module.forward)) for path, module in modules.items()]):
        run()
    return called


def _type(module: Any) -> str:
    return str(getattr(module, "original_name", type(module).__name__))


def _tree(modules: dict[str, Any], called: set[str]) -> Part:
    used = {path.rsplit(".", up)[0] for path in called for up in range(path.count(".") + 1)}
    parts = [
        Part(path, _type(module), path in called, tuple(tuple(each.shape) for each in module.parameters(recurse=False)))
        for path, module in modules.items()
        if path in used or not path
    ]
    return tree(parts[1:], parts[0])


def _arguments(module: Any) -> dict[str, Any]:
    """The constructor's arguments, as far as the module keeps them under their own names."""
    found: dict[str, Any] = {}
    for name in list(inspect.signature(type(module).__init__).parameters)[1:]:
        value = getattr(module, name, ...) if name != "training" else ...
        if name == "bias" and (value is None or torch.is_tensor(value)):
            found[name] = value is not None
        elif isinstance(value, (tuple, list)) and all(type(each) is int for each in value):
            found[name] = list(value)
        elif type(value) in _PLAIN and value == value and value not in (float("inf"), float("-inf")):
            found[name] = value
    if "bottleneck" in _type(module).lower():
        convolutions = [each for each in module.modules() if isinstance(each, torch.nn.Conv2d)]
        found.update(_bottleneck(convolutions))
    return found


def _bottleneck(convolutions: list[Any]) -> dict[str, Any]:
    """A ResNet block keeps none of its arguments. These are torchvision's, read from its convolutions."""
    middle = next((i for i, each in enumerate(convolutions) if each.kernel_size == (3, 3)), 0)
    if len(convolutions) not in (3, 4) or not 0 < middle < len(convolutions) - 1:
        return {}
    first, wide, last = convolutions[middle - 1 : middle + 2]
    planes = max(1, last.out_channels // 4)
    return {
        "inplanes": first.in_channels,
        "planes": planes,
        "stride": first.stride[0] * wide.stride[0],
        "groups": wide.groups,
        "base_width": wide.in_channels * 64 // (planes * wide.groups),
        "dilation": wide.dilation[0],
        "downsample": len(convolutions) == 4,
    }


def take(model: Any, run: Callable[[], Any], case: Case, keep_inputs: bool) -> Survey:
    modules = modules_of(model)
    parts = select(_tree(modules, _called(modules, run)), case)
    found, counter, places, inside = Survey([]), Counter(), dict[str, int](), False

    def describe(part: Part, inputs: list[Any]) -> dict[str, Any]:
        module = modules[part.path]
        return {
            "path": part.path,
            "type": part.type,
            "entries": part.entries(),
            "arguments": _arguments(module),
            "input_shapes": [list(each.shape) for each in inputs],
            "parameters": sum(each.numel() for each in module.parameters()),
            **dict.fromkeys(
                ("calls", "flops", "operators", "kernels", "weight_bytes", "input_bytes", "output_bytes"), 0
            ),
        }

    def watching(part: Part, module: Any) -> Forward:
        forward = module.forward

        def watch(*args: Any, **kwargs: Any) -> Any:
            nonlocal inside
            if inside:
                return forward(*args, **kwargs)
            inputs = tensors_in((args, kwargs))
            if places.setdefault(part.path, len(places)) == len(found.layers):
                found.layers.append(describe(part, inputs))
            found.order.append(places[part.path])
            if keep_inputs:
                found.calls.append(Call(places[part.path], module, *map_tensors((args, kwargs), _copy)))
            inside = True
            counter.reset()
            try:
                output = forward(*args, **kwargs)
            finally:
                inside = False
            layer, outputs = found.layers[places[part.path]], tensors_in(output)
            layer["calls"] += 1
            layer["flops"] += counter.flops
            layer["operators"] += counter.operators
            layer["kernels"] += counter.kernels
            layer["weight_bytes"] += counter.bytes_read(module_weights(module))
            layer["input_bytes"] += counter.bytes_read(inputs)
            layer.update({"uncounted": counter.uncounted[0]} if counter.uncounted else {})
            layer["output_bytes"] += bytes_of(outputs)
            if layer["calls"] == 1 or not part.called:
                layer["output_shapes"] = [list(each.shape) for each in outputs]
            return output

        watch.__wrapped__ = forward  # type: ignore[attr-defined]
        return watch

    forwards = [(modules[path], watching(part, modules[path])) for part in parts for path in part.entries()]
    with replaced(forwards), torch.inference_mode(False), torch.no_grad(), counter:
        run()
    return found


def _copy(value: Any) -> Any:
    return value.detach().clone() if torch.is_tensor(value) else value


def survey_of(built: Built, keep_inputs: bool) -> tuple[Survey, Runner]:
    """Survey a module, on its device for torch itself and on the host before an export. Return its runner too."""
    in_place = is_native(built.case)
    program = built.program if in_place else on_host(built.program)
    runner = eager.start(built.case if in_place else replace(built.case, device=None), program)
    with runner.context():
        return take(program.function, runner.call, built.case, keep_inputs), runner
