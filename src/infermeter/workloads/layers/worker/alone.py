"""Times each layer compiled alone, on the inputs that it really gets, as a compiler leaves no trace of the layers."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from infermeter.core.building.program import Built
from infermeter.core.exchange.tensors import map_tensors
from infermeter.core.spec.case import Case
from infermeter.core.spec.messages import Export, Layers
from infermeter.core.spec.setup import Setup
from infermeter.devices.cpu.clock import time_calls
from infermeter.errors import Unsupported
from infermeter.sources.program import Program
from infermeter.workloads.call import worker as call
from infermeter.workloads.interface import Job, Prepared
from infermeter.workloads.layers.rows import TIMED_ALONE, row_name
from infermeter.workloads.layers.worker.sampler import LayerSampler, PassTimes, RunPass
from infermeter.workloads.layers.worker.timing import ExportedModel
from infermeter.workloads.layers.worker.untouched import start_untouched

if TYPE_CHECKING:
    from infermeter.workloads.layers.worker.survey import LayerCall, Survey

METHOD = TIMED_ALONE
#: The settings that limit how often `torch.compile` compiles one function. Each version of torch has some of them.
_RECOMPILE_LIMITS = ("recompile_limit", "accumulated_recompile_limit", "cache_size_limit")

#: The name of a layer's row, and a call of its compiled code.
_RowCall = tuple[str, Callable[[], Any]]


def map_layers(job: Job, model: ExportedModel) -> Layers:
    """Export each call of a layer on its own. A layer with a call that cannot be exported gets a `reason` instead."""
    assert model.survey
    exports = []
    for number, layer_call in enumerate(model.survey.calls):
        try:
            export = _export_call(job, model, layer_call, number)
        except Unsupported as error:
            layer_call.layer["reason"] = str(error)
            continue
        if export:
            exports.append((layer_call.layer, export))
    return Layers(alone=[(_row_of(layer), export) for layer, export in exports if "reason" not in layer])


def prepare_export(job: Job, export: Export, layers: Layers) -> Prepared:
    """Return the untouched export, with a sampler that runs the layers' own exports in turn."""
    untouched = call.start_exported(job, export)
    row_calls = [(row, call.start_exported(job, layer_export).runner.call) for row, layer_export in layers.alone]
    return replace(untouched, sampler=LayerSampler(_pass_through(row_calls)))


def prepare_module(job: Job, built: Built, layers: list[dict[str, Any]]) -> Prepared:
    """Return the untouched model, with a sampler that runs each layer's own compilation in turn."""
    from infermeter.workloads.layers.worker.survey import survey_module

    row_calls = _compile_layers(job, built.case, survey_module(built, keep_inputs=True))
    return replace(start_untouched(job, built), sampler=LayerSampler(_pass_through(row_calls)))


def _row_of(layer: dict[str, Any]) -> str:
    """Return the name of the row of a layer's forward pass."""
    return row_name("forward", "layer", layer["path"])


def _export_call(job: Job, model: ExportedModel, layer_call: LayerCall, number: int) -> Export | None:
    """Export one call of a layer, which is the one with this number in the model's pass."""
    if not layer_call.layer["input_shapes"]:
        raise Unsupported("it takes no tensor, so a compiler would fold it to a constant")
    model_program = model.built.program
    identity = model_program.identity
    if identity:
        identity = f"{identity} {layer_call.layer['path']} {number} {model_program.facts}"
    program = replace(_program_of(layer_call), identity=identity)
    return call.export(job, Built(model.built.case, program, Setup()), Path(f"{model.inputs}-{number}"))


def _program_of(layer_call: LayerCall) -> Program:
    """Return a program that makes one call of a layer, on copies of its inputs.

    A layer may write into its input, which neither an export nor a second call can bear.
    """
    import torch

    class OnCopies(torch.nn.Module):  # type: ignore[misc]
        """A module that passes copies of its inputs to a layer. A compiler removes a copy that is not needed."""

        def __init__(self, layer: Any) -> None:
            super().__init__()
            self.layer = layer

        def forward(self, *args: Any, **kwargs: Any) -> Any:
            args, kwargs = map_tensors((args, kwargs), torch.clone)
            return self.layer(*args, **kwargs)

    return Program(OnCopies(layer_call.module), layer_call.args, layer_call.kwargs)


def _compile_layers(job: Job, case: Case, survey: Survey) -> list[_RowCall]:
    """Compile each call of a layer in this process. Under `torch.compile`, blocks that are alike share their code."""
    _raise_recompile_limits(len(survey.calls))
    row_calls = []
    for layer_call in survey.calls:
        job.announce("compile")
        runner = call.start(job, Built(case, _program_of(layer_call), Setup()))
        with survey.runner.context():
            runner.call()  # The first call compiles.
        row_calls.append((_row_of(layer_call.layer), runner.call))
    return row_calls


def _raise_recompile_limits(extra_compilations: int) -> None:
    """Let `torch.compile` compile one function this many more times.

    All the layers pass through one function, and past the limits it would silently run eagerly.
    """
    from torch._dynamo import config

    for name in _RECOMPILE_LIMITS:
        limit = getattr(config, name, None)
        if limit is not None:
            setattr(config, name, limit + extra_compilations)


def _pass_through(row_calls: list[_RowCall]) -> RunPass:
    """Return a function that times each call once, in the model's order, so that each finds the caches as it would."""

    def run_pass(timed: bool) -> PassTimes:
        times: PassTimes = {}
        for row, call_layer in row_calls:
            times.setdefault(row, []).extend(time_calls(call_layer, 1, None, 1))
        return times

    return run_pass
