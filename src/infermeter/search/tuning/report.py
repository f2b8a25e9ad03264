"""Shows what `tune` found: one sentence, and the candidates in their order."""

from __future__ import annotations

import re
from collections.abc import Callable

from infermeter.core.spec import registry
from infermeter.core.spec.record import Result, Tried, Tuning
from infermeter.core.text.digits import number, quantity, ratio_texts
from infermeter.report.page import Line, Page, Section, Table, Tone
from infermeter.report.phrases import join_nonempty, plural
from infermeter.report.ranking import as_clause

_MAX_NAMED_UNTRIED = 4
_MAX_REASON_LENGTH = 300
#: A ratio that is further than this from 1 is given with two digits, and any other with three.
_LARGE_CHANGE = 0.3
_BETTER_WORDS = {"latency": "faster", "throughput": "faster", "memory": "smaller"}
_WORSE_WORDS = {"latency": "slower", "throughput": "slower", "memory": "larger"}
#: The column on quality shows a candidate's state in these words.
_STATE_WORDS = {
    "lost": "lost",
    "wrong": "wrong",
    "open": "undecided",
    "unjudged": "not judged",
    "over_limit": "over the limit",
    "stalls": "stalls",
}
_STATE_TONES: dict[str, Tone] = {"lost": "bad", "wrong": "bad", "open": "doubt", "over_limit": "doubt"}
#: Candidates in these states are listed under the table with their reasons, after these headings.
_REJECTION_HEADINGS = {"failed": "Failed", "skipped": "Not tried", "wrong": "Incorrect"}
_LEGEND = "~ is a rough figure. * No other is better in speed, memory and quality at once."


def _describe_quantization(mode: str) -> str:
    """Return a quantisation mode in words, as in `int4 weights` or `dynamic int8`."""
    if "weight" in mode:
        return f"{mode.replace('weight-', '')} weights"
    return mode.replace("-", " ")


def _describe_float_layers(pattern: str) -> str:
    """Return how many layers a `keep-float` pattern names, as in `2 layers in float`."""
    count = pattern.count("|") + 1
    return f"{count} {plural('layer', count)} in float"


#: Each of these functions puts an option's value into words, by the option's flag.
_OPTION_PHRASES: dict[str, Callable[[str], str]] = {
    "quantize": _describe_quantization,
    "dtype": str,
    "autocast": "{} autocast".format,
    "attention": "{} attention".format,
    "memory-format": str,
    "fusions": "{} fusions".format,
    "matmul-precision": lambda precision: "TF32" if precision == "high" else "no TF32",
    "threads": lambda count: "1 thread" if count == "1" else f"{count} threads",
    "instances": lambda count: "1 instance" if count == "1" else f"{count} instances",
    "streams": "{} streams".format,
    "batch": "batches of {}".format,
    "sort-by-length": lambda _: "sorted inputs",
    "keep-float": _describe_float_layers,
}


def in_words(change: str) -> str:
    """Put a change into words: `runtime=onnxruntime quantize=dynamic-int8` is `ONNX Runtime with dynamic int8`."""
    runtimes = []
    phrases = []
    for assignment in filter(None, re.split(r" (?=[a-z-]+=)", change)):
        name, _, value = assignment.partition("=")
        if name == "runtime":
            runtimes.append(value)
        elif name in _OPTION_PHRASES:
            phrases.append(_OPTION_PHRASES[name](value))
        else:
            phrases.append(assignment)
    runtime = _runtime_title(runtimes[0]) if runtimes else ""
    listed = join_nonempty(" and ", [", ".join(phrases[:-1]), *phrases[-1:]])
    return join_nonempty(" with ", [runtime, listed]) or "what you have"


def _runtime_title(name: str) -> str:
    """Return a runtime's title, such as `ONNX Runtime`, or its name if it has none or is not installed."""
    runtime = registry.runtimes().get(name)
    return runtime.title if runtime and runtime.title else name


def times_better(ratio: float, goal: str) -> str:
    """Put a candidate's ratio to the baseline into words for a goal, as in `2.0x faster` or `1.15x larger`."""
    digits = 2 if abs(ratio - 1) > _LARGE_CHANGE else 3
    direction = _WORSE_WORDS[goal] if ratio > 1 else _BETTER_WORDS[goal]
    return f"{number(max(ratio, 1 / ratio), digits)}x {direction}"


def sentence(tuning: Tuning, result: Result) -> str:
    """Return the headline of a search, given the winner's result. One that ran out of time says so first."""
    if tuning.stopped or not tuning.untried:
        return _recommendation(tuning, result)
    names = "; ".join(map(in_words, tuning.untried[:_MAX_NAMED_UNTRIED]))
    if len(tuning.untried) > _MAX_NAMED_UNTRIED:
        names += f"; and {len(tuning.untried) - _MAX_NAMED_UNTRIED} more"
    opening = f"The search is incomplete: there was no time for {names}. Raise --budget."
    if not tuning.change and _winner(tuning).state != "over_limit":
        return f"{opening} Nothing that was tried beats what you have."
    return f"{opening} Of those that were tried: {_recommendation(tuning, result)}"


def _winner(tuning: Tuning) -> Tried:
    """Return the candidate that won, which is the baseline if nothing beat it."""
    return next(candidate for candidate in tuning.candidates if candidate.change == tuning.change)


def _recommendation(tuning: Tuning, result: Result) -> str:
    """Return what the user should do: use the winner, keep the baseline, or raise the limit; or the best so far."""
    winner = _winner(tuning)
    if tuning.stopped:
        if not winner.change:
            return "Stopped early. The best so far is what you have."
        gain = times_better(winner.ratio or 1, tuning.goal)
        return f"Stopped early. The best so far is {in_words(winner.change)}, about {gain}, and not confirmed."
    if winner.state == "over_limit":
        return "Nothing that is still right keeps to the limit. Raise it, or use a smaller model."
    if not tuning.change:
        return _keep_baseline_sentence(tuning)

    correctness = as_clause(winner.correct_reason)
    if winner.correct != "yes":
        correctness = f"but it is not known to be correct ({correctness})"
    clauses = [_describe_gain(tuning), correctness]
    for name, outcome in (result.setup or {}).get("limits", {}).items():
        clauses.append(f"{name} kept" if outcome["state"] == "kept" else f"{name} probably kept")
    text = f"Use {in_words(tuning.change)}: {', '.join(clauses)}."
    if any(not candidate.change and candidate.state == "over_limit" for candidate in tuning.candidates):
        text += " What you have breaks the limit."
    return text


def _keep_baseline_sentence(tuning: Tuning) -> str:
    """Return the advice to keep the baseline, with the reason that no other candidate won."""
    measured_count = sum(candidate.ratio is not None for candidate in tuning.candidates)
    rival_count = measured_count - 1
    if rival_count:
        better = _BETTER_WORDS[tuning.goal]
        return f"Keep what you have: of {rival_count} tried, none is both surely {better} and still right."
    if any(candidate.correct == "no" for candidate in tuning.candidates):
        return "Keep what you have: every other candidate is incorrect or could not be measured."
    return "Keep what you have: no other candidate could be measured."


def _describe_gain(tuning: Tuning) -> str:
    """Return how much better the winner is than the baseline, with the interval if it has one and is not worse."""
    assert tuning.ratio
    if not (tuning.low and tuning.high) or tuning.ratio > 1:
        return times_better(tuning.ratio, tuning.goal)
    factor, low, high = ratio_texts(1 / tuning.ratio, 1 / tuning.high, 1 / tuning.low, tuning.high < 1)
    better = "the throughput" if tuning.goal == "throughput" else _BETTER_WORDS[tuning.goal]
    return f"{factor}x {better} ({low} to {high})"


def pareto_front(tuning: Tuning) -> list[Tried]:
    """Return the candidates that no other beats in speed, memory and quality at once. A lossy one must be judged."""
    eligible = [
        candidate
        for candidate in tuning.candidates
        if candidate.ratio and (candidate.quality or candidate.state == "right")
    ]
    return [candidate for candidate in eligible if not any(_dominates(other, candidate) for other in eligible)]


def _dominates(first: Tried, second: Tried) -> bool:
    """Return whether the first candidate is better in speed, memory or quality, and worse in none of them."""
    first_costs = _costs(first)
    second_costs = _costs(second)
    is_never_worse = all(first_cost <= second_cost for first_cost, second_cost in zip(first_costs, second_costs))
    return is_never_worse and first_costs != second_costs


def _costs(candidate: Tried) -> tuple[float, float, float]:
    """Return a candidate's ratio, its memory and its drop in quality. For each, less is better."""
    drop = round(max(0.0, candidate.quality.drop), 6) if candidate.quality else 0.0
    return candidate.ratio or 0.0, candidate.memory or 0.0, drop


def tuning_page(tuning: Tuning) -> Page:
    """Return three sections: the search's answer, the table of its candidates, and notes on those that did not win."""
    tone: Tone = "title"
    if _winner(tuning).state == "over_limit":
        tone = "bad"
    elif tuning.stopped:
        tone = "doubt"
    answer: Section = [Line(tuning.sentence, tone)]
    if tuning.change:
        answer.append(Line(f"As options: {tuning.change}", depth=1))
    notes: Section = [*_near_miss_lines(tuning), *_rejection_lines(tuning)]
    return [answer, [_candidates_table(tuning), Line(_LEGEND, "aside")], notes]


def _candidates_table(tuning: Tuning) -> Table:
    """Return a row for each candidate that was measured, with its gain, memory and quality, and marks for the best."""
    front = pareto_front(tuning)
    rows = []
    tones: list[Tone] = []
    for candidate in tuning.candidates:
        if not candidate.ratio:
            continue
        is_winner = candidate.change == tuning.change and candidate.state != "over_limit"
        mark = ""
        if is_winner:
            mark = "best" if tuning.stopped else "use"
        elif candidate.result in tuning.ties:
            mark = "tie"
        gain = f"{number(1 / candidate.ratio, 3)}x"
        is_confirmed = is_winner and not tuning.stopped
        if candidate.change and not is_confirmed:
            gain = f"~{gain}"
        memory = quantity(candidate.memory, "B") if candidate.memory else ""
        front_mark = "*" if candidate in front else ""
        rows.append([mark, in_words(candidate.change), gain, memory, _quality_word(candidate), front_mark])
        tones.append("good" if is_winner else _STATE_TONES.get(candidate.state, ""))
    header = ["", "candidate", "saving" if tuning.goal == "memory" else "speed", "memory", "quality", "front"]
    return Table(header, rows, tones, keys=2, prose=("candidate",)).without_empty_columns()


def _quality_word(candidate: Tried) -> str:
    """Return a candidate's cell in the column on quality. It is empty for a baseline that has nothing to report."""
    if candidate.state in ("right", "unjudged") and candidate.quality and candidate.quality.verdict == "kept":
        return "kept"
    if candidate.state in _STATE_WORDS:
        return _STATE_WORDS[candidate.state]
    if not candidate.change:
        return ""
    return "matches" if candidate.correct == "yes" else "unchecked"


def _near_miss_lines(tuning: Tuning) -> list[Line]:
    """Return a line for each candidate that looks better than the winner, with the reason that it did not win."""
    winning_ratio = _winner(tuning).ratio or 1.0
    lines = []
    for candidate in tuning.candidates:
        if candidate.state == "open" and (candidate.ratio or 1.0) < winning_ratio:
            text = f"{in_words(candidate.change)} may be better, but it is not known to be correct"
            lines.append(Line(f"{text}: {_why_undecided(candidate)}.", "doubt"))
    for candidate in tuning.candidates:
        if candidate.state in ("right", "stalls") and candidate.reason:
            lines.append(Line(f"{in_words(candidate.change)} looks better, but {candidate.reason}.", "doubt"))
    return lines


def _why_undecided(candidate: Tried) -> str:
    """Return a clause on why a candidate's correctness is undecided, or on how many more inputs would settle it."""
    quality = candidate.quality
    if quality and quality.more_inputs and not quality.doubt:
        return f"about {quality.more_inputs:,} more inputs would settle it"
    return candidate.reason or "it is too near the limit"


def _rejection_lines(tuning: Tuning) -> list[Line]:
    """Return the candidates that failed, were skipped or are incorrect, with one line for each distinct reason."""
    names_by_cause: dict[tuple[str, str], list[str]] = {}
    for candidate in tuning.candidates:
        if candidate.state in _REJECTION_HEADINGS:
            state = "wrong" if candidate.correct == "no" else candidate.state
            reason = (candidate.reason or "").rstrip(".")
            names_by_cause.setdefault((state, reason), []).append(in_words(candidate.change))
    lines = []
    for (cause, reason), names in names_by_cause.items():
        text = f"{_REJECTION_HEADINGS[cause]}: {'; '.join(names)} ({reason[:_MAX_REASON_LENGTH]})."
        lines.append(Line(text, "aside" if cause == "skipped" else "doubt"))
    return lines
