"""What a workload, a runtime and a model source say of themselves.

A declaration is read without importing a framework. It names its code, which only a worker imports.
"""

from __future__ import annotations

import importlib
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from infermeter.spec.candidates import Candidate, Situation, plain
from infermeter.spec.metrics import MetricKind
from infermeter.spec.options import Option

if TYPE_CHECKING:
    from infermeter.spec.case import Case


def imported(name: str) -> Any:
    """What `module` or `module:attribute` names."""
    module, _, attribute = name.partition(":")
    return getattr(importlib.import_module(module), attribute) if attribute else importlib.import_module(module)


@dataclass(frozen=True)
class Part:
    name: str
    #: The dotted name of its code.
    module: str
    #: The extra that installs what that code imports.
    extra: str = ""
    #: The options and the metrics that it brings. A worker reads an option as `case.NAME`.
    options: Mapping[str, Option] = field(default_factory=dict)
    metrics: Mapping[str, MetricKind] = field(default_factory=dict)
    #: What it says of an option that does not apply to it; and its remedies for some of them, by option.
    refusal: str = "{flag} does not apply to {model}."
    remedy: str = "Leave it out."
    remedies: Mapping[str, str] = field(default_factory=dict)
    #: Why it cannot take a case, with the remedy; or None.
    objection: Callable[[Case], str | None] = lambda case: None


@dataclass(frozen=True)
class Runtime(Part):
    #: The packages that provide it, of which `doctor` looks for one.
    packages: tuple[str, ...] = ()
    #: Whether its module has `convert` and `load`, so that timed workers may hold only this runtime.
    converts: bool = False
    #: Whether it calls the user's object itself, so that a workload may do so in its place.
    native: bool = False
    #: The module that generates text on it.
    decoder: str = ""
    #: How `layers` times it: `in place`, by its `profiler`, by its `counters`, or each layer `alone`.
    layer_timing: str = "alone"
    #: How many shapes of input one runner takes: `any`, a `few` that are compiled beforehand, or `one`.
    shapes: str = "any"
    #: The module that shows what its layers take and give, and the one that writes a model for `--save`.
    layer_tap: str = ""
    saver: str = ""
    #: Its name in a sentence; and what `tune` may try on it.
    title: str = ""
    candidates: Callable[[Situation], Iterable[Candidate]] = plain


@dataclass(frozen=True)
class Pace:
    """What a workload's calls are like."""

    #: A call that lasts this many seconds repeats its own work so often that it needs no more warm-up.
    warm_after: float = math.inf
    #: Of a server: the fewest requests in a block, which then must not be cut into cycles.
    wave: int | None = None
    #: Seconds: the default for `--time`; the least for one side in a round; the least that a first process is watched.
    budget: float = 5.0
    round: float = 0.2
    watch: float = 0.6
    most_rounds: int = 64
    #: The default budget is stretched to hold this many calls.
    least_calls: int = 6
    #: Shorter calls are timed several to a sample of this length, so that reading the clock stays under 0.2% of it.
    sample: float = 50e-6
    #: How many times as long as a round's timed calls it may take to get its worker ready.
    patience: float = 1.0
    #: Whether each round has fork servers of its own from the start, as many cases will share their cost.
    rotates_servers: bool = False


def usual_pace(case: Case, compared: bool) -> Pace:
    return Pace(round=0.08, least_calls=12) if compared else Pace()


@dataclass(frozen=True)
class Workload(Part):
    command: str = "run"
    #: The flag that picks it over its command's usual workload; and what to say of an option of its own without it.
    chosen_by: str = ""
    missing: str = ""
    #: Another workload, whose options it takes too.
    like: str = ""
    #: The source of what it measures, where the model's name does not decide that.
    source: str = ""
    #: What one sample is, the kind of its results, and the way that data passes through the model.
    timed: str = "call"
    kind: str = "model"
    direction: str = "forward"
    pace: Callable[[Case, bool], Pace] = usual_pace
    #: Whether a worker goes on to the next case, where cases are too small to be worth a process each.
    reuses_workers: bool = False
    #: Whether the shapes of a sweep may be timed one after another in one worker.
    shares_workers: bool = False
    #: Whether `--instances` workers take its requests from one queue.
    has_instances: bool = False
    #: Whether `--explain` can profile its call.
    can_explain: bool = False
    #: Whether it has work to do once for a case, whatever the runtime.
    converts: bool = False
    #: Whether its results have rows, which the view options arrange; and why it cannot measure energy, if so.
    has_rows: bool = False
    no_energy: str = ""
    #: In the controller: the function that adds its own metrics, and the one that compares two sides' outputs.
    describe: str = "infermeter.analysis.parts:describe"
    check_outputs: str = "infermeter.analysis.calls:check_calls"
    #: Why outputs cannot be compared, if so.
    unchecked: str = ""
    #: The workload that answers real inputs for it, where that is another.
    judged_as: str = ""
    #: General findings that do not hold for it.
    without_findings: tuple[str, ...] = ()

    @property
    def takes_fresh_inputs(self) -> bool:
        """Whether its outputs are compared in the usual way, which needs a pass on fresh inputs."""
        return self.check_outputs == Workload.check_outputs


@dataclass(frozen=True)
class Source(Part):
    #: Whether a case's model is of this kind. The sources are asked in the order of their table.
    claims: Callable[[Case], bool] = lambda case: False
    #: The workload and the runtime that it calls for, and its own decoder.
    workload: str = ""
    runtime: str = ""
    decoder: str = ""
    #: Whether one load serves all the shapes and rounds, through forks.
    shares_load: bool = False
    #: Whether the work is done by a process that is not ours.
    external: bool = False
    #: Another source, whose options it takes too; and in the controller, what turns its case into one of that source.
    like: str = ""
    localizer: str = ""
    #: In the controller: the function that gives the options which the model's files call for.
    completer: str = ""
    #: Options that mean nothing to it and cannot mislead. They are left out, with a note.
    ignores: tuple[str, ...] = ()
