"""Shows what was found on real inputs: whether a candidate keeps its quality, and latency by the inputs' length."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from infermeter.core.spec.quality import DATA, KEYS_BY_STORED_NAME, MEASURES, OWN, measure_key
from infermeter.core.spec.record import Comparison, Quality, Result
from infermeter.core.text.digits import number, percent, quantity
from infermeter.report.labels import Labels
from infermeter.report.page import Line, Section, Table, Tone, plain_tones

_VERDICT_TONES: dict[str, Tone] = {"kept": "good", "lost": "bad", "inconclusive": "doubt"}
#: These measures are shares, so a change in them is given in percentage points.
_MEASURES_IN_POINTS = tuple(name for name, measure in MEASURES.items() if measure.is_share)
#: These measures are distances from the baseline, so their value is itself the drop.
_DISTANCE_MEASURES = ("relative_error", "kl")
#: A smaller relative error than this is shown as a number, as a percentage would round it away.
_MIN_ERROR_AS_PERCENT = 1e-3


def quality_lines(comparison: Comparison) -> list[Line]:
    """Return the lines on a candidate's quality, for under its verdict on speed: the verdict, its basis, any advice."""
    quality = comparison.quality
    if not quality:
        return []
    return [_verdict_line(quality), _basis_line(quality), *_advice_lines(quality)]


def first_screen_quality_lines(comparison: Comparison, is_only_candidate: bool) -> list[Line]:
    """Return the verdict on a candidate's quality and any advice. One of many that keeps its quality gets neither."""
    quality = comparison.quality
    if not quality or (quality.verdict == "kept" and not is_only_candidate):
        return []
    return [_verdict_line(quality), *_advice_lines(quality)]


def _key(quality: Quality) -> str:
    """Return the key in `MEASURES` of the measure that a verdict rests on."""
    return measure_key(quality.metric, quality.measure)


def _mean_would_mislead(quality: Quality) -> bool:
    """Return whether a fault or a doubt overrides the mean drop. The verdict on correctness then says what matters."""
    return bool(quality.fault or quality.doubt)


def _verdict_line(quality: Quality) -> Line:
    """Return the line that gives both sides' scores, the drop with its interval, and the verdict against the limit."""
    scores = _format_verdict_scores(quality)
    if _key(quality) in _DISTANCE_MEASURES:
        scores += _format_interval(quality)
    else:
        is_lower_better = not MEASURES[_key(quality)].rises
        scores += f", a {'rise' if is_lower_better else 'drop'} of {_format_drop_with_interval(quality)}"
    if _mean_would_mislead(quality):
        return Line(f"On average: {scores}.", depth=1)
    text = f"Quality {quality.verdict}: {scores}; the limit is {format_limit(quality)}."
    if quality.noise_floor is not None and _key(quality) == "kl":
        text += f" The baseline differs from itself by {_format_score('kl', quality.noise_floor)}."
    return Line(text, _VERDICT_TONES[quality.verdict], 1)


def _basis_line(quality: Quality) -> Line:
    """Return the line that says on how many inputs quality was judged, with the secondary measures."""
    count = f"{quality.inputs:,}"
    if (quality.available or 0) > quality.inputs:
        count += f" of {quality.available:,}"
    secondary = "; ".join(_secondary_measures(quality))
    if secondary and not _mean_would_mislead(quality):
        return Line(f"Judged on {count} inputs: {secondary}.", depth=1)
    return Line(f"Judged on {count} inputs.", depth=1)


def _advice_lines(quality: Quality) -> list[Line]:
    """Return one line on what to do about quality that is lost or undecided, and none otherwise."""
    if quality.verdict == "kept" or _mean_would_mislead(quality):
        return []
    if quality.verdict == "lost":
        advice = "If that is acceptable, allow it with --max-drop or --min-agreement."
    elif quality.more_inputs:
        advice = f"About {number(quality.more_inputs, 2).removesuffix('.0')} more inputs would probably settle it."
    else:
        advice = "It lies so near the limit that more inputs are unlikely to settle it."
    return [Line(advice, "doubt", 1)]


def _secondary_measures(quality: Quality) -> Iterator[str]:
    """Yield a phrase for each measure that was taken beside the one which decides the verdict."""
    details = {KEYS_BY_STORED_NAME.get(name, name): values for name, values in (quality.details or {}).items()}
    for measure, values in details.items():
        if measure == "relative_error":
            median, p95, worst = (_format_score(measure, values[key]) for key in ("p50", "p95", "max"))
            yield f"relative error: median {median}, p95 {p95}, worst {worst}"
        elif measure == "agreement" and "kl" in details:
            yield f"the same top token {_format_score(measure, values['candidate'])}"
        elif measure == "agreement" and "ndcg" in details:
            yield f"the same top result {quality.inputs - (quality.changed or 0):,} times in {quality.inputs:,}"
        elif measure == "agreement":
            yield f"answers changed on {quality.changed or 0:,}"
        elif measure != KEYS_BY_STORED_NAME.get(quality.metric, quality.metric):
            yield _format_scores(measure, values["baseline"], values["candidate"])


def _format_score(measure: str, score: float) -> str:
    """Format one side's score in the way that is usual for the measure."""
    if measure in _MEASURES_IN_POINTS:
        return f"{score:.2%}"
    if measure == "relative_error":
        return f"{score:.2%}" if score >= _MIN_ERROR_AS_PERCENT else number(score, 2)
    if measure in ("cosine", "correlation", "concordance"):
        return f"{score:.4f}"
    return number(score, 2 if measure == "kl" else 4)


def _format_scores(measure: str, baseline: float, candidate: float) -> str:
    """Format a measure's name with its scores."""
    label = MEASURES[measure].label if measure in MEASURES else measure
    return f"{label} {_format_levels(measure, baseline, candidate)}"


def _format_levels(measure: str, baseline: float, candidate: float) -> str:
    """Format both sides' scores, or the candidate's alone if the measure is relative to the baseline."""
    if measure in MEASURES and MEASURES[measure].relative:
        return _format_score(measure, candidate)
    return f"{_format_score(measure, baseline)} -> {_format_score(measure, candidate)}"


def measure_label(quality: Quality) -> str:
    """Return the name of the measure that a verdict rests on. The user's own metric goes by its function's name."""
    return quality.metric if _key(quality) == OWN else MEASURES[_key(quality)].label


def format_verdict_levels(quality: Quality) -> str:
    """Format the scores that a verdict rests on, as in `91.20% -> 90.10%`."""
    return _format_levels(_key(quality), quality.baseline, quality.candidate)


def _format_verdict_scores(quality: Quality) -> str:
    """Format the scores that a verdict rests on, after the name of their measure."""
    return f"{measure_label(quality)} {format_verdict_levels(quality)}"


def _format_drop(measure: str, drop: float) -> str:
    """Format how much worse a candidate is on a measure. The drop of a share is a bare number of points."""
    if measure in _MEASURES_IN_POINTS:
        return f"{round(drop * 100, 2) + 0:.2f}"  # Adding 0 turns -0.0 into 0.0.
    if measure == "relative_error":
        return _format_score(measure, drop)
    return f"{drop:.2%}" if measure == "perplexity" else number(drop, 2)


def _format_interval(quality: Quality) -> str:
    """Format the interval of the drop in brackets, after a space, or return an empty string if there is none."""
    if quality.low is None or quality.high is None:
        return ""
    return f" ({_format_drop(_key(quality), quality.low)} to {_format_drop(_key(quality), quality.high)})"


def _format_drop_with_interval(quality: Quality) -> str:
    """Format the drop in quality with its unit and its interval, as in `0.40 points (0.10 to 0.70)`."""
    return describe_drop(quality, quality.drop) + _format_interval(quality)


def describe_drop(quality: Quality, drop: float) -> str:
    """Return a drop in the measure that a verdict rests on, with its unit, as in `50.00 points`."""
    unit = " points" if _key(quality) in _MEASURES_IN_POINTS else ""
    return _format_drop(_key(quality), drop) + unit


def format_limit(quality: Quality) -> str:
    """Format the largest drop that was allowed, as in `1 point` or `2%`."""
    limit = quality.limit or 0.0
    if _key(quality) in _MEASURES_IN_POINTS:
        return "1 point" if limit == 0.01 else f"{limit * 100:g} points"
    return percent(limit) if _key(quality) in ("perplexity", "relative_error") else f"{limit:g}"


def quality_table(comparisons: list[Comparison], case_names: list[str]) -> Section:
    """Return a table of one candidate's quality in each of its named cases, or nothing if none was judged."""
    rows = []
    tones = []
    for case_name, comparison in zip(case_names, comparisons):
        quality = comparison.quality
        if not quality:
            continue
        verdict = "inconclusive" if quality.doubt else quality.verdict
        scores = _format_verdict_scores(quality)
        drop = _format_drop_with_interval(quality)
        rows.append([case_name, verdict, scores, drop, format_limit(quality), f"{quality.inputs:,}"])
        tones.append(_VERDICT_TONES[quality.verdict])
    if not rows:
        return []
    header = ["case", "quality", "measure", "worse by", "limit", "inputs"]
    return [Table(header, rows, tones, keys=1, prose=("case", "measure"))]


def latency_by_length_sections(results: list[Result], labels: Labels) -> list[Section]:
    """Return tables of median latency by the length of real inputs. Results with the same bands share a table."""
    rows_by_bands: dict[tuple[str, ...], list[list[str]]] = {}
    for result in results:
        bands = (result.setup or {}).get(DATA, {}).get("by_length", ())
        if len(bands) > 1:
            row = [*labels.cells(result), *(quantity(band["latency"], "s") for band in bands)]
            rows_by_bands.setdefault((_length_unit(result), *map(_band_header, bands)), []).append(row)
    sections: list[Section] = []
    for (unit, *band_headers), rows in rows_by_bands.items():
        table = Table([*labels.header, *band_headers], rows, plain_tones(rows), keys=len(labels.header))
        sections.append([Line(f"Median latency by the inputs' {unit}", "title"), table])
    return sections


def _length_unit(result: Result) -> str:
    """Return what the length of a result's real inputs is counted in: `tokens`, `seconds` of audio, or `size`."""
    if "tokens" in (result.setup or {}).get(DATA, {}):
        return "tokens"
    return "seconds" if "real_time_factor" in result.metrics else "size"


def _band_header(band: dict[str, Any]) -> str:
    """Return the range of lengths in a band, as in `16-32`, or one number where its ends are the same."""
    start = f"{round(band['from'], 1):,}"
    end = f"{round(band['to'], 1):,}"
    return start if start == end else f"{start}-{end}"
