"""The columns of operators' tables, and the cases that were skipped."""

from __future__ import annotations

from collections import Counter

from infermeter.core.spec.record import Result
from infermeter.core.text.digits import quantity
from infermeter.report.columns import NONE, bound, metric, or_status, rate, share, spread
from infermeter.report.page import Line, Section

OPERATORS = (
    {
        "share": share("share"),
        "calls": lambda result: str(result.metrics.get("calls", NONE).value or ""),
        "time": or_status(metric("latency")),
        "+/-": spread("latency"),
        "on device": metric("device_time"),
        "GB/s": rate("bandwidth", "B/s", 1e-9, 2),
        "GFLOP/s": rate("flop_rate", "FLOP/s", 1e-9, 2),
        "bound": bound,
    },
)


def operator_legend(results: list[Result]) -> list[Line]:
    loops = sorted(each.value for result in results if (each := result.metrics.get("loop_overhead", NONE)).value)
    notes = []
    if loops:
        ends = dict.fromkeys(quantity(each, "s", 2) for each in (loops[0], loops[-1]))
        notes.append(f"Times include the loop's own cost, of {' to '.join(ends)} a call.")
    if any((result.setup or {}).get("from") for result in results):
        notes.append("Shares are of the model's time in operators, as timed inside it. Times are of one call alone.")
    if any(bound(result) for result in results):
        notes.append("The percentage is how much of this machine's peak rate it reaches.")
    return [Line(" ".join(notes), "aside")] if notes else []


def skipped_section(skipped: list[Result]) -> Section:
    by_reason: dict[str, Counter[str]] = {}
    for result in skipped:
        words = (result.case.get("operator", result.name), result.change)
        by_reason.setdefault(result.error.message if result.error else "", Counter())[
            " ".join(filter(None, words))
        ] += 1
    lines: Section = []
    for reason, names in by_reason.items():
        count = sum(names.values())
        listed = ", ".join(name + f" ({times})" * (times > 1) for name, times in names.items())
        lines += [Line(f"{count} case{'s' * (count > 1)} skipped. {reason}", "doubt"), Line(listed, "aside", 1)]
    return lines
