"""Distinguishing the cases in another tool's file by the fields for which we have no option.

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
from infermeter.formats.reading.values import as_list, as_object

#: These fields say which repetition a result is, and not what was measured.
_REPETITION_FIELD = re.compile(
    r"(?i)(?:.*[ _.])?(?:date|time|timestamp|run|trial|repeat|repetition|index)|id|unnamed.*"
)
_REMARK_FIELD = re.compile(r"(?i)note|comment|remark|description|status")
_SWEPT_OPTIONS = {*SIZES, "new_tokens", "context_depth", "concurrency", "rate", "params"}

_FieldGetter = Callable[[Result], Mapping[str, Any]]


@dataclass(frozen=True)
class ExtraFields:
    """What a file says of a result, besides its figures and its case."""

    #: These say how it was run. A setting that varies within a sweep enters the case of each result of that sweep.
    settings: Mapping[str, Any] = field(default_factory=dict)
    #: These are names, or may follow from other fields. A label is used only where nothing else distinguishes results.
    labels: Mapping[str, Any] = field(default_factory=dict)


def is_remark_or_repetition(name: str) -> bool:
    """Return whether a field's name suggests a person's remark, or a date or number of a repetition."""
    return bool(_REMARK_FIELD.search(name) or _REPETITION_FIELD.fullmatch(name))


def with_custom_fields(custom: Mapping[str, Any], fields: ExtraFields = ExtraFields()) -> ExtraFields:
    """Return `fields` with those added that the tool does not write itself, such as a user's own columns.

    Text counts as a setting. A remark is only a label, and so is a number, as it may be a measurement.
    """
    settings = dict(fields.settings)
    labels = dict(fields.labels)
    for name, value in custom.items():
        if _REPETITION_FIELD.fullmatch(name):
            continue
        if isinstance(value, str) and not _REMARK_FIELD.search(name):
            settings[name] = value
        else:
            labels[name] = value
    return ExtraFields(settings, labels)


def _group_by(results: Iterable[Result], key: Callable[[Result], Hashable]) -> list[list[Result]]:
    """Group the results by a key, keeping their order."""
    groups: dict[Hashable, list[Result]] = {}
    for result in results:
        groups.setdefault(key(result), []).append(result)
    return list(groups.values())


def _source_format(result: Result) -> Any:
    """Return the name of the format that a result was read from."""
    return (result.source or {}).get("format")


def _sweep_key(result: Result) -> Hashable:
    """Return a key that all results of one sweep share: the format, and the options that a sweep holds fixed.

    A field that only follows from those, as a tokenizer does from the model, then does not count as varying.
    """
    fixed_options = [(option, value) for option, value in result.case.items() if option not in _SWEPT_OPTIONS]
    return _source_format(result), repr(fixed_options)


def _none_if_unset(value: Any) -> Any:
    """Return None for False or an empty value, because one release of a tool omits what another writes that way."""
    return None if value is False or value in ("", [], {}) else value


def _varying_keys(groups: Iterable[list[Result]], fields_of: _FieldGetter) -> list[str]:
    """Return the names of the fields whose values vary within any one of the groups."""
    keys: dict[str, None] = {}  # an ordered set
    for group in groups:
        first, *others = map(fields_of, group)
        for other in others:
            if other == first:
                continue
            for key in {**first, **other}:
                if _none_if_unset(first.get(key)) != _none_if_unset(other.get(key)):
                    keys[key] = None
    return list(keys)


def _add_params(results: Iterable[Result], keys: list[str], fields_of: _FieldGetter) -> None:
    """Copy the named fields of each result into its case's `params`, where they have a value."""
    if not keys:
        return
    for result in results:
        fields = fields_of(result)
        params = {key: fields[key] for key in keys if fields.get(key) not in (None, "")}
        result.case["params"] = {**result.case["params"], **redact(params)}


class CaseSeparator:
    """Adds to the cases of imported results, in place, whatever distinguishes them.

    What differs between a file's `before` and `after` parts is what is being compared, so each is examined alone.
    """

    def __init__(self, results: Iterable[Result], runs: Iterable[Run], extra_fields: Mapping[str, ExtraFields]) -> None:
        self._results = [result for result in results if result.id in extra_fields]
        self._runs = {run.id: run for run in runs}
        self._extra_fields = extra_fields

    def _part_of(self, result: Result) -> str | None:
        """Return the label of the part of the file that holds a result: `before`, `after` or None."""
        return self._runs[result.run or ""].label

    def _settings_of(self, result: Result) -> Mapping[str, Any]:
        """Return the settings that the file gives for a result."""
        return self._extra_fields[result.id].settings

    def _labels_of(self, result: Result) -> Mapping[str, Any]:
        """Return the names and remarks that the file gives for a result."""
        return self._extra_fields[result.id].labels

    def add_settings(self) -> None:
        """Add each setting that varies within a sweep to the `params` of that sweep's cases."""
        for sweep in _group_by(self._results, _sweep_key):
            keys = _varying_keys(_group_by(sweep, self._part_of), self._settings_of)
            _add_params(sweep, keys, self._settings_of)

    def add_environments(self) -> None:
        """Add the machine and the package versions to the cases, where they vary between the runs of one model.

        They become `machine`, `git` and `env`, which `compare` lets differ between its two sides.
        """
        facts_by_run = {run_id: _environment_facts(run.environment) for run_id, run in self._runs.items()}
        for group in _group_by(self._results, _source_format):
            varying = self._varying_facts(group, facts_by_run)
            if not varying:
                continue
            for result in group:
                facts = {key: value for key, value in facts_by_run[result.run or ""].items() if key in varying}
                if machine := facts.pop("machine", None):
                    result.case["machine"] = machine
                # A history follows one case through the revisions of its runtime.
                if runtime_version := facts.pop(result.case.get("runtime", ""), None):
                    result.case["git"] = runtime_version
                if facts:
                    result.case["env"] = facts

    def _varying_facts(self, results: list[Result], facts_by_run: Mapping[str, dict[str, str]]) -> set[str]:
        """Return the environment's facts that have several values for one model within one part of the file."""
        values: dict[tuple[str, str | None, str], set[str]] = {}
        for run_id, model in {(result.run or "", str(result.case.get("model"))) for result in results}:
            for key, value in facts_by_run[run_id].items():
                values.setdefault((model, self._runs[run_id].label, key), set()).add(value)
        return {key for (_, _, key), distinct in values.items() if len(distinct) > 1}

    def add_labels(self) -> None:
        """Add labels to `params`, one at a time, for as long as they distinguish results whose cases are equal."""
        groups = self._groups_with_equal_cases(self._results)
        for key in _varying_keys(groups, self._labels_of):
            if not any(self._label_varies(group, key) for group in groups):
                continue
            # The other part of the file gets the label too, because its cases must still match these.
            cases = {repr(group[0].case) for group in groups}
            _add_params([result for result in self._results if repr(result.case) in cases], [key], self._labels_of)
            groups = self._groups_with_equal_cases(result for group in groups for result in group)

    def _label_varies(self, results: list[Result], key: str) -> bool:
        """Return whether the results differ in the named label."""
        return len({repr(_none_if_unset(self._labels_of(result).get(key))) for result in results}) > 1

    def _groups_with_equal_cases(self, results: Iterable[Result]) -> list[list[Result]]:
        """Return each group of two or more results that share a format, a part of the file and a case."""
        groups = _group_by(results, lambda result: (_source_format(result), self._part_of(result), repr(result.case)))
        return [group for group in groups if len(group) > 1]


def _environment_facts(environment: Mapping[str, Any]) -> dict[str, str]:
    """Return each package's version, and the CPU and GPUs under `machine`, as far as the environment names them."""
    cpu = as_object(environment.get("cpu")).get("name")
    gpu_counts = Counter(str(gpu.get("name")) for gpu in as_list(environment.get("gpus")) if isinstance(gpu, dict))
    gpus = [f"{count} x {name}" if count > 1 else name for name, count in gpu_counts.items()]
    machine = ", ".join(str(name) for name in (cpu, *gpus) if name)
    facts = {**as_object(environment.get("packages")), "machine": machine}
    return {key: str(value) for key, value in facts.items() if value}
