"""The worker's side of `ops`: one operator, forward or backward, called over and over on the same inputs."""

from __future__ import annotations

import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from infermeter.core.building.program import Built, build
from infermeter.core.exchange.tensors import is_torch_tensor
from infermeter.core.spec.case import DTYPES, Case
from infermeter.core.spec.messages import Conversion, Export, Probe
from infermeter.core.spec.setup import Setup
from infermeter.devices.ceilings import ceilings
from infermeter.devices.cuda import driver as libcuda
from infermeter.errors import Unsupported, UsageError
from infermeter.runtimes.interface import Starts, is_native, runtime_of
from infermeter.runtimes.runner import tensor_inputs
from infermeter.sources.program import Loaded, Program, is_module
from infermeter.workloads.call import worker as call
from infermeter.workloads.interface import Job, Prepared
from infermeter.workloads.op.decorator import grids_of
from infermeter.workloads.op.worker import source
from infermeter.workloads.op.worker.inputs import FreshCalls
from infermeter.workloads.op.worker.probe import probe_operator
from infermeter.workloads.op.worker.sampler import OperatorSampler
from infermeter.workloads.op.worker.starting import start_sampler
from infermeter.workloads.op.worker.work_counts import declared_work

_WHY_NO_PEAK_MEMORY = {"peak_memory": "operators share their workers; use infermeter run"}


def check(source_name: str, case: Case, free: int) -> None:
    """Raise `UsageError` if the case's operator does not exist, or its parameters do not fit."""
    source.check(case)


def convert(job: Job, inputs: Path) -> Conversion:
    """Probe an operator, and export it if its runtime needs that. What the machine or runtime cannot do is skipped."""
    try:
        _check_device(job.case)
        return _probe_and_export(job, inputs)
    except Unsupported as error:
        return Conversion(skipped=str(error))


def prepare(job: Job, conversion: Conversion | None, fingerprint: bool) -> Prepared:
    """Return the operator ready for its first call, with the sampler that times several calls at once."""
    assert conversion and conversion.probe
    if conversion.export:
        return _prepare_export(job, conversion.export, conversion.setup)
    probe = conversion.probe
    built = _build(job, fingerprint)
    job.announce("setup")
    example = built.program.args, built.program.kwargs
    sampler = start_sampler(job, built, probe, example)
    runner = sampler.runner()
    return Prepared(
        runner,
        call.setup_of(built, runner, conversion),
        example=example,
        runner_on=lambda inputs: start_sampler(job, built, probe, inputs).runner(),
        sampler=sampler,
    )


def release() -> None:
    """Undo what a case may have left behind in its worker."""
    torch = sys.modules.get("torch")
    if torch is None:
        return
    from infermeter.devices.cuda import gpu

    torch.set_default_dtype(torch.float32)
    torch.set_grad_enabled(True)
    if "torch._dynamo" in sys.modules and torch._dynamo.utils.counters["stats"]["unique_graphs"]:
        torch._dynamo.reset()  # Otherwise it would stop compiling after a few shapes.
    gpu.release_cached_memory()


def _check_device(case: Case) -> None:
    """Raise `Unsupported` if this machine lacks the case's device."""
    if case.device and "torch" in sys.modules and is_native(case):
        from infermeter.devices.torch_devices import place_named

        place_named(case.device)
        return
    gpu_index = libcuda.gpu_index(case.device)
    if gpu_index is not None:
        libcuda.describe_gpu(gpu_index)


def _build(job: Job, fingerprint: bool) -> Built:
    """Build the operator and its inputs. A module that runs as it is gets moved to the case's device."""
    built = build(job, fingerprint, partial(_make_program, job.live))
    case, program = built.case, built.program
    if not (case.device and is_module(program.function) and is_native(case)):
        return built
    from infermeter.runtimes.torch.running import move

    args, kwargs = move((program.args, program.kwargs), case.device)
    module = program.function.to(case.device)
    return replace(built, program=replace(program, function=module, args=args, kwargs=kwargs))


def _make_program(is_live: bool, case: Case, loaded: Loaded) -> Program:
    """Return the operator with its inputs. One that a runtime will export is made on the host, and as a module."""
    will_be_exported = not is_native(case) and "torch" in sys.modules
    program: Program
    if is_live and not grids_of(loaded.model.function):  # The live object is the operator itself, and not a factory.
        _refuse_changes_to_live_inputs(case)
        program = loaded.model
    elif will_be_exported and case.device:
        program = source.build(replace(case, device="cpu"), loaded)
    else:
        program = source.build(case, loaded)
    if not will_be_exported or is_module(program.function):
        return program
    if any(is_torch_tensor(tensor) for tensor in tensor_inputs(program).values()):
        return replace(program, function=_as_module(program.function))
    return program


def _refuse_changes_to_live_inputs(case: Case) -> None:
    """Raise `UsageError` if the case has a seed or a parameter, which only a factory could act on."""
    if case.seed is not None:
        raise UsageError("seed cannot change a live object. Pass file.py:factory instead.")
    if case.params:
        name = next(iter(case.params))
        raise UsageError(f"{name} cannot change an operator's given inputs. Pass a factory under @infermeter.op.")


def _as_module(function: Any) -> Any:
    """Return a torch module that calls the function, as exporters take only modules."""
    import torch

    class Operator(torch.nn.Module):  # type: ignore[misc]
        """A module without weights around one function."""

        def forward(self, *args: Any, **kwargs: Any) -> Any:
            return function(*args, **kwargs)

    return Operator()


def _probe_and_export(job: Job, inputs: Path) -> Conversion:
    """Return what one untimed call shows of an operator, with its export and its device's ceilings where needed."""
    built = _build(job, fingerprint=not is_native(job.case))
    case = built.case
    loaded = job.loaded or source.load(job.case)
    job.announce("probe")
    probe, counted_work, findings = probe_operator(built)
    runs_in_torch = probe.library == "torch" and is_native(case)
    if case.graph and (not runs_in_torch or probe.device == "cpu"):
        raise Unsupported("--graph replays the CUDA kernels that torch launches, and this case has none.")
    work = {**counted_work, **declared_work(case, loaded.model.function)}
    facts: dict[str, Any] = {"work": work, "restored_inputs": True if probe.written else None}
    export = _export(job, built, probe, inputs)

    device = probe.device
    if case.device and not is_native(case):
        device = case.device  # It was probed on the host.
    if any(work.values()) and (device == "cpu" or runs_in_torch):
        job.announce("ceilings")
        dtype = _arithmetic_dtype(case, probe)
        facts["ceilings"] = ceilings(device, dtype, case.threads or 1, case.matmul_precision, inputs.parent)
    return Conversion(Setup(facts, findings=findings, reasons=_WHY_NO_PEAK_MEMORY), export, probe=probe)


def _export(job: Job, built: Built, probe: Probe, inputs: Path) -> Export | None:
    """Export an operator for the case's runtime. Return None if the runtime runs it as it is."""
    case = built.case
    if is_native(case):
        return None
    if is_module(built.program.function):
        if probe.written or case.direction == "backward":
            raise Unsupported(f"{case.runtime} runs neither a backward pass nor an operator that writes its input.")
        return call.export(job, built, inputs)
    if not isinstance(runtime_of(case), Starts):
        raise Unsupported(f"{case.runtime} runs only operators that take torch tensors as their inputs.")
    return None


def _arithmetic_dtype(case: Case, probe: Probe) -> str:
    """Return the dtype whose peak rate an operator is compared with."""
    if "_int_mm" in case.model:
        return "int8"
    if case.autocast:
        return case.autocast
    if probe.dtype in DTYPES:
        return probe.dtype
    return "float32"


def _prepare_export(job: Job, export: Export, conversion_setup: Setup) -> Prepared:
    """Return an exported operator ready for its first call."""
    exported = call.start_exported(job, export)
    sampler = OperatorSampler(job.case, exported.runner, FreshCalls(Program(exported.runner.call)))
    runner = sampler.runner()
    setup = exported.setup.merged(conversion_setup).merged(Setup(reasons=runner.setup.reasons))
    return Prepared(runner, setup, example=exported.example, runner_on=exported.runner_on, sampler=sampler)
