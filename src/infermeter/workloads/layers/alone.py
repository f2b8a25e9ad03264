"""A compiler leaves no trace of the layers, so each is compiled alone, and run on the inputs that it really gets."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

from infermeter.errors import Unsupported
from infermeter.models import Program
from infermeter.runtimes import Setup
from infermeter.spec.case import Case
from infermeter.spec.messages import Export
from infermeter.spec.rows import row_name
from infermeter.workloads import Job, call
from infermeter.workloads.building import Built
from infermeter.workloads.layers.passes import Pass, in_turn


def _on_copies(module: Any) -> Any:
    """A layer may write into its input, which neither an export nor a second call can bear."""
    import torch

    from infermeter.exchange.tensors import map_tensors

    class OnCopies(torch.nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.layer = module

        def forward(self, *args: Any, **kwargs: Any) -> Any:
            args, kwargs = map_tensors((args, kwargs), torch.clone)  # a compiler removes a copy that is not needed
            return self.layer(*args, **kwargs)

    return OnCopies()


def convert(job: Job, built: Built, found: Any, inputs: Path) -> list[tuple[str, Export]]:
    """For each call, its row and its export. A layer that cannot be converted gets a `reason`."""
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
    return [pair for pair in conversions if pair[0] not in lost]


def exported(job: Job, exports: list[tuple[str, Export]]) -> Callable[[bool], Pass]:
    return in_turn([name for name, _ in exports], [call.start_exported(job, each).runner.call for _, each in exports])


def started(job: Job, case: Case, found: Any, context: Callable[[], Any]) -> Callable[[bool], Pass]:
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
