"""A case's model and inputs, as the case asks for them. Every workload begins with this."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from copy import copy, deepcopy
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from infermeter.core.building.adapting import ADAPTERS, adapted
from infermeter.core.exchange.tensors import digest, is_torch_tensor, map_tensors, write_tensors
from infermeter.core.spec import applicability, registry
from infermeter.core.spec.case import Case
from infermeter.core.spec.options import TORCH
from infermeter.core.spec.registry import flag
from infermeter.core.spec.setup import Setup
from infermeter.errors import Unsupported
from infermeter.runtimes.interface import ConfiguresProcess, is_native, runtime_of
from infermeter.runtimes.runner import on_inputs, tensor_inputs
from infermeter.sources.interface import load_source
from infermeter.sources.methods import on_its_method
from infermeter.sources.program import Loaded, Program, is_module, module_weights
from infermeter.sources.value_dependence import why_values_matter
from infermeter.workloads.interface import Job

if TYPE_CHECKING:
    from infermeter.core.building.feeding import Feed

# Weights that fit in a CPU cache run at a speed that depends on which physical pages hold them.
_SMALL_WEIGHTS = 64 << 20
#: The sources whose inputs are ours to make.
_MADE_UP = ("hub", "onnx_file")


@dataclass(frozen=True)
class Built:
    #: With the runtime and the threads decided.
    case: Case
    program: Program
    setup: Setup
    feed: Feed | None = None


def threads_of(job: Job) -> int:
    asked = os.environ.get("OMP_NUM_THREADS", "")
    bound = job.case.cpus or job.case.numa_node is not None
    cores = min(job.cores, len(os.sched_getaffinity(0))) if bound else job.cores
    return job.case.threads or (
        int(asked)
        if asked.isdigit() and int(asked) and (job.case.instances or 1) == 1
        else max(1, cores // (job.case.ranks or job.case.instances or 1))
    )


def build(job: Job, fingerprint: bool, make: Callable[[Case, Loaded], Program] | None = None) -> Built:
    """`make` stands in for the source's own way to give a loaded model its inputs."""
    job.announce("load")
    source, case, loaded, live = load_source(job.source), job.case, job.loaded, job.live
    threads = threads_of(job)
    if not live:
        if case.threads or "PJRT_NPROC" not in os.environ:
            os.environ["PJRT_NPROC"] = str(threads)  # XLA's
        _set_up_process(replace(case, threads=threads))
    inherited = loaded is not None and not live
    loaded = loaded or source.load(case)
    program = (make or source.build)(case, loaded)
    program = replace(program, method=case.method or program.method)
    if case.runtime == "python" or not is_module(program.function):
        program = on_its_method(program, as_a_module=False)
    if case.inputs_from:
        from infermeter.core.building.same_inputs import with_inputs_from

        program = with_inputs_from(case.inputs_from, program)
    batches = feed = None
    if case.data and not make:
        from infermeter.core.building import feeding  # most workers have no use for what it imports

        program, batches = feeding.with_typical_inputs(job, program)
    if "torch" in sys.modules:
        threads = case.threads or sys.modules["torch"].get_num_threads()  # a factory may have chosen
    case = replace(case, threads=threads, runtime=case.runtime or _own_runtime(program))
    if is_module(program.function) and case.runtime != "python":
        program = _as_asked(case, program, live)
        if inherited:
            _own_small_weights(program.function)
    else:
        _refuse_without_module(case, program)
    digests = _fingerprint(program) if fingerprint and not case.quantization_config else {}
    if is_module(program.function) and case.runtime != "python":
        program = on_its_method(adapted(case, program), as_a_module=True)
    facts = {**program.facts, "runtime": case.runtime, **digests}
    used = {name: facts.pop(name) for name in registry.options() if name in facts}
    if loaded.seconds is None:
        setup = Setup(facts, reasons={"load": loaded.reason}, used=used)
    else:
        imported = {} if loaded.import_seconds is None else {"import": loaded.import_seconds}
        setup = Setup(facts, {**imported, "load": loaded.seconds}, used=used)
    if batches:
        program, feed = feeding.with_sequence(case, program, batches)
        setup = setup.merged(feeding.described(case, batches))
    if case.instances and (case.batch or 1) > 1:
        program = _for_smaller_batches(case, program)
    if not case.data and not make and job.source in _MADE_UP and (reason := why_values_matter(program.function)):
        setup.findings["depends_on_values"] = (
            f"This model's work depends on its inputs' values: {reason}. Those were made up, so real ones may take "
            "another time. Give some with --data."
        )
    return Built(case, program, setup, feed)


def _for_smaller_batches(case: Case, program: Program) -> Program:
    """An export is otherwise set up for one batch size, and a queue gathers any number up to that."""
    runtime, inputs = registry.runtime(str(case.runtime)), tensor_inputs(program)
    batched = [name for name, value in inputs.items() if value.shape[:1] == (case.batch,)]
    free = {name for name, axes in program.dynamic_axes.items() if 0 in axes}
    if isinstance(program.function, Path):
        from infermeter.runtimes.converters.onnx.export import describe

        declared = describe(program.function)["inputs"].values()
        free = {name for name, shape in zip(inputs, declared) if shape and not isinstance(shape[0], int)}
    if not (runtime.converts and runtime.shapes == "any" and batched and free.issuperset(batched)):
        return program
    whole = program.args, program.kwargs
    one = map_tensors(whole, lambda each: each[:1] if each.shape[:1] == (case.batch,) else each)
    shapes = {
        tuple(tuple(v.shape) for v in tensor_inputs(on_inputs(program, each)).values()): each for each in (whole, one)
    }
    return replace(program, shapes={**program.shapes, **{key: partial(copy, each) for key, each in shapes.items()}})


def read_data(job: Job) -> bool:
    from infermeter.core.building import feeding

    @cache
    def program() -> Program:
        source = load_source(job.source)
        case = replace(job.case, batch=None) if job.case.workload == "generate" else job.case
        return source.build(case, job.loaded or source.load(case))

    return feeding.read_data(job, program)


def write_inputs(job: Job, path: Path, make: Callable[[Case, Loaded], Program] | None = None) -> None:
    source = load_source(job.source)
    write_tensors(path, tensor_inputs((make or source.build)(job.case, job.loaded or source.load(job.case))))


def quantization(
    job: Job, make: Callable[[Case, Loaded], Program] | None = None, for_later: Path | None = None
) -> Setup:
    """What quantising does to a module that runs as it is. It builds the model twice."""
    if not (job.case.is_quantized and is_native(job.case)):
        return Setup()
    from infermeter.runtimes.torch.quantization import survey

    def program(case: Case) -> Program:
        # What was loaded is quantised already; or, at the second time, an adapter has changed it.
        stale = bool(case.peft and not job.live) if case.is_quantized else bool(job.case.quantization_config)
        return build(replace(job, case=case, loaded=None if stale else job.loaded), False, make).program

    return survey(replace(job.case, threads=threads_of(job)), program, for_later)


def _set_up_process(case: Case) -> None:
    """Before a factory runs: libraries size their thread pools on first use."""
    if "torch" in sys.modules:
        torch = sys.modules["torch"]
        torch.set_num_threads(case.threads)
        if case.inter_op_threads not in (None, torch.get_num_interop_threads()):
            with suppress(RuntimeError):  # they have started; what is read back then shows it
                torch.set_num_interop_threads(case.inter_op_threads)
    if not is_native(case) and isinstance(runtime := runtime_of(case), ConfiguresProcess):
        runtime.prepare(case)


def _own_runtime(program: Program) -> str:
    if is_module(program.function):
        return "torch"
    jitted = "jax" in sys.modules and isinstance(program.function, sys.modules["jax"].stages.Wrapped)
    return "jax" if jitted else "python"


def _refuse_without_module(case: Case, program: Program) -> None:
    """A plain callable can be neither cast nor moved, and its row must not claim that it was."""
    for name in applicability.in_effect(case):
        # An export is quantised by its runtime, and only torch's own context has autocast.
        needs_module = {
            "quantize": is_native(case),
            "autocast": case.runtime not in TORCH,
            "parallel": case.parallel != "data",
        }
        if needs_module.get(name, registry.options()[name].needs_module):
            raise Unsupported(f"{flag(name)} needs a torch.nn.Module, and this is none. Return (module, inputs).")
    for name in ("matmul_precision", "inter_op_threads") if "torch" not in sys.modules else ():
        if getattr(case, name) and (case.runtime == "python" or (case.runtime, name) == ("jax", "inter_op_threads")):
            raise Unsupported(f"{flag(name)} is a setting of torch, which this callable does not use. Leave it out.")
    for option in ("dtype", "device") if is_native(case) else ():
        value = getattr(case, option)
        if value and value != "cpu" and option not in program.facts:
            raise Unsupported(
                f"--{option} cannot reach a plain callable. Give the factory a parameter {option}, "
                "or return a torch.nn.Module."
            )


def _as_asked(case: Case, program: Program, live: bool) -> Program:
    """Cast a module whose source did not see to the dtype itself."""
    torch = sys.modules["torch"]
    changed = case.train or case.train_mode or case.compile_target or any(getattr(case, name) for name in ADAPTERS)
    if live and (changed or case.dtype or case.device or not is_native(case)):
        program = replace(program, function=deepcopy(program.function))  # the user's own stays as it is
    if case.train or case.train_mode:
        program.function.train()  # a module may do more there than set a flag
    elif not live:
        program.function.eval()
    if not case.dtype or "dtype" in program.facts or program.identity:
        return program
    dtype = getattr(torch, case.dtype)
    args, kwargs = map_tensors(
        (program.args, program.kwargs),
        lambda each: each.to(dtype) if is_torch_tensor(each) and each.is_floating_point() else each,
    )
    return replace(program, function=program.function.to(dtype), args=args, kwargs=kwargs)


def _own_small_weights(module: Any) -> None:
    """A write makes the kernel give this fork pages of its own, and so its own luck."""
    plain = (each.data for each in module_weights(module) if not hasattr(each, "__tensor_flatten__"))
    weights = [each for each in plain if each.is_floating_point() and each.is_contiguous()]
    if sum(each.numel() * each.element_size() for each in weights) < _SMALL_WEIGHTS:
        for each in weights:
            each.mul_(1)


def _fingerprint(program: Program) -> dict[str, str]:
    """Hashes by which the controller sees that sides really got the same weights and inputs."""
    parts = {"inputs_digest": list(tensor_inputs(program).values())}
    if is_module(program.function):
        parts["weights_digest"] = list(module_weights(program.function))
    try:
        return {name: digest(values) for name, values in parts.items() if values}
    except (TypeError, ValueError, ImportError):
        return {}  # a type that NumPy lacks: nothing is claimed


def on_host(program: Program) -> Program:
    if not is_module(program.function):
        return program
    from infermeter.runtimes.torch.running import move

    args, kwargs = move((program.args, program.kwargs), "cpu")
    return replace(program, function=program.function.cpu(), args=args, kwargs=kwargs)


def converted(built: Built, setup: Setup) -> Setup:
    """What is known of a case whose timed workers never load the model itself."""
    unloaded = replace(built.setup, phases={}, reasons={"load": "this runtime loads its export, as part of compile"})
    return unloaded.merged(setup)
