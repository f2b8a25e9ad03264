"""The roofline chart: each layer's or operator's rate against its arithmetic intensity, under the machine's peaks."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from infermeter.core.spec.record import Record, Result
from infermeter.core.text.digits import quantity
from infermeter.report.charts import vega
from infermeter.report.charts.chart import GREY, Chart
from infermeter.report.columns import metric_of
from infermeter.workloads.layers.folding import timed_forward_rows

_MAX_POINTS = 600
_GIGA = 1e9
#: The roofs run on by this factor beyond the outermost points and ridges.
_AXIS_OVERHANG = 5


def roofline_charts(record: Record) -> Iterator[Chart]:
    """Yield a roofline chart, if the record has ceilings and any layers or operators whose FLOPs were counted."""
    with_ceilings = [result for result in record.results if isinstance(_ceilings_of(result), dict)]
    if not with_ceilings:
        return
    # Ceilings hold for one dtype on one device, so only the results that share the first one's are drawn.
    ceilings = _ceilings_of(with_ceilings[0])
    rows_by_model = timed_forward_rows(record)
    pieces = []
    for result in with_ceilings:
        if _ceilings_of(result) == ceilings:
            pieces += rows_by_model.get(result.id, [result])
    points = list(_roofline_points(pieces[:_MAX_POINTS]))
    try:
        peak_gflops = float(ceilings["compute"]) / _GIGA
        bandwidths = [float(rate) / _GIGA for _, rate in ceilings["bandwidth"]]
        ridges = {"from memory": peak_gflops / bandwidths[-1], "from cache": peak_gflops / max(bandwidths)}
    except (LookupError, TypeError, ValueError, ZeroDivisionError):  # Another tool stored them in another form.
        return
    if points:
        yield _roofline_chart(points, peak_gflops, ridges)


def _ceilings_of(result: Result) -> Any:
    """Return whatever a result stores as the machine's ceilings, or None."""
    return (result.setup or {}).get("ceilings")


def _roofline_points(pieces: list[Result]) -> Iterator[vega.Datum]:
    """Yield the arithmetic intensity and the GFLOP/s of each layer or operator that has counts of FLOPs and bytes."""
    for piece in pieces:
        flops = metric_of(piece, "flops").value or 0
        bytes_moved = metric_of(piece, "bytes_moved").value or 0
        flop_rate = metric_of(piece, "flop_rate").value or 0
        if flops > 0 and bytes_moved > 0 and flop_rate > 0:
            yield {
                "intensity": flops / bytes_moved,
                "rate": flop_rate / _GIGA,
                "series": f"bound by {(piece.setup or {}).get('bound')}",
                vega.TOOLTIP: f"{piece.name}: {quantity(flop_rate, 'FLOP/s')}",
            }


def _roofline_chart(points: list[vega.Datum], peak_gflops: float, ridges: dict[str, float]) -> Chart:
    """Return the points under a roof for each ridge, which is the intensity at which a bandwidth reaches the peak."""
    intensities = [*ridges.values(), *(point["intensity"] for point in points)]
    start = min(intensities) / _AXIS_OVERHANG
    end = max(intensities) * _AXIS_OVERHANG
    roofs: list[vega.Datum] = [
        {"intensity": intensity, "rate": peak_gflops * min(1.0, intensity / ridge), "roof": name}
        for name, ridge in ridges.items()
        for intensity in (start, ridge, end)
    ]
    rates = [datum["rate"] for datum in (*points, *roofs)]
    rates.append(peak_gflops / (vega.LOG_SCALE_RATIO + 1))  # This makes the axis logarithmic, as a roofline's must be.
    position = {
        "x": vega.axis("intensity", "arithmetic intensity (FLOP/B)", [start, end]),
        "y": vega.axis("rate", "rate (GFLOP/s)", rates),
    }
    dashes = {"strokeDash": {"field": "roof", "type": "nominal", "title": None}}
    series = vega.series_encoding((point["series"] for point in points), "shape")
    spec = vega.layered(
        points,
        vega.layer("line", {**position, **dashes}, roofs, color=GREY, strokeWidth=1.5),
        vega.layer("point", {**position, **series, **vega.TOOLTIP_ENCODING}, filled=True, size=45, opacity=0.8),
    )
    note = "Only work with matrix products or convolutions has a point."
    return Chart("roofline", "Against this machine's ceilings", spec, note)
