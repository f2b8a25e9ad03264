"""Lists the cases that a command would measure, without measuring them."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from infermeter.core.analysis.workload import analysis_of
from infermeter.core.spec import registry
from infermeter.core.spec.case import Case
from infermeter.core.spec.record import flat_case
from infermeter.core.text.digits import option_value_text, rough_percent
from infermeter.core.text.operator_params import operator_words
from infermeter.core.text.secrets import redact
from infermeter.report.labels import short_key
from infermeter.report.page import Line, Page, Table, plain_tones
from infermeter.report.phrases import plural

#: A planned case is its baseline, other facts about it such as its name and tags, and its candidates' changes.
PlannedCase = tuple[Case, dict[str, Any], Sequence[str]]


def listing_document(planned: Sequence[PlannedCase]) -> str:
    """Return the planned cases as a JSON document, with their secrets redacted."""
    cases = [{**facts, "case": redact(case.given()), "vs": list(changes)} for case, facts, changes in planned]
    return json.dumps({"cases": cases}, indent=1) + "\n"


def listing_page(planned: Sequence[PlannedCase]) -> Page:
    """Return the planned cases as a table. The options that all of them share are given once, under it."""
    cases = [_cells_by_column(*planned_case) for planned_case in planned]
    all_columns = dict.fromkeys(column for cells in cases for column in cells)
    columns = [column for column in all_columns if any(cells.get(column) for cells in cases)]
    shared = [
        column for column in columns[1:] if column != "model" and len({cells.get(column) for cells in cases}) == 1
    ]
    header = [column for column in columns if column not in shared]
    rows = [[cells.get(column, "") for column in header] for cells in cases]

    footer = f"{len(cases):,} {plural('case', len(cases))}"
    if shared:
        footer += ", all with " if len(cases) > 1 else ", with "
        footer += ", ".join(f"{column}={cases[0][column]}" for column in shared)
    return [[Table(header, rows, plain_tones(rows), keys=1), Line(f"{footer}.", "aside")]]


def _cells_by_column(case: Case, facts: dict[str, Any], changes: Sequence[str]) -> dict[str, str]:
    """Return the cells of one planned case, by the headers of their columns."""
    options = redact(case.given())
    workload = options.pop("workload")
    model = options.pop("model")
    if analysis_of(workload).result_kind() == "operator":
        subject = {"operator": model.rpartition(":")[2], "parameters": operator_words(options.pop("params", {}))}
    else:
        subject = {"command": registry.workload(workload).command, "model": model}
    return {
        "name": facts.get("name", ""),
        **subject,
        **{short_key(key).replace("_", "-"): option_value_text(value) for key, value in flat_case(options).items()},
        "tags": " ".join(facts.get("tags", ())),
        "calls": str(facts.get("calls", "")),
        "share": rough_percent(facts["share"]) if "share" in facts else "",
        "vs": "; ".join(changes),
    }
