"""Times an eager module's layers where they are, inside an ordinary pass through the model."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import torch

from infermeter.core.building.program import Built
from infermeter.runtimes.torch.layer_timer import Timer
from infermeter.runtimes.torch.running import move
from infermeter.sources.program import Inputs
from infermeter.workloads.interface import Job, Prepared
from infermeter.workloads.layers.worker.passes import LayerSampler, Take
from infermeter.workloads.layers.worker.untouched import start_untouched

METHOD = "in place"


def prepare_module(job: Job, built: Built, layers: list[dict[str, Any]]) -> Prepared:
    """Return the untouched model, with a sampler that marks both ends of each layer in every other pass."""
    program = built.program
    prepared = start_untouched(job, built)
    place = torch.device(prepared.setup.facts["device"])
    timer = Timer(program.function, layers, place, bool(built.case.backward))

    def take_on(inputs: Inputs) -> Take:
        return partial(timer, program.bound(move(inputs, place) if built.case.device else inputs))

    return replace(prepared, sampler=LayerSampler(take_on((program.args, program.kwargs)), take_on))
