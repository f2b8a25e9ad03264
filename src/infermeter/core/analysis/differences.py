"""What else changed between two saved runs, and so might explain a difference."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from infermeter.core.spec.record import Finding, Record, Result, flat_case
from infermeter.core.text.digits import setting

_MOST_NAMED = 8


def differences(base: Record, new: Record, pair: tuple[Result, Result], loose: set[str]) -> Iterator[Finding]:
    """`pair` is a case that both have, and `loose` the case keys that matching passed over."""
    if pair[0].status == pair[1].status:  # a case that failed early never learnt its defaults
        ours, theirs = ({key: value for key, value in flat_case(each.case).items() if key in loose} for each in pair)
        if changed := _changed(ours, theirs, {**ours, **theirs}):
            yield Finding("options_differ", f"Options changed: {'; '.join(changed)}.")
    ours, theirs = _environment(base, pair[0]), _environment(new, pair[1])
    if (pair[0].source or {}).get("format") != (pair[1].source or {}).get("format"):  # each tool records its own
        ours, theirs = ({key: each[key] for key in each if key in ours and key in theirs} for each in (ours, theirs))
    one_sided = {key for key in ours.keys() ^ theirs.keys() if key.startswith("packages.")}
    changed = _changed(ours, theirs, {key: None for key in {**ours, **theirs} if key not in one_sided})
    for side, environment in (("base", ours), ("new", theirs)):
        if names := [key.removeprefix("packages.") for key in environment if key in one_sided]:
            more = f" and {len(names) - _MOST_NAMED} more" if names[_MOST_NAMED:] else ""
            changed.append(f"only {side} has {', '.join(names[:_MOST_NAMED])}{more}")
    if changed:
        yield Finding("environment_differ", f"Environment changed: {'; '.join(changed)}.")


def _environment(record: Record, result: Result) -> dict[str, Any]:
    own = next((run.environment for run in record.runs if run.id == result.run), record.environment)
    return flat_case({**own, **(result.environment or {})})


def _changed(ours: dict[str, Any], theirs: dict[str, Any], keys: dict[str, Any]) -> list[str]:
    return [
        f"{key} {setting(ours.get(key))} -> {setting(theirs.get(key))}"
        for key in keys
        if ours.get(key) != theirs.get(key)
    ]
