"""Parses a command's options into the points of a sweep, and into what each candidate changes."""

from __future__ import annotations

import itertools
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from infermeter.core.planning.control import Control, control_of
from infermeter.core.planning.pairs import parse_pairs
from infermeter.core.planning.values import parse_list, parse_one, split_commas, split_words
from infermeter.core.spec import registry
from infermeter.core.spec.case import Case
from infermeter.core.spec.options import MAPPINGS, declared
from infermeter.core.spec.parts import Workload
from infermeter.core.spec.registry import flag
from infermeter.core.spec.settings import Rules, SamplingSettings, View
from infermeter.core.text.digits import option_value_text
from infermeter.core.text.secrets import redact
from infermeter.errors import UsageError, suggestion

MAX_CASES = 100_000
#: What a sweep can vary: a field of `Case`, with the key inside it where the field is a mapping.
_Axis = tuple[str, "str | None"]
#: The values that each axis takes.
_Axes = dict[_Axis, list[Any]]
#: One value for each axis: a point of a sweep, or what a candidate changes.
Point = dict[_Axis, Any]


@dataclass(frozen=True)
class Request:
    """A command's parsed options, before they are applied to a model."""

    #: The command's default workload.
    workload: Workload
    #: The points of the sweep. Each becomes a baseline.
    points: list[Point]
    #: What each candidate changes.
    candidates: list[Point]
    #: The names of the options that take several values.
    swept: tuple[str, ...]
    sampling_settings: SamplingSettings
    rules: Rules
    view: View


def check_case_count(cases: int) -> None:
    """Raise `UsageError` if a sweep has too many cases."""
    if cases > MAX_CASES:
        raise UsageError(f"This sweep has over {MAX_CASES:,} cases. Shorten a list, or split the run.")


def parse_request(options: Mapping[str, Any], vs: Sequence[str | Mapping[str, Any]], command: str) -> Request:
    """Parse and validate a command's options and `--vs` changes. An option whose value is None counts as absent."""
    options = {name: value for name, value in options.items() if value is not None}
    workload = registry.workloads_of(command)[0]
    control = control_of(workload.name)
    # Maps the name that a user writes to the field of `Case`, as in `set` to `params`.
    field_names = {option.name or name: name for name, option in registry.options_of(command).items()}
    settings = [*declared(SamplingSettings), *declared(Rules), *control.view_options()]
    valid_names = [*field_names, *(name for name in settings if name not in control.unsupported_settings())]
    for name in options:
        if name not in valid_names:
            raise UsageError(f"{command} has no option {name}. {suggestion(name, valid_names)}")
    is_comparison = bool(vs) or control.has_own_candidates()
    sampling, rules = _parse_sampling_and_rules(options, control, is_comparison)

    sweep = _parse_axes({field: options[name] for name, field in field_names.items() if name in options})
    changes = [_parse_change(change, field_names, control.subjects()) for change in vs]
    # The cases are counted before they are listed, as there may be too many to hold.
    check_case_count(_count_points(sweep) * (1 + sum(map(_count_points, changes))))
    candidates = [point for axes in changes for point in _points(axes)]
    if rules.fail_if_undecided and not (rules.has_gate or is_comparison):
        raise UsageError("--fail-if-undecided needs a gate or a candidate to decide on. Add --vs, or leave it out.")
    return Request(
        workload=workload,
        points=list(_points(sweep)),
        candidates=candidates,
        swept=tuple(key or name for (name, key), values in sweep.items() if len(values) > 1),
        sampling_settings=sampling,
        rules=rules,
        view=parse_settings(View, options),
    )


def _parse_sampling_and_rules(
    options: Mapping[str, Any], control: Control, is_comparison: bool
) -> tuple[SamplingSettings, Rules]:
    """Return the sampling settings and the rules among the options. `--watts` or a gate on energy implies `--energy`.

    Raise `UsageError` for a gate without a comparison, or for energy that the workload cannot measure.
    """
    sampling = parse_settings(SamplingSettings, options)
    rules = parse_settings(Rules, options)
    if rules.has_gate and not is_comparison:
        gate = flag("fail_if_worse" if rules.fail_if_worse else "fail_if_slower")
        raise UsageError(f"{gate} has nothing to compare. Add --vs, or use infermeter compare.")
    if sampling.watts or rules.gates("energy"):
        sampling = replace(sampling, energy=True)
    if sampling.energy:
        refusal = control.why_no_energy()
        if refusal:
            raise UsageError(refusal)
    return sampling, rules


def parse_settings(settings_class: Any, options: Mapping[str, Any]) -> Any:
    """Return an instance of a settings class, such as `Rules`, parsed from those options that it declares."""
    values = {}
    for name, option in declared(settings_class).items():
        if options.get(name) is not None:
            values[name] = parse_one(flag(name), option, options[name])
    return settings_class(**values)


def _parse_axes(options: Mapping[str, Any]) -> _Axes:
    """Parse case options into the values to sweep. Each key of a NAME=VALUE option is an axis of its own."""
    axes: _Axes = {}
    for name, value in options.items():
        option = registry.options()[name]
        if option.kind in MAPPINGS:
            for key, values in parse_pairs(flag(name), option, value).items():
                axes[name, key] = values
        else:
            axes[name, None] = parse_list(flag(name), option, value)
    return axes


def _parse_change(change: str | Mapping[str, Any], field_names: dict[str, str], subjects: tuple[str, ...]) -> _Axes:
    """Parse one `--vs` change, given as text or as a mapping, into the values that it gives each option.

    `field_names` maps the names of the command's options to fields of `Case`. `subjects` are names such as `model`.
    """
    assignments = _split_assignments(change, field_names) if isinstance(change, str) else list(change.items())
    if not assignments:
        raise UsageError("--vs is empty. Give it a change, such as --vs dtype=bfloat16.")
    valid_names = (*subjects, *field_names)
    axes: _Axes = {}
    for name, value in assignments:
        if name not in valid_names:
            spellings = [valid_name.replace("_", "-") for valid_name in valid_names]
            raise UsageError(f"--vs cannot change {name}. {suggestion(name, spellings)}")
        if value is None:
            if name in subjects or registry.options()[field_names[name]].kind != "flag":
                raise UsageError(f"--vs {name} needs a value: --vs {name}=VALUE.")
            value = True
        if name in subjects:
            axes[name, None] = _split_subjects(value)
        else:
            axes.update(_parse_axes({field_names[name]: value}))
    return axes


def _split_assignments(change: str, field_names: dict[str, str]) -> list[tuple[str, Any]]:
    """Split the text of a `--vs` into pairs of an option's name and its value, which is None for a bare flag."""
    try:
        words = [change] if _is_unquoted_command(change, field_names) else split_words(change)
    except ValueError as error:
        raise UsageError(f"--vs {change!r} cannot be split into words: {error}. Check its quotes.") from None
    assignments = []
    for word in words:
        name, equals, value = word.partition("=")
        assignments.append((name.lstrip("-").replace("-", "_"), value if equals else None))
    return assignments


def _is_unquoted_command(change: str, field_names: dict[str, str]) -> bool:
    """Return whether the text of a `--vs` begins with an option whose value is an unquoted command line.

    The shell has taken the quotes from `--vs command='a b'`, so such a command is all the rest of the text.
    """
    name, _, value = change.partition("=")
    option = registry.options().get(field_names.get(name.lstrip("-"), ""))
    return option is not None and option.kind == "line" and not value.startswith(("'", '"'))


def _split_subjects(value: Any) -> list[str]:
    """Return the names in a value such as that of `--vs model=a,b`. A comma in an existing path does not split."""
    if isinstance(value, (list, tuple)):
        return [str(name) for name in value]
    text = str(value)
    if os.path.exists(text) or os.path.exists(text.rpartition(":")[0]):
        return [text]
    return split_commas(text)


def _count_points(axes: _Axes) -> int:
    """Return the number of combinations of the axes' values."""
    return math.prod(len(values) for values in axes.values())


def _points(axes: _Axes) -> Iterator[Point]:
    """Yield every combination of the axes' values."""
    for values in itertools.product(*axes.values()):
        yield dict(zip(axes, values))


def case_at_point(case: Case, point: Point) -> Case:
    """Return a copy of the case with a point's values. A key of a mapping option joins the keys that it has."""
    values: dict[str, Any] = {}
    for (name, key), value in point.items():
        if key is None:
            values[name] = value
        else:
            entries = values.get(name, getattr(case, name))
            values[name] = {**entries, key: value}
    return case.changed(values)


def point_text(point: Point) -> str:
    """Return a point as the text of a `--vs`, such as `dtype=float16 set=width=3`, with any secrets redacted."""
    words = []
    for (name, key), value in point.items():
        (redacted,) = redact({key or name: value}).values()
        prefix = flag(name).removeprefix("--")
        if key is not None:
            prefix += f"={key}"
        words.append(f"{prefix}={option_value_text(redacted)}")
    return " ".join(words)
