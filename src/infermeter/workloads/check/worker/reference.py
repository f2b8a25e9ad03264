"""The reference's process: makes each input, answers it, and works out the truth in float64."""

from __future__ import annotations

import copy
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy

from infermeter.core.exchange.tensors import map_tensors
from infermeter.devices.ceilings import ceilings
from infermeter.errors import Unsupported
from infermeter.sources.program import Inputs, is_module
from infermeter.workloads.check import messages as m
from infermeter.workloads.check.domain import Domain
from infermeter.workloads.check.evidence import VALUE_WORDS
from infermeter.workloads.check.precision import coarsest
from infermeter.workloads.check.worker import memory_limit, tolerance, values, weights
from infermeter.workloads.check.worker.arrays import (
    JAX,
    NUMPY,
    TORCH,
    HostArray,
    from_host,
    input_arrays,
    inputs_from_host,
    library_of,
    shape_text,
    to_host,
)
from infermeter.workloads.check.worker.files import AnsweredInput, Blueprint, ProblemFolder
from infermeter.workloads.check.worker.kernel import Kernel, open_place, set_threads, set_up_module
from infermeter.workloads.check.worker.outputs import Outputs, on_host, result_parts
from infermeter.workloads.check.worker.problem_file import ProblemFile
from infermeter.workloads.check.worker.source import library_used_by
from infermeter.workloads.check.worker.tolerance import Expected
from infermeter.workloads.interface import Job

#: An output of few elements is nudged this often, as one nudge could by luck hardly move it.
_NUDGES_FOR_FEW_ELEMENTS = 3
#: Of three equal values, one nudge leaves the middle one in its place a third of the time.
_NUDGES_FOR_TIES = 12


@dataclass(frozen=True)
class _Call:
    """What one call of the reference in its own precision showed."""

    outputs: Outputs
    written: list[int]
    updated: list[int]
    returns_nothing: bool
    operators: list[str]
    output_types: list[str]
    #: The coarsest precision that it computed in.
    precision: str


class AnsweringReference:
    """Holds the reference at one set of sizes, and writes its answers into the problem's folder."""

    def __init__(self, job: Job, folder: Path, free_bytes: int) -> None:
        case = job.case
        threads = set_threads(job)
        self._folder = ProblemFolder(folder)
        self._domain = Domain.of(case.domain)
        self._file = ProblemFile(case)
        self._memory = memory_limit.MemoryLimit(free_bytes, self._file.sizes()[0])
        with self._memory.counting(memory_limit.WEIGHT_COPIES):
            function = self._file.build()
        with self._memory.counting(memory_limit.INPUT_COPIES):
            own_inputs = self._file.make_inputs(function, self._file.seed)
        arrays = input_arrays(own_inputs)
        library = library_of(arrays[0]) if arrays else TORCH if is_module(function) else NUMPY
        if case.input:  # those inputs are ours, and say nothing about what the function takes
            library = library_used_by(case, function, library)
        place, device = open_place(case.device or _place_of(arrays, library), library)
        evaluates = self._file.evaluates(function)
        set_up_module(function, case, place, evaluates)
        self._kernel = Kernel(function, case, library, place, device, threads)
        self._own_inputs = self._on_host(own_inputs)
        self._weights = {name: to_host(tensor) for name, tensor in weights.named_weights(function).items()}
        self._other_weights = weights.changed_constant_weights(function, self._weights)
        self._in_float64: Kernel | None = None
        self._own_outputs: list[Expected] | None = None
        dtypes = [array.dtype for array in (*input_arrays(self._own_inputs), *self._weights.values())]
        self._blueprint = Blueprint(
            case.model,
            self._file.original_constants,
            self._file.init_inputs,
            library,
            place,
            coarsest(dtypes),
            evaluates,
            weights.learnt_names(function, self._weights, partial(self._file.build, seed_offset=1)),
        )
        self._folder.write_problem(self._blueprint, self._weights)

    def outline(self) -> m.Outline:
        """Return what the controller needs to know in order to choose the inputs."""
        sizes, constructor_sizes = self._file.sizes()
        function = self._kernel.function
        layers = function.modules() if is_module(function) else ()
        return m.Outline(
            sizes,
            constructor_sizes,
            weight_shapes=" ".join(shape_text(weight.values.shape) for weight in self._weights.values()),
            has_constant_weights=bool(self._other_weights),
            uses_batch_statistics=any("BatchNorm" in type(layer).__name__ and layer.training for layer in layers),
            used=self._kernel.used_options(self._blueprint.dtype),
        )

    def answer(self, kind: str, with_sensitivity: bool) -> m.Answer:
        """Make an input with this kind of values, and write it with its answer. Say so if the reference fails on it."""
        kernel = self._with_other_weights() if kind == m.OTHER_WEIGHTS else self._kernel
        reason = ""
        for inputs in self._inputs_to_try(kind):
            try:
                return self._answer_input(kind, kernel, inputs, with_sensitivity)
            except _Unusable as unusable:
                reason = str(unusable)
            except Exception as error:
                if kind == m.OWN:
                    raise
                reason = f"it raises {type(error).__name__}"
            finally:
                self._release_memory()
        return m.Answer(skipped=reason or "it has no such input in the domain", has_failed=bool(reason))

    def _inputs_to_try(self, kind: str) -> Iterator[Inputs]:
        """Return an input with this kind of values, followed by those to fall back on if the reference fails.

        It may fail on a negative variance, and still take any sign in its main input. Or it may take only one sign.
        """
        base = self._own_inputs
        if kind not in (m.OWN, m.PARTLY_CHANGED):
            seed = self._file.seed + list(VALUE_WORDS).index(kind)
            base = self._on_host(self._file.make_inputs(self._kernel.function, seed))
        variable = list(filter(values.can_vary, input_arrays(base)))
        if kind == m.OWN or (kind == m.FRESH and not self._is_own(base)):
            choices: list[list[HostArray]] = [[]]
        elif len(variable) > 1:
            choices = [variable, [max(variable, key=lambda array: array.values.size)]]
        else:
            choices = [variable] if variable or kind == m.OTHER_WEIGHTS else []
        changes = [values.vary, values.scale] if kind in values.MAGNITUDES else [values.vary]
        attempts = (
            self._with_values(base, partial(change, kind=kind), chosen, variable)
            for change in changes
            for chosen in choices
        )
        return filter(None, attempts)

    def _is_own(self, inputs: Inputs) -> bool:
        """Return whether inputs are the problem's own again, as they are where its generator ignores the seed."""
        return all(map(HostArray.has_values_of, input_arrays(inputs), input_arrays(self._own_inputs)))

    def _with_values(
        self, base: Inputs, change: Callable[[HostArray], HostArray], chosen: list[HostArray], variable: list[HostArray]
    ) -> Inputs | None:
        """Return inputs whose chosen arrays are changed, or None if that leaves one wholly outside the domain."""
        changed = {}
        for array in variable:
            inside = values.within(change(array) if array in chosen else array, self._domain)
            if inside is None:
                return None
            changed[id(array)] = self._rounded(inside)
        inputs: Inputs = map_tensors(base, lambda array: changed.get(id(array), array))
        return inputs

    def _on_host(self, inputs: Inputs) -> Inputs:
        """Return a call's arguments with host arrays, whose floats have the case's dtype if it names one."""

        def convert(array: Any) -> HostArray:
            host = to_host(array)
            if host.is_floating and self._kernel.case.dtype:
                return self._rounded(HostArray(host.values, self._kernel.case.dtype, host.strides))
            return host

        converted: Inputs = map_tensors(inputs, convert)
        return converted

    def _rounded(self, array: HostArray) -> HostArray:
        """Return a host array with only such values as its real dtype can hold."""
        if array.dtype == array.values.dtype.name:
            return array
        return to_host(from_host(array, TORCH if self._kernel.library == TORCH else NUMPY, "cpu"))

    def _with_other_weights(self) -> Kernel:
        """Return a copy of the reference whose constant weights have other values."""
        function = copy.deepcopy(self._kernel.function)
        tensors = weights.named_weights(function)
        for name, weight in self._other_weights.items():
            weights.copy_into(tensors[name], weight)
        return replace(self._kernel, function=function)

    def _answer_input(self, kind: str, kernel: Kernel, inputs: Inputs, with_sensitivity: bool) -> m.Answer:
        """Answer one input and write its file, or raise `_Unusable` if the reference's own output is no good."""
        call = self._call(kernel, inputs)
        if not call.outputs:
            raise _Unusable("it returns no array and writes into none, so there is nothing to compare")
        if any(output.is_floating and numpy.isnan(output.values).any() for output in call.outputs.values()):
            raise _Unusable("it gives NaN")
        if kind == m.OWN and self._own_outputs is None:
            self._memory.add(memory_limit.OUTPUT_COPIES, sum(output.values.nbytes for output in call.outputs.values()))
        if kind != m.OWN and self._own_outputs is None and self._folder.has_answer(m.OWN):
            self._own_outputs = self._folder.answer(m.OWN).outputs
        own_outputs = {expected.path: expected for expected in self._own_outputs or ()} if kind != m.OWN else {}
        outputs = self._expected_outputs(kernel, inputs, call, with_sensitivity, own_outputs)
        if any(expected.own_error.largest == numpy.inf for expected in outputs):
            raise _Unusable("it overflows")

        is_random = False
        if kind == m.OWN:
            self._own_outputs = outputs
            second = self._call(kernel, inputs, seed_offset=1).outputs
            is_random = not all(_is_repeated(new, call.outputs[new.path], second.get(new.path)) for new in outputs)
        other_weights = self._other_weights if kind == m.OTHER_WEIGHTS else {}
        answered = AnsweredInput(
            inputs,
            outputs,
            call.written,
            call.updated,
            call.returns_nothing,
            call.operators,
            call.output_types,
            is_random,
            other_weights,
        )
        changes = [tolerance.change_between(own_outputs[new.path], new) for new in outputs if new.path in own_outputs]
        return m.Answer(
            shapes=" and ".join(shape_text(array.values.shape) for array in input_arrays(inputs)),
            change=max(changes, default=0.0),
            is_random=is_random,
            file_bytes=self._folder.write_answer(kind, answered),
        )

    def _call(self, kernel: Kernel, inputs: Inputs, seed_offset: int = 0) -> _Call:
        """Call the reference in its own precision, on copies of the inputs."""
        arguments = inputs_from_host(inputs, kernel.library, kernel.place)
        log = import_module(f"{__package__}.torch_modes").OperatorLog() if kernel.library == TORCH else None
        kernel.seed(seed_offset)
        with kernel.settings(), log or nullcontext(), numpy.errstate(all="ignore"):
            result = kernel.launch(arguments)
        kernel.device.wait()
        arrays = input_arrays(arguments)
        pairs = enumerate(zip(arrays, input_arrays(inputs)))
        written = [position for position, (array, original) in pairs if not to_host(array).has_values_of(original)]
        # What an in-place operator returns too, a candidate may just as well compute out of place.
        returned = on_host(result_parts(result, {})).values()
        updated = [place for place in written if not any(map(to_host(arrays[place]).has_values_of, returned))]
        parts = result_parts(result, {position: arrays[position] for position in updated})
        outputs = {path: output.with_values(output.values.copy()) for path, output in on_host(parts).items()}
        precisions = [self._blueprint.dtype, *(log.dtypes if log else ())]
        if kernel.case.matmul_precision == "high" and kernel.place != "cpu":
            precisions.append("tf32")
        return _Call(
            outputs,
            written,
            updated,
            returns_nothing=not result_parts(result, {}),
            operators=log.operators if log else [],
            output_types=[type(part).__name__ for part in parts.values()],
            precision=coarsest(precisions),
        )

    def _expected_outputs(
        self, kernel: Kernel, inputs: Inputs, call: _Call, with_sensitivity: bool, own_outputs: dict[str, Expected]
    ) -> list[Expected]:
        """Return each output's truth and usual error. If the reference cannot run in float64, it is its own truth."""
        exact = {path: output.values for path, output in call.outputs.items()}
        nudged_pairs = []
        with suppress(Exception):
            in_float64 = self._float64_form(kernel)
            exact = self._call_in_float64(in_float64, inputs, call)
            has_few_elements = min(values.size for values in exact.values()) < tolerance.MIN_ELEMENTS_FOR_MEAN
            nudges = _NUDGES_FOR_FEW_ELEMENTS if has_few_elements else 1
            if not all(output.is_floating for output in call.outputs.values()):
                nudges = _NUDGES_FOR_TIES
            step = tolerance.nudge_step(call.precision)
            for seed in range(nudges if with_sensitivity else 0):
                up, down = (
                    self._call_in_float64(in_float64, _nudged(inputs, sign * step, seed), call) for sign in (1, -1)
                )
                nudged_pairs.append((up, down))
        return [
            tolerance.derive_expected(
                path,
                output,
                exact[path],
                [(up[path], down[path]) for up, down in nudged_pairs],
                call.precision,
                own_outputs.get(path),
            )
            for path, output in call.outputs.items()
        ]

    def _float64_form(self, kernel: Kernel) -> Kernel:
        """Return the reference with its weights in float64."""
        if not is_module(kernel.function):
            return kernel
        if kernel is self._kernel and self._in_float64:
            return self._in_float64
        in_float64 = replace(kernel, function=copy.deepcopy(kernel.function).double())
        if kernel is self._kernel:
            self._in_float64 = in_float64
        return in_float64

    def _call_in_float64(self, kernel: Kernel, inputs: Inputs, call: _Call) -> dict[str, Any]:
        """Return the values of the reference's outputs in float64. Raise if they are not shaped like its usual ones."""
        with ExitStack() as stack:
            if kernel.library == JAX:
                stack.enter_context(import_module("jax").enable_x64(True))
            arguments = inputs_from_host(inputs, kernel.library, kernel.place, "float64")
            kernel.seed()
            stack.enter_context(kernel.settings())
            stack.enter_context(numpy.errstate(all="ignore"))
            if kernel.library == TORCH:
                stack.enter_context(import_module(f"{__package__}.torch_modes").InFloat64())
            result = kernel.launch(arguments)
        kernel.device.wait()
        arrays = input_arrays(arguments)
        outputs = on_host(result_parts(result, {position: arrays[position] for position in call.updated}))
        if any(outputs[path].values.shape != usual.values.shape for path, usual in call.outputs.items()):
            raise _Unusable("its shapes depend on the precision")
        return {path: output.values for path, output in outputs.items()}

    def _release_memory(self) -> None:
        """Give a GPU's unused memory back, as the candidate's process needs it."""
        if self._kernel.device.uuid:
            self._kernel.device.reset_peak_memory()

    def roofline(self, scratch: Path, matmul_precision: str | None) -> dict[str, Any] | None:
        """Return the FLOPs and bytes of one call, and the machine's ceilings; or None if those cannot be measured."""
        kernel = self._kernel
        if kernel.library == JAX and kernel.place != "cpu":
            return None
        peaks = ceilings(kernel.place, self._blueprint.dtype, kernel.threads, matmul_precision, scratch)
        if not peaks:
            return None
        # A candidate may compute in float32, or in a precision that is allowed, wherever that is faster.
        for precision in {"float32", kernel.case.allow_precision or "float32"} - {self._blueprint.dtype}:
            dtype, level = ("float32", "high") if precision == "tf32" else (precision, matmul_precision)
            if others := ceilings(kernel.place, dtype, kernel.threads, level, scratch):
                peaks = max(peaks, others, key=lambda measured: measured["compute"])
        arguments = inputs_from_host(self._own_inputs, kernel.library, kernel.place)
        arrays = [*input_arrays(arguments), *weights.named_weights(kernel.function).values()]
        if kernel.library != TORCH:
            outputs = input_arrays([kernel.launch(arguments)])
            return {"ceilings": peaks, "bytes": sum(int(array.nbytes) for array in (*arrays, *outputs))}
        from infermeter.runtimes.torch.counting import WorkCounter, bytes_of

        with kernel.settings(), WorkCounter() as counter:
            outputs = input_arrays([kernel.launch(arguments)])
        bytes_read = counter.bytes_read(filter(counter.was_used, arrays))
        bytes_written = bytes_of([output for output in outputs if library_of(output) == TORCH])
        work = {"flops": counter.flops, "uncounted": next(iter(counter.uncounted), None)}
        return {"ceilings": peaks, "bytes": bytes_read + bytes_written if counter.kernels else 0, **work}


class _Unusable(Unsupported):
    """The reference's output on an input is nothing that a candidate could be held to."""


def _place_of(arrays: list[Any], library: str) -> str:
    """Return the name of the device that a problem has put its inputs on."""
    if library == TORCH:
        places = [str(array.device) for array in arrays if library_of(array) == TORCH]
    elif library == JAX:
        device = sys.modules["jax"].devices()[0]
        places = ["cpu" if device.platform == "cpu" else f"cuda:{device.id}"]
    else:
        places = []
    return next((place for place in places if place != "cpu"), "cpu")


def _nudged(inputs: Inputs, step: float, seed: int) -> Inputs:
    """Return a call's arguments with each floating array nudged by this share, and each in other directions."""
    seeds = iter(range(seed * 1000, (seed + 1) * 1000))
    changed: Inputs = map_tensors(inputs, lambda array: values.nudged(array, step, next(seeds)))
    return changed


def _is_repeated(expected: Expected, first: HostArray, second: HostArray | None) -> bool:
    """Return whether the reference's second output on an input differs from its first by no more than rounding."""
    if second is None or second.values.shape != first.values.shape:
        return False
    only_rounding = replace(expected, truth=first, own_error=tolerance.Spread())
    return only_rounding.allows(only_rounding.error_of(second.values))
