"""Lists the inputs on which a candidate does worst, each with both sides' answers."""

from __future__ import annotations

from itertools import takewhile
from operator import eq
from typing import Any

from infermeter.core.spec.record import Quality, Record
from infermeter.core.text.digits import count_of
from infermeter.report.labels import Labels
from infermeter.report.page import Line, Section
from infermeter.report.phrases import join_nonempty
from infermeter.report.quality import describe_drop

_MAX_TEXT_LENGTH = 200
#: A label and two answers share a line if that is no longer than this. Otherwise each gets its own.
_MAX_JOINED_LENGTH = 72
#: Answers that begin with more equal characters than this are shown from near the place where they part.
_MAX_SHARED_START_LENGTH = 80
_CHARACTERS_BEFORE_PARTING = 30
_TEXTS_NOT_STORED = "The inputs and their answers were not stored. Measure with --keep-inputs to see them here."


def worst_input_sections(record: Record, labels: Labels) -> list[Section]:
    """Return a section with the worst inputs of each candidate whose quality is lost or in doubt."""
    results = {result.id: result for result in record.results}
    sections = []
    for comparison in record.comparisons:
        quality = comparison.quality
        if not quality or not quality.worst or comparison.correct == "yes" or comparison.candidate not in results:
            continue
        if quality.verdict != "kept" or quality.doubt:  # Otherwise these inputs are not what is wrong with it.
            name = labels.short_name(results[comparison.candidate]) or comparison.change
            sections.append(worst_inputs_section(f"Where {name} loses most", quality))
    return sections


def worst_inputs_section(title: str, quality: Quality, sides: tuple[str, str] = ("baseline", "candidate")) -> Section:
    """Return a verdict's worst inputs under a title that counts them. `sides` says what the two answers are called."""
    if quality.worse_inputs:
        title += f": {len(quality.worst)} of {count_of(quality.worse_inputs, 'input')} that got worse"
    # A drop of 1 for all only says that each answer is wrong.
    shows_drops = any(worst_input.get("drop") != 1 for worst_input in quality.worst)
    section: Section = [Line(title, "title")]
    for worst_input in quality.worst:
        section.append(Line(_describe_input(worst_input, quality, shows_drops), depth=1))
        section += [Line(text, depth=2) for text in _describe_answers(worst_input, sides)]
    if not any("candidate" in worst_input or "input" in worst_input for worst_input in quality.worst):
        section.append(Line(_TEXTS_NOT_STORED, "aside"))
    return section


def _describe_input(worst_input: dict[str, Any], quality: Quality, shows_drop: bool) -> str:
    """Return an input's place in the data, with what it loses, and then its text if that is known."""
    remarks = []
    if shows_drop:
        remarks.append(f"worse by {describe_drop(quality, worst_input['drop'])}")
    if "parts_at" in worst_input:
        remarks.append(f"parts at {worst_input['parts_at']}")
    place = str(worst_input.get("place") or "an input")
    if remarks:
        place += f" ({', '.join(remarks)})"
    return join_nonempty(": ", [place, _clip(str(worst_input.get("input", "")))])


def _describe_answers(worst_input: dict[str, Any], sides: tuple[str, str]) -> list[str]:
    """Return the lines that give an input's label and both answers, as far as they are known."""
    answers = _near_parting(str(worst_input.get("baseline", "")), str(worst_input.get("candidate", "")))
    named_texts = [("label", str(worst_input.get("label", ""))), *zip(sides, answers)]
    lines = [f'{name}: "{_clip(text)}"' for name, text in named_texts if text]
    joined = ", ".join(lines)
    if lines and len(joined) <= _MAX_JOINED_LENGTH:
        return [joined]
    return lines


def _near_parting(baseline: str, candidate: str) -> tuple[str, str]:
    """Return two answers without most of a long start that they share, so that clipping cannot hide the difference."""
    shared_length = len(list(takewhile(bool, map(eq, baseline, candidate))))
    if baseline == candidate or shared_length <= _MAX_SHARED_START_LENGTH:
        return baseline, candidate
    start = shared_length - _CHARACTERS_BEFORE_PARTING
    return f"...{baseline[start:]}", f"...{candidate[start:]}"


def _clip(text: str) -> str:
    """Return a text with its end cut off if it is too long to show."""
    return text if len(text) <= _MAX_TEXT_LENGTH else text[: _MAX_TEXT_LENGTH - 3] + "..."
