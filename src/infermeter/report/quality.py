"""The answer to "is it still right?", and latency against the length of real inputs."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from infermeter.core.spec.quality import DATA, MEASURES
from infermeter.core.spec.record import Comparison, Quality, Record, Result
from infermeter.core.text.digits import number, percent, quantity
from infermeter.report.labels import Labels
from infermeter.report.page import Line, Section, Table, Tone

_TONES: dict[str, Tone] = {"kept": "good", "lost": "bad", "inconclusive": "doubt"}
_IN_POINTS = ("accuracy", "agreement", "neighbours", "word_error_rate", "word_changes")
_LONGEST_CELL = 48


def _label(metric: str) -> str:
    return MEASURES[metric].label if metric in MEASURES else metric


def _level(metric: str, value: float) -> str:
    if metric in (*_IN_POINTS, "relative_error"):
        return f"{value:.2%}" if metric in _IN_POINTS or value >= 1e-3 else number(value, 2)
    return f"{value:.4f}" if metric == "cosine" else number(value, 2 if metric == "kl_divergence" else 4)


def _amount(metric: str, drop: float) -> str:
    if metric in _IN_POINTS:
        return f"{round(drop * 100, 2) + 0:.2f}"
    if metric == "relative_error":
        return _level(metric, drop)
    return f"{drop:.2%}" if metric == "perplexity" else number(drop, 2)


def _levels(metric: str, baseline: float, candidate: float) -> str:
    before = "" if metric in MEASURES and MEASURES[metric].relative else f"{_level(metric, baseline)} -> "
    return f"{_label(metric)} {before}{_level(metric, candidate)}"


def _bounds(quality: Quality) -> str:
    if quality.low is None or quality.high is None:
        return ""
    return f" ({_amount(quality.metric, quality.low)} to {_amount(quality.metric, quality.high)})"


def _drop(quality: Quality) -> str:
    return f"{_amount(quality.metric, quality.drop)}{' points' * (quality.metric in _IN_POINTS)}{_bounds(quality)}"


def _limit(quality: Quality) -> str:
    limit = quality.limit or 0.0
    if quality.metric in _IN_POINTS:
        return f"{limit * 100:g} point{'s' * (limit != 0.01)}"
    return percent(limit) if quality.metric in ("perplexity", "relative_error") else f"{limit:g}"


def _others(quality: Quality) -> Iterator[str]:
    details = quality.details or {}
    for name, own in details.items():
        if name == "relative_error":
            spread = (
                f"{word} {_level(name, own[key])}"
                for word, key in (("median", "p50"), ("p95", "p95"), ("worst", "max"))
            )
            yield f"relative error: {', '.join(spread)}"
        elif name == "agreement" and "kl_divergence" in details:
            yield f"the same top token {_level(name, own['candidate'])}"
        elif name == "agreement":
            yield f"answers changed on {quality.changed or 0:,}"
        elif name != quality.metric:
            yield _levels(name, own["baseline"], own["candidate"])


def _advice(quality: Quality) -> str:
    if quality.verdict == "lost":
        return "If that is acceptable, allow it with --max-drop or --min-agreement."
    if quality.more_inputs:
        return f"About {number(quality.more_inputs, 2).removesuffix('.0')} more inputs would probably settle it."
    return "It lies so near the limit that more inputs are unlikely to settle it."


def _worst(quality: Quality) -> Table:
    def cell(each: dict[str, Any], key: str) -> str:
        text = _amount(quality.metric, each[key]) if key == "drop" else str(each.get(key, ""))
        return text if len(text) <= _LONGEST_CELL else text[: _LONGEST_CELL - 3] + "..."

    keys = ["place", "input", "label", "baseline", "candidate"]
    keys += ["drop"] * any(each.get("drop") != 1 for each in quality.worst)
    rows = [[cell(each, key) for key in keys] for each in quality.worst]
    return Table(["worst inputs", *keys[1:]], rows, [""] * len(rows), 1, tuple(keys[:5])).without_empty_columns()


def quality_lines(comparison: Comparison) -> Section:
    """For under the verdict on speed."""
    if not (quality := comparison.quality):
        return []
    count = f"{quality.inputs:,}" + (f" of {quality.available:,}" if (quality.available or 0) > quality.inputs else "")
    way = "rise" if quality.metric in MEASURES and not MEASURES[quality.metric].rises else "drop"
    is_the_drop = quality.metric in ("relative_error", "kl_divergence")
    change = _bounds(quality) if is_the_drop else f", a {way} of {_drop(quality)}"
    levels = _levels(quality.metric, quality.baseline, quality.candidate)
    verdict = f"Quality {quality.verdict}: {levels}{change}; the limit is {_limit(quality)}."
    others = "; ".join(_others(quality))
    if quality.fault or quality.doubt:  # the verdict on correctness says what matters, and the mean would mislead
        return [Line(f"On average: {levels}{change}.", depth=1), Line(f"Judged on {count} inputs.", depth=1)]
    return [
        Line(verdict, _TONES[quality.verdict], 1),
        Line(f"Judged on {count} inputs{others and ': ' + others}.", depth=1),
        *([] if quality.verdict == "kept" else [Line(_advice(quality), "doubt", 1)]),
    ]


def quality_table(comparisons: list[Comparison], cases: list[str]) -> Section:
    """For a candidate that has several cases, each named in `cases`."""
    judged = [(case, each.quality) for case, each in zip(cases, comparisons) if each.quality]
    rows = [
        [
            case,
            "inconclusive" if each.doubt else each.verdict,
            _levels(each.metric, each.baseline, each.candidate),
            _drop(each),
            _limit(each),
            f"{each.inputs:,}",
        ]
        for case, each in judged
    ]
    header = ["case", "quality", "measure", "worse by", "limit", "inputs"]
    return [Table(header, rows, [_TONES[each.verdict] for _, each in judged], 1, ("case", "measure"))] if rows else []


def worst_input_sections(record: Record, labels: Labels) -> list[Section]:
    """Return a table of the worst inputs for each candidate that is not known to be correct."""
    results = {each.id: each for each in record.results}
    return [
        [
            Line(f"Where {labels.words(results[each.candidate]) or each.change} loses most", "title"),
            _worst(each.quality),
        ]
        for each in record.comparisons
        if each.quality and each.quality.worst and each.correct != "yes" and each.candidate in results
    ]


def real_input_sections(record: Record, labels: Labels) -> list[Section]:
    """The evidence: each candidate's worst inputs, and each side's latency by length."""
    return [*worst_input_sections(record, labels), *_by_length(record.results, labels)]


def _by_length(results: list[Result], labels: Labels) -> list[Section]:
    """A table for each way that the lengths fall into bands."""
    tables: dict[tuple[str, ...], list[list[str]]] = {}
    for result in results:
        about = (result.setup or {}).get(DATA, {})
        if len(bands := about.get("by_length", ())) > 1:
            unit = "tokens" if "tokens" in about else "seconds" if "real_time_factor" in result.metrics else "size"
            ends = (dict.fromkeys(f"{round(band[end], 1):,}" for end in ("from", "to")) for band in bands)
            row = [*labels.cells(result), *(quantity(band["latency"], "s") for band in bands)]
            tables.setdefault((unit, *map("-".join, ends)), []).append(row)
    return [
        [
            Line(f"Median latency by the inputs' {unit}", "title"),
            Table([*labels.header, *bands], rows, [""] * len(rows), len(labels.header)),
        ]
        for (unit, *bands), rows in tables.items()
    ]
