"""A compiler leaves no trace of the layers, so each is compiled alone, and run on the inputs that it really gets."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from infermeter.core.building.program import Built
from infermeter.core.spec.case import Case
from infermeter.core.spec.messages import Export, Layers
from infermeter.core.spec.setup import Setup
from infermeter.errors import Unsupported
from infermeter.sources.program import Program
from infermeter.workloads.call import worker as call
from infermeter.workloads.interface import Job, Prepared
from infermeter.workloads.layers.rows import row_name
from infermeter.workloads.layers.worker.passes import LayerSampler, Pass, in_turn
from infermeter.workloads.layers.worker.timing import ExportedModel
from infermeter.workloads.layers.worker.untouched import start_untouched

METHOD = "alone"


def _on_copies(module: Any) -> Any:
    """A layer may write into its input, which neither an export nor a second call can bear."""
    import torch

    from infermeter.core.exchange.tensors import map_tensors

    class OnCopies(torch.nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.layer = module

        def forward(self, *args: Any, **kwargs: Any) -> Any:
            args, kwargs = map_tensors((args, kwargs), torch.clone)  # a compiler removes a copy that is not needed
            return self.layer(*args, **kwargs)

    return OnCopies()


def map_layers(job: Job, model: ExportedModel) -> Layers:
    """Export each call of a layer on its own. A layer that cannot be converted gets a `reason`."""
    built, found, inputs = model.built, model.survey, model.inputs
    assert found
    conversions = []
    for number, each in enumerate(found.calls):
        layer = found.layers[each.layer]
        identity = built.program.identity and f"{built.program.identity} {layer['path']} {number} {built.program.facts}"
        program = Program(_on_copies(each.module), each.args, each.kwargs, identity=identity)
        try:
            if not layer["input_shapes"]:
                raise Unsupported("it takes no tensor, so a compiler would fold it to a constant")
            export = call.export(job, Built(built.case, program, Setup()), Path(f"{inputs}-{number}"))
            conversions += [(row_name("forward", "layer", layer["path"]), export)] if export else []
        except Unsupported as error:
            layer["reason"] = str(error)
    lost = {row_name("forward", "layer", layer["path"]) for layer in found.layers if "reason" in layer}
    return Layers(alone=[pair for pair in conversions if pair[0] not in lost])


def prepare_export(job: Job, export: Export, layers: Layers) -> Prepared:
    """Return the untouched export, with a sampler that runs the layers' own exports in turn."""
    whole = call.start_exported(job, export)
    rows = [row for row, _ in layers.alone]
    calls = [call.start_exported(job, layer).runner.call for _, layer in layers.alone]
    return replace(whole, sampler=LayerSampler(in_turn(rows, calls)))


def prepare_module(job: Job, built: Built, layers: list[dict[str, Any]]) -> Prepared:
    """Return the untouched model, with a sampler that runs each layer's own compilation in turn."""
    from infermeter.workloads.layers.worker.survey import survey_of

    survey, eager_runner = survey_of(built, keep_inputs=True)
    take = _compile_layers(job, built.case, survey, eager_runner.context)
    return replace(start_untouched(job, built), sampler=LayerSampler(take))


def _compile_layers(job: Job, case: Case, found: Any, context: Callable[[], Any]) -> Callable[[bool], Pass]:
    """On a runtime that compiles in this process. Under `torch.compile`, blocks that are alike share their code."""
    import torch._dynamo

    # All the layers pass through one function, and past these limits it would silently run eagerly.
    for limit in ("recompile_limit", "accumulated_recompile_limit", "cache_size_limit"):
        if hasattr(torch._dynamo.config, limit):
            setattr(torch._dynamo.config, limit, getattr(torch._dynamo.config, limit) + len(found.calls))
    calls = []
    for each in found.calls:
        job.announce("compile")
        calls.append(
            call.start(job, Built(case, Program(_on_copies(each.module), each.args, each.kwargs), Setup())).call
        )
        with context():
            calls[-1]()
    return in_turn([row_name("forward", "layer", found.layers[each.layer]["path"]) for each in found.calls], calls)
