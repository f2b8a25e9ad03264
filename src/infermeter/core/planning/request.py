"""A command's options as the points of a sweep, and as what each candidate changes."""

from __future__ import annotations

import itertools
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from infermeter.core.planning.control import control_of
from infermeter.core.planning.values import parse_list, parse_one, parse_pairs, split_commas, split_words
from infermeter.core.spec import registry
from infermeter.core.spec.case import Case
from infermeter.core.spec.options import MAPPINGS, declared
from infermeter.core.spec.parts import Workload
from infermeter.core.spec.registry import flag
from infermeter.core.spec.settings import Rules, SamplingSettings, View
from infermeter.core.text.digits import setting
from infermeter.core.text.secrets import redact
from infermeter.errors import UsageError, suggestion

MOST_CASES = 100_000
# A field, with the key inside it where the field is a mapping.
_Axis = tuple[str, "str | None"]
Point = dict[_Axis, Any]


@dataclass(frozen=True)
class Request:
    """A command's options, before they are put to anything."""

    #: The command's usual one.
    workload: Workload
    #: The sweep, and what each candidate changes.
    points: list[Point]
    candidates: list[Point]
    swept: tuple[str, ...]
    effort: SamplingSettings
    rules: Rules
    view: View


def check_count(cases: int) -> None:
    if cases > MOST_CASES:
        raise UsageError(f"This sweep has over {MOST_CASES:,} cases. Shorten a list, or split the run.")


def parse_request(options: Mapping[str, Any], vs: Sequence[str | Mapping[str, Any]], command: str) -> Request:
    given = {name: value for name, value in options.items() if value is not None}
    workload = registry.workloads_of(command)[0]
    control = control_of(workload.name)
    taken = {option.name or name: name for name, option in registry.options_of(command).items()}
    known = [*taken, *declared(SamplingSettings), *declared(Rules), *control.view_options()]
    for name in given:
        if name not in known:
            raise UsageError(f"{command} has no option {name}. {suggestion(name, known)}")
    effort, rules = parse_settings(SamplingSettings, given), parse_settings(Rules, given)
    if rules.has_gate and not vs:
        gate = flag("fail_if_worse" if rules.fail_if_worse else "fail_if_slower")
        raise UsageError(f"{gate} has nothing to compare. Add --vs, or use infermeter compare.")
    effort = replace(effort, energy=effort.energy or bool(effort.watts) or rules.gates("energy"))
    if effort.energy and (refusal := control.why_no_energy()):
        raise UsageError(refusal)
    axes = _axes({taken[name]: given[name] for name in taken if name in given})
    changes = [_change_axes(change, taken, control.subjects()) for change in vs]
    baselines, *others = (math.prod(map(len, each.values())) for each in (axes, *changes))
    check_count(baselines * (1 + sum(others)))
    swept = tuple(key or name for (name, key), values in axes.items() if len(values) > 1)
    candidates = [point for each in changes for point in _points(each)]
    if rules.fail_if_undecided and not (rules.has_gate or candidates):
        raise UsageError("--fail-if-undecided needs a gate or a candidate to decide on. Add --vs, or leave it out.")
    return Request(workload, list(_points(axes)), candidates, swept, effort, rules, parse_settings(View, given))


def parse_settings(settings: Any, given: Mapping[str, Any]) -> Any:
    options = declared(settings).items()
    return settings(**{n: parse_one(flag(n), option, given[n]) for n, option in options if given.get(n) is not None})


def _axes(given: Mapping[str, Any]) -> dict[_Axis, list[Any]]:
    axes: dict[_Axis, list[Any]] = {}
    for name, value in given.items():
        option = registry.options()[name]
        if option.kind in MAPPINGS:
            axes.update({(name, key): values for key, values in parse_pairs(flag(name), option, value).items()})
        else:
            axes[name, None] = parse_list(flag(name), option, value)
    return axes


def _change_axes(
    change: str | Mapping[str, Any], taken: dict[str, str], subjects: tuple[str, ...]
) -> dict[_Axis, list[Any]]:
    items: list[tuple[str, Any]]
    if isinstance(change, str):
        try:
            words = [word.partition("=") for word in _words_of(change, taken)]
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
        if value is None and (name in subjects or registry.options()[taken[name]].kind != "flag"):
            raise UsageError(f"--vs {name} needs a value: --vs {name}=VALUE.")
        if name in subjects:
            axes[name, None] = _subjects(value)
        else:
            axes.update(_axes({taken[name]: True if value is None else value}))
    return axes


def _words_of(change: str, taken: dict[str, str]) -> list[str]:
    """The shell has taken the quotes from `--vs command='a b'`, so a command that comes first is all the rest."""
    name, _, rest = change.partition("=")
    option = registry.options().get(taken.get(name.lstrip("-"), ""))
    if option and option.kind == "line" and rest[:1] not in ("'", '"'):
        return [change]
    return split_words(change)


def _subjects(value: Any) -> list[str]:
    """A comma makes a list, unless it is a part of a path."""
    if isinstance(value, (list, tuple)):
        return [str(each) for each in value]
    text = str(value)
    return [text] if os.path.exists(text) or os.path.exists(text.rpartition(":")[0]) else split_commas(text)


def _points(axes: dict[_Axis, list[Any]]) -> Iterator[Point]:
    return (dict(zip(axes, values)) for values in itertools.product(*axes.values()))


def applied(case: Case, point: Point) -> Case:
    values: dict[str, Any] = {}
    for (name, key), value in point.items():
        values[name] = value if key is None else {**values.get(name, getattr(case, name)), key: value}
    return case.changed(values)


def spelt(point: Point) -> str:
    words = []
    for (name, key), value in point.items():
        (shown,) = redact({key or name: value}).values()
        words.append(f"{flag(name)[2:]}={'' if key is None else key + '='}{setting(shown)}")
    return " ".join(words)
