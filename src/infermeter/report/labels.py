"""Names results with as few words as will tell them apart."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

from infermeter.core.spec.case import SIZES
from infermeter.core.spec.record import Record, Result
from infermeter.core.spec.registry import flag, options
from infermeter.core.text.digits import option_value_text
from infermeter.report.clipping import clip_distinctly
from infermeter.report.phrases import join_nonempty
from infermeter.report.workload import report_for

_MAX_VALUE_LENGTH = 300
#: A baseline is named by at most this many of the options that its candidates change.
_MAX_BASELINE_OPTIONS = 2
#: A name gives the values of these keys without `key=`.
_BARE_KEYS = ("operator", "parameters")
_SHORT_HEADERS = {"prompt_tokens": "prompt", "new_tokens": "new", "concurrency": "streams"}
#: These parts of a side's name are obvious from the value that follows them.
_OBVIOUS_PARTS = re.compile(
    r"(?<!\S)(?:runtime|dtype|device|model|op|set|env)=|(?<!\S)quantize=(?!none)|url=https?://|/v1(?!\S)"
)


class Labels:
    """The names of a record's results: the key columns of its tables, and the options that all its baselines share."""

    def __init__(self, record: Record) -> None:
        self._cases = {result.id: report_for(result).displayed_case(result) for result in record.results}
        keys, shared = _split_options(record.results, self._cases)
        #: These options tell the cases apart, so each gets a key column.
        self.keys = keys
        #: These options have the same value in every baseline.
        self.shared = shared
        #: The results with these ids get `(wrong)` after their name.
        self.wrong_ids: set[str] = set()

        self._clipped_values = {key: self._clip_values(key) for key in keys}
        self._cached_case_cells: dict[str, list[str]] = {}
        self._baseline_names = _baseline_names(record.results)
        self._has_sides = any(result.side for result in record.results)
        # `cells` reads the runs' names, so they must be empty while it is asked whether any are needed.
        self._run_names: dict[str | None, str] = {}
        has_duplicates = len({tuple(self.cells(result)) for result in record.results}) < len(record.results)
        compares_saved_runs = any(comparison.method == "saved" for comparison in record.comparisons)
        if has_duplicates or compares_saved_runs:
            self._run_names = _run_names(record, compares_saved_runs)

    def _clip_values(self, key: str) -> dict[str, str]:
        """Map each value that an option has in any case to the form that is shown."""
        values = [option_value_text(case[key]) for case in self._cases.values() if key in case]
        return clip_distinctly(values, _MAX_VALUE_LENGTH)

    @property
    def case_header(self) -> list[str]:
        """Return the headers of the columns that tell the cases apart."""
        return [_SHORT_HEADERS.get(key, short_key(key)) for key in self.keys]

    @property
    def header(self) -> list[str]:
        """Return the headers of all the key columns: the run and the side too, where those are needed."""
        header = self.case_header
        if self._run_names:
            header.insert(0, "run")
        if self._has_sides:
            header.append("side")
        return header

    def case_cells(self, result: Result) -> list[str]:
        """Return a result's cells under `case_header`."""
        if result.id not in self._cached_case_cells:
            case = self._cases[result.id]
            cells = [
                self._clipped_values[key][option_value_text(case[key])] if key in case else "" for key in self.keys
            ]
            self._cached_case_cells[result.id] = cells
        return self._cached_case_cells[result.id]

    def cells(self, result: Result) -> list[str]:
        """Return a result's cells under `header`."""
        cells = list(self.case_cells(result))
        if self._run_names:
            cells.insert(0, self._run_names[result.run])
        if self._has_sides:
            cells.append(self.side_name(result))
        return cells

    def side_name(self, result: Result) -> str:
        """Name a candidate by what it changes, and a baseline by what it has in place of that."""
        return result.change or self._baseline_names.get((result.run, result.group), "baseline")

    def case_name(self, result: Result, *omitted_keys: str) -> str:
        """Name a result's case by its key options, as in `batch=8 seq=128`, leaving out the omitted ones."""
        words = []
        for key, value in zip(map(short_key, self.keys), self.case_cells(result)):
            if value and key not in omitted_keys:
                words.append(value if key in _BARE_KEYS else f"{key}={value}")
        return " ".join(words)

    def full_name(self, result: Result, *omitted_keys: str) -> str:
        """Name a result by its run, its case and its side, leaving out the omitted options, or `run`."""
        words = []
        if self._run_names and "run" not in omitted_keys:
            words.append(f"run={self._run_names[result.run]}")
        words.append(self.case_name(result, *omitted_keys))
        if self._has_sides:
            words.append(self.side_name(result))
            if result.id in self.wrong_ids:
                words.append("(wrong)")
        return join_nonempty(" ", words)

    def short_name(self, result: Result) -> str:
        """Name a result for a sentence: without the sizes that every result has, and without obvious option names."""
        constant_keys = [short_key(key) for key, values in self._clipped_values.items() if len(values) == 1]
        return _OBVIOUS_PARTS.sub("", self.full_name(result, *constant_keys))

    def short_side_name(self, result: Result) -> str:
        """Name a result's side without obvious option names, as in `onnxruntime` for `runtime=onnxruntime`."""
        return _OBVIOUS_PARTS.sub("", self.side_name(result))


def short_key(key: str) -> str:
    """Return a flattened case key without its prefix, as in `width` for `params.width`."""
    return key.removeprefix("params.").removeprefix("env.").removeprefix("dim.")


def _split_options(results: list[Result], cases: dict[str, dict[str, Any]]) -> tuple[list[str], dict[str, Any]]:
    """Return the keys of the options that are sizes or differ among the baselines, and the values of the others."""
    baselines = [result for result in results if not result.side] or results
    # An option that a candidate lacks is reported in its verdict, and is not one that all share.
    one_sided_flags = {words.split()[1].partition("=")[0] for result in results for words in result.also_changed or ()}
    keys = []
    shared = {}
    for key in dict.fromkeys(key for result in baselines for key in cases[result.id]):
        # A case that failed early never learnt its defaults, and that is no difference.
        values = [cases[result.id].get(key) for result in baselines if result.status == "ok" or key in cases[result.id]]
        if key in SIZES or len(set(map(repr, values))) > 1:
            keys.append(key)
        elif _bare_flag(key.partition(".")[0]) not in one_sided_flags:
            shared[key] = values[0]
    return keys, shared


def _bare_flag(option_name: str) -> str:
    """Return an option's flag without the leading dashes, as `--vs` spells it."""
    return flag(option_name).removeprefix("--")


def _run_names(record: Record, compares_saved_runs: bool) -> dict[str | None, str]:
    """Name each run that has results: by its own label, or as `base` and `new` if two are compared, or by number."""
    run_ids = list(dict.fromkeys(result.run for result in record.results))
    if compares_saved_runs and len(run_ids) == 2:
        names = dict(zip(run_ids, ("base", "new")))
    else:
        names = {run_id: str(number) for number, run_id in enumerate(run_ids, 1)}
    for run in record.runs:
        if run.label and run.id in names:
            names[run.id] = run.label
    return names


def _baseline_names(results: list[Result]) -> dict[tuple[str | None, str | None], str]:
    """Return the name of each group's baseline, by the ids of the run and the group."""
    groups: dict[tuple[str | None, str | None], list[Result]] = {}
    for result in results:
        groups.setdefault((result.run, result.group), []).append(result)
    option_by_flag = {"op": "operator", **{_bare_flag(name): name for name in options()}}
    return {key: _baseline_name(sides, option_by_flag) for key, sides in groups.items()}


def _baseline_name(sides: list[Result], option_by_flag: dict[str, str]) -> str:
    """Name a group's baseline by its values of the options that the candidates change, or else by their defaults."""
    baseline = sides[0]
    # A side's `change` is its --vs text, such as "dtype=float16 threads=1". A true baseline has none.
    candidates = [] if baseline.change else [side for side in sides if side.change]
    set_options: list[str] = []
    unset_options: list[str] = []
    for candidate in candidates:
        for changed_flag in re.findall(r"(?<!\S)([a-z-]+)=", candidate.change or ""):
            option_name = option_by_flag.get(changed_flag, changed_flag)
            for text, is_set in _baseline_values(baseline, candidate, option_name):
                (set_options if is_set else unset_options).append(f"{changed_flag}={text}")
    distinct_options = list(dict.fromkeys(set_options or unset_options))
    name = " ".join(distinct_options[:_MAX_BASELINE_OPTIONS])
    if any(side.change == name for side in sides):
        return f"{name} (first)"
    return name or "baseline"


def _baseline_values(baseline: Result, candidate: Result, name: str) -> list[tuple[str, bool]]:
    """Return the baseline's value of an option that a candidate changes, as text, with whether the baseline sets it.

    An option that is a mapping, such as `params`, gives a `KEY=VALUE` for each entry that differs.
    """
    baseline_value = baseline.case.get(name)
    candidate_value = candidate.case.get(name, (candidate.asked or {}).get(name))
    if isinstance(candidate_value, dict):
        entries = baseline_value or {}
        changed_keys = [key for key in candidate_value if entries.get(key) != candidate_value[key]]
        return [(f"{key}={option_value_text(entries.get(key, 'default'))}", key in entries) for key in changed_keys]
    if baseline_value is not None:
        return [(Path(baseline_value).name if name == "model" else option_value_text(baseline_value), True)]
    if option := options().get(name):
        default = "false" if option.kind == "flag" else "default"
        return [(f"{option.off or default}", False)]
    return []
