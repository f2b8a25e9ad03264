"""Describes what `--save` wrote: on the page, and in each saved folder's README."""

from __future__ import annotations

from infermeter.core.spec.record import Comparison, Record, Result, flat_case
from infermeter.core.spec.saved import Saved
from infermeter.core.text.digits import option_value_text, quantity
from infermeter.report.columns import format_metric
from infermeter.report.comparisons import ComparisonIndex
from infermeter.report.labels import Labels
from infermeter.report.page import Line, Section, printable
from infermeter.report.phrases import plural
from infermeter.report.quality import quality_lines
from infermeter.report.splitting import top_level_results

_CORRECTNESS_WARNINGS = {"no": "It is not correct.", "unknown": "It is not known to be correct."}
_COMPARISON_GATE_INTRO = "This command fails unless it is still better than what you had, and still right:"
_GIT_GATE_INTRO = "In your git repository, this command fails if the working tree is slower than the branch `main`:"


def saved_section(record: Record) -> Section:
    """Return the section that lists each saved folder with the result of its check, or nothing if none was saved."""
    lines = []
    for result in record.results:
        try:
            fields = dict((result.setup or {})["saved"])
            folder = fields.pop("folder")
            saved = Saved(**fields)
            lines.append(Line(f"{folder}: predict.py takes {saved.takes}. {_describe_check(saved)}", depth=1))
            lines += [Line(str(note), "aside", 2) for note in saved.notes]
        except (LookupError, TypeError, ValueError):  # It was not saved, or another tool stored this in another form.
            continue
        lines += [Line(warning, "bad", 2) for warning in _correctness_warnings(record, result)]
    if not lines:
        return []
    return [Line("Saved, and run without infermeter", "title"), *lines]


def readme(record: Record, result: Result, saved: Saved, gate: str = "") -> str:
    """Return the Markdown README of a saved folder. `gate` is a command with which CI can guard the model.

    Users' words stand only in indented blocks, where Markdown leaves them alone.
    """
    usage = ["from predict import load", "", "predict = load()", f"rows = predict(inputs)  # {saved.takes}"]
    paragraphs = [
        "# A model, as infermeter measured it",
        "Install what it needs with `pip install -r requirements.txt`. Then, in this folder:",
        _indented_block(usage),
        "`load_answers()` gives answers such as a label with its score, and `load_outputs()` the model's own outputs.",
        "## What was measured",
        _indented_block(_measurement_facts(record, result)),
        "## The check",
        f"`predict.py` was run in a process that could not import infermeter. {_describe_check(saved)}",
        _indented_block([*saved.notes, *_correctness_warnings(record, result)]),
    ]
    if gate:
        intro = _GIT_GATE_INTRO if "--git main" in gate else _COMPARISON_GATE_INTRO
        paragraphs += ["## In CI", intro, _indented_block([gate])]
    return "\n\n".join(filter(None, paragraphs)) + "\n"


def _indented_block(lines: list[str]) -> str:
    """Return the lines as a Markdown code block, by indenting them."""
    return "\n".join(f"    {printable(line)}".rstrip() for line in lines)


def _measurement_facts(record: Record, result: Result) -> list[str]:
    """Return the README's lines on a saved result: its options, machine and latency, and any verdicts."""
    environment = next((run.environment for run in record.runs if run.id == result.run), {})
    hardware = [environment.get("cpu", {}).get("name"), *(gpu.get("name") for gpu in environment.get("gpus") or ())]
    facts = [record.tuning.sentence, ""] if record.tuning else []
    facts += [f"{name}: {option_value_text(value)}" for name, value in flat_case(result.case).items()]
    facts.append(f"machine: {', '.join(dict.fromkeys(filter(None, hardware)))}")
    comparisons = _latency_comparisons(record, result)
    facts.append(f"latency: {_describe_latency(record, result, comparisons)}")
    for comparison in comparisons:
        facts.append(f"against the baseline: {comparison.sentence}")
        facts.append(f"correct: {comparison.correct}. {comparison.correct_reason}")
        verdict_and_basis = quality_lines(comparison)[:2]
        facts += [line.text for line in verdict_and_basis]
    return facts


def _describe_latency(record: Record, result: Result, comparisons: list[Comparison]) -> str:
    """Return a saved result's latency as the report gives it. Where its own median is another, both are labelled."""
    if not comparisons:
        return format_metric(result.metrics.get("latency"))
    index = ComparisonIndex(record, Labels(top_level_results(record)))
    baseline_time, paired_time = index.latencies(comparisons[-1])
    own_median = index.other_own_median(comparisons[-1])
    if not own_median:
        return paired_time
    return f"{paired_time}, paired with the baseline's {baseline_time}; its own median is {own_median}"


def _describe_check(saved: Saved) -> str:
    """Return the sentences on how closely a saved folder gave the measured model's outputs, and how long it took."""
    closeness = f"within a relative error of {saved.error:.1e}" if saved.error else "exactly"
    checked = "outputs" if saved.takes == "arrays" else "answers"
    text = f"On {saved.inputs} {plural('input', saved.inputs)} it gave the measured model's {checked} {closeness}."
    if saved.seconds:
        text += f" It took {quantity(saved.seconds, 's')} for an input, preparing included."
    return text


def _latency_comparisons(record: Record, result: Result) -> list[Comparison]:
    """Return the comparisons of latency in which a result is the candidate."""
    return [
        comparison
        for comparison in record.comparisons
        if comparison.candidate == result.id and comparison.metric == "latency"
    ]


def _correctness_warnings(record: Record, result: Result) -> list[str]:
    """Return warnings for a saved result that is not known to be correct: a true copy of a wrong model is wrong too."""
    return [
        f"{_CORRECTNESS_WARNINGS[comparison.correct]} {comparison.correct_reason}"
        for comparison in _latency_comparisons(record, result)
        if comparison.correct != "yes"
    ]
