"""The Trace Event Format, which Perfetto and Chrome open: for each case, its middle pass through the layers."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

from infermeter.core.spec.case import Case
from infermeter.core.spec.record import Record, Result, rows_by_parent
from infermeter.errors import UsageError
from infermeter.workloads.layers.folding import label_of, seconds_of, type_of

_NO_LAYERS = "chrome-trace holds layers, and there are none here. Use infermeter layers."


def check(cases: list[Case]) -> None:
    if cases[0].workload != "layers":
        raise UsageError(_NO_LAYERS)


def _passes(row: Result) -> list[list[float]]:
    return [spans for block in row.samples for spans in (block.parts or {}).get("spans") or ([v] for v in block.values)]


def _as_it_ran(whole: Result, rows: list[Result]) -> list[tuple[Result, float]] | None:
    """One real pass, span by span, where every span was seen and their order is known."""
    order, layers = (whole.setup or {}).get("order"), [row for row in rows if row.kind == "layer"]
    passes = list(zip(*map(_passes, rows)))
    if not passes or not isinstance(order, list) or (whole.setup or {}).get("layer_method") != "in place":
        return None
    middle = sorted(passes, key=lambda spans: sum(map(sum, spans)))[len(passes) // 2]
    left = {row.id: list(spans) for row, spans in zip(rows, middle)}
    try:
        laid = [(row, left[row.id].pop(0)) for index in order for row in (rows[-1], layers[index])]
        laid.append((rows[-1], left[rows[-1].id].pop(0)))
    except (IndexError, TypeError):
        return None
    return None if any(left.values()) else laid


def _events(whole: Result, rows: list[Result], process: int) -> Iterator[dict[str, Any]]:
    yield {"ph": "M", "name": "process_name", "pid": process, "args": {"name": whole.name}}
    for thread, direction in enumerate(("forward", "backward", "both"), 1):
        own = [row for row in rows if row.case.get("direction", "forward") == direction]
        real = _as_it_ran(whole, own) if direction == "forward" else None
        spans = real or [
            (row, seconds_of(row)) for row in (own[::-1] if direction == "backward" else own) if seconds_of(row)
        ]
        if not spans:
            continue
        place, name = (
            {"pid": process, "tid": thread},
            f"{direction}: {'the middle pass' if real else 'medians, end to end'}",
        )
        yield {"ph": "M", "name": "thread_name", **place, "args": {"name": name}}
        now = 0  # in whole nanoseconds, so that no span overlaps the next
        for row, seconds in spans:
            told = {
                "type": type_of(row),
                **{key: each.value for key, each in row.metrics.items() if each.value is not None},
            }
            span = round(seconds * 1e9)
            yield {
                "ph": "X",
                "name": label_of(row),
                "cat": row.kind,
                **place,
                "ts": now / 1e3,
                "dur": span / 1e3,
                "args": told,
            }
            now += span


def write(record: Record) -> str:
    rows_of = rows_by_parent(record)
    wholes = [result for result in record.results if result.id in rows_of]
    if not wholes and not any(result.error for result in record.results):
        raise UsageError(_NO_LAYERS)
    events = [event for number, whole in enumerate(wholes, 1) for event in _events(whole, rows_of[whole.id], number)]
    return json.dumps({"traceEvents": events, "displayTimeUnit": "ms"}) + "\n"


def losses(record: Record, name: str) -> list[str]:
    rows_of = rows_by_parent(record)
    return [
        f"{each.name} has no layers, and is left out."
        for each in record.results
        if not each.parent and each.id not in rows_of
    ]
