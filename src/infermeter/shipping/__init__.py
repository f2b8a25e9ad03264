"""A measured model as a folder that works without infermeter.

A runtime's `saver` writes the model, and gives the part of `predict.py` that loads it. The model's task is copied
beside it. The folder is then run in another process, and must give the answers of the model as it was measured.
"""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from infermeter.core.building.program import Built, build
from infermeter.core.spec import registry
from infermeter.core.spec.findings import WEIGHTS_DRAWN
from infermeter.core.spec.parts import import_named
from infermeter.core.spec.saved import Saved
from infermeter.errors import Unsupported, UsageError
from infermeter.runtimes.interface import is_native
from infermeter.runtimes.runner import tensor_inputs
from infermeter.shipping import checking, generating, script
from infermeter.shipping.folder_inputs import Interface, interface_of
from infermeter.shipping.measured import measured_results
from infermeter.shipping.signature import output_names
from infermeter.sources.onnx import graph as onnx_graph
from infermeter.sources.program import Program, is_module
from infermeter.tasks.interface import BadInput, CannotAnswer
from infermeter.workloads.interface import Job


@contextmanager
def _built(job: Job, fingerprint: bool) -> Iterator[Built]:
    """Build the job's model. Exporting puts a module into eval mode, so a live one gets its modes back afterwards."""
    built = build(job, fingerprint and not job.live)
    function = built.program.function
    modes = [(module, module.training) for module in function.modules()] if job.live and is_module(function) else []
    try:
        yield built
    finally:
        for module, training in modes:
            module.training = training


def _weights(built: Built) -> str:
    """Return the hash of a model's weights, or an empty text where it is not known."""
    function = built.program.function
    if isinstance(function, Path):
        return onnx_graph.content_digest(function)
    return str(built.setup.facts.get("weights_digest", ""))


def check(job: Job) -> str:
    """Raise `UsageError` for a model that cannot be saved, and otherwise return the hash of its weights."""
    with _built(job, True) as built:
        program = built.program
        refusal = f"--save cannot write {Path(job.case.model).name}"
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


def _dtype(program: Program, job: Job) -> str | None:
    """Return the name of the floating-point type that a model computes in."""
    if not is_module(program.function):
        return program.facts.get("dtype")
    from infermeter.runtimes.torch.running import main_dtype

    return job.case.dtype or main_dtype(list(program.function.parameters()))


def save(job: Job, folder: Path, weights: str, is_timed: bool) -> Saved:
    """Write the job's model into an empty folder, and check it. `weights` is its hash when it was measured."""
    with tempfile.TemporaryDirectory() as scratch:
        try:
            if job.case.workload == "generate":
                saved = generating.save(job, folder, Path(scratch), is_timed)
            else:
                saved = _save_forward_pass(job, folder, Path(scratch), weights, is_timed)
        except (BadInput, CannotAnswer) as error:
            raise Unsupported(f"Its answers cannot be checked, as {str(error).rstrip('.')}.") from None
    if job.case.env:
        saved.notes.append(f"It was measured with {', '.join(job.case.env)} set, which predict.py does not set.")
    if job.case.random_weights:
        saved.notes.append("Its weights are random, as --random-weights asked, so its answers mean nothing.")
    return saved


def _save_forward_pass(job: Job, folder: Path, scratch: Path, weights: str, is_timed: bool) -> Saved:
    """Save a model that was measured by its forward pass."""
    with _built(job, bool(weights)) as built:
        if weights and weights != _weights(built):
            raise Unsupported(
                "Its weights are not those that it had when the run began. Seed them, or stop what writes their file."
            )
        if WEIGHTS_DRAWN in built.setup.findings:
            raise Unsupported(built.setup.findings[WEIGHTS_DRAWN])
        job.announce("save")
        interface = interface_of(job, built, scratch)
        outputs = output_names(built)
        expected = measured_results(job, built, interface, outputs, scratch)
        job.announce("save")
        saver = import_named(registry.runtime(str(built.case.runtime)).saver)
        snippets = saver.write(job, replace(built, program=interface.program), folder, outputs)
        script.write(folder, interface.task, interface.takes, interface.batching, job.case.instances or 1, snippets)
        job.announce("trial")
        folder_results = checking.run(folder, interface.trials, interface.timed if is_timed else [])
        error = checking.largest_error(
            expected, folder_results, checking.tolerance_of(built.case, _dtype(built.program, job))
        )
    has_cache = any(snippet.backend for snippet in snippets)
    notes = [*_notes_on_writing(interface, has_cache), *(note for snippet in snippets for note in snippet.notes)]
    return Saved(interface.takes, sum(map(len, interface.trials)), error, notes, folder_results.seconds)


def _notes_on_writing(interface: Interface, has_cache: bool) -> Iterator[str]:
    """Yield what the user should know of a model that writes its answers token by token."""
    if not interface.task.prepare(interface.trials[0][0]).is_decoded:
        return
    if not has_cache:
        yield "It decodes without a cache, as the measured pass has none, so long outputs are slow."
    if interface.task.settings.generation.get("do_sample"):
        yield "The model's generation config samples, and predict.py takes the likeliest tokens."
