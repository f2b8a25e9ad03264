"""What `tune` may try: the user's own lists, and what each runtime declares for this model and machine."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from infermeter.core.planning.plan import Plan, plan_of
from infermeter.core.planning.request import Point, Request, applied, parse_request, spelt
from infermeter.core.spec import applicability, registry, saving
from infermeter.core.spec.built_in import USUAL_RUNTIME
from infermeter.core.spec.candidates import Candidate, Situation
from infermeter.core.spec.case import Case
from infermeter.core.spec.parts import Runtime
from infermeter.errors import UsageError, install_line
from infermeter.sources.declarations import LIVE

_FULL_PRECISION = ("", "float32", "float64")
_BATCHING = ("batch", "sort_by_length", "pad_to")
_BATCHES = (8, 32, 1, 128)
_USUAL_BYTES = 250e6


@dataclass(frozen=True)
class Entry:
    """One thing to try. Its `point` is all that it changes of the baseline."""

    point: Point
    seconds: float = 0.0
    most_gain: float = math.inf
    #: Why it cannot be tried here, with the remedy.
    obstacle: str = ""

    @property
    def change(self) -> str:
        return spelt(self.point)


@dataclass(frozen=True)
class Space:
    request: Request
    base: Case
    situation: Situation
    weight_bytes: int
    packages: Collection[str]
    live: Collection[str]
    is_saved: bool

    def case(self, point: Point) -> Case:
        return applied(self.base, point)

    def plan(self, reference: Point, *points: Point) -> Plan:
        request = replace(self.request, candidates=list(points), swept=())
        return plan_of(request, [list(map(self.case, (reference, *points)))], self.live)

    def runtime(self, point: Point) -> str:
        own = self.case(point).runtime or registry.source_of(self.base).runtime
        return own or (USUAL_RUNTIME if self.situation.is_module else "python")

    def precisions(self, point: Point) -> set[str]:
        """The options by which it rounds more coarsely than float32."""
        options, given = registry.options(), applicability.in_effect(self.case(point))
        coarse = ((name, rounds(value)) for name, value in given.items() if (rounds := options[name].precision))
        return {f"{name}={given[name]}" for name, kind in coarse if kind not in _FULL_PRECISION}

    def is_lossy(self, point: Point) -> bool:
        own = self.precisions(point)
        return own != self.precisions({}) or bool(own and self.runtime(point) != self.runtime({}))

    def _given(self, name: str) -> list[Any]:
        return [point[name, None] for point in self.request.points if (name, None) in point]

    def listed(self) -> list[Entry]:
        """The other points of the user's lists, those that change least first."""
        first, *others = self.request.points
        points = [{axis: value for axis, value in each.items() if value != first[axis]} for each in others]
        for name in {name for point in points for name, _ in point}:
            is_batching = name in _BATCHING and self.situation.goal == "throughput"
            if "question" in registry.options()[name].changes and not is_batching:
                other = ", or --goal throughput" * (name in _BATCHING)
                raise UsageError(f"A list for {registry.flag(name)} changes what is computed. Give one value{other}.")
        return list(map(self._entry, sorted(points, key=len)))

    def _entry(self, point: Point, candidate: Candidate | None = None, runtime: Runtime | None = None) -> Entry:
        if not (candidate and runtime):
            return Entry(point, obstacle=self._unsaved(point))
        obstacle = ""
        if runtime.packages and not any(name in self.packages for name in runtime.packages):
            obstacle = f"it needs {install_line(runtime.extra)}"
        elif self.situation.on_gpu and "onnxruntime-gpu" in set(runtime.packages) - set(self.packages):
            obstacle = f"it needs {install_line('onnx-gpu')}"
        elif candidate.package and candidate.package not in self.packages:
            obstacle = f"it needs {install_line(candidate.extra)}"
        seconds = candidate.seconds * max(0.5, self.weight_bytes / _USUAL_BYTES)
        gain = math.inf if self._given("runtime") else candidate.most_gain
        return Entry(point, seconds, gain, obstacle or self._unsaved(point))

    def _unsaved(self, point: Point) -> str:
        case = self.plan({}, point).groups[0].cases[1]
        is_refused = self.is_saved and saving.objection(case, LIVE if self.live else registry.source_of(case))
        return "--save cannot write it" if is_refused else ""

    def _on(self, start: Point, change: Mapping[str, Any]) -> Point | None:
        """None where that is no change, does not apply, or would move an option that the user fixed."""
        try:
            (own,) = parse_request({}, [change], self.request.workload.command).candidates
            if any((given := self._given(name)) and value not in given for (name, _), value in own.items()):
                return None
            usual = {**self.base.given(), "runtime": self.runtime({}), "batch": self.base.batch or 1}
            point = {axis: value for axis, value in {**start, **own}.items() if usual.get(axis[0]) != value}
            before, after = self.plan(start, point).groups[0].cases if point and point != start else (None, None)
        except UsageError:
            return None
        return point if before and after and before.given().keys() <= after.given().keys() else None

    def _declared(self, start: Point, runtimes: Collection[str], settings: bool) -> Iterator[Entry]:
        for runtime in map(registry.runtime, runtimes):
            for each in (each for each in runtime.candidates(self.situation) if each.is_setting == settings):
                if point := self._on(start, {"runtime": runtime.name, **each.change}):
                    yield self._entry(point, each, runtime)

    def forms(self, start: Point) -> list[Entry]:
        """Each runtime in each precision, the cheapest first."""
        return sorted(self._declared(start, registry.runtimes(), False), key=lambda each: each.seconds)

    def batched(self, start: Point) -> Point:
        """Where the search for throughput begins."""
        if self.situation.goal != "throughput" or self.situation.generates or self._given("batch"):
            return start
        start = self._on(start, {"batch": _BATCHES[0]}) or start
        return self._on(start, {"sort_by_length": True}) or start

    def settings(self) -> Iterator[list[Mapping[str, Any]] | None]:
        """Each list is the values of one setting. None stands for those that the runtime declares."""
        at = self.situation
        shares = sorted({max(1, at.cores >> shift) for shift in (1, 2)} | {1}, reverse=True)[: 3 * (at.cores > 1)]
        yield None
        if at.goal == "throughput" and not at.generates:
            yield [{"instances": at.cores // each} for each in shares if not at.on_gpu]
            yield [{"batch": each} for each in _BATCHES[1 : None if at.on_gpu else -1]]
        elif not at.on_gpu:
            yield [{"threads": each} for each in shares[:2]]

    def varied(self, start: Point, changes: list[Mapping[str, Any]] | None) -> list[Entry]:
        if changes is None:
            return list(self._declared(start, [self.runtime(start)], True))
        points = (self._on(start, change) for change in changes if not any(map(self._given, change)))
        return [self._entry(point) for point in points if point]

    def with_float_layers(self, start: Point, paths: list[str]) -> Entry | None:
        point = self._on(start, {"keep_float": "|".join(paths)})
        return self._entry(point) if point else None
