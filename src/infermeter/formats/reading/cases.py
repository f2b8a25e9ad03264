"""Telling a foreign file's cases apart by the fields for which we have no case option.

Such a field enters a case only where it varies, so that a file's hundred defaults do not bury the two that matter.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from infermeter.core.spec.case import SIZES
from infermeter.core.spec.record import Result, Run
from infermeter.core.text.secrets import redact

# These say which repetition a result is, and not of what.
_OF_A_REPETITION = re.compile(r"(?i)(?:.*[ _.])?(?:date|time|timestamp|run|trial|repeat|repetition|index)|id|unnamed.*")
_REMARK = re.compile(r"(?i)note|comment|remark|description|status")
_SWEPT = {*SIZES, "new_tokens", "context_depth", "concurrency", "rate", "params"}


@dataclass(frozen=True)
class Fields:
    """What a file says of a result, beside its figures and its case."""

    #: How it was run. One that varies within a sweep is in the case of each of its results.
    settings: Mapping[str, Any] = field(default_factory=dict)
    #: Names, and what may follow from other fields. One is used only for results that nothing else tells apart.
    labels: Mapping[str, Any] = field(default_factory=dict)


def is_no_setting(name: str) -> bool:
    """Whether a field is a person's remark, or says which repetition a result is."""
    return bool(_REMARK.search(name) or _OF_A_REPETITION.fullmatch(name))


def with_unknown(unknown: Mapping[str, Any], fields: Fields = Fields()) -> Fields:
    """Add fields that the tool does not write itself, such as a column of the user's. A number may be a figure."""
    settings, labels = dict(fields.settings), dict(fields.labels)
    for name, value in unknown.items():
        if not _OF_A_REPETITION.fullmatch(name):
            (settings if isinstance(value, str) and not _REMARK.search(name) else labels)[name] = value
    return Fields(settings, labels)


def _grouped(results: Iterable[Result], key: Callable[[Result], Hashable]) -> list[list[Result]]:
    groups: dict[Hashable, list[Result]] = {}
    for result in results:
        groups.setdefault(key(result), []).append(result)
    return list(groups.values())


def _format(result: Result) -> Any:
    return (result.source or {}).get("format")


def _subject(result: Result) -> Hashable:
    """What a sweep holds fixed. A field that only follows from it, as a tokenizer does from the model, is no news."""
    return _format(result), repr([pair for pair in result.case.items() if pair[0] not in _SWEPT])


def _stated(value: Any) -> Any:
    """One release of a tool leaves out what another writes as off or empty."""
    return None if value is False or value in ("", [], {}) else value


def _varying(groups: Iterable[list[Result]], values: Callable[[Result], Mapping[str, Any]]) -> list[str]:
    """The keys that vary within any one of the groups."""
    keys: dict[str, None] = {}
    for first, *others in (map(values, group) for group in groups):
        for own in (each for each in others if each != first):
            keys.update((key, None) for key in {**first, **own} if _stated(first.get(key)) != _stated(own.get(key)))
    return list(keys)


def _add_params(results: Iterable[Result], keys: list[str], values: Callable[[Result], Mapping[str, Any]]) -> None:
    for result in results if keys else ():
        own = values(result)
        result.case["params"] = {
            **result.case["params"],
            **redact({key: own[key] for key in keys if own.get(key) not in (None, "")}),
        }


class Cases:
    """The cases of imported results, which its methods add to.

    What differs between a `before` and an `after` is what is being compared, so those parts are looked at apart.
    """

    def __init__(self, results: Iterable[Result], runs: Iterable[Run], fields: Mapping[str, Fields]) -> None:
        self._results = [result for result in results if result.id in fields]
        self._runs, self._fields = {run.id: run for run in runs}, fields

    def _part(self, result: Result) -> str | None:
        return self._runs[result.run or ""].label

    def add_settings(self) -> None:
        def settings(result: Result) -> Mapping[str, Any]:
            return self._fields[result.id].settings

        for group in _grouped(self._results, _subject):
            _add_params(group, _varying(_grouped(group, self._part), settings), settings)

    def add_environments(self) -> None:
        """As options that `compare` lets differ between its two sides."""
        described = {name: _described(run.environment) for name, run in self._runs.items()}
        for group in _grouped(self._results, _format):
            runs = {(result.run or "", str(result.case.get("model"))) for result in group}
            stated = {(model, self._runs[run].label, *pair) for run, model in runs for pair in described[run].items()}
            keys = {key for (_, _, key), count in Counter(each[:3] for each in stated).items() if count > 1}
            for result in group if keys else ():
                own = {key: value for key, value in described[result.run or ""].items() if key in keys}
                # A history follows one case through the revisions of its runtime.
                named = {"machine": own.pop("machine", None), "git": own.pop(result.case.get("runtime", ""), None)}
                result.case.update({key: value for key, value in {**named, "env": own}.items() if value})

    def add_labels(self) -> None:
        def labels(result: Result) -> Mapping[str, Any]:
            return self._fields[result.id].labels

        def alike(results: Iterable[Result]) -> list[list[Result]]:
            groups = _grouped(results, lambda result: (_format(result), self._part(result), repr(result.case)))
            return [group for group in groups if group[1:]]

        for key in _varying(groups := alike(self._results), labels):
            if any(len({repr(_stated(labels(each).get(key))) for each in group}) > 1 for group in groups):
                # Also in the other part, whose cases must still match these.
                cases = {repr(group[0].case) for group in groups}
                _add_params([each for each in self._results if repr(each.case) in cases], [key], labels)
                groups = alike(each for group in groups for each in group)


def _described(environment: Mapping[str, Any]) -> dict[str, str]:
    """The machine and each package's version, as far as the file names them."""
    cpu, gpus, packages = (environment.get(key) for key in ("cpu", "gpus", "packages"))
    cards = Counter(str(gpu.get("name")) for gpu in gpus if isinstance(gpu, dict)) if isinstance(gpus, list) else {}
    names = [f"{count} x {name}" if count > 1 else name for name, count in cards.items()]
    host = cpu.get("name") if isinstance(cpu, dict) else None
    machine = ", ".join(map(str, filter(None, [host, *names])))
    found = {**(packages if isinstance(packages, dict) else {}), "machine": machine}
    return {key: str(value) for key, value in found.items() if value}
