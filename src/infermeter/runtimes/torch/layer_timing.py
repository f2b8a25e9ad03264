"""Times an eager module's layers where they are, inside an ordinary pass through the model."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import torch

from infermeter.core.building.program import Built
from infermeter.runtimes.torch.layer_timer import LayerTimer
from infermeter.runtimes.torch.running import move
from infermeter.sources.program import Inputs
from infermeter.workloads.interface import Job, Prepared
from infermeter.workloads.layers.rows import TIMED_IN_PLACE
from infermeter.workloads.layers.worker.sampler import LayerSampler, RunPass
from infermeter.workloads.layers.worker.untouched import start_untouched

METHOD = TIMED_IN_PLACE


def prepare_module(job: Job, built: Built, layers: list[dict[str, Any]]) -> Prepared:
    """Return the untouched model, with a sampler that marks both ends of each layer in every other pass."""
    program = built.program
    prepared = start_untouched(job, built)
    place = torch.device(prepared.setup.facts["device"])
    timer = LayerTimer(program.function, layers, place, bool(built.case.backward))

    def pass_on(inputs: Inputs) -> RunPass:
        """Return a function that times the layers in one pass on these inputs."""
        if built.case.device:
            inputs = move(inputs, place)
        return partial(timer.time_pass, program.bound(inputs))

    return replace(prepared, sampler=LayerSampler(pass_on((program.args, program.kwargs)), pass_on))
