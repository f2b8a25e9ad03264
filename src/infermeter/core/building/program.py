"""Builds a case's model and inputs as the case asks for them. Every workload begins with this."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from infermeter.core.building.adapting import apply_adapters
from infermeter.core.building.module_setup import refuse_module_options, set_mode_and_dtype, unshare_small_weights
from infermeter.core.exchange.tensors import digest, map_tensors, write_tensors
from infermeter.core.spec import registry
from infermeter.core.spec.case import Case
from infermeter.core.spec.findings import WEIGHTS_DRAWN
from infermeter.core.spec.quality import ANSWERING
from infermeter.core.spec.setup import Setup
from infermeter.core.text.digits import count_of
from infermeter.runtimes.interface import ConfiguresProcess, is_native, runtime_of
from infermeter.runtimes.runner import on_inputs, tensor_inputs
from infermeter.sources.answering import answering_digests
from infermeter.sources.interface import MakesSyntheticInputs, load_source
from infermeter.sources.methods import bind_method
from infermeter.sources.program import Loaded, Program, is_module, module_weights
from infermeter.workloads.interface import Job

if TYPE_CHECKING:
    from infermeter.core.building.feeding import Feed

#: Gives a loaded model its inputs, as a source's `build` does.
_MakeProgram = Callable[[Case, Loaded], Program]


@dataclass(frozen=True)
class Built:
    """A case's program, ready to be handed to a runtime."""

    #: The case, with its runtime and its threads decided.
    case: Case
    program: Program
    #: The facts, phases and findings that building it brought to light.
    setup: Setup
    #: The real inputs, if the case has `--data`.
    feed: Feed | None = None


def threads_of(job: Job) -> int:
    """Return a worker's number of threads: `--threads`, else `OMP_NUM_THREADS`, else its share of the cores."""
    case = job.case
    if case.threads:
        return case.threads
    omp_threads = os.environ.get("OMP_NUM_THREADS", "")
    if omp_threads.isdigit() and int(omp_threads) > 0 and (case.instances or 1) == 1:
        return int(omp_threads)
    cores = job.cores
    if case.cpus or case.numa_node is not None:
        cores = min(cores, len(os.sched_getaffinity(0)))
    return max(1, cores // (case.ranks or case.instances or 1))


def build(job: Job, fingerprint: bool, make: _MakeProgram | None = None) -> Built:
    """Load a job's model, give it its inputs, and apply the case's options to it.

    With `fingerprint`, hashes of the weights and inputs are added to the facts. `make` replaces the source's own way
    to give a loaded model its inputs, and then `--data` is its concern too.
    """
    job.announce("load")
    source = load_source(job.source)
    case = job.case
    threads = threads_of(job)
    if not job.live:
        _configure_process(case, threads)
    loaded = job.loaded or source.load(case)
    make_program = make or source.build
    program = _with_method(case, make_program(case, loaded))

    if case.inputs_from:
        from infermeter.core.building.same_inputs import with_inputs_from

        program = with_inputs_from(case.inputs_from, program)
    batches = None
    if case.data and not make:
        from infermeter.core.building import data_facts, real_inputs  # Most workers have no use for their imports.

        program, batches = real_inputs.with_typical_inputs(job, source, program)

    if "torch" in sys.modules:
        threads = case.threads or sys.modules["torch"].get_num_threads()  # A factory may have chosen.
    case = replace(case, threads=threads, runtime=case.runtime or _native_runtime(program))
    program, digests = _apply_options(job, case, program, fingerprint)
    setup = _setup_of(loaded, {**program.facts, "runtime": case.runtime, **digests})
    if fingerprint and not job.live and (answering := answering_digests(case.model)):
        setup.facts[ANSWERING] = answering
    if loaded.drawn_weights:
        setup.findings[WEIGHTS_DRAWN] = (
            f"The checkpoint lacks {count_of(len(loaded.drawn_weights), 'weight')} of this model, such as "
            f"{loaded.drawn_weights[0]}, so those are random. Its time is right, but its answers mean nothing. "
            "Check --task."
        )

    feed = None
    if batches:
        program, feed = real_inputs.with_sequence(case, program, batches)
        setup = setup.merged(data_facts.describe_data(case, batches))
    if case.instances and (case.batch or 1) > 1:
        program = _allow_smaller_batches(case, program)
    if not case.data and not make and isinstance(source, MakesSyntheticInputs):
        reason = source.why_values_matter(program.function)
        if reason:
            setup.findings["depends_on_values"] = (
                f"This model's work depends on its inputs' values: {reason}. Those were synthetic, so real ones may "
                "take another time. Give some with --data."
            )
    return Built(case, program, setup, feed)


def _configure_process(case: Case, threads: int) -> None:
    """Set the thread counts of this process's frameworks, and let the runtime prepare it.

    This comes before a factory runs, because libraries size their thread pools on first use.
    """
    if case.threads or "PJRT_NPROC" not in os.environ:
        os.environ["PJRT_NPROC"] = str(threads)  # XLA reads this.
    case = replace(case, threads=threads)
    if "torch" in sys.modules:
        torch = sys.modules["torch"]
        torch.set_num_threads(threads)
        if case.inter_op_threads not in (None, torch.get_num_interop_threads()):
            # This fails once those threads have started. The value that is read back then shows it.
            with suppress(RuntimeError):
                torch.set_num_interop_threads(case.inter_op_threads)
    if not is_native(case):
        runtime = runtime_of(case)
        if isinstance(runtime, ConfiguresProcess):
            runtime.prepare(case)


def _runs_as_module(case: Case, program: Program) -> bool:
    """Return whether a program's model is treated as a torch module. The python runtime only calls it."""
    if case.runtime and not registry.runtime(case.runtime).runs_modules:
        return False
    return is_module(program.function)


def _with_method(case: Case, program: Program) -> Program:
    """Return the program with the case's `--method`. It is bound at once, unless the model runs as a torch module."""
    program = replace(program, method=case.method or program.method)
    if _runs_as_module(case, program):
        return program
    return bind_method(program, wrap_in_module=False)


def _native_runtime(program: Program) -> str:
    """Return the name of the runtime that runs a program as it is: `torch`, `jax` or `python`."""
    if is_module(program.function):
        return "torch"
    if "jax" in sys.modules and isinstance(program.function, sys.modules["jax"].stages.Wrapped):
        return "jax"
    return "python"


def _apply_options(job: Job, case: Case, program: Program, fingerprint: bool) -> tuple[Program, dict[str, str]]:
    """Cast and adapt a program's module as the case asks. Return it, and its hashes if `fingerprint` is set.

    The hashes are taken before the adapters run, so that sides which differ only in those still match.
    """
    runs_as_module = _runs_as_module(case, program)
    if runs_as_module:
        program = set_mode_and_dtype(case, program, job.live)
        is_forked_along = job.loaded is not None and not job.live
        if is_forked_along:
            unshare_small_weights(program.function)
    else:
        refuse_module_options(case, program)
    digests = _fingerprint(program) if fingerprint and not case.quantization_config else {}
    if runs_as_module:
        program = bind_method(apply_adapters(case, program), wrap_in_module=True)
    return program, digests


def _fingerprint(program: Program) -> dict[str, str]:
    """Return hashes of a program's inputs and weights, by which the controller sees that sides got the same ones."""
    tensors_by_fact = {"inputs_digest": list(tensor_inputs(program).values())}
    if is_module(program.function):
        tensors_by_fact["weights_digest"] = list(module_weights(program.function))
    try:
        return {name: digest(tensors) for name, tensors in tensors_by_fact.items() if tensors}
    except (TypeError, ValueError, ImportError):
        return {}  # A tensor has a type that NumPy lacks, so nothing is claimed.


def _setup_of(loaded: Loaded, facts: dict[str, Any]) -> Setup:
    """Return a setup with a model's load times and facts. Facts that are options become the values that were used."""
    options = registry.options()
    used = {name: facts[name] for name in options if name in facts}
    other_facts = {name: fact for name, fact in facts.items() if name not in options}
    if loaded.seconds is None:
        return Setup(other_facts, reasons={"load": loaded.reason}, used=used)
    phases = {}
    if loaded.import_seconds is not None:
        phases["import"] = loaded.import_seconds
    phases["load"] = loaded.seconds
    return Setup(other_facts, phases=phases, used=used)


def _allow_smaller_batches(case: Case, program: Program) -> Program:
    """Add a batch of one to a program's shapes, if its export can take any batch size.

    An export is otherwise set up for one batch size, but a queue gathers any number of inputs up to that.
    """

    def is_batched(tensor: Any) -> bool:
        return bool(tensor.shape[:1] == (case.batch,))

    runtime = registry.runtime(str(case.runtime))
    batched_names = [name for name, tensor in tensor_inputs(program).items() if is_batched(tensor)]
    if not runtime.converts or runtime.shapes != "any" or not batched_names:
        return program
    if not _inputs_with_dynamic_batch(program).issuperset(batched_names):
        return program
    full_batch = program.args, program.kwargs
    single_row = map_tensors(full_batch, lambda tensor: tensor[:1] if is_batched(tensor) else tensor)
    shapes = dict(program.shapes)
    for inputs in (full_batch, single_row):
        tensors = tensor_inputs(on_inputs(program, inputs)).values()
        shapes[tuple(tuple(tensor.shape) for tensor in tensors)] = partial(copy, inputs)
    return replace(program, shapes=shapes)


def _inputs_with_dynamic_batch(program: Program) -> set[str]:
    """Return the names of a program's inputs whose first axis may have any size."""
    if not isinstance(program.function, Path):
        return {name for name, axes in program.dynamic_axes.items() if 0 in axes}
    from infermeter.runtimes.converters.onnx.export import describe

    declared_shapes = describe(program.function)["inputs"].values()
    return {
        name for name, shape in zip(tensor_inputs(program), declared_shapes) if shape and not isinstance(shape[0], int)
    }


def read_data(job: Job) -> bool:
    """Prepare and check a job's `--data`, loading the model only if that needs it.

    Return whether a call of the model is still needed to show that the labels, or the user's metric, are usable.
    """
    from infermeter.core.building import feeding

    @cache
    def program() -> Program:
        """Load the model, and give it its example inputs."""
        source = load_source(job.source)
        case = replace(job.case, batch=None) if job.case.workload == "generate" else job.case
        return source.build(case, job.loaded or source.load(case))

    return feeding.check_data(job, program)


def write_inputs(job: Job, path: Path, make: _MakeProgram | None = None) -> None:
    """Write the input tensors that a job's source, or else `make`, gives its model to a file, for other sides."""
    source = load_source(job.source)
    loaded = job.loaded or source.load(job.case)
    make_program = make or source.build
    program = make_program(job.case, loaded)
    write_tensors(path, tensor_inputs(program))


def survey_quantization(job: Job, make: _MakeProgram | None = None, for_later: Path | None = None) -> Setup:
    """Return what quantising does to a module that runs on torch, by building it both with and without.

    The setup is empty for a case that is not quantised, or that runs as an export.
    """
    if not (job.case.is_quantized and is_native(job.case)):
        return Setup()
    from infermeter.runtimes.torch.quantization import survey

    def build_program(case: Case) -> Program:
        """Build the float or the quantised variant, loading the model anew if the loaded one does not serve."""
        # The float variant is built first, and that adds any PEFT adapter to the loaded model.
        has_adapter_already = case.is_quantized and case.peft and not job.live
        is_quantized_already = not case.is_quantized and job.case.quantization_config
        must_reload = has_adapter_already or is_quantized_already
        variant = replace(job, case=case, loaded=None if must_reload else job.loaded)
        return build(variant, fingerprint=False, make=make).program

    return survey(replace(job.case, threads=threads_of(job)), build_program, for_later)


def on_host(program: Program) -> Program:
    """Move a program's torch module and its inputs to the CPU. Any other program is returned as it is."""
    if not is_module(program.function):
        return program
    from infermeter.runtimes.torch.running import move

    args, kwargs = move((program.args, program.kwargs), "cpu")
    return replace(program, function=program.function.cpu(), args=args, kwargs=kwargs)


def setup_with_export(built: Built, setup: Setup) -> Setup:
    """Return a built case's setup merged with its export's, without the load time: its workers load only the export."""
    reasons = {"load": "this runtime loads its export, as part of compile"}
    return replace(built.setup, phases={}, reasons=reasons).merged(setup)
