"""Every part, option and metric by name: the built-in ones, and those of plug-ins."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, Any

from infermeter.core.spec.built_in import RUNTIME_FOLDERS, WORKLOAD_FOLDERS
from infermeter.core.spec.case import Case
from infermeter.core.spec.metrics import METRICS, MetricKind
from infermeter.core.spec.options import Change, Option, declared
from infermeter.core.spec.parts import Runtime, Source, Workload, imported
from infermeter.core.spec.plugins import plugged_in
from infermeter.devices.meters import meter_types
from infermeter.errors import UsageError, suggestion
from infermeter.sources.declarations import SOURCES

if TYPE_CHECKING:
    from infermeter.core.spec.record import Result


class _Tables:
    def __init__(self) -> None:
        self.parts: dict[str, dict[str, Any]] = {"runtimes": {}, "workloads": {}}
        self.options, self.metrics = declared(Case), dict(METRICS)
        #: Why a plug-in could not be added. It is told only to those who ask for that one.
        self.faults: dict[str, str] = {}
        built_in = {
            "runtimes": [imported(f"infermeter.runtimes.{name}.declaration:RUNTIME") for name in RUNTIME_FOLDERS],
            "workloads": [imported(f"infermeter.workloads.{name}.declaration:WORKLOAD") for name in WORKLOAD_FOLDERS],
        }
        for group, own in built_in.items():
            for part in own:
                self._add(group, part)
            for name, point in plugged_in(group).items():
                try:
                    self._add(group, _declaration(name, point))
                except Exception as error:  # whatever its import raises
                    self.faults[name] = f"The plug-in {name} cannot be used: {error!r}. Upgrade or remove it."

    def _add(self, group: str, part: Runtime | Workload) -> None:
        if part.name in self.parts[group]:
            return
        options = {}
        for name, option in part.options.items():
            known = self.options.get(name, option)
            owners = getattr(known, group) if name in self.options else ()
            if known.kind != option.kind or (name in self.options and not owners and known != option):
                raise ValueError(f"its option {name} has the name of another")
            options[name] = replace(known, **{group: (*owners, part.name)})  # type: ignore[arg-type]
        self.options.update(options)
        self.parts[group][part.name] = part
        self.metrics.update({name: kind for name, kind in part.metrics.items() if name not in self.metrics})


def _declaration(name: str, point: Any) -> Any:
    """An entry point that names a bare module declares nothing, and only a worker may import that."""
    found = point.load() if point.attr else None
    return (
        replace(found, name=name)
        if isinstance(found, (Runtime, Workload))
        else Runtime(name, point.value, converts=True)
    )


_tables = cache(_Tables)


def options() -> dict[str, Option]:
    """The case options, in the order in which they are listed to the user."""
    return _tables().options


def runtimes() -> dict[str, Runtime]:
    return _tables().parts["runtimes"]


def workloads() -> dict[str, Workload]:
    return _tables().parts["workloads"]


@cache
def metrics() -> dict[str, MetricKind]:
    """Return every metric by name: the core's, and those that parts and meters bring."""
    of_meters = {name: kind for meter in meter_types() for name, kind in meter.metrics.items()}
    return {**_tables().metrics, **of_meters}


def _named(what: str, name: str, table: Mapping[str, Any]) -> Any:
    if name not in table:
        raise UsageError(_tables().faults.get(name) or f"There is no {what} {name}. {suggestion(name, table)}")
    return table[name]


def runtime(name: str) -> Runtime:
    found: Runtime = _named("runtime", name, runtimes())
    return found


def workload(name: str) -> Workload:
    found: Workload = _named("workload", name, workloads())
    return found


def as_plain_calls(case: Case) -> Case:
    """Return the case under the workload that answers inputs for it, without a queue or the timing of layers."""
    return replace(case, workload=workload(case.workload).judged_as or case.workload)


def source(name: str) -> Source:
    return next(each for each in SOURCES if each.name == name)


def source_of(case: Case) -> Source:
    return next(each for each in SOURCES if each.claims(case))


def metric(name: str) -> MetricKind:
    """One that nothing declares, such as another tool's, gets the unit that its name suggests."""
    endings = {"share": "", "error": "", "memory": "B", "energy": "J"}
    return metrics().get(name) or MetricKind(endings.get(name.rpartition("_")[2], "s"), name.replace("_", " "))


def workloads_of(command: str) -> list[Workload]:
    """The first is the command's usual one."""
    return [each for each in workloads().values() if each.command == command]


def takes(workload: Workload, option: Option) -> bool:
    return not option.workloads or workload.name in option.workloads or workload.like in option.workloads


def options_of(command: str) -> dict[str, Option]:
    own = workloads_of(command)
    return {name: option for name, option in options().items() if any(takes(each, option) for each in own)}


def changing(change: Change) -> list[str]:
    return [name for name, option in options().items() if change in option.changes]


def flag(name: str) -> str:
    """The command line's spelling of an option or a setting."""
    option = options().get(name)
    return "--" + (option.name if option and option.name else name).replace("_", "-")


def timed_by(result: Result) -> str:
    """What one of a result's samples is. Another tool's result does not say, so its figures must show it."""
    case, asked = result.case, workloads().get(str((result.asked or {}).get("workload")))
    if asked and "generate_arg" not in case:
        return asked.timed
    if "url" in case or "requests" in result.metrics or str(case.get("model")).lower().endswith(".gguf"):
        return workload("serve").timed
    if {"new_tokens", "prompt_tokens"} & case.keys() or {"prefill", "ttft"} & result.metrics.keys():
        return workload("generate").timed
    return workload("train" if case.get("train") else "call").timed
