"""What `tune` found: one sentence, and the candidates in their order."""

from __future__ import annotations

import re
from collections.abc import Callable

from infermeter.core.spec import registry
from infermeter.core.spec.record import Result, Tried, Tuning
from infermeter.core.text.digits import number, quantity, ratio_texts
from infermeter.report.page import Line, Page, Section, Table, Tone
from infermeter.report.ranking import as_clause

_PHRASES: dict[str, Callable[[str], str]] = {
    "quantize": lambda value: (
        value.replace("weight-", "") + " weights" if "weight" in value else value.replace("-", " ")
    ),
    "dtype": str,
    "autocast": "{} autocast".format,
    "attention": "{} attention".format,
    "memory-format": str,
    "fusions": "{} fusions".format,
    "matmul-precision": lambda value: "TF32" if value == "high" else "no TF32",
    "threads": lambda value: f"{value} thread{'s' * (value != '1')}",
    "instances": lambda value: f"{value} instance{'s' * (value != '1')}",
    "streams": "{} streams".format,
    "batch": "batches of {}".format,
    "sort-by-length": lambda _: "sorted inputs",
    "keep-float": lambda value: f"{value.count('|') + 1} layer{'s' * ('|' in value)} in float",
}
_BETTER = {"latency": ("faster", "slower"), "throughput": ("faster", "slower"), "memory": ("smaller", "larger")}
_STATES = {
    "lost": "lost",
    "wrong": "wrong",
    "open": "undecided",
    "unjudged": "not judged",
    "over_limit": "over the limit",
    "stalls": "stalls",
}
_MOST_NAMED = 4
_TONES: dict[str, Tone] = {"lost": "bad", "wrong": "bad", "open": "doubt", "over_limit": "doubt"}


def in_words(change: str) -> str:
    """Of `runtime=onnxruntime quantize=dynamic-int8`: ONNX Runtime with dynamic int8."""
    pairs = [word.partition("=") for word in re.split(r" (?=[a-z-]+=)", change) if word]
    runtime = next((value for name, _, value in pairs if name == "runtime"), "")
    title = (runtime and (registry.runtimes()[runtime].title if runtime in registry.runtimes() else "")) or runtime
    parts = [
        _PHRASES[name](value) if name in _PHRASES else f"{name}{equals}{value}"
        for name, equals, value in pairs
        if name != "runtime"
    ]
    listed = " and ".join(filter(None, (", ".join(parts[:-1]), *parts[-1:])))
    return " with ".join(filter(None, (title, listed))) or "what you have"


def times_better(ratio: float, goal: str) -> str:
    return f"{number(max(ratio, 1 / ratio), 2 if abs(ratio - 1) > 0.3 else 3)}x {_BETTER[goal][ratio > 1]}"


def _gain(tuning: Tuning) -> str:
    assert tuning.ratio
    if not (tuning.low and tuning.high) or tuning.ratio > 1:
        return times_better(tuning.ratio, tuning.goal)
    value, low, high = ratio_texts(1 / tuning.ratio, 1 / tuning.high, 1 / tuning.low, tuning.high < 1)
    return f"{value}x {'the throughput' if tuning.goal == 'throughput' else _BETTER[tuning.goal][0]} ({low} to {high})"


def _winner(tuning: Tuning) -> Tried:
    return next(each for each in tuning.candidates if each.change == tuning.change)


def sentence(tuning: Tuning, result: Result) -> str:
    """Return the headline. That of a search which ran out of time says so first."""
    if tuning.stopped or not tuning.untried:
        return _recommendation(tuning, result)
    names = "; ".join(map(in_words, tuning.untried[:_MOST_NAMED]))
    if len(tuning.untried) > _MOST_NAMED:
        names += f"; and {len(tuning.untried) - _MOST_NAMED} more"
    opening = f"The search is incomplete: there was no time for {names}. Raise --budget."
    if not tuning.change and _winner(tuning).state != "over_limit":
        return f"{opening} Nothing that was tried beats what you have."
    return f"{opening} Of those that were tried: {_recommendation(tuning, result)}"


def _recommendation(tuning: Tuning, result: Result) -> str:
    winner = _winner(tuning)
    if tuning.stopped:
        best = f"{in_words(winner.change)}, about {times_better(winner.ratio or 1, tuning.goal)}, and not confirmed"
        return f"Stopped early. The best so far is {best if winner.change else 'what you have'}."
    if winner.state == "over_limit":
        return "Nothing that is still right keeps to the limit. Raise it, or use a smaller model."
    if not tuning.change:
        tried = sum(each.ratio is not None for each in tuning.candidates) - 1
        if not tried and any(each.correct == "no" for each in tuning.candidates):
            return "Keep what you have: every other candidate is incorrect or could not be measured."
        if not tried:
            return "Keep what you have: no other candidate could be measured."
        return f"Keep what you have: of {tried} tried, none is both surely {_BETTER[tuning.goal][0]} and still right."
    rightness = as_clause(winner.correct_reason)
    if winner.correct != "yes":
        rightness = f"but it is not known to be correct ({rightness})"
    limits = (result.setup or {}).get("limits", {})
    kept = "".join(f", {name} {'kept' if own['state'] == 'kept' else 'probably kept'}" for name, own in limits.items())
    is_forced = any(not each.change and each.state == "over_limit" for each in tuning.candidates)
    return (
        f"Use {in_words(tuning.change)}: {_gain(tuning)}, {rightness}{kept}."
        + " What you have breaks the limit." * is_forced
    )


def on_front(tuning: Tuning) -> list[Tried]:
    """Those that no other beats in speed, memory and quality at once. Of lossy ones, only the judged count."""

    def costs(each: Tried) -> tuple[float, float, float]:
        return each.ratio or 0.0, each.memory or 0.0, round(max(0.0, each.quality.drop), 6) if each.quality else 0.0

    known = [each for each in tuning.candidates if each.ratio and (each.quality or each.state == "right")]

    def beats(first: Tried, second: Tried) -> bool:
        return costs(first) != costs(second) and all(
            ours <= theirs for ours, theirs in zip(costs(first), costs(second))
        )

    return [each for each in known if not any(beats(other, each) for other in known)]


def _quality(each: Tried) -> str:
    if each.state in ("right", "unjudged") and each.quality and each.quality.verdict == "kept":
        return "kept"
    if each.state in _STATES or not each.change:
        return _STATES.get(each.state, "")
    return "matches" if each.correct == "yes" else "unchecked"


def _table(tuning: Tuning) -> Table:
    front, rows, tones = on_front(tuning), [], list[Tone]()
    for each in (each for each in tuning.candidates if each.ratio):
        is_winner = each.change == tuning.change and each.state != "over_limit"
        mark = ("best" if tuning.stopped else "use") if is_winner else "tie" * (each.result in tuning.ties)
        gain = (
            f"{'' if (is_winner and not tuning.stopped) or not each.change else '~'}{number(1 / (each.ratio or 1), 3)}x"
        )
        memory = quantity(each.memory, "B") if each.memory else ""
        rows.append([mark, in_words(each.change), gain, memory, _quality(each), "*" * (each in front)])
        tones.append("good" if is_winner else _TONES.get(each.state, ""))
    header = ["", "candidate", "saving" if tuning.goal == "memory" else "speed", "memory", "quality", "front"]
    return Table(header, rows, tones, 2, ("candidate",)).without_empty_columns()


def _notes(tuning: Tuning) -> Section:
    best, lines = _winner(tuning).ratio or 1.0, []
    for each in (each for each in tuning.candidates if each.state == "open" and (each.ratio or 1.0) < best):
        more = each.quality and each.quality.more_inputs
        is_too_few = more and each.quality and not each.quality.doubt
        advice = (
            f"about {more:,} more inputs would settle it" if is_too_few else each.reason or "it is too near the limit"
        )
        lines.append(
            Line(f"{in_words(each.change)} may be better, but it is not known to be correct: {advice}.", "doubt")
        )
    for each in (each for each in tuning.candidates if each.state in ("right", "stalls") and each.reason):
        lines.append(Line(f"{in_words(each.change)} looks better, but {each.reason}.", "doubt"))
    reasons: dict[tuple[str, str], list[str]] = {}
    for each in (each for each in tuning.candidates if each.state in ("failed", "skipped", "wrong")):
        state = "wrong" if each.correct == "no" else each.state
        reasons.setdefault((state, (each.reason or "").rstrip(".")), []).append(in_words(each.change))
    for (kind, reason), names in reasons.items():
        what = {"failed": "Failed", "skipped": "Not tried", "wrong": "Incorrect"}[kind]
        lines.append(Line(f"{what}: {'; '.join(names)} ({reason[:300]}).", "aside" if kind == "skipped" else "doubt"))
    return list(lines)


def tuning_page(tuning: Tuning) -> Page:
    is_bad = _winner(tuning).state == "over_limit"
    legend = "~ is a rough figure. * No other is better in speed, memory and quality at once."
    head: Section = [Line(tuning.sentence, "bad" if is_bad else "doubt" if tuning.stopped else "title")]
    head += [Line(f"As options: {tuning.change}", depth=1)] * bool(tuning.change)
    return [head, [_table(tuning), Line(legend, "aside")], _notes(tuning)]
