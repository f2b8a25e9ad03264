"""Collecting the runs, results and warnings of another tool's file into a record."""

from __future__ import annotations

import hashlib
import os
import re
from contextlib import suppress
from dataclasses import replace
from typing import Any

from infermeter.core.spec.record import Error, Finding, Metric, Record, Result, Run
from infermeter.core.text.secrets import redact, redact_text
from infermeter.errors import UsageError
from infermeter.formats.reading.cases import CaseSeparator, ExtraFields
from infermeter.formats.reading.record_parts import NO_VALUE
from infermeter.formats.reading.values import as_list

_MAX_WARNINGS = 20
_MAX_RESULTS_WITHOUT_NUMBER = 10_000
#: These metrics are known without measuring anything, so they do not show that a case ran.
_UNMEASURED_METRICS = ("weight_memory", "requests", "failed_requests")
_MISSING_VALUE_WORDS = ("", "n/a", "na", "nan", "none", "null", "-")
# No time, size or rate comes near these bounds, and arithmetic on a number beyond them could overflow.
_MIN_MAGNITUDE = 1e-30
_MAX_MAGNITUDE = 1e30


class Importer:
    """Builds the record of one file. Readers keep `line` up to date, so that results and warnings name their line."""

    def __init__(self, name: str, content: bytes, extra_fields: dict[str, ExtraFields] | None = None) -> None:
        self.name = name
        #: The line being read, counted within the current part of the file.
        self.line = 0
        #: The number of lines above the current part.
        self.line_offset = 0
        #: The current part's label, `before` or `after`, if it has one.
        self.label: str | None = None
        self._record = Record()
        self._id_prefix = hashlib.sha256(content).hexdigest()[:12]
        self._run: Run | None = None
        #: The current run's source and environment, before their secrets were removed.
        self._run_description: tuple[Any, Any] | None = None
        self._started: str | None = None
        self._extra_fields = {} if extra_fields is None else extra_fields
        self._line_by_id: dict[str, int] = {}
        #: When each result was measured. Results in our own format are not listed.
        self._started_by_id: dict[str, str | None] = {}
        self._suppressed_warnings = 0
        self._results_without_number = 0

    @property
    def location(self) -> str:
        """Return the file's name and the line being read, for a message."""
        return f"{self.name}, line {self.line_offset + self.line}"

    def warn(self, code: str, message: str) -> None:
        """Add a finding about the current line to the record. Past a limit, findings are only counted."""
        if len(self._record.findings) < _MAX_WARNINGS:
            self._record.findings.append(Finding(code, f"{self.location}: {redact_text(message)}"))
        else:
            self._suppressed_warnings += 1

    def finish(self) -> Record:
        """Return the record, after making its cases distinct and putting its results and runs in the file's order."""
        record = self._record
        if self._suppressed_warnings:
            record.findings.append(Finding("skipped", f"{self.name} has {self._suppressed_warnings} more such faults."))
        if self._started_by_id:
            separator = CaseSeparator(record.results, record.runs, self._extra_fields)
            separator.add_settings()
            separator.add_environments()
            separator.add_labels()
            record.results.sort(key=self._line_of)  # the file's order says which result is earlier
            self._split_runs_at_repeats()
        return record

    def _line_of(self, result: Result) -> int:
        """Return the line on which a result stands. A row counts as standing on its parent's line."""
        if result.parent in self._line_by_id:
            return self._line_by_id[result.parent]
        return self._line_by_id[result.id]

    def _split_runs_at_repeats(self) -> None:
        """Begin a new run wherever a case comes again within one, and order the runs by their first results."""
        results = self._record.results
        runs = {run.id: run for run in self._record.runs}
        # For each original run, this holds the id of its latest piece, and the cases in that piece.
        pieces: dict[str, tuple[str, set[str]]] = {}
        for index, result in enumerate(results):
            if not result.run or result.id not in self._started_by_id:
                continue
            run_id, cases = pieces.setdefault(result.run, (result.run, set()))
            if not result.parent:
                if repr(result.case) in cases:
                    run_id = f"{self._id_prefix}r{len(runs)}"
                    cases = set()
                    pieces[result.run] = (run_id, cases)
                    runs[run_id] = replace(runs[result.run], id=run_id, started=self._started_by_id[result.id])
                cases.add(repr(result.case))
            if run_id != result.run:
                results[index] = replace(result, run=run_id)
        ordered_ids = dict.fromkeys([*(result.run for result in results), *runs])
        self._record.runs[:] = [runs[run_id] for run_id in ordered_ids if run_id and run_id in runs]

    def end_run(self) -> None:
        """End the current run, so that the next `enter_run` begins a new one whatever it describes."""
        self._run = None

    def enter_run(self, format: str, environment: Any = None, envelope: Any = None, started: str | None = None) -> None:
        """Put the results that follow into a run of this description. The current run goes on if it has the same one.

        `envelope` is what the file holds besides its entries.
        """
        environment = environment or {}
        source = {"format": format, "file": os.path.basename(self.name)}
        if envelope:
            source["envelope"] = envelope
        self._started = started
        if self._run and self._run_description == (source, environment):
            return
        self._run_description = (source, environment)
        run_id = f"{self._id_prefix}r{len(self._record.runs)}"
        self._run = Run(run_id, redact(environment), started, label=self.label, source=redact(source))
        self._record.runs.append(self._run)

    def add_result(
        self,
        kind: Any,
        name: str,
        case: dict[str, Any],
        entry: Any,
        extra_fields: ExtraFields | None = None,
        **result_fields: Any,
    ) -> Result:
        """Add a result to the current run, and return it. A result without any measured number has failed.

        `entry` is the file's own entry, which is kept whole but for its secrets. `result_fields` go to `Result`.
        """
        assert self._run and self._run.source
        case = {"direction": "forward", "params": {}, **case}
        case = {option: value for option, value in case.items() if value is not None}
        if not _has_measurement(result_fields.get("metrics", {})):
            self._count_result_without_number()
            error = result_fields.get("error") or Error("unknown", "the file has no number for it")
            result_fields["error"] = replace(error, message=redact_text(error.message))
            result_fields["findings"] = []
        result_fields.setdefault("status", "failed" if result_fields.get("error") else "ok")
        line = self.line_offset + self.line
        result = Result(
            id=f"{self._id_prefix}-{len(self._record.results)}",
            kind=kind,
            name=redact(name),
            case=redact(case),
            run=self._run.id,
            source={"format": self._run.source["format"], "line": line, "entry": _without_secrets(entry)},
            **result_fields,
        )
        self._record.results.append(result)
        self._line_by_id[result.id] = line
        self._started_by_id[result.id] = self._started
        if extra_fields:
            self._extra_fields[result.id] = extra_fields
        return result

    def _count_result_without_number(self) -> None:
        """Count an entry that has no number. Refuse the file once they are over the limit and over half of all."""
        self._results_without_number += 1
        if self._results_without_number > max(_MAX_RESULTS_WITHOUT_NUMBER, len(self._record.results) // 2):
            raise UsageError(
                f"{self.location}: over {_MAX_RESULTS_WITHOUT_NUMBER:,} entries have no number. Check the file."
            )

    def include(self, record: Record) -> None:
        """Add a record in our own format that stands in this file, unchanged."""
        self._record.runs.extend(record.runs)
        self._record.results.extend(record.results)
        self._record.comparisons.extend(record.comparisons)
        self._record.findings.extend(record.findings)
        self._record.bisections.extend(record.bisections)
        self._record.tunings.extend(record.tunings)
        for result in record.results:
            self._line_by_id[result.id] = self.line_offset + self.line

    @property
    def last_result(self) -> Result | None:
        """Return the result that was added last, or None if there is none yet."""
        return self._record.results[-1] if self._record.results else None

    def remove_last_result(self) -> None:
        """Remove the last result, so that a reader that has found more of its figures can add it again."""
        self._record.results.pop()

    def parse_number(self, value: Any, label: str = "a value", scale: float = 1.0) -> float | None:
        """Return a file's value as a number times `scale`, or None if it is missing.

        A value that is no number gives None too, with a warning that calls it `label`. An ambiguous `1,234` is refused.
        """
        if type(value) is float and _MIN_MAGNITUDE < value < _MAX_MAGNITUDE:
            return value * scale
        if value is None or (isinstance(value, str) and value.strip().lower() in _MISSING_VALUE_WORDS):
            return None
        if isinstance(value, str) and re.fullmatch(r"[1-9]\d{0,2},\d{3}", value):
            raise UsageError(f"{self.location}: {value} may have a decimal comma, or thousands. Write it with a point.")
        if not isinstance(value, bool):
            with suppress(TypeError, ValueError, OverflowError):
                number = float(value)
                if number == 0 or _MIN_MAGNITUDE < abs(number) < _MAX_MAGNITUDE:
                    return number * scale
        self.warn("not_a_number", f"{label} is {str(value)[:40]!r}, which is no number, and was left out. Mend it.")
        return None

    def parse_count(self, value: Any, label: str = "a count") -> int | None:
        """Return a file's value as a non-negative integer, or None if it is missing. Any other value gets a warning."""
        number = self.parse_number(value, label)
        if number is None:
            return None
        if number < 0 or number != int(number):
            self.warn("not_a_number", f"{label} is {number:g}, which is no count, and was left out. Mend it.")
            return None
        return int(number)

    def parse_samples(self, values: Any, scale: float = 1.0) -> list[float]:
        """Return a file's list of times, each multiplied by `scale`. Impossible ones are dropped, with a warning."""
        listed = as_list(values)
        times = [
            value * scale for value in listed if type(value) in (int, float) and _MIN_MAGNITUDE < value < _MAX_MAGNITUDE
        ]
        if dropped := len(listed) - len(times):
            self.warn("not_a_number", f"{dropped} of {len(listed)} samples are no times, and were left out.")
        return times

    def parse_metric(
        self, value: Any, unit: str, scale: float = 1.0, label: str = "a value", **metric_fields: Any
    ) -> Metric:
        """Return a file's value, multiplied by `scale`, as a metric in `unit`.

        No time, size or rate is 0 or less, so such a value means that it was not measured, and the metric has none.
        """
        number = self.parse_number(value, label, scale)
        if number is None:
            return NO_VALUE
        if number <= 0:
            return Metric(None, unit, f"the file has {number / scale:g}")
        return Metric(round(number) if unit == "B" else number, unit, **metric_fields)


def _has_measurement(metrics: dict[str, Metric]) -> bool:
    """Return whether any metric that has to be measured has a value."""
    return any(metric.value is not None for name, metric in metrics.items() if name not in _UNMEASURED_METRICS)


def _without_secrets(entry: Any) -> Any:
    """Return the entry with its secrets hidden. If it has none, return the same object, so that no copy is kept."""
    redacted = redact(entry)
    return entry if redacted == entry else redacted
