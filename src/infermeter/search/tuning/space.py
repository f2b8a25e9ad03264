"""The search space of `tune`: the user's own lists, and what each runtime declares for this model and machine.

A configuration is a `Point`, which holds only the options in which it differs from the baseline. So the baseline
itself is the empty point.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from infermeter.core.analysis.real_inputs import FULL_PRECISIONS
from infermeter.core.planning.plan import Plan, plan_of
from infermeter.core.planning.request import Point, Request, case_at_point, parse_request, point_text
from infermeter.core.spec import applicability, registry, saving
from infermeter.core.spec.built_in import USUAL_RUNTIME
from infermeter.core.spec.candidates import Candidate, Situation
from infermeter.core.spec.case import Case
from infermeter.core.spec.parts import Runtime
from infermeter.errors import UsageError, install_line
from infermeter.sources.declarations import LIVE

#: These change the inputs, and yet a search for throughput may vary them.
_BATCHING_OPTIONS = ("batch", "sort_by_length", "pad_to")
#: The batch size at which a search for throughput starts, and those that its best candidates are then given.
_FIRST_BATCH_SIZE = 8
_CPU_BATCH_SIZES = (32, 1)
_GPU_BATCH_SIZES = (32, 1, 128)
#: Runtimes declare their build times for a model of this size. A smaller one takes at least this share of that time.
_REFERENCE_MODEL_BYTES = 250e6
_MIN_BUILD_TIME_SHARE = 0.5
#: A build is long if its runtime declares more than this.
_LONG_BUILD_SECONDS = 60.0


@dataclass(frozen=True)
class Proposal:
    """A configuration that the search may try, with what is expected of it."""

    point: Point
    build_seconds: float = 0.0
    #: Its largest plausible speed-up over the fastest full-precision candidate, or over its own eager form.
    max_speedup: float = math.inf
    #: Why it cannot be tried here, with the remedy. It is empty if it can.
    obstacle: str = ""
    #: Whether it takes minutes to build a usual model in this way.
    is_long_build: bool = False

    @property
    def change(self) -> str:
        """Return what it changes of the baseline, in the words of `--vs`."""
        return point_text(self.point)


def changes_inputs(option_name: str) -> bool:
    """Return whether an option changes the inputs or the weights, so that outputs have no reason to agree."""
    return "question" in registry.options()[option_name].changes


@dataclass(frozen=True)
class Space:
    """The configurations that `tune` may try for one model, and the plans that measure them."""

    request: Request
    baseline_case: Case
    situation: Situation
    weight_bytes: int
    installed_packages: Collection[str]
    #: The names of models that stand for objects in this process.
    live_names: Collection[str]
    #: Whether `--save` was given, so that only what can be written may win.
    saves_winner: bool

    def case(self, point: Point) -> Case:
        """Return the baseline's case with the changes of this point."""
        return case_at_point(self.baseline_case, point)

    def plan(self, reference: Point, *candidates: Point) -> Plan:
        """Return a plan of one group, which compares the candidates with the reference."""
        request = replace(self.request, candidates=list(candidates), swept=())
        cases = [self.case(point) for point in (reference, *candidates)]
        return plan_of(request, [cases], self.live_names)

    def runtime(self, point: Point) -> str:
        """Return the name of the runtime that a point runs on: the one it names, or else the model's own."""
        name = self.case(point).runtime or registry.source_of(self.baseline_case).runtime
        if name:
            return name
        return USUAL_RUNTIME if self.situation.is_module else "python"

    def is_lossy(self, point: Point) -> bool:
        """Return whether a point rounds differently from the baseline, so that it may lose quality."""
        low_precision = self._low_precision_options(point)
        if low_precision != self._low_precision_options({}):
            return True
        # Two runtimes carry out the same low precision in different ways.
        return bool(low_precision) and self.runtime(point) != self.runtime({})

    def listed_proposals(self) -> list[Proposal]:
        """Return the points of the user's lists other than the baseline, those that change least first.

        Raise `UsageError` for a list whose values would compute different things.
        """
        baseline, *others = self.request.points
        points = []
        for other in others:
            points.append({axis: value for axis, value in other.items() if value != baseline[axis]})
        for option_name in {name for point in points for name, _ in point}:
            self._check_may_vary(option_name)
        return [self._proposal(point) for point in sorted(points, key=len)]

    def runtime_proposals(self, start: Point) -> list[Proposal]:
        """Return each runtime in each precision that it declares, applied to `start`, the quickest to build first."""
        proposals = self._declared_proposals(start, registry.runtimes(), is_setting=False)
        return sorted(proposals, key=lambda proposal: proposal.build_seconds)

    def with_batching(self, start: Point) -> Point:
        """Return the point with batches of sorted inputs, if the goal is throughput and the user set no batch size."""
        if not self._tunes_batching or self._given_values("batch"):
            return start
        batched = self._changed_point(start, {"batch": _FIRST_BATCH_SIZE}) or start
        return self._changed_point(batched, {"sort_by_length": True}) or batched

    def settings(self) -> list[Callable[[Point], list[Proposal]]]:
        """Return a function for each setting to adjust, in order. It proposes that setting's values for a point."""
        cores, on_gpu = self.situation.cores, self.situation.on_gpu
        thread_counts = _smaller_thread_counts(cores)
        settings: list[Callable[[Point], list[Proposal]]] = [self._runtime_settings]
        if self._tunes_batching:
            if not on_gpu:
                instance_counts = [cores // threads for threads in thread_counts]
                settings.append(partial(self._vary_option, "instances", instance_counts))
            settings.append(partial(self._vary_option, "batch", _GPU_BATCH_SIZES if on_gpu else _CPU_BATCH_SIZES))
        elif not on_gpu:
            settings.append(partial(self._vary_option, "threads", thread_counts[:2]))
        return settings

    def with_float_layers(self, quantized: Point, layer_paths: list[str]) -> Proposal | None:
        """Return a quantised point with these layers kept in float, or None if that cannot be asked for."""
        point = self._changed_point(quantized, {"keep_float": "|".join(layer_paths)})
        return self._proposal(point) if point else None

    @property
    def _tunes_batching(self) -> bool:
        """Return whether batch sizes and numbers of instances are part of the search."""
        return self.situation.goal == "throughput" and not self.situation.generates

    def _given_values(self, option_name: str) -> list[Any]:
        """Return the values that the user gave for an option. There are none if the search is free to choose."""
        axis = (option_name, None)
        return [point[axis] for point in self.request.points if axis in point]

    def _low_precision_options(self, point: Point) -> set[str]:
        """Return the options by which a point rounds more coarsely than float32, each as NAME=VALUE."""
        options = registry.options()
        low_precision = set()
        for name, value in applicability.in_effect(self.case(point)).items():
            precision_of = options[name].precision
            if precision_of and precision_of(value) not in FULL_PRECISIONS:
                low_precision.add(f"{name}={value}")
        return low_precision

    def _check_may_vary(self, option_name: str) -> None:
        """Raise `UsageError` if the values of this option compute different things, so that none can be the fastest."""
        is_batching = option_name in _BATCHING_OPTIONS
        if not changes_inputs(option_name) or (is_batching and self.situation.goal == "throughput"):
            return
        remedy = "Give one value, or --goal throughput" if is_batching else "Give one value"
        raise UsageError(f"A list for {registry.flag(option_name)} changes what is computed. {remedy}.")

    def _runtime_settings(self, start: Point) -> list[Proposal]:
        """Return the point with each of the settings that its own runtime declares."""
        return list(self._declared_proposals(start, [self.runtime(start)], is_setting=True))

    def _vary_option(self, option_name: str, values: Collection[int], start: Point) -> list[Proposal]:
        """Return the point with each of these values of an option, unless the user gave that option."""
        if self._given_values(option_name):
            return []
        points = [self._changed_point(start, {option_name: value}) for value in values]
        return [self._proposal(point) for point in points if point]

    def _declared_proposals(self, start: Point, runtime_names: Collection[str], is_setting: bool) -> Iterator[Proposal]:
        """Yield what these runtimes declare, applied to `start`: either their settings, or their other candidates."""
        for runtime in map(registry.runtime, runtime_names):
            for candidate in runtime.candidates(self.situation):
                if candidate.is_setting != is_setting:
                    continue
                point = self._changed_point(start, {"runtime": runtime.name, **candidate.change})
                if point:
                    yield self._declared_proposal(point, candidate, runtime)

    def _proposal(self, point: Point) -> Proposal:
        """Return the proposal of a point whose build time and speed-up no runtime has estimated."""
        return Proposal(point, obstacle=self._saving_obstacle(point))

    def _declared_proposal(self, point: Point, candidate: Candidate, runtime: Runtime) -> Proposal:
        """Return the proposal for a runtime's candidate, with its build time scaled to this model's size."""
        size_factor = max(_MIN_BUILD_TIME_SHARE, self.weight_bytes / _REFERENCE_MODEL_BYTES)
        # A runtime that the user asked for is tried however little is expected of it.
        max_speedup = math.inf if self._given_values("runtime") else candidate.most_gain
        missing_extra = self._missing_extra(candidate, runtime)
        obstacle = self._saving_obstacle(point) if missing_extra is None else f"it needs {install_line(missing_extra)}"
        is_long_build = candidate.seconds > _LONG_BUILD_SECONDS
        return Proposal(point, candidate.seconds * size_factor, max_speedup, obstacle, is_long_build)

    def _missing_extra(self, candidate: Candidate, runtime: Runtime) -> str | None:
        """Return the extra that must be installed before a candidate can run, or None if all is there."""
        installed = self.installed_packages
        if runtime.packages and not any(package in installed for package in runtime.packages):
            return runtime.extra
        if self.situation.on_gpu and "onnxruntime-gpu" in runtime.packages and "onnxruntime-gpu" not in installed:
            return "onnx-gpu"
        if candidate.package and candidate.package not in installed:
            return candidate.extra
        return None

    def _saving_obstacle(self, point: Point) -> str:
        """Return why `--save` rules a point out, or an empty text. Raise `UsageError` if the point is not valid."""
        case = self.plan({}, point).groups[0].cases[1]
        if not self.saves_winner:
            return ""
        source = LIVE if self.live_names else registry.source_of(case)
        return "--save cannot write it" if saving.objection(case, source) else ""

    def _changed_point(self, start: Point, options: Mapping[str, Any]) -> Point | None:
        """Return `start` with these options set.

        Return None if that changes nothing, does not apply, overrides the user's choice or drops another option.
        """
        try:
            (change,) = parse_request({}, [options], self.request.workload.command).candidates
            if self._overrides_user(change):
                return None
            point = self._without_baseline_values({**start, **change})
            if not point or point == start:
                return None
            start_case, changed_case = self.plan(start, point).groups[0].cases
        except UsageError:
            return None
        keeps_every_option = start_case.given().keys() <= changed_case.given().keys()
        return point if keeps_every_option else None

    def _overrides_user(self, change: Point) -> bool:
        """Return whether a change sets an option that the user gave to a value that the user did not list."""
        for (option_name, _), value in change.items():
            given_values = self._given_values(option_name)
            if given_values and value not in given_values:
                return True
        return False

    def _without_baseline_values(self, point: Point) -> Point:
        """Return the point without the options in which it equals the baseline."""
        case = self.baseline_case
        baseline_values = {**case.given(), "runtime": self.runtime({}), "batch": case.batch or 1}
        return {(name, key): value for (name, key), value in point.items() if baseline_values.get(name) != value}


def _smaller_thread_counts(cores: int) -> list[int]:
    """Return half of the cores, a quarter of them, and 1, without repeats. A single core has no smaller count."""
    if cores <= 1:
        return []
    return sorted({cores // 2, max(1, cores // 4), 1}, reverse=True)
