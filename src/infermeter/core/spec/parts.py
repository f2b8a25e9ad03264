"""The declarations of parts: workloads, runtimes and model sources.

A declaration is read without importing a framework. It names its code, which only a worker imports.
"""

from __future__ import annotations

import importlib
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from infermeter.core.spec.candidates import Candidate, Situation, default_candidates
from infermeter.core.spec.metrics import MetricKind
from infermeter.core.spec.options import Option

if TYPE_CHECKING:
    from infermeter.core.spec.case import Case

#: How much the speed of compiled code differs between two fork servers.
USUAL_SERVER_DEVIATION = 0.01


def import_named(name: str) -> Any:
    """Import and return the module or the object that `module` or `module:attribute` names."""
    module_name, _, attribute = name.partition(":")
    module = importlib.import_module(module_name)
    return getattr(module, attribute) if attribute else module


@dataclass(frozen=True)
class Part:
    """What the declarations of runtimes, workloads and model sources have in common."""

    name: str
    #: The dotted name of its code.
    module: str
    #: The extra that installs what that code imports.
    extra: str = ""
    #: The options and the metrics that it brings. A worker reads an option as `case.NAME`.
    options: Mapping[str, Option] = field(default_factory=dict)
    metrics: Mapping[str, MetricKind] = field(default_factory=dict)
    #: The message for an option that does not apply to it. It may use `{flag}`, `{name}` and `{model}`.
    refusal: str = "{flag} does not apply to {model}."
    #: The advice that follows that message; and advice for particular options, by name.
    remedy: str = "Leave it out."
    remedies: Mapping[str, str] = field(default_factory=dict)
    #: Returns why it cannot take a case, with the remedy; or None if it can.
    objection: Callable[[Case], str | None] = lambda case: None


@dataclass(frozen=True)
class Runtime(Part):
    """The declaration of something that executes a model. `runtimes/interface.py` describes its `module`."""

    #: The packages that can provide it. `doctor` looks for any one of them.
    packages: tuple[str, ...] = ()
    #: Whether its module has `convert` and `load`, so that timed workers may hold only this runtime.
    converts: bool = False
    #: Whether it calls the user's object itself, so that a workload may do so in its place.
    native: bool = False
    #: Whether it treats a torch module as a model with layers and weights, and not just as something to call.
    runs_modules: bool = True
    #: For a compiler inside torch, the module that compiles one function. It implements `CompilesInTorch`.
    function_compiler: str = ""
    #: The module that generates text on it.
    decoder: str = ""
    #: The module that times its layers. By default, each layer is compiled and timed alone.
    layer_timing: str = "infermeter.workloads.layers.worker.alone"
    #: Whether that module can time the layers' backward pass too.
    times_layers_backward: bool = False
    #: How many shapes of input one runner takes: `any`, a `few` that are compiled beforehand, or `one`.
    shapes: str = "any"
    #: The module that records its layers' inputs and outputs.
    layer_tap: str = ""
    #: The module that writes a model for `--save`.
    saver: str = ""
    #: Its name in a sentence.
    title: str = ""
    #: Returns what `tune` may try on it.
    candidates: Callable[[Situation], Iterable[Candidate]] = default_candidates
    #: The standard deviation, between pairs of fork servers, of the log ratio of its speed on identical code.
    server_deviation: float = USUAL_SERVER_DEVIATION


@dataclass(frozen=True)
class SamplingDefaults:
    """How much to sample a workload's calls, and in what portions, unless the user says otherwise."""

    #: A call that lasts this many seconds repeats its own work so often that it needs no more warm-up.
    warm_after: float = math.inf
    #: For a workload under load, the fewest requests in a block. Such a block must not be cut into cycles.
    wave: int | None = None
    #: The default for `--time`, in seconds.
    budget: float = 5.0
    #: The fewest seconds that one side is timed for in a round.
    round: float = 0.2
    #: The fewest seconds for which the first process's warm-up is watched.
    watch: float = 0.6
    most_rounds: int = 64
    #: The default budget is stretched to hold this many calls.
    least_calls: int = 6
    #: Shorter calls are timed several to a sample of this length, so that reading the clock stays under 0.2% of it.
    sample: float = 50e-6
    #: Getting a worker ready may take this many times as long as the timed calls of its round.
    patience: float = 1.0
    #: Whether each round has fork servers of its own from the start, as many cases will share their cost.
    rotates_servers: bool = False
    #: The default budget may grow up to this many seconds, so that slower calls get `most_rounds` too.
    stretched_budget: float = 0.0
    #: When the default budget ends on an undecided gate whose estimate is over its limit, the rounds are multiplied
    #: by this. With 1, there is no such overtime.
    overtime: int = 1


def default_sampling(case: Case, compared: bool) -> SamplingDefaults:
    """Return the sampling defaults for ordinary calls. A case that is compared gets shorter rounds and more calls."""
    if compared:
        return SamplingDefaults(round=0.08, least_calls=12)
    return SamplingDefaults()


@dataclass(frozen=True)
class Workload(Part):
    """The declaration of what is done with a model. `workloads/interface.py` describes its `module`."""

    #: The command that measures it, and the flag that picks it over that command's default workload.
    command: str = "run"
    chosen_by: str = ""
    #: Another workload, whose options it takes too.
    like: str = ""
    #: What one sample is called in a sentence.
    timed: str = "call"
    #: Returns its sampling defaults, given a case and whether that is compared with another.
    sampling_defaults: Callable[[Case, bool], SamplingDefaults] = default_sampling
    #: Its classes in the controller, as `module:Class`: subclasses of `Control`, `Analysis` and `WorkloadReport`.
    control: str = "infermeter.core.planning.control:Control"
    analysis: str = "infermeter.core.analysis.workload:Analysis"
    report: str = "infermeter.report.workload:WorkloadReport"
    #: Whether `--explain` can profile its call.
    can_explain: bool = False
    #: Whether it has work to do once for a case, whatever the runtime.
    converts: bool = False
    #: Why its outputs cannot be compared. It is empty if they can.
    unchecked: str = ""
    #: The workload that answers real inputs for it, where that is another.
    judged_as: str = ""
    #: The codes of general findings that do not hold for it.
    without_findings: tuple[str, ...] = ()

    def judges_answers(self, cases: Sequence[Case]) -> bool:
        """Return whether this workload's own pass judges a group's answers, whatever `unchecked` says."""
        return False

    def refusal_elsewhere(self, flag: str) -> str | None:
        """Return the message for one of this workload's flags that is given to another, or None for the usual one."""
        return None


@dataclass(frozen=True)
class Source(Part):
    """The declaration of where a model comes from. `sources/interface.py` describes its `module`."""

    #: Returns whether a case's model is of this kind. The sources are asked in the order of their table.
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

    def imports_of(self, case: Case) -> tuple[str, ...] | None:
        """Return what its `preload` imports for a case, so that like cases share a fork server. None is the default."""
        return None

    def decoder_on(self, runtime: Runtime) -> str:
        """Return the module that generates text from this source's models on a runtime, or an empty text."""
        return runtime.decoder
