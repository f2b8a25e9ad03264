"""Shows what `tune` found: one sentence, and the candidates in their order."""

from __future__ import annotations

import re
import shlex
from collections.abc import Callable
from dataclasses import replace

from infermeter.core.analysis.verdicts import has_too_few_rounds
from infermeter.core.spec import registry
from infermeter.core.spec.record import Result, Tried, Tuning
from infermeter.core.stats.intervals import Estimate
from infermeter.core.text.digits import number, quantity, ratio_texts
from infermeter.report.page import Line, Page, Section, Table, Tone
from infermeter.report.phrases import join_nonempty, plural
from infermeter.report.quality import format_limit, format_verdict_levels, measure_label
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
#: The legend explains these words of the column on quality, where the table has them.
_WORD_MEANINGS = {
    "undecided": "the inputs do not show whether it is still correct",
    "not judged": "its quality was not checked, as that is done only for a candidate that leads",
    "unchecked": "it has full precision, but its outputs were not checked in full",
    "stalls": "some of its calls are so slow that it loses in total time",
}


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


def _assignments(change: str) -> list[tuple[str, str]]:
    """Split a change such as `dtype=float16 threads=2` into pairs of an option's flag and its value."""
    flags = "|".join(re.escape(registry.flag(name).removeprefix("--")) for name in registry.options())
    assignments = []
    for text in filter(None, re.split(f" (?=(?:{flags})=)", change)):
        name, _, value = text.partition("=")
        assignments.append((name, value))
    return assignments


def _as_options(change: str) -> str:
    """Return a change as options that can be pasted into a shell, as in `--dtype float16 --keep-float 'a|b'`."""
    switches = {registry.flag(name) for name, option in registry.options().items() if option.kind == "flag"}
    words = []
    for name, value in _assignments(change):
        flag = f"--{name}"
        if flag not in switches:
            words += [flag, value]
        elif value == "true":
            words.append(flag)
    return shlex.join(words)


def in_words(change: str) -> str:
    """Put a change into words: `runtime=onnxruntime quantize=dynamic-int8` is `ONNX Runtime with dynamic int8`."""
    runtimes = []
    phrases = []
    for name, value in _assignments(change):
        if name == "runtime":
            runtimes.append(value)
        elif name in _OPTION_PHRASES:
            phrases.append(_OPTION_PHRASES[name](value))
        else:
            phrases.append(f"{name}={value}")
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
    if has_too_few_rounds(Estimate(tuning.ratio, tuning.low, tuning.high)):
        return f"about {times_better(tuning.ratio, tuning.goal)} (too few rounds)"
    factor, low, high = ratio_texts(1 / tuning.ratio, 1 / tuning.high, 1 / tuning.low, tuning.high < 1)
    better = "the throughput" if tuning.goal == "throughput" else _BETTER_WORDS[tuning.goal]
    return f"{factor}x {better} ({low} to {high})"


def pareto_front(tuning: Tuning) -> list[Tried]:
    """Return the candidates that no other beats in speed, memory and quality at once. A lossy one must be judged."""
    eligible = [
        candidate
        for candidate in tuning.candidates
        if candidate.ratio and (_has_score(candidate) or candidate.state == "right")
    ]
    return [candidate for candidate in eligible if not any(_dominates(other, candidate) for other in eligible)]


def _has_score(candidate: Tried) -> bool:
    """Return whether a candidate has a score that means something. That of one which crashes or is wrong does not."""
    return candidate.quality is not None and not candidate.quality.fault and candidate.state != "wrong"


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
    if options := _as_options(tuning.change):
        answer.append(Line("As options:", depth=1, command=options))
    notes: Section = []
    if reasons := [*_near_miss_lines(tuning), *_rejection_lines(tuning.candidates)]:
        notes = [Line("Why others were not chosen", "title"), *(replace(line, depth=1) for line in reasons)]
    return [answer, [_candidates_table(tuning), Line(_legend(tuning), "aside")], notes]


def tuning_failures(tuning: Tuning) -> list[Line]:
    """Return the lines on the candidates that failed or are incorrect."""
    return _rejection_lines([candidate for candidate in tuning.candidates if candidate.state != "skipped"])


def _legend(tuning: Tuning) -> str:
    """Return the sentences that explain the table's marks and its words on quality."""
    measured = [candidate for candidate in tuning.candidates if candidate.ratio]
    words = {quality_word(candidate) for candidate in measured}
    sentences = [_LEGEND]
    for word, meaning in _WORD_MEANINGS.items():
        if word in words:
            sentences.append(f"{word.capitalize()}: {meaning}.")
    matching = [candidate for candidate in measured if quality_word(candidate) == "matches"]
    if matching and matching[0].correct_reason:
        sentences.append(f"Matches, as for {in_words(matching[0].change)}: {as_clause(matching[0].correct_reason)}.")
    return " ".join(sentences)


def _candidates_table(tuning: Tuning) -> Table:
    """Return a row for each candidate that was measured, with its gain, quality and memory, and marks for the best."""
    front = pareto_front(tuning)
    measured = [candidate for candidate in tuning.candidates if candidate.ratio]
    measures = {measure_label(candidate.quality) for candidate in measured if candidate.quality}
    has_one_measure = len(measures) == 1
    rows = []
    tones: list[Tone] = []
    for candidate in measured:
        is_winner = candidate.change == tuning.change and candidate.state != "over_limit"
        mark, gain = _mark_and_gain(candidate, tuning, is_winner)
        score = describe_score(candidate, names_measure=not has_one_measure)
        memory = quantity(candidate.memory, "B") if candidate.memory else ""
        front_mark = "*" if candidate in front else ""
        rows.append([mark, in_words(candidate.change), gain, quality_word(candidate), score, memory, front_mark])
        tones.append("good" if is_winner else _STATE_TONES.get(candidate.state, ""))
    gain_header = "saving" if tuning.goal == "memory" else "speed"
    score_header = measures.pop() if has_one_measure else "score"
    header = ["", "candidate", gain_header, "quality", score_header, "memory", "front"]
    return Table(header, rows, tones, keys=2, prose=("candidate",)).without_empty_columns()


def _mark_and_gain(candidate: Tried, tuning: Tuning, is_winner: bool) -> tuple[str, str]:
    """Return a measured candidate's mark, such as `use` or `tie`, and its gain, with a `~` unless it is confirmed."""
    assert candidate.ratio
    gain = f"{number(1 / candidate.ratio, 3)}x"
    is_confirmed = is_winner and not tuning.stopped
    if candidate.change and not is_confirmed:
        gain = f"~{gain}"
    if is_winner:
        return "best" if tuning.stopped else "use", gain
    if candidate.result not in tuning.ties:
        return "", gain
    if has_too_few_rounds(Estimate(candidate.ratio, candidate.low, candidate.high)):
        return "", f"{gain} (too few rounds)"
    return "tie", gain


def describe_score(candidate: Tried, names_measure: bool = True) -> str:
    """Return a candidate's score beside the baseline's, as in `accuracy 91.20% -> 90.10%`, or nothing without one."""
    if not candidate.quality or not _has_score(candidate):
        return ""
    levels = format_verdict_levels(candidate.quality)
    return f"{measure_label(candidate.quality)} {levels}" if names_measure else levels


def quality_word(candidate: Tried) -> str:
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
        has_own_reason = candidate.state in ("right", "stalls") and candidate.reason
        has_better_ratio = candidate.ratio and candidate.ratio < winning_ratio
        if (has_own_reason or has_better_ratio) and candidate.state not in _REJECTION_HEADINGS:
            reason = _why_passed_over(candidate, tuning)
            lines.append(Line(f"{in_words(candidate.change)} looks better, but {reason}.", "doubt"))
    return lines


def _why_passed_over(candidate: Tried, tuning: Tuning) -> str:
    """Return a clause on why a candidate that looks better did not win."""
    if candidate.state == "open":
        return f"it is not known to be correct: {_why_undecided(candidate)}"
    if candidate.state == "lost" and candidate.quality and _has_score(candidate):
        return f"it loses too much: {describe_score(candidate)}; the limit is {format_limit(candidate.quality)}"
    if candidate.reason:
        return candidate.reason
    if candidate.state == "unjudged":
        return "its quality was not judged"
    if candidate.result in tuning.ties:
        return "not surely so, and the simpler of two such candidates is chosen"
    return "its figure is rough, and only the winner's was confirmed"


def _why_undecided(candidate: Tried) -> str:
    """Return a clause on why a candidate's correctness is undecided, or on how many more inputs would settle it."""
    quality = candidate.quality
    if quality and quality.more_inputs and not quality.doubt:
        return f"about {quality.more_inputs:,} more inputs would settle it"
    return candidate.reason or "it is too near the limit"


def _rejection_lines(candidates: list[Tried]) -> list[Line]:
    """Return the candidates that failed, were skipped or are incorrect, with one line for each distinct reason."""
    names_by_cause: dict[tuple[str, str], list[str]] = {}
    for candidate in candidates:
        if candidate.state in _REJECTION_HEADINGS:
            state = "wrong" if candidate.correct == "no" else candidate.state
            reason = (candidate.reason or "").rstrip(".")
            names_by_cause.setdefault((state, reason), []).append(in_words(candidate.change))
    lines = []
    for (cause, reason), names in names_by_cause.items():
        text = f"{_REJECTION_HEADINGS[cause]}: {'; '.join(names)} ({reason[:_MAX_REASON_LENGTH]})."
        lines.append(Line(text, "aside" if cause == "skipped" else "doubt"))
    return lines
