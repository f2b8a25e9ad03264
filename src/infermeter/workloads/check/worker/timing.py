"""Times a kernel as an operator is timed, but on inputs whose values change before every call."""

from __future__ import annotations

import json
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy

from infermeter.core.exchange.tensors import map_tensors
from infermeter.core.spec.setup import Setup
from infermeter.core.worker.calls import Call
from infermeter.runtimes.runner import Runner
from infermeter.sources.program import Inputs
from infermeter.workloads.check import messages as m
from infermeter.workloads.check.precision import EPSILON
from infermeter.workloads.check.worker.arrays import JAX, TORCH, HostArray, input_arrays, inputs_from_host
from infermeter.workloads.check.worker.building import KernelBuilder
from infermeter.workloads.check.worker.files import AnsweredInput
from infermeter.workloads.check.worker.judging import judge_outputs
from infermeter.workloads.check.worker.kernel import Kernel
from infermeter.workloads.check.worker.outputs import on_host
from infermeter.workloads.check.worker.values import can_vary
from infermeter.workloads.interface import Job, Prepared
from infermeter.workloads.op.worker.sampler import OperatorSampler

#: Floating inputs are scaled by one of up to `_MAX_SCALES` factors between `_MIN_SCALE` and 1.
_MAX_SCALES = 4093
_MIN_SCALE = 0.75


class ChangingCalls:
    """Makes calls whose inputs lie at the same addresses, and hold values that no earlier call has had.

    Two inputs take turns. Their floats are scaled a little more each time, which keeps their structure and range.
    Where there are no such floats, the arrays are rotated instead.
    """

    can_copy_inputs = False
    reusable_call = None

    def __init__(self, kernel: Kernel, inputs: list[Inputs]) -> None:
        self._kernel = kernel
        own = inputs[0]
        alike = [other for other in inputs if _layout_of(other) == _layout_of(own)]
        self._sources = [inputs_from_host(other, kernel.library, kernel.place) for other in alike]
        self._buffers = input_arrays(inputs_from_host(own, kernel.library, kernel.place))
        #: For each array, the step by which it is scaled. It is 0 for one that must keep its values.
        self._steps = [EPSILON[array.dtype] if can_vary(array) else 0.0 for array in input_arrays(own)]
        #: For each array, the axis along which it is rotated, if it is.
        self._axes = [None if any(self._steps) else _axis_to_rotate(array) for array in input_arrays(own)]
        self._count = 0

    def calls(self, count: int) -> list[Call]:
        """Return the next call. Its inputs are in place, so only one can be ready at a time."""
        self._count += 1
        source = self._sources[self._count % len(self._sources)]
        return [partial(self._kernel.launch, self._filled(source, self._count))]

    def own_inputs(self) -> Inputs:
        """Return the arguments of a call on the problem's own input, unchanged."""
        return self._filled(self._sources[0], 0)

    def _filled(self, source: Inputs, turn: int) -> Inputs:
        """Put the source's values into the buffers, scaled for this turn, and return the call's arguments."""
        library = import_module("jax.numpy" if self._kernel.library == JAX else self._kernel.library)
        rotated = [
            array if axis is None else library.roll(array, turn // len(self._sources), axis)
            for array, axis in zip(input_arrays(source), self._axes)
        ]
        arrays = iter([*map(partial(self._fill, turn), self._buffers, rotated, self._steps)])
        arguments: Inputs = map_tensors(source, lambda _: next(arrays))
        return arguments

    def _fill(self, turn: int, buffer: Any, source: Any, step: float) -> Any:
        """Return an array with the source's values, scaled for this turn. Only JAX needs a new array for that."""
        scale = 1.0
        if step:
            scale -= step * (turn % min(_MAX_SCALES, int((1 - _MIN_SCALE) / step) - 1))
        if self._kernel.library == JAX:
            return (source * scale if step else source.copy()).block_until_ready()
        if not step:
            buffer[...] = source
            return buffer
        import_module(self._kernel.library).multiply(source, scale, out=buffer)
        if turn:  # a 16-bit type has few scales, so one more element changes too
            buffer[_index_at(turn, buffer.shape)] *= 1 - 2 * step
        return buffer


def _axis_to_rotate(array: HostArray) -> int | None:
    """Return an array's longest axis; or None if it rises along that, as offsets do, which must stay in order."""
    values = array.values
    if values.size < 2:
        return None
    axis = int(numpy.argmax(values.shape))
    along = numpy.moveaxis(values, axis, 0)
    return None if (along[1:] >= along[:-1]).all() else axis


def _index_at(position: int, shape: tuple[int, ...]) -> tuple[int, ...]:
    """Return the index of an array's element at this position, counting round and round."""
    index = []
    for length in reversed(shape):
        position, place = divmod(position, length)
        index.append(place)
    return tuple(reversed(index))


def _layout_of(inputs: Inputs) -> list[object]:
    """Return the shapes and dtypes of a call's host arrays."""
    arrays: list[HostArray] = input_arrays(inputs)
    return [(array.values.shape, array.dtype) for array in arrays]


def prepare_timing(job: Job) -> Prepared:
    """Build a side under the terms that it passed with, and return it ready for its first call."""
    assert job.case.inputs_from
    terms = m.Terms(**json.loads(Path(job.case.inputs_from).read_text()))
    builder = KernelBuilder(job, terms)
    kernel, _ = builder.build()
    case = job.case
    compiling_runtime = import_module("infermeter.runtimes.torch_compile.running") if _is_compiled(job) else None
    if compiling_runtime:
        kernel = replace(kernel, function=compiling_runtime.compiler(case)(kernel.function))
    answers = [builder.folder.answer(values) for values in (m.OWN, m.FRESH) if builder.folder.has_answer(values)]
    calls = ChangingCalls(kernel, [answered.inputs for answered in answers])

    used = kernel.used_options(builder.blueprint.dtype)
    facts = {"device": kernel.place}
    if kernel.library == TORCH and kernel.device.uuid:
        with kernel.settings():
            facts["matmul_precision"] = import_module("infermeter.runtimes.torch.settings").matmul_precision()
    setup = Setup(facts, used=used, reasons={"peak_memory": "the check's own arrays share the process"})
    runner = Runner(
        lambda: kernel.launch(calls.own_inputs()),
        setup,
        review=partial(_review, kernel, calls, answers[0], terms),
        device=kernel.device,
        context=kernel.settings,
    )
    if compiling_runtime:
        runner = _with_both_reviews(runner, compiling_runtime.with_compile_review(case, runner))
    sampler = OperatorSampler(replace(case, cache=used["cache"]), runner, calls, kernel.device)
    return Prepared(sampler.runner(), runner.setup, sampler=sampler, evidence=lambda: None)


def _is_compiled(job: Job) -> bool:
    """Return whether a side is the reference under `torch.compile`."""
    return job.case.runtime == "torch-compile"


def _with_both_reviews(plain: Runner, compiled: Runner) -> Runner:
    """Return the compiled runner, with a review that reports on the compiling and then checks the output."""
    return replace(compiled, review=lambda phase: compiled.review(phase).merged(plain.review(phase)))


def _review(kernel: Kernel, calls: ChangingCalls, answered: AnsweredInput, terms: m.Terms, phase: str) -> Setup:
    """After the timed calls, check one more, as a kernel may be right only at first or only while it is watched."""
    if phase != "timed":
        return Setup()
    arguments = calls.own_inputs()
    kernel.seed()
    with kernel.settings():
        result = kernel.launch(arguments)
    kernel.device.wait()
    outputs = on_host(answered.parts_of(result, arguments))
    outcome = judge_outputs(outputs, answered.outputs, terms)
    if not outcome.fault or answered.is_random:
        return Setup()
    findings = {"wrong_when_timed": outcome.detail}
    return Setup(findings=findings)
