"""Options become groups: a baseline case and its candidates, for each point of the sweep."""

from __future__ import annotations

import hashlib
import itertools
import json
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from infermeter.engine.planning.values import parse_list, parse_one, parse_pairs, split_commas, split_words
from infermeter.errors import UsageError, suggestion
from infermeter.models import source_name
from infermeter.runtimes.registry import IN_PLACE
from infermeter.spec.case import ANY_SERVED, COMMANDS, MAPPINGS, MAX_BATCH, OPTIONS, Case, flag, options_of
from infermeter.spec.effort import Effort, Rules, View, declared
from infermeter.text.digits import setting
from infermeter.text.secrets import redact

MOST_CASES = 100_000
_NEEDS = {"peft_option": "peft", "parallel": "ranks", "deepspeed_option": "parallel"}
_FIELDS = {option.name or name: name for name, option in OPTIONS.items()}

# A field, with the key inside it where the field is a mapping.
_Axis = tuple[str, "str | None"]
Point = dict[_Axis, Any]


@dataclass(frozen=True)
class Group:
    """Sides that are measured together. The first is the baseline."""

    cases: tuple[Case, ...]
    #: What each side changes, in the words of `--vs`. The baseline's is empty.
    changes: tuple[str, ...]
    #: The options that tell this group from the others.
    swept: tuple[str, ...] = ()
    #: What else is known of the baseline, such as an operator's tags. It is no part of the question.
    known: dict[str, Any] = field(default_factory=dict)
    #: Where a config gives it others than the plan's.
    effort: Effort | None = None
    rules: Rules | None = None

    def key(self, *settings: object) -> str:
        text = json.dumps([[case.given() for case in self.cases], settings], sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Plan:
    groups: list[Group]
    effort: Effort
    rules: Rules
    view: View

    @cached_property
    def _comparisons(self) -> int:
        return sum(len(group.cases) - 1 for group in self.groups)

    def share(self, rules: Rules) -> float:
        """The error that one comparison may have, so that all of them together keep the confidence."""
        return (1 - rules.confidence) / max(1, self._comparisons)

    def settings(self, group: Group) -> tuple[Effort, Rules]:
        return group.effort or self.effort, group.rules or self.rules

    def key(self, group: Group) -> str:
        """What `--resume` knows a group by: the question, but not the time spent on it."""
        effort, rules = self.settings(group)
        judged = (vars(rules), effort.tolerance, effort.allow_different_outputs) if group.cases[1:] else ()
        return group.key(effort.energy, effort.watts, *judged)


@dataclass(frozen=True)
class Request:
    """A command's options, before they are put to anything."""

    #: The sweep, and what each candidate changes.
    points: list[Point]
    candidates: list[Point]
    swept: tuple[str, ...]
    effort: Effort
    rules: Rules
    view: View

    def plan(self, sides: list[list[Case]], known: Sequence[dict[str, Any]] = ()) -> Plan:
        """Of each baseline, followed by its candidates."""
        _check_count(len(sides) * len(sides[0]))
        _refuse_unused([case for cases in sides for case in cases], sides[0][1:], self.candidates)
        changes = ("", *map(_spell, self.candidates))
        groups: dict[str, Group] = {}
        for cases, told in itertools.zip_longest(sides, known):
            group = Group(tuple(map(_for_its_runtime, _all_from_git(cases))), changes, self.swept, told or {})
            groups.setdefault(group.key(), group)
        return Plan(list(groups.values()), self.effort, self.rules, self.view)


def _check_count(cases: int) -> None:
    if cases > MOST_CASES:
        raise UsageError(f"This sweep has over {MOST_CASES:,} cases. Shorten a list, or split the run.")


def parse_request(options: Mapping[str, Any], vs: Sequence[str | Mapping[str, Any]], command: str) -> Request:
    given = {name: value for name, value in options.items() if value is not None}
    taken = [option.name or name for name, option in options_of(command).items()]
    known = [*taken, *declared(Effort), *declared(Rules), *(declared(View) if command == "layers" else ())]
    for name in given:
        if name not in known:
            raise UsageError(f"{command} has no option {name}. {suggestion(name, known)}")
    effort, rules = parse_settings(Effort, given), parse_settings(Rules, given)
    if rules.fail_if_slower is not None and not vs:
        raise UsageError("--fail-if-slower has nothing to compare. Add --vs, or use infermeter compare.")
    effort = replace(effort, energy=effort.energy or bool(effort.watts))
    if effort.energy and command == "layers":
        raise UsageError("Energy counters are too slow to tell layers apart. Use infermeter run --energy.")
    axes = _axes({name: given[name] for name in _FIELDS if name in given})
    subjects = ("model", "op", "suite") if command == "ops" else ("model",)
    changes = [_change_axes(change, taken, subjects) for change in vs]
    baselines, *others = (math.prod(map(len, each.values())) for each in (axes, *changes))
    _check_count(baselines * (1 + sum(others)))
    swept = tuple(key or name for (name, key), values in axes.items() if len(values) > 1)
    candidates = [point for each in changes for point in _points(each)]
    return Request(list(_points(axes)), candidates, swept, effort, rules, parse_settings(View, given))


def make_plan(
    model: str, options: Mapping[str, Any], vs: Sequence[str | Mapping[str, Any]], command: str = "run"
) -> Plan:
    request = parse_request(options, vs, command)
    baselines = (applied(Case(model, COMMANDS[command][0]), point) for point in request.points)
    changes = [{}, *request.candidates]
    return request.plan([[_for_its_model(applied(base, change)) for change in changes] for base in baselines])


def for_format(plan: Plan, format: str) -> Plan:
    """DeepPool's times are forward plus backward, so its formats turn that on where it can run."""

    def both(case: Case) -> Case:
        return replace(case, backward=True) if case.workload == "layers" and case.runtime in (None, "torch") else case

    if not format.startswith("deeppool"):
        return plan
    return replace(plan, groups=[replace(group, cases=tuple(map(both, group.cases))) for group in plan.groups])


def parse_settings(settings: Any, given: Mapping[str, Any]) -> Any:
    options = declared(settings).items()
    return settings(**{n: parse_one(flag(n), option, given[n]) for n, option in options if given.get(n) is not None})


def _axes(given: Mapping[str, Any]) -> dict[_Axis, list[Any]]:
    axes: dict[_Axis, list[Any]] = {}
    for spelt, value in given.items():
        name = _FIELDS[spelt]
        option = OPTIONS[name]
        if option.kind in MAPPINGS:
            axes.update({(name, key): values for key, values in parse_pairs(flag(name), option, value).items()})
        else:
            axes[name, None] = parse_list(flag(name), option, value)
    return axes


def _change_axes(
    change: str | Mapping[str, Any], taken: list[str], subjects: tuple[str, ...]
) -> dict[_Axis, list[Any]]:
    items: list[tuple[str, Any]]
    if isinstance(change, str):
        try:
            words = [word.partition("=") for word in split_words(change)]
        except ValueError as error:
            raise UsageError(f"--vs {change!r} cannot be split into words: {error}. Check its quotes.") from None
        items = [(name.lstrip("-").replace("-", "_"), value if equals else None) for name, equals, value in words]
    else:
        items = list(change.items())
    if not items:
        raise UsageError("--vs is empty. Give it a change, such as --vs dtype=bfloat16.")
    axes: dict[_Axis, list[Any]] = {}
    for name, value in items:
        if name not in (*subjects, *taken):
            known = [each.replace("_", "-") for each in (*subjects, *taken)]
            raise UsageError(f"--vs cannot change {name}. {suggestion(name, known)}")
        if value is None and (name in subjects or OPTIONS[_FIELDS[name]].kind != "flag"):
            raise UsageError(f"--vs {name} needs a value: --vs {name}=VALUE.")
        if name in subjects:
            axes[name, None] = _subjects(value)
        else:
            axes.update(_axes({name: True if value is None else value}))
    return axes


def _subjects(value: Any) -> list[str]:
    """A comma makes a list, unless it is a part of a path."""
    if isinstance(value, (list, tuple)):
        return [str(each) for each in value]
    text = str(value)
    return [text] if os.path.exists(text) or os.path.exists(text.rpartition(":")[0]) else split_commas(text)


def _points(axes: dict[_Axis, list[Any]]) -> Iterator[Point]:
    return (dict(zip(axes, values)) for values in itertools.product(*axes.values()))


def applied(case: Case, point: Point) -> Case:
    for (name, key), value in point.items():
        changed: Any = value if key is None else {**getattr(case, name), key: value}
        case = replace(case, **{name: changed})
    return case


def _for_its_model(case: Case) -> Case:
    """With the workload and the runtime that a server or a model's file calls for."""
    source = source_name(case.model)
    _check_together(case)
    if case.train:
        case = replace(case, workload="train")
    if case.workload == "generate" and (case.url or source == "gguf"):
        return replace(case, workload="serve")
    if case.workload == "generate" and case.model == ANY_SERVED:
        raise UsageError("There is nothing to measure. Give a MODEL, or --url.")
    if source in ("gguf", "genai_folder") and case.workload != "generate":
        raise UsageError(f"{case.model} can only generate text. Use infermeter generate.")
    if source not in ("onnx_file", "genai_folder"):
        return case
    if case.workload == "generate" and case.runtime not in (None, "onnxruntime"):
        raise UsageError(f"Only onnxruntime can generate with {case.model}. Leave --runtime out.")
    if case.runtime in IN_PLACE:
        raise UsageError(f"The {case.runtime} runtime cannot run an .onnx file. Use onnxruntime or openvino.")
    return replace(case, runtime=case.runtime or "onnxruntime")


def _check_together(case: Case) -> None:
    for name, needs in _NEEDS.items():
        if getattr(case, name) and not getattr(case, needs):
            raise UsageError(f"{flag(name)} does nothing without {flag(needs)}. Add that, or leave it out.")
    on_ort = case.runtime == "onnxruntime" or source_name(case.model) in ("onnx_file", "genai_folder")
    clashes = {
        "--train runs on torch or torch-compile": case.train and (on_ort or case.runtime not in (None, *IN_PLACE)),
        "--train cannot train quantised weights, so it needs --peft": case.train
        and not case.peft
        and (case.quantize not in (None, "none") or case.quantization_config),
        "--train takes data-parallel ranks only": case.train and case.parallel not in (None, "data"),
        "--device-map places the model itself, so it takes no --device": case.device_map and case.device,
        f"--quantize {case.quantize} is for torch": on_ort and str(case.quantize).startswith("weight"),
        "--quantization-config needs a checkpoint, and not --random-weights": case.quantization_config
        and case.random_weights,
        "--batch max is searched on one process, so it takes no --ranks": case.ranks and case.batch == MAX_BATCH,
    }
    for told in (told for told, clash in clashes.items() if clash and not case.url):
        raise UsageError(f"{told}. Change one of them.")


def _all_from_git(cases: list[Case]) -> list[Case]:
    """Beside a revision, the working tree must be imported in just the same way."""
    return [replace(case, git=case.git or ".") for case in cases] if any(case.git for case in cases) else cases


def _spell(point: Point) -> str:
    words = []
    for (name, key), value in point.items():
        (shown,) = redact({key or name: value}).values()
        words.append(f"{flag(name)[2:]}={'' if key is None else key + '='}{setting(shown)}")
    return " ".join(words)


def _foreign(case: Case) -> list[str]:
    """The case's options that belong to another runtime or workload."""
    runtime = None if case.workload == "serve" else case.runtime or "torch"
    given = [(name, OPTIONS[name]) for name in case.given() if name in OPTIONS]
    return [
        name
        for name, option in given
        if (option.runtimes and runtime not in option.runtimes)
        or (option.workloads and case.workload not in option.workloads)
        or (name == "quantize" and case.quantize == "static-int8" and runtime != "onnxruntime")
    ]


def _for_its_runtime(case: Case) -> Case:
    blank = Case(case.model)
    return replace(case, **{name: getattr(blank, name) for name in _foreign(case)})


def _refuse_unused(cases: list[Case], candidates: list[Case], changes: list[Point]) -> None:
    """A runtime's option may pass other sides by, but it must reach the side that names it, or some side."""
    used = {name for case in cases for name in case.given().keys() - _foreign(case)}
    unused = [name for case in cases for name in _foreign(case) if name not in used]
    unused += [name for case, change in zip(candidates, changes) for name, _ in change if name in _foreign(case)]
    if not unused:
        return
    spelt, option = flag(unused[0]), OPTIONS[unused[0]]
    if unused[0] == "optimizer":
        raise UsageError("--optimizer does nothing without --train. Add that, or leave it out.")
    if any(case.train for case in cases) and option.workloads and "train" not in option.workloads:
        raise UsageError(f"{spelt} does not go with --train. Leave one of them out.")
    if option.runtimes:
        owners = ["onnxruntime"] if any(case.quantize == "static-int8" for case in cases) else option.runtimes
        runtime = owners[0]
        raise UsageError(
            f"{spelt} is an option of {' or '.join(owners)}. Add --runtime {runtime}, or runtime={runtime} to the --vs."
        )
    if "serve" in option.workloads:
        raise UsageError(f"{spelt} is for a server. Add --url, or give a .gguf file.")
    remedy = "Use --concurrency." if unused[0] == "batch" else "Leave it out."
    raise UsageError(f"{spelt} cannot reach a server. {remedy}")
