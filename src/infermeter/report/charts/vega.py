"""The pieces of Vega-Lite that charts are built from: layers, axes, series and their labels."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from statistics import median
from typing import Any

from infermeter.core.text.digits import prefix_for
from infermeter.report.charts.chart import PALETTE, Spec
from infermeter.report.clipping import clip_distinctly
from infermeter.report.page import printable

#: A datum is one row of a chart's data, by its fields.
Datum = dict[str, Any]

# Sizes are in pixels.
WIDTH = 330
HEIGHT = 190
#: A chart with a label on each row has a narrower plot, which leaves room for the labels.
ROW_CHART_WIDTH = 270
ROW_HEIGHT = 17
MAX_SERIES = len(PALETTE)
MAX_ROWS = 30
DASHED = [4, 3]

#: This field of a datum describes its mark, for screen readers and under the pointer.
TOOLTIP = "told"
TOOLTIP_ENCODING = {"description": {"field": TOOLTIP, "type": "nominal"}}

_MAX_LABEL_LENGTH = 34
#: A legend with a longer name than this has one column.
_MAX_LEGEND_NAME_LENGTH = 16
#: An axis is logarithmic where its largest value is over this many times its smallest.
LOG_SCALE_RATIO = 20
#: A logarithmic axis has ticks up to this factor beyond its values.
_TICK_OVERHANG = 1.3


def layered(rows: Sequence[Datum], *layers: Spec, height: int = HEIGHT, width: int = WIDTH) -> Spec:
    """Return a whole specification that draws these layers over each other, from these rows of data."""
    return {"data": _inline_data(rows), "width": width, "height": height, "layer": list(layers)}


def layer(mark: str, encoding: Spec, rows: Iterable[Datum] | None = None, **style: Any) -> Spec:
    """Return one layer of marks. It draws the chart's data, unless it is given `rows` of its own."""
    spec = {"mark": {"type": mark, "aria": "description" in encoding, **style}, "encoding": encoding}
    if rows is None:
        return spec
    return {"data": _inline_data(rows), **spec}


def _inline_data(rows: Iterable[Datum]) -> Spec:
    """Return rows as Vega-Lite data. Users' words are only ever values, never field names or parts of expressions."""
    values = [
        {key: printable(value) if isinstance(value, str) else value for key, value in row.items()} for row in rows
    ]
    return {"values": values}


def display_unit(values: Iterable[float], unit: str) -> tuple[float, str]:
    """Choose a unit that suits the median of the values. Return what to divide them by, and its name, such as `ms`."""
    magnitudes = [abs(value) for value in values if value]
    return prefix_for(median(magnitudes or [1.0]), unit)


def axis(field: str, title: str, values: Iterable[float] = (), zero: bool = True) -> Spec:
    """Return a numeric axis. It is logarithmic if the values span over twenty times; `zero` applies to a linear one."""
    positive = [value for value in values if value > 0]
    scale: Spec
    ticks: Spec
    if positive and max(positive) > LOG_SCALE_RATIO * min(positive):
        title += ", log scale"
        scale = {"type": "log", "nice": False, "padding": 10}
        ticks = {"values": _log_ticks(min(positive), max(positive))}
    else:
        scale = {"zero": True} if zero else {"zero": False, "padding": 10}
        ticks = {"tickCount": 5}
    return {"field": field, "type": "quantitative", "title": title, "scale": scale, "axis": {"format": ",~r", **ticks}}


def _log_ticks(low: float, high: float) -> list[float]:
    """Return round tick values for a logarithmic axis. The wider its range, the fewer there are in each decade."""
    mantissas: tuple[int, ...]
    if high < 300 * low:
        mantissas = (1, 2, 5)
    elif high < 1e4 * low:
        mantissas = (1, 3)
    else:
        mantissas = (1,)
    ticks = [float(f"{mantissa}e{exponent}") for exponent in range(-12, 16) for mantissa in mantissas]
    return [tick for tick in ticks if low / _TICK_OVERHANG <= tick <= high * _TICK_OVERHANG]


def label_axis() -> Spec:
    """Return an axis with one row for each value of the field `label`, in the order of the data."""
    return {"field": "label", "type": "nominal", "sort": None, "title": None, "axis": {"ticks": False, "domain": False}}


def series_encoding(names: Iterable[str], *channels: str) -> Spec:
    """Return the encoding that tells the field `series` apart by colour and other channels. One series needs none."""
    domain = [printable(name) for name in dict.fromkeys(names)]
    if len(domain) < 2:
        return {}
    legend = {"columns": 1 if max(map(len, domain)) > _MAX_LEGEND_NAME_LENGTH else 3}
    encoding = {"field": "series", "type": "nominal", "title": None, "scale": {"domain": domain}, "legend": legend}
    return dict.fromkeys(("color", *channels), encoding)


def category_encoding(base: Spec, styles: Mapping[str, tuple[str, str]], used: Iterable[str]) -> Spec:
    """Return an encoding that gives each category in use its colour and shape from `styles`. `base` names the field."""
    used_names = set(used)
    domain = [name for name in styles if name in used_names]
    colours = [styles[name][0] for name in domain]
    shapes = [styles[name][1] for name in domain]
    return {
        "color": {**base, "scale": {"domain": domain, "range": colours}},
        "shape": {**base, "scale": {"domain": domain, "range": shapes}},
    }


def load_curve_layers(position: Spec, names: list[str]) -> list[Spec]:
    """Return the layers that draw each series as points, joined by a line in the order of the field `load`."""
    line = {**position, **series_encoding(names), "order": {"field": "load"}}
    points = {**position, **series_encoding(names, "shape"), **TOOLTIP_ENCODING}
    return [layer("line", line, strokeWidth=1.5), layer("point", points, filled=True, size=50, opacity=1)]


def stride_for(count: int, limit: int) -> int:
    """Return the smallest step through `count` items that keeps at most `limit` of them."""
    return math.ceil(count / limit)


def shared_settings(labels: list[str]) -> list[str]:
    """Return the `name=value` words that all the labels contain."""
    word_lists = [label.split() for label in labels]
    return [word for word in word_lists[0] if "=" in word and all(word in words for words in word_lists)]


def short_labels(labels: Iterable[str]) -> list[str]:
    """Return the labels made short enough for an axis or a legend, and all different. Repeats get a number."""
    texts = list(labels)
    if len(texts) > 1 and any(len(text) > _MAX_LABEL_LENGTH for text in texts):
        shared = shared_settings(texts)
        texts = [" ".join(word for word in text.split() if word not in shared) or text for text in texts]
    clipped = clip_distinctly(texts, _MAX_LABEL_LENGTH)
    counts: Counter[str] = Counter()
    unique_labels = []
    for text in texts:
        label = clipped[text]
        counts[label] += 1
        unique_labels.append(label if counts[label] == 1 else f"{label} ({counts[label]})")
    return unique_labels


def omission_note(shown: int, total: int, which: str = "first") -> str:
    """Return a sentence, after a space, that says how many of the items a chart shows. It is empty if all are shown."""
    return f" The {which} {shown} of {total:,} are shown." if shown < total else ""
