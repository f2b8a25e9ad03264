"""One operator, forward or backward, called over and over on the same inputs."""

from __future__ import annotations

import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from infermeter.core.building.program import Built, build
from infermeter.core.exchange.tensors import is_torch_tensor
from infermeter.core.spec.case import DTYPES, Case
from infermeter.core.spec.messages import Conversion, Probe
from infermeter.core.spec.setup import Setup
from infermeter.devices.ceilings import ceilings
from infermeter.devices.cuda import driver as libcuda
from infermeter.devices.device import HOST, Device
from infermeter.errors import Unsupported, UsageError
from infermeter.runtimes.interface import Starts, is_native, runtime_of
from infermeter.runtimes.runner import Runner, on_inputs, tensor_inputs
from infermeter.sources.program import Inputs, Loaded, Program, is_module
from infermeter.workloads.call import worker as call
from infermeter.workloads.interface import Job, Prepared
from infermeter.workloads.op.decorator import grids_of
from infermeter.workloads.op.worker import backward, probe, source
from infermeter.workloads.op.worker.inputs import Fresh
from infermeter.workloads.op.worker.timing import OperatorSampler

_SHARED = {"peak_memory": "operators share their workers; use infermeter run"}


def check(source_name: str, case: Case, free: int) -> None:
    source.check(case)


def _as_module(function: Any) -> Any:
    import torch

    class Operator(torch.nn.Module):  # type: ignore[misc]
        def forward(self, *args: Any, **kwargs: Any) -> Any:
            return function(*args, **kwargs)

    return Operator()


def _make(live: bool, case: Case, loaded: Loaded) -> Program:
    """What another runtime is to export is made on the host, and as a module."""
    exported = not is_native(case) and "torch" in sys.modules
    program: Program = loaded.model
    if live and not grids_of(program.function):  # the live object is the operator itself
        if case.seed is not None:
            raise UsageError("seed cannot change a live object. Pass file.py:factory instead.")
        for name in case.params:
            raise UsageError(f"{name} cannot change an operator's given inputs. Pass a factory under @infermeter.op.")
    else:
        program = source.build(replace(case, device="cpu") if exported and case.device else case, loaded)
    if exported and not is_module(program.function) and any(map(is_torch_tensor, tensor_inputs(program).values())):
        return replace(program, function=_as_module(program.function))
    return program


def _build(job: Job, fingerprint: bool) -> Built:
    built = build(job, fingerprint, partial(_make, job.live))
    if built.case.device and is_module(built.program.function) and is_native(built.case):
        from infermeter.runtimes.torch.running import move

        args, kwargs = move((built.program.args, built.program.kwargs), built.case.device)
        moved = replace(built.program, function=built.program.function.to(built.case.device), args=args, kwargs=kwargs)
        return replace(built, program=moved)
    return built


def _check_device(case: Case) -> None:
    if case.device and "torch" in sys.modules and is_native(case):
        from infermeter.devices.torch_devices import place_named

        place_named(case.device)
    elif (index := libcuda.gpu_index(case.device)) is not None:
        libcuda.describe_gpu(index)


def convert(job: Job, inputs: Path) -> Conversion:
    """What this machine or runtime cannot do is `skipped`."""
    try:
        _check_device(job.case)
        return _convert(job, inputs)
    except Unsupported as error:
        return Conversion(skipped=str(error))


def _convert(job: Job, inputs: Path) -> Conversion:
    built = _build(job, fingerprint=not is_native(job.case))
    case, loaded = built.case, job.loaded or source.load(job.case)
    job.announce("probe")
    seen, counted, findings = probe.take(built)
    if case.graph and not (seen.library == "torch" and seen.device != "cpu" and is_native(case)):
        raise Unsupported("--graph replays the CUDA kernels that torch launches, and this case has none.")
    work = {**counted, **source.declared_work(case, loaded.model.function)}
    facts: dict[str, Any] = {"work": work, "restored_inputs": bool(seen.written) or None}
    export = None
    if not is_native(case) and is_module(built.program.function):
        if seen.written or case.direction == "backward":
            raise Unsupported(f"{case.runtime} runs neither a backward pass nor an operator that writes its input.")
        export = call.export(job, built, inputs)
    elif not is_native(case) and not isinstance(runtime_of(case), Starts):
        raise Unsupported(f"{case.runtime} runs only operators that take torch tensors as their inputs.")
    device = case.device if not is_native(case) and case.device else seen.device
    if any(work.values()) and (device == "cpu" or (seen.library == "torch" and is_native(case))):
        job.announce("ceilings")
        dtype = (
            "int8" if "_int_mm" in case.model else case.autocast or (seen.dtype if seen.dtype in DTYPES else "float32")
        )
        facts["ceilings"] = ceilings(device, dtype, case.threads or 1, case.matmul_precision, inputs.parent)
    return Conversion(Setup(facts, findings=findings, reasons=_SHARED), export, probe=seen)


def prepare(job: Job, conversion: Conversion | None, fingerprint: bool) -> Prepared:
    assert conversion and conversion.probe
    if conversion.export:
        whole = call.start_exported(job, conversion.export)
        sampler = OperatorSampler(job.case, whole.runner, Fresh(Program(whole.runner.call)))
        runner = sampler.runner()
        setup = whole.setup.merged(conversion.setup).merged(Setup(reasons=runner.setup.reasons))
        return Prepared(runner, setup, example=whole.example, runner_on=whole.runner_on, sampler=sampler)
    built, seen = _build(job, fingerprint), conversion.probe
    job.announce("setup")
    example = built.program.args, built.program.kwargs
    sampler = _sampler_on(job, built, seen, example)
    runner = sampler.runner()
    return Prepared(
        runner,
        call.setup_of(built, runner, conversion),
        example=example,
        runner_on=lambda inputs: _sampler_on(job, built, seen, inputs).runner(),
        sampler=sampler,
    )


def _sampler_on(job: Job, built: Built, seen: Probe, inputs: Inputs) -> OperatorSampler:
    """Start the operator on these inputs. The runtime's own `call_on` knows nothing of a backward pass, so it goes."""
    built = replace(built, program=on_inputs(built.program, inputs))
    runner, program, device = _start(job, built, seen)
    written = seen.written if not backward.is_ours(built) else []
    return OperatorSampler(built.case, replace(runner, call_on=None), Fresh(program, written), device)


def _start(job: Job, built: Built, seen: Probe) -> tuple[Runner, Program, Device]:
    """The runner; the program to time, which does not wait for torch's GPU; and that GPU, or else the host.

    The probe says what must be waited for. A worker that many cases share may have any library loaded.
    """
    case, program = built.case, built.program
    if not is_native(case) and not backward.is_ours(built):
        runner = call.start(job, built)
        return runner, Program(runner.call), HOST
    facts = {"dtype": seen.dtype, "device": seen.device}
    if case.runtime == "torch-compile":
        from infermeter.runtimes.torch_compile import running as torch_compile

        program = replace(program, function=torch_compile.compiler(case)(program.function))
    if backward.is_ours(built):
        program = backward.of(program, seen.library, bool(seen.written))
    if seen.library == "jax":
        launch, wait = program.bound(), sys.modules["jax"].block_until_ready
        program = Program(lambda: wait(launch()))
    if seen.library != "torch" and case.runtime != "torch-compile":
        return Runner(program.bound(), Setup(facts)), program, HOST
    import torch

    from infermeter.runtimes.torch import running as eager

    device = torch.device(seen.device)
    inferring = is_module(built.program.function) and not backward.is_ours(built) and case.runtime != "python"
    runner = eager.start(replace(case, device=None), built.program, device=device, inferring=inferring)
    runner = replace(runner, setup=runner.setup.merged(Setup(facts, used={"runtime": job.case.runtime or "torch"})))
    if case.runtime == "torch-compile":
        runner = torch_compile.watched(case, runner)
    if device.type == "cuda":
        return runner, program, runner.device
    if device.type != "cpu":
        program = Program(runner.device.waiting(program.bound()))
    return runner, program, HOST


def release() -> None:
    """Undo what a case may have left behind in its worker."""
    if torch := sys.modules.get("torch"):
        torch.set_default_dtype(torch.float32)
        torch.set_grad_enabled(True)
        if "torch._dynamo" in sys.modules and torch._dynamo.utils.counters["stats"]["unique_graphs"]:
            torch._dynamo.reset()  # else it would stop compiling after a few shapes
        from infermeter.devices.cuda import gpu

        gpu.release_cached_memory()
