"""Cases that are planned, and not measured."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from infermeter.core.analysis.workload import analysis_of
from infermeter.core.spec import registry
from infermeter.core.spec.case import Case
from infermeter.core.spec.record import flat_case
from infermeter.core.text.digits import rough_percent, setting
from infermeter.core.text.secrets import redact
from infermeter.core.text.spelling import operator_words
from infermeter.report.labels import short_name
from infermeter.report.page import Line, Page, Table


def _cells(case: Case, known: dict[str, Any], changes: Sequence[str]) -> dict[str, str]:
    given = redact(case.given())
    workload, model = given.pop("workload"), given.pop("model")
    if analysis_of(workload).result_kind() == "operator":
        first = {"operator": model.rpartition(":")[2], "parameters": operator_words(given.pop("params", {}))}
    else:
        first = {"command": registry.workload(workload).command, "model": model}
    return {
        "name": known.get("name", ""),
        **first,
        **{short_name(key).replace("_", "-"): setting(value) for key, value in flat_case(given).items()},
        "tags": " ".join(known.get("tags", ())),
        "calls": str(known.get("calls", "")),
        "share": rough_percent(known["share"]) if "share" in known else "",
        "vs": "; ".join(changes),
    }


def listing_document(planned: Sequence[tuple[Case, dict[str, Any], Sequence[str]]]) -> str:
    cases = [{**known, "case": redact(case.given()), "vs": list(changes)} for case, known, changes in planned]
    return json.dumps({"cases": cases}, indent=1) + "\n"


def listing_page(planned: Sequence[tuple[Case, dict[str, Any], Sequence[str]]]) -> Page:
    """Each has a baseline, what else is known of it, and its candidates' changes."""
    rows = [_cells(*each) for each in planned]
    header = [
        name for name in dict.fromkeys(name for row in rows for name in row) if any(row.get(name) for row in rows)
    ]
    shared = [name for name in header[1:] if len({row.get(name) for row in rows}) == 1 and name != "model"]
    header = [name for name in header if name not in shared]
    table = Table(header, [[row.get(name, "") for name in header] for row in rows], [""] * len(rows), 1)
    told = "".join(f", {name}={rows[0][name]}" for name in shared).replace(
        ",", ", all with" if rows[1:] else ", with", 1
    )
    return [[table, Line(f"{len(rows):,} case{'s' * (len(rows) > 1)}{told}.", "aside")]]
