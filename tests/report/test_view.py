"""Where the page puts a finding."""

from dataclasses import replace

import pytest
import records

from infermeter.core.spec.record import Finding
from infermeter.core.spec.settings import PLAIN_VIEW
from infermeter.report.view import build_chapter

MESSAGE = "Something was seen."


def parts_that_show(code):
    """Return the names of the chapter's parts that show a finding with this code."""
    result = replace(records.result(), findings=[Finding(code, MESSAGE)])
    chapter = build_chapter(records.report(result), PLAIN_VIEW)
    parts = {"alarms": chapter.alarms, "answer": chapter.answer, "notes": chapter.notes, "findings": chapter.findings}
    return [name for name, lines in parts.items() if any(MESSAGE in line.text for line in lines)]


@pytest.mark.parametrize(
    ("code", "part"), [("failed_requests", "alarms"), ("overloaded", "answer"), ("busy_machine", "notes")]
)
def test_a_finding_is_placed_by_its_code(code, part):
    assert parts_that_show(code) == [part, "findings"]


def test_a_routine_finding_is_left_to_the_details():
    assert parts_that_show("few_samples") == ["findings"]


def test_a_code_that_only_begins_like_an_alarm_is_a_note():
    assert parts_that_show("failed_requests_were_retried") == ["notes", "findings"]
