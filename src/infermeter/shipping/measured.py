"""Gets the answers and outputs that a saved folder must give, from a runner that is made as a timed worker's is."""

from __future__ import annotations

from copy import copy
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from infermeter.core.building.feeding import convert_like
from infermeter.core.building.program import Built
from infermeter.core.exchange.tensors import as_tensor, map_tensors
from infermeter.core.worker.judging.raw_output import outputs_of
from infermeter.data.store import shapes_of
from infermeter.runtimes.interface import runtime_of
from infermeter.runtimes.runner import on_inputs, tensor_inputs
from infermeter.shipping.checking import CHECKED_TOKENS, Results
from infermeter.shipping.folder_inputs import Interface
from infermeter.shipping.signature import input_names
from infermeter.sources.program import Inputs, Program
from infermeter.tasks.common.decoders import with_tokens
from infermeter.tasks.common.predictor import Backend, Predictor
from infermeter.tasks.common.types import DECODER_INPUT, Piece
from infermeter.workloads.call import worker as call
from infermeter.workloads.interface import Job


def measured_results(job: Job, built: Built, interface: Interface, output_names: list[str], scratch: Path) -> Results:
    """Return what the measured model gives on the interface's trials, through the folder's own task."""
    task = interface.task
    generation = task.settings.generation and {**task.settings.generation, "max_new_tokens": CHECKED_TOKENS}
    task = type(task)(task.folder, replace(task.settings, generation=generation))
    # A user's own file may take only full batches. Repeated rows change no other row's outputs.
    batching = replace(interface.batching, is_fixed=job.source != "hub")
    # The trials of other tasks are single texts, which the measured program takes as it is.
    program = interface.program if task.takes_pairs_only else built.program
    shapes = dict(program.shapes)
    for arrays in [None, *_arrays_to_be_fed(Predictor(task, [Backend()], batching), interface.trials)]:
        inputs = _as_inputs(program, arrays) if arrays else (program.args, program.kwargs)
        shapes[shapes_of(inputs)] = partial(copy, inputs)
    built = replace(built, program=replace(program, shapes=shapes))

    export = call.export(job, built, scratch / "inputs")
    runner = runtime_of(built.case).load(*call.unpack(job.case, export)) if export else call.start(job, built)
    assert runner.call_on
    call_on = runner.call_on

    def run(arrays: dict[str, Any]) -> dict[str, Any]:
        inputs = _as_inputs(program, arrays)
        if export:
            tensors = tensor_inputs(on_inputs(program, inputs))
            inputs = (), {name: as_tensor(tensor).numpy() for name, tensor in tensors.items()}
        outputs = outputs_of(runner.to_host(call_on(inputs)()), output_names)
        return {name: array.copy() for name, array in outputs.arrays.items()}

    def call_module(arrays: dict[str, Any], arguments: dict[str, Any]) -> Any:
        tensors = {name: convert_like(program.kwargs[name], array, as_torch=True) for name, array in arrays.items()}
        return call_on(((), {**tensors, **arguments}))()

    has_cache = job.source == "hub" and built.case.runtime == "torch"
    predictor = Predictor(task, [Backend(run, call_module if has_cache else None)], batching)
    with runner.context():
        return Results(list(map(predictor.answers, interface.trials)), list(map(predictor.outputs, interface.trials)))


def _arrays_to_be_fed(predictor: Predictor, trials: list[list[Any]]) -> list[dict[str, Any]]:
    """Return the batches of the trials, and the shortest and the longest passes that write their answers."""
    batches: list[list[Piece]] = []
    for inputs in trials:
        all_prepared = list(map(predictor.task.prepare, inputs))
        batches += predictor.batches([piece for prepared in all_prepared for piece in prepared.pieces])
        for piece in (piece for prepared in all_prepared if prepared.is_decoded for piece in prepared.pieces):
            has_encoder = DECODER_INPUT in piece.arrays
            prompt_length = piece.arrays[DECODER_INPUT if has_encoder else "input_ids"].shape[1]
            for length in (1 if has_encoder else prompt_length, prompt_length + CHECKED_TOKENS):
                batches.append([with_tokens(piece, [0] * length)])
    return list(map(predictor.arrays_of, batches))


def _as_inputs(program: Program, arrays: dict[str, Any]) -> Inputs:
    """Return arrays, which have the script's names, as the program's own arguments. A model may write into them."""
    names = iter(input_names(program))
    inputs: Inputs = map_tensors(
        (program.args, program.kwargs), lambda example: convert_like(example, arrays[next(names)].copy(), False)
    )
    return inputs
