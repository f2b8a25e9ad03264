"""Turns the operators of a suite, or those that a model calls, into a plan."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Any

from infermeter.core.planning.plan import Plan, plan_of
from infermeter.core.planning.request import Point, Request, case_at_point
from infermeter.core.planning.sides import assign_parts
from infermeter.core.planning.values import split_commas
from infermeter.core.spec import registry
from infermeter.core.spec.case import Case
from infermeter.core.spec.registry import flag
from infermeter.core.text.operator_params import operator_words
from infermeter.errors import UsageError, suggestion
from infermeter.workloads.op.declaration import SUITE_SOURCE, operator_name

#: One operator case, as plain data from a worker. `decorator.case_entries` describes its keys.
Entry = dict[str, Any]
#: Returns the entries of a case's suite, or of the operators that its model calls.
Lister = Callable[[Case], list[Entry]]

#: The parameters of an operator that are fields of its `Case`. All the others are in `case.params`.
_CASE_FIELDS = ("device", "dtype", "direction")
#: The options that size a model's inputs. To an operator they are parameters like any other.
_SIZE_OPTIONS = ("batch", "seq")
#: A bar or a comma between patterns. One inside square brackets belongs to a shape.
_PATTERN_SEPARATOR = re.compile(r"[|,](?![^\[]*\])")


@dataclass(frozen=True)
class Selection:
    """Which operators the user asked for, and where they come from."""

    pattern: str | None = None
    suite: str | None = None
    tags: Sequence[str] = ()
    from_model: str | None = None
    #: Whether the operators are live objects, whose names need no file.
    live: bool = False


@dataclass(frozen=True)
class _Baseline:
    """An operator's case before any change of `--vs`."""

    case: Case
    #: What its listing reported: its tags, or its calls and its share of the time in a model.
    listing_facts: dict[str, Any]


def plan_operators(selection: Selection, request: Request, lister: Lister) -> Plan:
    """Return the plan that measures each selected operator case, beside the candidates that `--vs` makes of it."""
    if selection.from_model and (selection.suite or selection.tags):
        raise UsageError("--from takes its operators from the model. Leave --suite and --tag out.")
    if selection.suite and not selection.suite.endswith(".py"):
        raise UsageError(f"--suite takes a .py file of factories under @infermeter.op, not {selection.suite}.")
    notes: Sequence[str] = ()
    if selection.from_model:
        model, notes = _model_case(selection.from_model, request)
        baselines = _baselines_of_model(model, request, lister)
    else:
        baselines = _baselines_of_suite(selection, request, lister)
    plan = _plan_with_candidates(_select_by_pattern(baselines, selection.pattern), request, selection.live)
    return replace(plan, notes=(*notes, *plan.notes))


def _select_by_pattern(baselines: list[_Baseline], pattern: str | None) -> list[_Baseline]:
    """Return the baselines that match the user's pattern, or raise `UsageError` if that leaves none."""
    if not baselines:
        raise UsageError("No case has that tag, device and direction. --list --tag all shows the cases.")
    matching = [baseline for baseline in baselines if _matches(pattern, baseline.case)]
    if not matching:
        names = [operator_name(baseline.case) for baseline in baselines]
        raise UsageError(f"No operator matches {pattern}. {suggestion(str(pattern), names)}")
    return matching


def _plan_with_candidates(baselines: list[_Baseline], request: Request, is_live: bool) -> Plan:
    """Return the plan in which each baseline is followed by the case that each change of `--vs` makes of it."""
    groups = []
    for baseline in baselines:
        candidates = [_candidate_of(baseline.case, change) for change in request.candidates]
        groups.append(([baseline.case, *candidates], baseline.listing_facts))
    live_models = set()
    if is_live:
        live_models = {case.model for sides, _ in groups for case in sides}
    # Where the change is to one of the declared values, the case that has it already is no baseline.
    groups = [(sides, facts) for sides, facts in groups if sides[0] not in sides[1:]] or groups
    return plan_of(request, [sides for sides, _ in groups], live_models, [facts for _, facts in groups])


def _matches(patterns: str | None, case: Case) -> bool:
    """Return whether a case matches any of the patterns, which bars or commas separate. Without any, all match."""
    return any(_matches_one(pattern, case) for pattern in _PATTERN_SEPARATOR.split(patterns or "*"))


def _matches_one(pattern: str, case: Case) -> bool:
    """Return whether a glob matches the operator's whole name, or a plain pattern any part of it.

    A pattern with `=` is matched against the name followed by the parameters.
    """
    pattern = _normalized(pattern)
    text = operator_name(case)
    names_parameters = "=" in pattern
    if names_parameters:
        text = f"{text} {operator_words(case.params)} "
    text = _normalized(text)
    if "*" in pattern or "?" in pattern:
        return fnmatchcase(text.strip(), pattern)
    if names_parameters:
        pattern += " "  # Otherwise M=1 would match M=16.
    return pattern in text


def _normalized(text: str) -> str:
    """Return the text in lower case and without underscores, as patterns ignore both."""
    return text.lower().replace("_", "")


def _with_sizes_as_params(point: Point) -> Point:
    """Return the point with `batch` and `seq` as parameters. Refuse a `--set` of what has an option of its own."""
    converted: Point = {}
    for (option, key), value in point.items():
        if option == "params" and key in (*_CASE_FIELDS, "seed"):
            raise UsageError(f"--set {key} has an option of its own. Use {flag(str(key))}.")
        if option in _SIZE_OPTIONS:
            converted["params", option] = value
        else:
            converted[option, key] = value
    return converted


def _candidate_of(baseline: Case, change: Point) -> Case:
    """Return the case that one `--vs` makes of a baseline. `op`, `suite` and `model` name another implementation."""
    suite, _, operator = baseline.model.rpartition(":")
    options: Point = {}
    for (option, key), value in change.items():
        if option in registry.options():
            options[option, key] = value
        elif str(value).endswith(".py"):
            suite = str(value)
        else:
            other_suite, _, operator = str(value).rpartition(":")
            suite = other_suite or suite
    model = f"{suite}:{operator}" if suite else operator
    return case_at_point(replace(baseline, model=model), _with_sizes_as_params(options))


def _process_options() -> list[str]:
    """Return the names of the options that set up a worker's process, and so apply to the one that lists too."""
    return [*registry.options_changing("process"), "threads", "seed"]


def _restricted_to(point: Point, options: Sequence[str]) -> Point:
    """Return the part of a point that sets these options."""
    return {(option, key): value for (option, key), value in point.items() if option in options}


def _baselines_of_suite(selection: Selection, request: Request, lister: Lister) -> list[_Baseline]:
    """Return each case of a suite that has the wanted tags, device and direction, at each point of the sweep."""
    prefix = f"{selection.suite}:" if selection.suite else ""
    points = [_with_sizes_as_params(point) for point in request.points]
    suite_case = Case(prefix + SUITE_SOURCE, request.workload.name)
    entries = lister(case_at_point(suite_case, _restricted_to(points[0], _process_options())))
    if not entries:
        raise UsageError(f"{selection.suite} declares no operator. Put @infermeter.op(...) above its factories.")
    _check_parameters_exist(points[0], entries)

    baselines = []
    for entry in _select_by_tag(entries, selection):
        declared = _declared_case(entry, prefix, request.workload.name)
        for point in points:
            case = case_at_point(declared, _without_foreign_params(point, entry))
            if _keeps_device_and_direction(declared, case):
                baselines.append(_Baseline(case, entry["known"]))
    return baselines


def _takes_parameter(entry: Entry, name: str | None) -> bool:
    """Return whether an entry's operator takes a parameter of this name."""
    return entry["takes"] is None or name in entry["takes"]


def _check_parameters_exist(point: Point, entries: list[Entry]) -> None:
    """Raise `UsageError` if the point sets a parameter that no operator takes."""
    for option, key in point:
        if option == "params" and not any(_takes_parameter(entry, key) for entry in entries):
            valid_names = [name for entry in entries for name in entry["takes"] if name not in _CASE_FIELDS]
            raise UsageError(f"No operator has a parameter {key}. {suggestion(str(key), valid_names)}")


def _without_foreign_params(point: Point, entry: Entry) -> Point:
    """Return the point without the parameters that an entry's operator does not take."""
    return {
        (option, key): value
        for (option, key), value in point.items()
        if option != "params" or _takes_parameter(entry, key)
    }


def _declared_case(entry: Entry, suite_prefix: str, workload: str) -> Case:
    """Return the case that an entry declares, before any of the user's options."""
    params = dict(entry["params"])
    fields: dict[str, Any] = {}
    for name in _CASE_FIELDS:
        if name in params:
            fields[name] = str(params.pop(name))
    return Case(suite_prefix + entry["name"], workload, params=params, **fields)


def _keeps_device_and_direction(declared: Case, case: Case) -> bool:
    """Return whether a case still has the direction and the kind of device that were declared for it.

    `--direction` and `--device` select among the declared cases, where other options replace what is declared.
    """
    if case.direction != declared.direction:
        return False
    return not declared.device or _device_kind(declared) == _device_kind(case)


def _device_kind(case: Case) -> str:
    """Return a case's device without its index, such as `cuda` for `cuda:1`."""
    return str(case.device or "cpu").partition(":")[0]


def _select_by_tag(entries: list[Entry], selection: Selection) -> list[Entry]:
    """Return the entries that have any of the wanted tags, or raise `UsageError` for a tag that none has."""
    wanted_tags = {tag for text in selection.tags for tag in split_commas(text)}
    declared_tags = {tag for entry in entries for tag in entry["known"]["tags"]}
    unknown_tags = wanted_tags - declared_tags - {"all"}
    if unknown_tags:
        tag = min(unknown_tags)
        raise UsageError(f"No operator has the tag {tag}. {suggestion(tag, [*declared_tags, 'all'])}")
    if "all" in wanted_tags:
        return entries
    if wanted_tags:
        return [entry for entry in entries if wanted_tags.intersection(entry["known"]["tags"])]
    if selection.suite or selection.live:
        return entries
    return _default_built_in_entries(entries, selection.pattern)


def _default_built_in_entries(entries: list[Entry], pattern: str | None) -> list[Entry]:
    """Return the built-in suite's `short` entries, or all its entries if the pattern matches no short one."""
    short_entries = [entry for entry in entries if "short" in entry["known"]["tags"]]
    if any(_matches(pattern, Case(entry["name"], params=entry["params"])) for entry in short_entries):
        return short_entries
    return entries


def _model_building_options() -> list[str]:
    """Return the names of the options that say how to build the model of `--from`, not how to time its operators."""
    names = ["params", "dtype"]
    for name, option in registry.options().items():
        if option.sources and SUITE_SOURCE not in option.sources:
            names.append(name)
    return names


def _model_case(model: str, request: Request) -> tuple[Case, Sequence[str]]:
    """Return the case that builds the model of `--from`, and notes on the options that it ignores."""
    building_options = _model_building_options()
    first_point, *other_points = request.points
    first_build = _restricted_to(first_point, building_options)
    if any(_restricted_to(point, building_options) != first_build for point in other_points):
        raise UsageError("--from ranks the operators of one model at one size. Give its options one value each.")
    if first_point.get(("direction", None), "forward") != "forward":
        raise UsageError("--from collects a forward pass. Leave --direction out.")
    options = _restricted_to(first_point, (*building_options, *_process_options(), "device"))
    groups, notes = assign_parts([[case_at_point(Case(model), options)]], (), ())
    return groups[0][0], notes


def _baselines_of_model(model: Case, request: Request, lister: Lister) -> list[_Baseline]:
    """Return a case for each distinct operator call that a model makes, at each point of the sweep."""
    entries = lister(model)
    if not entries:
        raise UsageError(f"{model.model} calls no operator of torch. Give --from a torch model.")
    building_options = _model_building_options()
    baselines = []
    for entry in entries:
        case = Case(entry["name"], request.workload.name, params=entry["params"], direction="forward")
        for point in request.points:
            timing_options = {axis: value for axis, value in point.items() if axis[0] not in building_options}
            baselines.append(_Baseline(case_at_point(case, timing_options), {**entry["known"], "from": model.model}))
    return baselines
