"""Every part, option and metric by name: the built-in ones, and those of plug-ins."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar

from infermeter.core.spec.built_in import RUNTIME_FOLDERS, WORKLOAD_FOLDERS
from infermeter.core.spec.case import Case
from infermeter.core.spec.metrics import METRICS, MetricKind
from infermeter.core.spec.options import Change, Option, declared
from infermeter.core.spec.parts import Runtime, Source, Workload, import_named
from infermeter.core.spec.plugins import plugged_in
from infermeter.devices.meters import meter_types
from infermeter.errors import UsageError, suggestion
from infermeter.sources.declarations import SOURCES

if TYPE_CHECKING:
    from infermeter.core.spec.record import Result

_Part = TypeVar("_Part", Runtime, Workload)
#: The unit of an undeclared metric, by the last word of its name. Any other is in seconds.
_UNIT_BY_LAST_WORD = {"share": "", "error": "", "memory": "B", "energy": "J"}


class _Registry:
    """The tables of parts, options and metrics, filled from the built-in declarations and from plug-ins."""

    def __init__(self) -> None:
        self.parts: dict[str, dict[str, Any]] = {"runtimes": {}, "workloads": {}}
        self.options = declared(Case)
        self.metrics = dict(METRICS)
        #: Why a plug-in could not be added, by its name. That is reported only to a user who asks for the plug-in.
        self.faults: dict[str, str] = {}
        built_in = {
            "runtimes": [import_named(f"infermeter.runtimes.{name}.declaration:RUNTIME") for name in RUNTIME_FOLDERS],
            "workloads": [
                import_named(f"infermeter.workloads.{name}.declaration:WORKLOAD") for name in WORKLOAD_FOLDERS
            ],
        }
        for group, parts in built_in.items():
            for part in parts:
                self._add(group, part)
            self._add_plugins(group)

    def _add_plugins(self, group: str) -> None:
        """Register the installed plug-ins of `runtimes` or `workloads`, and note why any of them cannot be used."""
        for name, entry_point in plugged_in(group).items():
            try:
                self._add(group, _load_declaration(name, entry_point))
            except Exception as error:  # whatever its import raises
                self.faults[name] = f"The plug-in {name} cannot be used: {error!r}. Upgrade or remove it."

    def _add(self, group: str, part: Runtime | Workload) -> None:
        """Register a part with its options and metrics, unless its name is taken. A failure registers nothing."""
        if part.name in self.parts[group]:
            return
        options = {name: self._extend_option(name, option, group, part.name) for name, option in part.options.items()}
        self.options.update(options)
        self.parts[group][part.name] = part
        for name, kind in part.metrics.items():
            self.metrics.setdefault(name, kind)

    def _extend_option(self, name: str, option: Option, group: str, part_name: str) -> Option:
        """Return a part's option with that part added to the `runtimes` or `workloads` that it applies to.

        Parts of one group may share an option of one kind. Raise `ValueError` for any other clash of names.
        """
        owners: tuple[str, ...] = ()
        if existing := self.options.get(name):
            owners = existing.runtimes if group == "runtimes" else existing.workloads
            if existing.kind != option.kind or (not owners and existing != option):
                raise ValueError(f"its option {name} has the name of another")
            option = existing
        if group == "runtimes":
            return replace(option, runtimes=(*owners, part_name))
        return replace(option, workloads=(*owners, part_name))


def _load_declaration(name: str, entry_point: Any) -> Runtime | Workload:
    """Return the declaration that a plug-in's entry point names, under the entry point's name.

    Any other entry point is taken for a runtime's code. A bare module is not loaded, as only a worker may import it.
    """
    if entry_point.attr:
        declaration = entry_point.load()
        if isinstance(declaration, (Runtime, Workload)):
            return replace(declaration, name=name)
    return Runtime(name, entry_point.value, converts=True)


_registry = cache(_Registry)


def options() -> dict[str, Option]:
    """Return the case options by field name, in the order in which they are listed to the user."""
    return _registry().options


def runtimes() -> dict[str, Runtime]:
    """Return the declaration of every runtime, by name."""
    return _registry().parts["runtimes"]


def workloads() -> dict[str, Workload]:
    """Return the declaration of every workload, by name."""
    return _registry().parts["workloads"]


@cache
def metrics() -> dict[str, MetricKind]:
    """Return every metric by name: the core's, and those that parts and meters bring."""
    meter_metrics = {name: kind for meter in meter_types() for name, kind in meter.metrics.items()}
    return {**_registry().metrics, **meter_metrics}


def _look_up(noun: str, name: str, table: Mapping[str, _Part]) -> _Part:
    """Return a part by name. If there is none, raise a `UsageError` with its plug-in's fault or a suggestion."""
    if name not in table:
        raise UsageError(_registry().faults.get(name) or f"There is no {noun} {name}. {suggestion(name, table)}")
    return table[name]


def runtime(name: str) -> Runtime:
    """Return the declaration of the runtime with this name, or raise `UsageError`."""
    return _look_up("runtime", name, runtimes())


def workload(name: str) -> Workload:
    """Return the declaration of the workload with this name, or raise `UsageError`."""
    return _look_up("workload", name, workloads())


def as_plain_calls(case: Case) -> Case:
    """Return the case under the workload that answers inputs for it, without a queue or the timing of layers."""
    return replace(case, workload=workload(case.workload).judged_as or case.workload)


def source(name: str) -> Source:
    """Return the declaration of the model source with this name."""
    return next(source for source in SOURCES if source.name == name)


def source_of(case: Case) -> Source:
    """Return the first model source that recognises the case's model."""
    return next(source for source in SOURCES if source.claims(case))


def metric(name: str) -> MetricKind:
    """Return a metric's declaration. An undeclared one, such as another tool's, gets a unit guessed from its name."""
    if name in metrics():
        return metrics()[name]
    unit = _UNIT_BY_LAST_WORD.get(name.rpartition("_")[2], "s")
    return MetricKind(unit, name.replace("_", " "))


def workloads_of(command: str) -> list[Workload]:
    """Return the workloads that a command measures, with its default one first."""
    return [workload for workload in workloads().values() if workload.command == command]


def workload_takes(workload: Workload, option: Option) -> bool:
    """Return whether an option applies to a workload, directly or through the workload that this one is like."""
    return not option.workloads or workload.name in option.workloads or workload.like in option.workloads


def options_of(command: str) -> dict[str, Option]:
    """Return the case options that any of a command's workloads takes, by field name."""
    command_workloads = workloads_of(command)
    return {
        name: option
        for name, option in options().items()
        if any(workload_takes(workload, option) for workload in command_workloads)
    }


def options_changing(change: Change) -> list[str]:
    """Return the names of the options that make this kind of change, such as `loading`."""
    return [name for name, option in options().items() if change in option.changes]


def flag(name: str) -> str:
    """Return the command line's spelling of an option or a setting, such as `--top-k` for `top_k`."""
    option = options().get(name)
    if option and option.name:
        name = option.name
    return "--" + name.replace("_", "-")


def timed_by(result: Result) -> str:
    """Return what one sample of a result is, such as `call` or `generation`.

    Another tool's result does not name its workload, so that is inferred from its options and metrics.
    """
    case = result.case
    asked = result.asked or {}
    named_workload = workloads().get(str(asked.get("workload")))
    if named_workload and "generate_arg" not in case:
        return named_workload.timed
    if "url" in case or "requests" in result.metrics or str(case.get("model")).lower().endswith(".gguf"):
        return workload("serve").timed
    if {"new_tokens", "prompt_tokens"} & case.keys() or {"prefill", "ttft"} & result.metrics.keys():
        return workload("generate").timed
    return workload("train" if case.get("train") else "call").timed
