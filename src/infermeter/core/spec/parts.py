"""What a workload, a runtime and a model source say of themselves.

A declaration is read without importing a framework. It names its code, which only a worker imports.
"""

from __future__ import annotations

import importlib
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from infermeter.core.spec.candidates import Candidate, Situation, plain
from infermeter.core.spec.metrics import MetricKind
from infermeter.core.spec.options import Option

if TYPE_CHECKING:
    from infermeter.core.spec.case import Case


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
    #: The module that times its layers. By default, each layer is compiled and timed alone.
    layer_timing: str = "infermeter.workloads.layers.worker.alone"
    #: How many shapes of input one runner takes: `any`, a `few` that are compiled beforehand, or `one`.
    shapes: str = "any"
    #: The module that shows what its layers take and give, and the one that writes a model for `--save`.
    layer_tap: str = ""
    saver: str = ""
    #: Its name in a sentence; and what `tune` may try on it.
    title: str = ""
    candidates: Callable[[Situation], Iterable[Candidate]] = plain


@dataclass(frozen=True)
class SamplingDefaults:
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


def usual_sampling(case: Case, compared: bool) -> SamplingDefaults:
    return SamplingDefaults(round=0.08, least_calls=12) if compared else SamplingDefaults()


@dataclass(frozen=True)
class Workload(Part):
    """What is done with a model. Its `module` is the worker's side, which `workloads/interface.py` describes."""

    #: The command that measures it, and the flag that picks it over that command's usual workload.
    command: str = "run"
    chosen_by: str = ""
    #: Another workload, whose options it takes too.
    like: str = ""
    #: What one sample is, in a sentence.
    timed: str = "call"
    pace: Callable[[Case, bool], SamplingDefaults] = usual_sampling
    #: Its classes in the controller, as `module:Class`: subclasses of `Control`, `Analysis` and `WorkloadReport`.
    control: str = "infermeter.core.planning.control:Control"
    analysis: str = "infermeter.core.analysis.workload:Analysis"
    report: str = "infermeter.report.workload:WorkloadReport"
    #: Whether `--explain` can profile its call.
    can_explain: bool = False
    #: Whether it has work to do once for a case, whatever the runtime.
    converts: bool = False
    #: Why outputs cannot be compared, if so.
    unchecked: str = ""
    #: The workload that answers real inputs for it, where that is another.
    judged_as: str = ""
    #: General findings that do not hold for it.
    without_findings: tuple[str, ...] = ()

    def refusal_elsewhere(self, flag: str) -> str | None:
        """Return a message of its own for one of its flags that is given to another workload, if it has one."""
        return None


@dataclass(frozen=True)
class Source(Part):
    """Where a model comes from. Its `module` is the worker's side, which `sources/interface.py` describes."""

    #: Whether a case's model is of this kind. The sources are asked in the order of their table.
    claims: Callable[[Case], bool] = lambda case: False
    #: The workload and the runtime that it calls for.
    workload: str = ""
    runtime: str = ""
    #: Whether one load serves all the shapes and rounds, through forks.
    shares_load: bool = False
    #: Whether the work is done by a process that is not ours.
    external: bool = False
    #: Another source, whose options and code it uses once `localize` has rewritten the case.
    like: str = ""
    #: Options that mean nothing to it and cannot mislead. They are left out, with a note.
    ignores: tuple[str, ...] = ()

    def localize(self, case: Case) -> Case:
        """Return the case as a worker must be given it. This runs in the controller."""
        return case

    def options_from_files(self, case: Case) -> dict[str, str]:
        """Return the options that the model's own files call for. This runs in the controller."""
        return {}

    def decoder_on(self, runtime: Runtime) -> str:
        """Return the module that generates text from this source's models on a runtime, or an empty text."""
        return runtime.decoder
