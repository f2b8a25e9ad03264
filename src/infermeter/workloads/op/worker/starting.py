"""Starts an operator in the process that built it, and decides what each of its calls must wait for.

That is decided from the probe, and not from what is imported: a worker that many cases share may hold any library.
"""

from __future__ import annotations

import sys
from dataclasses import replace
from typing import NamedTuple, cast

from infermeter.core.building.program import Built
from infermeter.core.spec import registry
from infermeter.core.spec.case import Case
from infermeter.core.spec.messages import Probe
from infermeter.core.spec.parts import import_named
from infermeter.core.spec.setup import Setup
from infermeter.devices.device import HOST, Device
from infermeter.runtimes.interface import CompilesInTorch, is_native
from infermeter.runtimes.runner import Runner, on_inputs
from infermeter.sources.program import Inputs, Program, is_module
from infermeter.workloads.call import worker as call
from infermeter.workloads.interface import Job
from infermeter.workloads.op.worker.backward import derive_backward, needs_derived_backward
from infermeter.workloads.op.worker.inputs import FreshCalls
from infermeter.workloads.op.worker.sampler import OperatorSampler


class _StartedOperator(NamedTuple):
    """An operator that is ready to be timed."""

    runner: Runner
    #: The program to time. It does not wait for torch's GPU, so that several launches can be timed together.
    program: Program
    #: The GPU on which that program leaves work queued, or else the host.
    device: Device = HOST


def start_sampler(job: Job, built: Built, probe: Probe, inputs: Inputs) -> OperatorSampler:
    """Start the operator on these inputs, and return the sampler that times it."""
    built = replace(built, program=on_inputs(built.program, inputs))
    runner, program, device = _start(job, built, probe)
    # The runtime's own `call_on` knows nothing of a backward pass.
    runner = replace(runner, call_on=None)
    # A derived backward pass works on copies of the inputs that the forward pass writes.
    written = [] if needs_derived_backward(built) else probe.written
    return OperatorSampler(built.case, runner, FreshCalls(program, written), device)


def _start(job: Job, built: Built, probe: Probe) -> _StartedOperator:
    """Start an operator on its runtime, compiled and turned into its backward pass if the case asks for those."""
    case, program = built.case, built.program
    if not is_native(case) and not needs_derived_backward(built):
        runner = call.start(job, built)
        return _StartedOperator(runner, Program(runner.call))
    compiling_runtime = _compiling_runtime(case)
    if compiling_runtime:
        program = replace(program, function=compiling_runtime.compiler(case)(program.function))
    if needs_derived_backward(built):
        program = derive_backward(program, probe.library, writes_inputs=bool(probe.written))
    if probe.library == "jax":
        program = _waiting_for_jax(program)
    if probe.library != "torch" and not compiling_runtime:
        return _StartedOperator(Runner(program.bound(), _setup_of(probe)), program)

    runner = _start_in_torch(job, built, probe)
    if compiling_runtime:
        runner = compiling_runtime.with_compile_review(case, runner)
    device_kind = probe.device.partition(":")[0]
    if device_kind == "cuda":
        return _StartedOperator(runner, program, runner.device)
    if device_kind != "cpu":
        program = Program(runner.device.waiting(program.bound()))
    return _StartedOperator(runner, program)


def _compiling_runtime(case: Case) -> CompilesInTorch | None:
    """Return the module that compiles functions inside torch for the case's runtime, or None if it has none."""
    module_name = registry.runtime(str(case.runtime)).function_compiler
    if not module_name:
        return None
    return cast(CompilesInTorch, import_named(module_name))


def _waiting_for_jax(program: Program) -> Program:
    """Return a program that runs this one, and waits until JAX has computed its outputs."""
    launch = program.bound()
    wait = sys.modules["jax"].block_until_ready
    return Program(lambda: wait(launch()))


def _setup_of(probe: Probe) -> Setup:
    """Return a setup that reports the dtype and the device that the probe saw."""
    return Setup({"dtype": probe.dtype, "device": probe.device})


def _start_in_torch(job: Job, built: Built, probe: Probe) -> Runner:
    """Return a runner with torch's settings for the case. Only a module's forward pass runs in inference mode."""
    import torch

    from infermeter.runtimes.torch import running as eager

    case = built.case
    runs_as_module = is_module(built.program.function) and registry.runtime(str(case.runtime)).runs_modules
    inferring = runs_as_module and not needs_derived_backward(built)
    place = torch.device(probe.device)
    runner = eager.start(replace(case, device=None), built.program, device=place, inferring=inferring)
    setup = replace(_setup_of(probe), used={"runtime": job.case.runtime or "torch"})
    return replace(runner, setup=runner.setup.merged(setup))
