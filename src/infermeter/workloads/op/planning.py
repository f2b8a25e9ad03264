"""A suite's operators, or a model's, become a plan."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Any

from infermeter.core.planning.plan import Plan, plan_of
from infermeter.core.planning.request import Point, Request, applied
from infermeter.core.planning.sides import settle
from infermeter.core.planning.values import split_commas
from infermeter.core.spec import registry
from infermeter.core.spec.case import Case
from infermeter.core.spec.registry import flag
from infermeter.core.text.spelling import operator_words
from infermeter.errors import UsageError, suggestion
from infermeter.workloads.op.declaration import SUITE_SOURCE

#: Gives the entries of a case's suite, or the operators that its model calls.
Lister = Callable[[Case], list[dict[str, Any]]]

_OWN_FIELDS = ("device", "dtype", "direction")
_SIZES = ("batch", "seq")


@dataclass(frozen=True)
class Selection:
    pattern: str | None = None
    suite: str | None = None
    tags: Sequence[str] = ()
    from_model: str | None = None
    #: Whether the operators are live objects, whose names need no file.
    live: bool = False


def plan_operators(selection: Selection, request: Request, lister: Lister) -> Plan:
    if selection.from_model and (selection.suite or selection.tags):
        raise UsageError("--from takes its operators from the model. Leave --suite and --tag out.")
    if selection.suite and not selection.suite.endswith(".py"):
        raise UsageError(f"--suite takes a .py file of factories under @infermeter.op, not {selection.suite}.")
    notes: list[str] = []
    found = list(
        _of_a_model(selection, request, lister, notes)
        if selection.from_model
        else _of_a_suite(selection, request, lister)
    )
    chosen = [(case, known) for case, known in found if _matches(selection.pattern, case)]
    if not found:
        raise UsageError("No case has that tag, device and direction. --list --tag all shows the cases.")
    if not chosen:
        names = (case.model.rpartition(":")[2] for case, _ in found)
        raise UsageError(f"No operator matches {selection.pattern}. {suggestion(str(selection.pattern), names)}")
    sides = [[base, *(_changed(base, change) for change in request.candidates)] for base, _ in chosen]
    # Where the change is to one of the declared values, the case that has it already is no baseline.
    useful = [index for index, cases in enumerate(sides) if cases[0] not in cases[1:]] or range(len(sides))
    live = {case.model for cases in sides for case in cases if selection.live}
    plan = plan_of(request, [sides[index] for index in useful], live, [chosen[index][1] for index in useful])
    return replace(plan, notes=(*notes, *plan.notes))


def _matches(pattern: str | None, case: Case) -> bool:
    """Anywhere in the name, or in the name with its parameters. Letter case and underscores do not count."""

    def plain(text: str) -> str:
        return text.lower().replace("_", "")

    name = case.model.rpartition(":")[2]
    for each in re.split(r"[|,](?![^\[]*\])", pattern or "*"):
        text = f"{name} {operator_words(case.params)} " if "=" in each else name
        is_glob, part = "*" in each or "?" in each, plain(each) + " " * ("=" in each)
        if fnmatchcase(plain(text).strip(), plain(each)) if is_glob else part in plain(text):
            return True
    return False


def _sized(point: Point) -> Point:
    """To an operator, `batch` and `seq` are parameters like any other."""
    for name, key in point:
        if name == "params" and key in (*_OWN_FIELDS, "seed"):
            raise UsageError(f"--set {key} has an option of its own. Use {flag(str(key))}.")
    return {("params", axis[0]) if axis[0] in _SIZES else axis: value for axis, value in point.items()}


def _changed(base: Case, change: Point) -> Case:
    """`op`, `suite` and `model` name another implementation."""
    suite, _, name = base.model.rpartition(":")
    for subject in (str(value) for (option, _), value in change.items() if option not in registry.options()):
        if subject.endswith(".py"):
            suite = subject
        else:
            suite, name = subject.rpartition(":")[0] or suite, subject.rpartition(":")[2]
    options = _sized({axis: value for axis, value in change.items() if axis[0] in registry.options()})
    return applied(replace(base, model=f"{suite}:{name}" if suite else name), options)


def _of_the_process() -> list[str]:
    return [*registry.changing("process"), "threads", "seed"]


def _only(point: Point, names: Sequence[str]) -> Point:
    return {axis: value for axis, value in point.items() if axis[0] in names}


def _of_a_suite(selection: Selection, request: Request, lister: Lister) -> Iterator[tuple[Case, dict[str, Any]]]:
    prefix, points = f"{selection.suite}:" if selection.suite else "", list(map(_sized, request.points))
    entries = lister(applied(Case(prefix + SUITE_SOURCE, request.workload.name), _only(points[0], _of_the_process())))
    if not entries:
        raise UsageError(f"{selection.suite} declares no operator. Put @infermeter.op(...) above its factories.")
    for name, key in points[0]:
        if name == "params" and not any(each["takes"] is None or key in each["takes"] for each in entries):
            known = (name for each in entries for name in each["takes"] if name not in _OWN_FIELDS)
            raise UsageError(f"No operator has a parameter {key}. {suggestion(str(key), known)}")
    for entry in _tagged(entries, selection):
        params = dict(entry["params"])
        own = {name: str(params.pop(name)) for name in _OWN_FIELDS if name in params}
        declared = Case(prefix + entry["name"], request.workload.name, params=params, **own)  # type: ignore[arg-type]
        for point in points:
            taken = {
                a: v for a, v in point.items() if a[0] != "params" or entry["takes"] is None or a[1] in entry["takes"]
            }
            case = applied(declared, taken)
            # These two select, where the others replace what is declared.
            kinds = [str(each.device or "cpu").partition(":")[0] for each in (declared, case)]
            if case.direction == declared.direction and (not declared.device or kinds[0] == kinds[1]):
                yield case, entry["known"]


def _tagged(entries: list[dict[str, Any]], selection: Selection) -> list[dict[str, Any]]:
    wanted = {tag for text in selection.tags for tag in split_commas(text)}
    known = {tag for entry in entries for tag in entry["known"]["tags"]}
    for tag in sorted(wanted - known - {"all"}):
        raise UsageError(f"No operator has the tag {tag}. {suggestion(tag, [*known, 'all'])}")
    if not wanted and not selection.suite and not selection.live:
        short = [each for each in entries if "short" in each["known"]["tags"]]
        named = any(_matches(selection.pattern, Case(each["name"], params=each["params"])) for each in short)
        return short if named else entries
    return [each for each in entries if not wanted or "all" in wanted or wanted.intersection(each["known"]["tags"])]


def _of_a_model(
    selection: Selection, request: Request, lister: Lister, notes: list[str]
) -> Iterator[tuple[Case, dict[str, Any]]]:
    # These say how to build the model. The others are for timing its operators.
    others_only = (
        name for name, option in registry.options().items() if option.sources and SUITE_SOURCE not in option.sources
    )
    building = ["params", "dtype", *others_only]
    first, *others = request.points
    if any(_only(each, building) != _only(first, building) for each in others):
        raise UsageError("--from ranks the operators of one model at one size. Give its options one value each.")
    if first.get(("direction", None), "forward") != "forward":
        raise UsageError("--from collects a forward pass. Leave --direction out.")
    model = applied(Case(str(selection.from_model)), _only(first, (*building, *_of_the_process(), "device")))
    ((model,),), ignored = settle([[model]], (), ())
    notes += ignored
    entries = lister(model)
    if not entries:
        raise UsageError(f"{model.model} calls no operator of torch. Give --from a torch model.")
    for entry in entries:
        for point in request.points:
            rest = {axis: value for axis, value in point.items() if axis[0] not in building}
            case = Case(entry["name"], request.workload.name, params=entry["params"], direction="forward")
            yield applied(case, rest), {**entry["known"], "from": model.model}
