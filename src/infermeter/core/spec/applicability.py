"""The one place that checks where an option applies. An option takes effect, or the user is told that it does not."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from infermeter.core.spec import registry
from infermeter.core.spec.built_in import USUAL_RUNTIME
from infermeter.core.spec.case import MAX_BATCH, Case
from infermeter.core.spec.options import Option
from infermeter.core.spec.parts import Part, Source
from infermeter.core.spec.registry import flag
from infermeter.errors import UsageError


def _values(case: Case) -> Iterator[tuple[str, Option, Any]]:
    options = registry.options()
    return ((name, options[name], value) for name, value in case.given().items() if name in options)


def in_effect(case: Case) -> dict[str, Any]:
    """The options that are given, and not turned off."""
    return {name: value for name, option, value in _values(case) if value != option.off}


def without(case: Case, *names: str) -> Case:
    return case.changed({name: registry.options()[name].unset for name in names}) if names else case


def for_a_worker(case: Case) -> Case:
    """A worker never sees an off value."""
    return without(case, *(name for name, option, value in _values(case) if value == option.off))


def with_its_parts(case: Case, source: Source) -> Case:
    """With the workload and the runtime that its flags and its model call for, unless a part objects to it."""
    siblings = registry.workloads_of(registry.workload(case.workload).command)
    chosen = [
        each for each in siblings if each.name == source.workload or (each.chosen_by and getattr(case, each.chosen_by))
    ]
    case = replace(
        case, workload=chosen[0].name if chosen else case.workload, runtime=case.runtime or source.runtime or None
    )
    parts = (source, registry.workload(case.workload), registry.runtime(case.runtime or USUAL_RUNTIME))
    for objection in filter(None, (part.objection(for_a_worker(case)) for part in parts)):
        raise UsageError(objection)
    return case


def _refusal(part: Part, name: str, case: Case) -> str:
    sentence = f"{part.refusal} {part.remedies.get(name, part.remedy)}"
    return sentence.format(flag=flag(name), name=flag(name)[2:].replace("-", "_"), model=case.model)


def reaches(option: Option, source: Source, workload: str) -> bool:
    names = (source.name, source.like or source.name)
    return not option.sources or any(name in option.sources or f"{name}/{workload}" in option.sources for name in names)


def _has(case: Case, name: str, value: str) -> bool:
    return in_effect(case).get(name) == value if value else name in in_effect(case)


def foreign(case: Case, source: Source) -> dict[str, str]:
    """The case's options that do not apply to it, each with the refusal for it."""
    workload, found = registry.workload(case.workload), {}
    for name, option, value in _values(case):
        runtimes = (isinstance(value, str) and option.choice_runtimes.get(value)) or option.runtimes
        needed, _, wanted = option.needs.partition("=")
        if not registry.takes(workload, option) or (runtimes and not source.module):
            owners = list(map(registry.workload, option.workloads or (case.workload,)))
            owner = next((each for each in owners if each.command == workload.command), owners[0])
            if owner.chosen_by and owner.command == workload.command and not workload.chosen_by:
                found[name] = f"{flag(name)} does nothing without {flag(owner.chosen_by)}. Add that, or leave it out."
            else:
                owners_refusal = owner.refusal_elsewhere(flag(name)) if owner != workload else None
                found[name] = owners_refusal or _refusal(workload, name, case)
        elif not reaches(option, source, workload.like or workload.name):
            found[name] = _refusal(source, name, case)
        elif runtimes and (case.runtime or USUAL_RUNTIME) not in runtimes:
            spelt = flag(name) if runtimes == option.runtimes else f"{flag(name)} {value}"
            found[name] = (
                f"{spelt} is an option of {' or '.join(runtimes)}. "
                f"Add --runtime {runtimes[0]}, or runtime={runtimes[0]} to the --vs."
            )
        elif needed and not _has(case, needed, wanted):
            found[name] = (
                f"{flag(name)} does nothing without {flag(needed)}{wanted and ' ' + wanted}. Add that, or leave it out."
            )
    return found


def reads_back(runtime: str | None, name: str) -> bool:
    """Whether a runtime's fact of this name is an option as really used, and no chance clash of names."""
    option = registry.options().get(name)
    return option is not None and (option.read_back or runtime in option.runtimes)


def check_together(case: Case) -> None:
    """Of options that each apply."""
    clashes = {
        "--device-map places the model itself, so it takes no --device": case.device_map and case.device,
        "--quantization-config needs a checkpoint, and not --random-weights": case.quantization_config
        and case.random_weights,
        "--batch max is searched on one process, so it takes no --ranks": case.ranks and case.batch == MAX_BATCH,
        "--calibration is for a side that is judged on --data": case.calibration and not case.data,
        "--data is fed to one process, so it takes no --ranks": case.data and case.ranks,
        "--input gives every size but the batch, so it takes no --seq": case.input and case.seq,
        "--method and --generate-arg both choose what is called": case.method and case.generate_arg,
        "--data and --prompts both give the prompts": case.data and case.prompts,
        "--batch max is searched on made-up inputs, so it takes no --data": case.data and case.batch == MAX_BATCH,
    }
    for clash in (text for text, holds in clashes.items() if holds):
        raise UsageError(f"{clash}. Change one of them.")
