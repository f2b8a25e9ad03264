"""Shows what `--explain` found: why a side takes the time that it does."""

from __future__ import annotations

from infermeter.core.spec.record import Explanation, Record
from infermeter.core.text.digits import rough_percent
from infermeter.report.labels import Labels
from infermeter.report.page import Line, Section


def cause_sections(record: Record, labels: Labels) -> list[Section]:
    """Return a section for each result that has an explanation. A compared baseline shows no causes."""
    sections: list[Section] = []
    for result in record.results:
        explanation = result.explanation
        if not explanation:
            continue
        causes = _describe_causes(explanation) if result.side or not record.comparisons else []
        texts = [text for text in (explanation.gpu, *causes, explanation.peak) if text]
        if not texts:
            continue
        name = labels.short_name(result) if len(record.results) > 1 else "it"
        sections.append([Line(f"What holds {name} back", "title"), *(Line(text.strip(), depth=1) for text in texts)])
    return sections


def _describe_causes(explanation: Explanation) -> list[str]:
    """Return an explanation's summary, and then its causes as a numbered list with their shares and advice."""
    texts = [explanation.summary] if explanation.summary else []
    for rank, cause in enumerate(explanation.causes, 1):
        texts.append(f"{rank}. {rough_percent(cause.share)} of its time: {cause.message} {cause.advice}")
    return texts
