"""What `--save` wrote: on the page, and in each folder's README."""

from __future__ import annotations

from infermeter.core.spec.messages import Saved
from infermeter.core.spec.record import Comparison, Record, Result, flat_case
from infermeter.core.text.digits import quantity, setting
from infermeter.report.columns import figure
from infermeter.report.page import Line, Section, printable
from infermeter.report.quality import quality_lines


def _checked(saved: Saved) -> str:
    closeness = f"within a relative error of {saved.error:.1e}" if saved.error else "exactly"
    timed = f" It took {quantity(saved.seconds, 's')} for an input, preparing included." if saved.seconds else ""
    return (
        f"On {saved.inputs} input{'s' * (saved.inputs != 1)} it gave the measured model's outputs {closeness}.{timed}"
    )


def _verdicts(record: Record, result: Result) -> list[Comparison]:
    return [each for each in record.comparisons if each.candidate == result.id and each.metric == "latency"]


def _doubts(record: Record, result: Result) -> list[str]:
    """A faithful copy of a wrong model is still wrong."""
    openings = {"no": "It is not correct.", "unknown": "It is not known to be correct."}
    return [
        f"{openings[each.correct]} {each.correct_reason}" for each in _verdicts(record, result) if each.correct != "yes"
    ]


_GATES = (
    "This command fails unless it is still better than what you had, and still right:",
    "In your git repository, this command fails if the working tree is slower than the branch `main`:",
)


def saved_section(record: Record) -> Section:
    lines = []
    for result in record.results:
        try:
            told = dict((result.setup or {})["saved"])
            folder, saved = told.pop("folder"), Saved(**told)
            lines.append(Line(f"{folder}: predict.py takes {saved.takes}. {_checked(saved)}", "", 1))
            lines += [Line(str(note), "aside", 2) for note in saved.notes]
        except (LookupError, TypeError, ValueError):  # it was not saved, or another writer's is not in this form
            continue
        lines += [Line(doubt, "bad", 2) for doubt in _doubts(record, result)]
    return [Line("Saved, and run without infermeter", "title"), *lines] if lines else []


def readme(record: Record, result: Result, saved: Saved, gate: str = "") -> str:
    """Users' words stand only in indented blocks, where Markdown leaves them alone."""
    machine = next((run.environment for run in record.runs if run.id == result.run), {})
    hardware = [machine.get("cpu", {}).get("name"), *(gpu.get("name") for gpu in machine.get("gpus") or ())]
    facts = [
        *(f"{name}: {setting(value)}" for name, value in flat_case(result.case).items()),
        f"machine: {', '.join(dict.fromkeys(filter(None, hardware)))}",
        f"latency: {figure(result.metrics.get('latency'))}",
    ]
    for each in _verdicts(record, result):
        facts.append(f"against the baseline: {each.sentence}")
        facts.append(f"correct: {each.correct}. {each.correct_reason}")
        facts += [line.text for line in quality_lines(each)[:2] if isinstance(line, Line)]

    facts[:0] = [record.tuning.sentence, ""] if record.tuning else []

    def block(lines: list[str]) -> str:
        return "\n".join(f"    {printable(line)}".rstrip() for line in lines)

    parts = [
        "# A model, as infermeter measured it",
        "Install what it needs with `pip install -r requirements.txt`. Then, in this folder:",
        block(["from predict import load", "", "predict = load()", f"rows = predict(inputs)  # {saved.takes}"]),
        "## What was measured",
        block(facts),
        "## The check",
        f"`predict.py` was run in a process that could not import infermeter. {_checked(saved)}",
        block([*saved.notes, *_doubts(record, result)]),
        *(["## In CI", _GATES["--git main" in gate], block([gate])] if gate else []),
    ]
    return "\n\n".join(filter(None, parts)) + "\n"
