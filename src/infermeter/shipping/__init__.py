"""A measured model as a folder that works without infermeter.

A runtime's `saver` writes the model, and gives the piece of `predict.py` that runs it. `raw` or `arrays` gives the
pieces that prepare its inputs. The folder is then run in another process, against the model as it was measured.
"""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from infermeter.core.building.program import Built, build
from infermeter.core.exchange.tensors import as_tensor, is_tensor, leaves
from infermeter.core.spec import registry
from infermeter.core.spec.parts import import_named
from infermeter.core.spec.saved import Saved
from infermeter.errors import Unsupported, UsageError
from infermeter.runtimes.interface import is_native, runtime_of
from infermeter.runtimes.runner import on_inputs, tensor_inputs
from infermeter.shipping import arrays, checking, raw, script
from infermeter.shipping.signature import output_names
from infermeter.sources.onnx import graph as onnx_graph
from infermeter.sources.program import Inputs, Program, is_module
from infermeter.workloads.call import worker as call
from infermeter.workloads.interface import Job


@contextmanager
def _built(job: Job, fingerprint: bool) -> Iterator[Built]:
    """Exporting puts a module into eval mode, and a live one is the user's own."""
    built = build(job, fingerprint and not job.live)
    function = built.program.function
    modes = [(each, each.training) for each in function.modules()] if job.live and is_module(function) else []
    try:
        yield built
    finally:
        for module, training in modes:
            module.training = training


def _weights(built: Built) -> str:
    """Their hash, where it is known."""
    function = built.program.function
    return (
        onnx_graph.content_digest(function)
        if isinstance(function, Path)
        else built.setup.facts.get("weights_digest", "")
    )


def check(job: Job) -> str:
    """Raise `UsageError` for a model that cannot be saved."""
    with _built(job, True) as built:
        program, refusal = built.program, f"--save cannot write {Path(job.case.model).name}"
        if isinstance(program.function, Path):
            return _weights(built)
        if not is_module(program.function) or not tensor_inputs(program):
            raise UsageError(
                f"{refusal}: it takes a torch.nn.Module and its tensors. Return (module, inputs), or leave --save out."
            )
        if is_native(built.case):  # on another runtime, a module that cannot be exported is not measured either
            from infermeter.shipping.torch import trace

            try:
                trace(built)
            except Unsupported as error:
                raise UsageError(f"{refusal}: {error} Leave --save out.") from None
        return _weights(built)


def _measured_outputs(job: Job, built: Built, calls: list[Inputs], scratch: Path) -> list[list[Any]]:
    """From a runner that is made as a timed worker's is, and that takes these shapes too."""
    program = built.program
    named = [tensor_inputs(on_inputs(program, each)) for each in [(program.args, program.kwargs), *calls]]
    shapes = {
        tuple(tuple(value.shape) for value in own.values()): (lambda each=each: each)
        for own, each in zip(named, [(program.args, program.kwargs), *calls])
    }
    built = replace(built, program=replace(program, shapes={**program.shapes, **shapes}))
    if export := call.export(job, built, scratch / "inputs"):
        runner = runtime_of(built.case).load(*call.unpack(job.case, export))
        calls = [((), {name: as_tensor(value).numpy() for name, value in own.items()}) for own in named[1:]]
    else:
        runner = call.start(job, built)
    assert runner.call_on
    with runner.context():
        results = (runner.to_host(runner.call_on(each)()) for each in calls)
        return [[as_tensor(v).numpy().copy() for _, v in leaves(each) if is_tensor(v)] for each in results]


def _dtype(program: Program, job: Job) -> str | None:
    if not is_module(program.function):
        return program.facts.get("dtype")
    from infermeter.runtimes.torch.running import main_dtype

    return job.case.dtype or main_dtype(list(program.function.parameters()))


def save(job: Job, folder: Path, weights: str, is_timed: bool) -> Saved:
    if job.case.workload == "generate":
        from infermeter.shipping import generating

        return generating.save(job, folder, is_timed)
    with _built(job, bool(weights)) as built, tempfile.TemporaryDirectory() as scratch:
        if weights and weights != _weights(built):
            raise Unsupported(
                "Its weights are not those that it had when the run began. Seed them, or stop what writes their file."
            )
        job.announce("save")
        front = raw.front(job, built, folder, Path(scratch)) or arrays.front(built)
        outputs = output_names(built)
        expected = _measured_outputs(job, built, [inputs for _, inputs in front.trials], Path(scratch))
        job.announce("save")
        saver = import_named(registry.runtime(str(built.case.runtime)).saver)
        pieces = [*front.pieces, *saver.write(job, replace(built, program=front.program), folder, outputs)]
        script.write(folder, front.takes, [*pieces, script.in_turn(job.case.instances or 1)])
        job.announce("trial")
        trials = [checking.Trial(given, own) for (given, _), own in zip(front.trials, expected)]
        timed = (front.timed or [each for trial in trials for each in trial.inputs]) * is_timed
        results, seconds = checking.run(folder, [each.inputs for each in trials], timed)
        error = checking.largest_error(trials, results, checking.tolerance_of(built.case, _dtype(built.program, job)))
    notes = [note for piece in pieces for note in piece.notes]
    notes += [f"It was measured with {', '.join(job.case.env)} set, which predict.py does not set."] * bool(
        job.case.env
    )
    return Saved(front.takes, sum(len(each.inputs) for each in trials), error, notes, seconds)
