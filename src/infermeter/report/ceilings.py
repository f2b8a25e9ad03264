"""Describes the machine's peak compute rate and memory bandwidth, against which layers and operators are judged."""

from __future__ import annotations

from infermeter.core.spec.case import DTYPES
from infermeter.core.spec.record import Result
from infermeter.core.text.digits import quantity, rough_percent
from infermeter.report.columns import metric_of
from infermeter.report.page import Line


def bound_cell(result: Result) -> str:
    """Return which ceiling bounds a result and how much of it is reached, as in `memory 40%`."""
    bound = (result.setup or {}).get("bound")
    share = metric_of(result, "ceiling_share").value
    if not bound or share is None:
        return ""
    return f"{bound} {rough_percent(share)}"


def ceilings_lines(result: Result) -> list[Line]:
    """Return one line that gives the ceilings which were measured with a result, or none if it has no ceilings."""
    try:
        ceilings = (result.setup or {})["ceilings"]
        from_memory = quantity(ceilings["bandwidth"][-1][1], "B/s", 2)
        from_cache = quantity(max(rate for _, rate in ceilings["bandwidth"]), "B/s", 2)
        compute = quantity(ceilings["compute"], "FLOP/s", 2)
    except (LookupError, TypeError, ValueError):  # None were measured, or another tool stored them in another form.
        return []
    case_dtype = result.case["dtype"] if result.case.get("dtype") in DTYPES else "float32"
    dtype = ceilings.get("dtype") or case_dtype
    text = f"Ceilings, as measured for {dtype}: {compute}; {from_memory} from memory, {from_cache} from cache."
    return [Line(text, "aside")]
