"""A section for each case. What was read from such a file is written as it was, unless another layout is asked for."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from statistics import fmean

from infermeter.core.spec.case import Case
from infermeter.core.spec.record import Metric, Record, Result, rows_by_parent
from infermeter.core.spec.settings import View
from infermeter.core.stats.describe import percentile
from infermeter.core.text.digits import rough_percent
from infermeter.errors import UsageError
from infermeter.formats.deeppool import BOTH, FORMAT, FORWARD_ONLY
from infermeter.formats.deeppool.keys import key_of
from infermeter.formats.reading.imported import as_list, as_object, entry_of
from infermeter.workloads.layers.folding import seconds_of

_NO_LAYERS = "deeppool holds layers, and there are none here. Use infermeter layers."
_HEADER = f"{'#config':>110}  avg(ms)    p50     p90     p99"
_NONE = Metric(None, "")
_Row = tuple[str, list[str]]


def check(cases: list[Case]) -> None:
    if cases[0].workload != "layers":
        raise UsageError(_NO_LAYERS)


def _values(row: Result | None) -> list[float]:
    return [value for block in row.samples for value in block.values] if row else []


def _figures(row: Result, backward: Result | None, calls: int, layout: str) -> list[str]:
    """Of one call. The percentiles are true ones, of forward plus backward in the same sample."""
    latency = row.metrics["latency"]
    if row.source:
        mean, tails = latency.value or 0.0, [latency.p50, latency.p90, latency.p99]
        parts = [
            row.metrics[name].value or 0.0 for name in ("forward_latency", "backward_latency") if name in row.metrics
        ]
    else:
        ahead, back = _values(row), _values(backward)
        both = sorted((first + second) / calls for first, second in zip(ahead, back or [0.0] * len(ahead)))
        mean, tails = fmean(both), [percentile(both, p) if latency.p90 else None for p in (50, 90, 99)]
        parts = [fmean(ahead) / calls, fmean(back) / calls if back else 0.0]
    if (layout == "A" and None in tails) or (layout == "D" and not parts):
        lacks = "percentiles" if layout == "A" else "forward and backward apart"
        raise UsageError(f"Layout {layout} needs {lacks}, which {row.name} lacks. Use --format deeppool-c.")
    more = tails if layout == "A" else [mean] * 3 if layout == "B" else []
    micros = [str(round(part * 1e6)) for part in parts] if layout == "D" else []
    return [*(f"{(each or 0.0) * 1e3:.3f}" for each in (mean, *more)), *micros]


def _rows(whole: Result, rows: list[Result], layout: str, view: View) -> Iterator[_Row]:
    """One for each call."""
    layers = [row for row in rows if row.kind == "layer" and row.case.get("direction") != "backward"]
    backward = {row.case.get("layer"): row for row in rows if row.case.get("direction") == "backward"}
    order = [each for each in as_list((whole.setup or {}).get("order")) if each in range(len(layers))]
    as_read = as_object(entry_of(whole, FORMAT)).get("layout") == layout
    for row in (layers[index] for index in order) if order else layers:
        entry = as_object(entry_of(row, FORMAT))
        key = str(entry.get("key")) if entry and not view.rename else key_of(row, layout, dict(view.rename))
        if as_read:
            yield key, list(map(str, as_list(entry.get("figures"))))
        elif seconds_of(row) and (row.source or row.samples):
            calls = int(row.metrics.get("calls", _NONE).value or 1) if order else 1
            yield key, _figures(row, backward.get(row.case["layer"]), calls, layout)


def _usual_layout(whole: Result) -> str:
    lacks_samples = (whole.setup or {}).get("layer_method") == "counters"
    return str(as_object(entry_of(whole, FORMAT)).get("layout") or ("B" if lacks_samples else "A"))


def write(record: Record, view: View, layout: str = "") -> str:
    rows_of, runs = rows_by_parent(record), {run.id: run for run in record.runs}
    wholes = [result for result in record.results if result.id in rows_of]
    if not wholes and not any(result.error for result in record.results):
        raise UsageError(_NO_LAYERS)
    lines: list[str] = []
    label, note = None, None
    for whole in wholes:
        used, entry = layout or _usual_layout(whole), as_object(entry_of(whole, FORMAT))
        rows = list(_rows(whole, rows_of[whole.id], used, view))
        if whole.run in runs and runs[whole.run].label not in (None, label):
            label = runs[whole.run].label
            lines.append(f"# {label}")
        above = [line for line in map(str, as_list(entry.get("above"))) if not line.lower().startswith("#config")]
        if not entry:
            wanted = BOTH if whole.case.get("backward") else FORWARD_ONLY
            # A file without a comment holds both passes, so it needs none unless the other kind came before.
            above, note = [wanted] if wanted != (note or BOTH) else [], wanted
        lines += [*above, *([_HEADER] if used == "A" else [])]
        lines += [f"{key:>110}" + "".join(f"  {each:>6}" for each in figures) for key, figures in rows]
        total = as_list(entry.get("total"))
        if not entry:
            total = ["sum:" if used == "B" else "SUM(avg)", f"{sum(float(figures[0]) for _, figures in rows):.3f}"]
        lines += ["  ".join(map(str, [f"{total[0]!s:>100}", *total[1:]]))] if total else []
    sources = (as_object((run.source or {}).get("envelope")) for run in record.runs[-1:])
    lines += [str(line) for each in sources for line in as_list(each.get("below"))]
    return "".join(" ".join(line.splitlines()) + "\n" for line in lines)


write_a, write_b, write_c, write_d = (partial(write, layout=layout) for layout in "ABCD")


def losses(record: Record, name: str) -> list[str]:
    rows_of, told = rows_by_parent(record), []
    for whole in (each for each in record.results if not each.parent):
        rows = rows_of.get(whole.id, [])
        lost = sum(seconds_of(row) for row in rows if row.kind != "layer")
        if not rows:
            told.append(f"{whole.name} has no layers, and is left out.")
        elif lost:
            share = rough_percent(lost / sum(map(seconds_of, rows)))
            told.append(f"The format has no row for time outside the layers, which is {share} of {whole.name}.")
    return told


def completed(case: Case) -> Case:
    """Its times are forward plus backward, so that is turned on where it can run."""
    return replace(case, backward=True) if case.workload == "layers" and case.runtime in (None, "torch") else case
