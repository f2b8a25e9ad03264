"""The one place that checks where an option applies. An option either takes effect, or is reported to the user."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from infermeter.core.spec import registry
from infermeter.core.spec.built_in import USUAL_RUNTIME
from infermeter.core.spec.case import MAX_BATCH, Case
from infermeter.core.spec.options import Option
from infermeter.core.spec.parts import Part, Source, Workload
from infermeter.core.spec.registry import flag
from infermeter.errors import UsageError


def _given_options(case: Case) -> Iterator[tuple[str, Option, Any]]:
    """Yield the name, the declaration and the value of each option that is set on the case."""
    options = registry.options()
    for name, value in case.given().items():
        if name in options:
            yield name, options[name], value


def in_effect(case: Case) -> dict[str, Any]:
    """Return the case's options that are set, and not to an off value such as `none`."""
    return {name: value for name, option, value in _given_options(case) if value != option.off}


def without_options(case: Case, *names: str) -> Case:
    """Return the case with the named options unset."""
    if not names:
        return case
    return case.changed({name: registry.options()[name].unset for name in names})


def for_a_worker(case: Case) -> Case:
    """Return the case with each option unset that has its off value, such as `none`. A worker never sees those."""
    turned_off = [name for name, option, value in _given_options(case) if value == option.off]
    return without_options(case, *turned_off)


def choose_workload_and_runtime(case: Case, source: Source) -> Case:
    """Return the case with the workload and the runtime that its flags and its model call for.

    Raise `UsageError` if its source, that workload or that runtime cannot take the case.
    """
    case = replace(case, workload=_choose_workload(case, source), runtime=case.runtime or source.runtime or None)
    parts = (source, registry.workload(case.workload), registry.runtime(case.runtime or USUAL_RUNTIME))
    worker_case = for_a_worker(case)
    for part in parts:
        if objection := part.objection(worker_case):
            raise UsageError(objection)
    return case


def _choose_workload(case: Case, source: Source) -> str:
    """Return the name of the command's first workload that the source or a flag asks for, or else the case's own."""
    command = registry.workload(case.workload).command
    for workload in registry.workloads_of(command):
        if workload.name == source.workload or (workload.chosen_by and getattr(case, workload.chosen_by)):
            return workload.name
    return case.workload


def option_applies(option: Option, source: Source, workload: str) -> bool:
    """Return whether an option applies to models from this source, under the workload with this name."""
    if not option.sources:
        return True
    names = (source.name, source.like or source.name)
    return any(name in option.sources or f"{name}/{workload}" in option.sources for name in names)


def inapplicable_options(case: Case, source: Source) -> dict[str, str]:
    """Return the names of the case's options that do not apply to it, each with the message that refuses it."""
    refusals = {}
    for name, option, value in _given_options(case):
        refusal = _why_inapplicable(name, option, value, case, source)
        if refusal is not None:
            refusals[name] = refusal
    return refusals


def _why_inapplicable(name: str, option: Option, value: Any, case: Case, source: Source) -> str | None:
    """Return why an option does not apply to a case's workload, source, runtime or other options; or None."""
    workload = registry.workload(case.workload)
    runtimes = _runtimes_for(option, value)
    # A source without worker code, such as a server or a command, runs on none of the runtimes.
    if not registry.workload_takes(workload, option) or (runtimes and not source.module):
        return _wrong_workload_message(name, option, workload, case)
    if not option_applies(option, source, workload.like or workload.name):
        return _part_refusal(source, name, case)
    if runtimes and (case.runtime or USUAL_RUNTIME) not in runtimes:
        spelling = flag(name) if runtimes == option.runtimes else f"{flag(name)} {value}"
        return (
            f"{spelling} is an option of {' or '.join(runtimes)}. "
            f"Add --runtime {runtimes[0]}, or runtime={runtimes[0]} to the --vs."
        )
    if missing := _missing_prerequisite(option, case):
        return f"{flag(name)} does nothing without {missing}. Add that, or leave it out."
    return None


def _runtimes_for(option: Option, value: Any) -> tuple[str, ...]:
    """Return the runtimes that support an option with this value. An empty tuple stands for all of them."""
    if isinstance(value, str):
        return option.choice_runtimes.get(value) or option.runtimes
    return option.runtimes


def _missing_prerequisite(option: Option, case: Case) -> str | None:
    """Return the flag, with any value, that an option needs and the case lacks; or None if nothing is missing."""
    name, _, value = option.needs.partition("=")
    if not name:
        return None
    active = in_effect(case)
    if value:
        return None if active.get(name) == value else f"{flag(name)} {value}"
    return None if name in active else flag(name)


def _wrong_workload_message(name: str, option: Option, workload: Workload, case: Case) -> str:
    """Return the message that refuses an option which the case's workload does not take."""
    owners = [registry.workload(owner) for owner in option.workloads or (case.workload,)]
    owner = next((owner for owner in owners if owner.command == workload.command), owners[0])
    if owner.chosen_by and owner.command == workload.command and not workload.chosen_by:
        return f"{flag(name)} does nothing without {flag(owner.chosen_by)}. Add that, or leave it out."
    if owner != workload and (message := owner.refusal_elsewhere(flag(name))):
        return message
    return _part_refusal(workload, name, case)


def _part_refusal(part: Part, name: str, case: Case) -> str:
    """Return the message, with its remedy, by which a source or a workload refuses the named option."""
    template = f"{part.refusal} {part.remedies.get(name, part.remedy)}"
    keyword = flag(name).removeprefix("--").replace("-", "_")
    return template.format(flag=flag(name), name=keyword, model=case.model)


def reads_back(runtime: str | None, name: str) -> bool:
    """Return whether a fact that a runtime reports is an option's real value, and not a chance clash of names."""
    option = registry.options().get(name)
    return option is not None and (option.read_back or runtime in option.runtimes)


def refuse_conflicting_options(case: Case) -> None:
    """Raise `UsageError` if the case has two options that each apply, but cannot be used together."""
    if conflict := _first_conflict(case):
        raise UsageError(f"{conflict}. Change one of them.")


def _first_conflict(case: Case) -> str | None:
    """Return a description of the first pair of the case's options that cannot be used together, or None."""
    if case.device_map and case.device:
        return "--device-map places the model itself, so it takes no --device"
    if case.quantization_config and case.random_weights:
        return "--quantization-config needs a checkpoint, and not --random-weights"
    if case.ranks and case.batch == MAX_BATCH:
        return "--batch max is searched on one process, so it takes no --ranks"
    if case.calibration and not case.data:
        return "--calibration is for a side that is judged on --data"
    if case.data and case.ranks:
        return "--data is fed to one process, so it takes no --ranks"
    if case.input and case.seq:
        return "--input gives every size but the batch, so it takes no --seq"
    if case.method and case.generate_arg:
        return "--method and --generate-arg both choose what is called"
    if case.data and case.prompts:
        return "--data and --prompts both give the prompts"
    if case.data and case.batch == MAX_BATCH:
        return "--batch max is searched on synthetic inputs, so it takes no --data"
    return None
