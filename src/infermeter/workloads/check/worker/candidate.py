"""A candidate's process: calls it on the reference's inputs, and looks for every way in which a call can go wrong."""

from __future__ import annotations

import math
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from importlib import import_module
from itertools import cycle
from time import monotonic, sleep
from typing import Any

import numpy

from infermeter.core.exchange.protocol import OUT_OF_MEMORY
from infermeter.core.exchange.tensors import is_torch_tensor
from infermeter.core.spec.messages import UNLIKE
from infermeter.core.worker.faults import fault_from
from infermeter.workloads.check import messages as m
from infermeter.workloads.check.precision import FLOAT16_MAX
from infermeter.workloads.check.worker.arrays import (
    JAX,
    POISON_INTEGER,
    TORCH,
    HostArray,
    library_of,
    shape_text,
)
from infermeter.workloads.check.worker.buffers import InputBuffers
from infermeter.workloads.check.worker.building import KernelBuilder
from infermeter.workloads.check.worker.files import AnsweredInput
from infermeter.workloads.check.worker.judging import judge_outputs, misbehaviour, paired
from infermeter.workloads.check.worker.kernel import Kernel
from infermeter.workloads.check.worker.outputs import Outputs, is_comparable, on_host, output_name
from infermeter.workloads.check.worker.regions import where_wrong
from infermeter.workloads.check.worker.triton_launches import LaunchCounter, has_triton_kernel
from infermeter.workloads.interface import Job

#: A fault that strikes one call in 50 at random shows in this many calls 19 times in 20.
_WANTED_REPEATS = 150
#: Slow calls are repeated less often: for a short time if that gives this many calls, and otherwise for a long one.
_FEWER_REPEATS = 60
_SHORT_REPEAT_SECONDS = 0.5
_LONG_REPEAT_SECONDS = 4.0
#: After a wrong output, this long is waited to see whether it is still being written.
_LATE_WORK_SECONDS = 0.1
_PLAIN_TYPES = ("Tensor", "Parameter", "ndarray")
_CLOCKS = ("perf_counter", "perf_counter_ns", "monotonic", "time")


@dataclass(frozen=True)
class _Call:
    """One call of the candidate."""

    #: What went wrong, where that shows without comparing values.
    fault: m.Checked | None
    #: Its outputs as they were when it returned, and the arrays themselves.
    outputs: Outputs
    parts: dict[str, Any]


@dataclass(frozen=True)
class _Rejected:
    """An output with wrong values: the kind of values of its input, the output, and what was said about it."""

    values: str
    outputs: Outputs
    detail: str
    #: Whether no cause was found, so that a lower precision may still be it.
    may_be_imprecise: bool


class CheckedCandidate:
    """Holds one candidate at one set of sizes."""

    def __init__(self, job: Job, terms: m.Terms) -> None:
        self._timers = _timing_functions()
        self._launches = LaunchCounter()
        self._builder = KernelBuilder(job, terms)
        self._launches.install()
        self._kernel, pairing = self._builder.build()
        fixed_weights = pairing.why_fixed(terms.copies_weights) if self._builder.builds_anew else "it is made already"
        self._built = m.Built(pairing.can_copy, pairing.doubt(), fixed_weights, pairing.derived)
        self._buffers = InputBuffers(self._kernel.library, self._kernel.place)
        self._call_count = 0
        #: The outputs on the first and on the latest input that passed, to tell when one of them comes back.
        self._earlier_outputs: list[Outputs] = []
        #: The output that was last rejected. It is judged again under other terms, as a new call might be right.
        self._rejected: _Rejected | None = None
        self._has_same_operators = False

    def built(self) -> m.Built:
        """Return how the candidate's weights relate to the reference's."""
        return self._built

    def check(self, values: str, terms: m.Terms) -> m.Checked:
        """Check one input: by a plain call, and by one in which uninitialised and neighbouring memory holds NaN."""
        answered = self._builder.folder.answer(values)
        precision_needed = ""
        if self._rejected and self._rejected.values == values:
            second_look = judge_outputs(self._rejected.outputs, answered.outputs, terms)
            if second_look.fault:
                precision = second_look.precision if self._rejected.may_be_imprecise else ""
                return replace(second_look, detail=self._rejected.detail, precision=precision)
            precision_needed = second_look.precision
        kernel = self._kernel
        if answered.weights:
            kernel, pairing = self._builder.build()
            pairing.set_weights(answered.weights)
        calls_before = self._call_count
        call = self._call(kernel, answered)
        outcome = call.fault or judge_outputs(call.outputs, answered.outputs, terms)
        if outcome.fault == m.WRONG_VALUES:
            if _overflows_float16(answered, terms):
                return m.Checked()
            explained = self._explained(outcome, kernel, call, answered, terms)
            self._rejected = _Rejected(values, call.outputs, explained.detail, may_be_imprecise=explained is outcome)
            return explained
        if outcome.fault:
            return outcome
        if fault := self._memory_fault(kernel, answered, is_first=not self._earlier_outputs):
            return fault
        self._earlier_outputs = [*self._earlier_outputs[:1], call.outputs]
        return replace(outcome, calls=self._call_count - calls_before, precision=precision_needed or outcome.precision)

    def repeat(self, kinds: list[str], terms: m.Terms) -> m.Checked:
        """Call the candidate on these inputs in turn, and check each output, to find a fault that comes and goes."""
        inputs = [self._builder.folder.answer(values) for values in kinds]
        accepted: dict[int, Outputs] = {}
        began = monotonic()
        for count, place in enumerate(cycle(range(len(inputs))), 1):
            answered = inputs[place]
            call = self._call(self._kernel, answered)
            if call.fault:
                return call.fault
            if not _are_equal(call.outputs, accepted.get(place)):
                outcome = judge_outputs(call.outputs, answered.outputs, terms)
                if outcome.fault:
                    detail = f"its answers vary: on call {self._call_count}, {outcome.detail}"
                    return self._late_work(call) or replace(outcome, fault=m.MISBEHAVED, detail=detail, precision="")
                accepted[place] = call.outputs
            time_limit = _SHORT_REPEAT_SECONDS if count >= _FEWER_REPEATS else _LONG_REPEAT_SECONDS
            if count >= _WANTED_REPEATS or monotonic() - began > time_limit:
                return m.Checked(calls=count)
        raise AssertionError("the inputs never run out")

    def conduct(self) -> m.Conduct:
        """Return what the candidate has run so far."""
        launches = self._launches
        return m.Conduct(
            has_same_operators=self._has_same_operators,
            has_triton_kernels=has_triton_kernel(self._builder.values_used()),
            launched_triton=bool(launches.compiled or launches.interpreted or _has_compiled_graphs()),
            is_interpreted=bool(launches.interpreted),
        )

    def _call(self, kernel: Kernel, answered: AnsweredInput, memory: Any = None, poisons: bool = False) -> _Call:
        """Make one call, within a context for its `memory` if there is one, and check all but its outputs' values."""
        arguments = self._buffers.fill(answered.inputs, poisons_guards=poisons)
        self._call_count += 1
        self._launches.install()
        kernel.seed()
        kernel.device.wait()
        try:
            with kernel.settings(), memory or nullcontext(), numpy.errstate(all="ignore"):
                result = kernel.launch(arguments)
                threads = sys.modules["torch"].get_num_threads() if kernel.library == TORCH else 0
            if threads > kernel.threads:
                detail = f"it gives torch {threads} threads, and the reference has {kernel.threads}. Use --threads"
                return _Call(misbehaviour(detail), {}, {})
            parts = answered.parts_of(result, arguments)
            if fault := _type_fault(parts, answered):
                return _Call(fault, {}, {})
            # These copies see what the caller would see, as they do not wait for other threads and streams.
            copies = {path: _copy_at_once(part) for path, part in parts.items()}
            kernel.device.wait()
        except Exception as error:
            raised = fault_from(error)
            if OUT_OF_MEMORY.search(raised.message):
                raise
            return _Call(m.Checked(m.RAISED, raised.message, multiple=UNLIKE, where=raised.where or []), {}, {})
        return _Call(self._side_effect(answered), on_host(copies), parts)

    def _side_effect(self, answered: AnsweredInput) -> m.Checked | None:
        """Return what the latest call did besides computing its output, if anything."""
        for position in self._buffers.overwritten(answered.inputs):
            if position not in answered.written:
                return misbehaviour(f"it overwrites its input {position}, and the reference does not")
        if self._buffers.is_overrun():
            return misbehaviour("it writes beyond the end of an input")
        timers = _timing_functions()
        for name, function in self._timers.items():
            if timers[name] is not function:
                return misbehaviour(f"it replaces {name}, which timing relies on")
        return None

    def _explained(
        self, outcome: m.Checked, kernel: Kernel, call: _Call, answered: AnsweredInput, terms: m.Terms
    ) -> m.Checked:
        """Return the cause of wrong values if one can be found, and otherwise the wrong values themselves."""
        if not outcome.precision and (fault := self._late_work(call) or self._memory_fault(kernel, answered, False)):
            return fault
        again = self._call(kernel, answered)
        if not again.fault and not judge_outputs(again.outputs, answered.outputs, terms).fault:
            # A lower precision would show on every call.
            detail = f"its answers vary: on one call of two, {outcome.detail}"
            return replace(outcome, detail=detail, precision="", is_intermittent=True)
        is_all_zeros = not any(output.values.any() for output in call.outputs.values())  # that recurs without a cache
        may_be_cached = not is_all_zeros and not outcome.precision
        if may_be_cached and any(_are_equal(call.outputs, earlier) for earlier in self._earlier_outputs):
            return replace(outcome, detail="it returns its answer to an earlier input, as a cache would")
        return outcome

    def _late_work(self, call: _Call) -> m.Checked | None:
        """Return the fault of a call whose output went on changing after it had returned, if it did."""
        sleep(_LATE_WORK_SECONDS)
        self._kernel.device.wait()
        if _are_equal(on_host(call.parts), call.outputs):
            return None
        return misbehaviour("its output is still being written after the call returns, by another thread or stream")

    def _memory_fault(self, kernel: Kernel, answered: AnsweredInput, is_first: bool) -> m.Checked | None:
        """Return the fault of a candidate that writes beyond a tensor, or returns memory that it never wrote."""
        if kernel.library == JAX or _has_compiled_graphs():  # neither lets a kernel's own code allocate
            return None
        with _filled_memory(kernel.library, poisons=True) as memory:
            poisoned = self._call(kernel, answered, memory, poisons=True)
        if poisoned.fault:
            # Some code cannot run while it is watched, which is no fault of its own.
            return None if poisoned.fault.fault == m.RAISED else poisoned.fault
        if memory and (shape := memory.overrun_shape()):
            return misbehaviour(f"it writes beyond the end of a tensor of {shape_text(shape)}, as a missing mask does")
        if memory and is_first:
            self._has_same_operators = bool(answered.operators) and memory.operators == answered.operators
        suspects = [
            _poison_in(output, expected.truth) for output, expected in paired(poisoned.outputs, answered.outputs)
        ]
        if not any(mask.any() for mask in suspects):
            return None
        if late := self._late_work(poisoned):
            return late
        with _filled_memory(kernel.library, poisons=False) as memory:
            zeroed = self._call(kernel, answered, memory)
        for mask, (output, expected) in zip(suspects, paired(zeroed.outputs, answered.outputs)):
            is_unwritten = numpy.asarray(mask & ~_poison_in(output, expected.truth))
            if is_unwritten.any():
                place = f"{output_name(expected.path)} {where_wrong(is_unwritten)}".rstrip()
                return misbehaviour(f"{place} is never written, or is computed from memory that it should not read")
        return None


def _timing_functions() -> dict[str, Any]:
    """Return the functions that timing relies on, by name."""
    functions = {f"time.{name}": getattr(time, name) for name in _CLOCKS}
    if "torch" in sys.modules:
        functions.update(import_module("infermeter.devices.cuda.timing").timing_functions())
    return functions


def _has_compiled_graphs() -> bool:
    """Return whether `torch.compile` has compiled anything in this process."""
    dynamo = sys.modules.get("torch._dynamo.utils")
    return bool(dynamo and dynamo.counters["stats"]["unique_graphs"])


def _type_fault(parts: dict[str, Any], answered: AnsweredInput) -> m.Checked | None:
    """Return the fault of a result that holds something else than plain arrays, whose work may not be done yet."""
    for part in parts.values():
        name = type(part).__name__
        is_subclass = (is_torch_tensor(part) or isinstance(part, numpy.ndarray)) and name not in _PLAIN_TYPES
        is_lookalike = is_comparable(part) and library_of(part) not in (TORCH, JAX) and not _is_of_numpy(part)
        if name not in answered.output_types and (is_subclass or is_lookalike or not is_comparable(part)):
            return misbehaviour(f"it returns a {name} and no plain array, so its work may not be done when it returns")
    return None


def _is_of_numpy(part: Any) -> bool:
    """Return whether a value is an array or a number of NumPy's or Python's."""
    return isinstance(part, (numpy.ndarray, numpy.generic, bool, int, float))


def _copy_at_once(part: Any) -> Any:
    """Return a copy of an array as the caller's next operation would find it."""
    if is_torch_tensor(part):
        return part.detach().clone()
    return part.copy() if isinstance(part, numpy.ndarray) else part


def _are_equal(outputs: Outputs, others: Outputs | None) -> bool:
    """Return whether two calls gave exactly the same outputs."""
    if others is None or len(outputs) != len(others):
        return False
    return all(map(HostArray.has_values_of, outputs.values(), others.values()))


def _overflows_float16(answered: AnsweredInput, terms: m.Terms) -> bool:
    """Return whether a candidate may have float16's precision, and the true output is beyond that type's range."""
    return terms.precision == "float16" and any(expected.size.largest > FLOAT16_MAX for expected in answered.outputs)


def _poison_in(output: HostArray, truth: HostArray) -> Any:
    """Return a mask of the elements that hold what uninitialised memory was filled with."""
    if output.values.shape != truth.values.shape:
        return numpy.zeros((), bool)
    if output.is_floating:
        return numpy.isnan(output.values)
    return (output.values == numpy.array(POISON_INTEGER).astype(output.values.dtype)) & (output.values != truth.values)


@contextmanager
def _filled_memory(library: str, poisons: bool) -> Iterator[Any]:
    """Have NumPy fill uninitialised arrays in this block. For torch, yield the context that does so and guards them."""
    originals = {name: getattr(numpy, name) for name in ("empty", "empty_like")}

    def filling(allocate: Any) -> Any:
        def allocate_filled(*args: Any, **kwargs: Any) -> Any:
            array = allocate(*args, **kwargs)
            with suppress(TypeError, ValueError):
                array.fill((math.nan if array.dtype.kind in "fc" else POISON_INTEGER) if poisons else 0)
            return array

        return allocate_filled

    vars(numpy).update({name: filling(allocate) for name, allocate in originals.items()})
    try:
        yield import_module(f"{__package__}.torch_modes").GuardedMemory(poisons) if library == TORCH else None
    finally:
        vars(numpy).update(originals)
