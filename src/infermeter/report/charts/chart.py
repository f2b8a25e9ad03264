"""A chart, how it is drawn, and the pieces that all of them are made of."""

from __future__ import annotations

import textwrap
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from statistics import median
from typing import Any

from infermeter.core.text.digits import prefix_for
from infermeter.errors import UsageError
from infermeter.report.charts.engine import why_no_charts
from infermeter.report.labels import told_apart
from infermeter.report.page import printable

Spec = dict[str, Any]
# Okabe and Ito's palette, which needs no colour vision to tell apart. Shapes and dashes say the same again.
BLUE, ORANGE, GREEN, RED, GREY = "#2b8ccc", "#e69f00", "#009e73", "#d55e00", "#8a8f98"
PALETTE = [BLUE, ORANGE, GREEN, "#cc79a7", RED, "#56b4e9", "#a3a000", GREY]
WIDTH, HEIGHT, ROW = 330, 190, 17
MOST_SERIES, MOST_ROWS = len(PALETTE), 30
_LONGEST_LABEL = 34


@dataclass(frozen=True)
class Chart:
    name: str
    title: str
    #: Vega-Lite, with its data.
    spec: Spec = field(repr=False)
    #: How to read it, and what it leaves out.
    note: str = ""

    def svg(self, inline: bool = False) -> str:
        """An `inline` one takes its ink from the page, and leaves its title and note to it."""
        return str(_converter().vegalite_to_svg(self._themed(inline), allowed_base_urls=[]))

    def png(self) -> bytes:
        return bytes(_converter().vegalite_to_png(self._themed(False), scale=2, allowed_base_urls=[]))

    _repr_svg_ = svg

    def _themed(self, inline: bool) -> Spec:
        ink = "currentColor" if inline else "#1c2128"
        text = {"labelColor": ink, "titleColor": ink, "labelFontSize": 11, "titleFontSize": 11, "titleFontWeight": 600}
        config = {
            "font": "Liberation Sans, Arial, sans-serif",
            "view": {"stroke": None},
            "axis": {
                **text,
                "domainColor": GREY,
                "tickColor": GREY,
                "gridColor": GREY,
                "gridOpacity": 0.2,
                "labelLimit": 220,
            },
            "legend": {**text, "orient": "bottom", "labelLimit": 300, "symbolStrokeWidth": 1.5},
            "header": text,
            "text": {"color": ink},
            "rule": {"color": ink},
            "mark": {"color": BLUE},
            "range": {"category": PALETTE},
            "title": {"anchor": "start", "fontSize": 13, "limit": 600, "subtitleFontSize": 10},
        }
        title = {"text": printable(self.title), "subtitle": textwrap.wrap(printable(self.note), 80)}
        titled = {} if inline else {"title": title if self.note else title["text"]}
        return {**self.spec, **titled, "config": config, "background": None if inline else "white", "padding": 6}


def _converter() -> Any:
    if cause := why_no_charts():
        raise UsageError(cause)
    import vl_convert

    return vl_convert


def drawn(rows: Sequence[dict[str, Any]], *layers: Spec, height: Any = HEIGHT, width: int = WIDTH) -> Spec:
    return {"data": data(rows), "width": width, "height": height, "layer": list(layers)}


def data(rows: Iterable[dict[str, Any]]) -> Spec:
    """Users' words are only ever values here, and never a field's name or a part of an expression."""
    return {"values": [{k: printable(v) if isinstance(v, str) else v for k, v in row.items()} for row in rows]}


def layer(mark: str, encoding: Spec, rows: Iterable[dict[str, Any]] | None = None, **looks: Any) -> Spec:
    own = {} if rows is None else {"data": data(rows)}
    return {**own, "mark": {"type": mark, "aria": "description" in encoding, **looks}, "encoding": encoding}


def unit_for(values: Iterable[float], unit: str) -> tuple[float, str]:
    """What to divide by, and the name of the result."""
    return prefix_for(median([abs(each) for each in values if each] or [1.0]), unit)


def axis(name: str, title: str, values: Iterable[float] = (), zero: bool = True) -> Spec:
    """It is logarithmic where its values span over twenty times."""
    positive = [each for each in values if each > 0]
    is_log = bool(positive) and max(positive) > 20 * min(positive)
    scale = (
        {"type": "log", "nice": False, "padding": 10} if is_log else {"zero": zero, **({} if zero else {"padding": 10})}
    )
    ticks = {"values": _decades(min(positive), max(positive))} if is_log else {"tickCount": 5}
    shown = f"{title}, log scale" if is_log else title
    return {"field": name, "type": "quantitative", "title": shown, "scale": scale, "axis": {"format": ",~r", **ticks}}


def _decades(low: float, high: float) -> list[float]:
    steps = (1, 2, 5) if high < 300 * low else (1, 3) if high < 1e4 * low else (1,)
    return [
        tick
        for power in range(-12, 16)
        for step in steps
        if low / 1.3 <= (tick := float(f"{step}e{power}")) <= high * 1.3
    ]


def named_rows(name: str = "label") -> Spec:
    return {"field": name, "type": "nominal", "sort": None, "title": None, "axis": {"ticks": False, "domain": False}}


def series(names: Iterable[str], *channels: str) -> Spec:
    """Colour and the other channels for the field `series`, unless there is only one."""
    domain = [printable(each) for each in dict.fromkeys(names)]
    legend = {"columns": 1 if max(map(len, domain), default=0) > 16 else 3}
    shared = {"field": "series", "type": "nominal", "title": None, "scale": {"domain": domain}, "legend": legend}
    return dict.fromkeys(("color", *channels), shared) if domain[1:] else {}


TOLD = {"description": {"field": "told", "type": "nominal"}}


def shared_settings(labels: list[str]) -> list[str]:
    words = [label.split() for label in labels]
    return [word for word in words[0] if "=" in word and all(word in own for own in words)]


def short(labels: Iterable[str]) -> list[str]:
    """Each short enough for an axis, and still unlike the others."""
    texts = list(labels)
    if any(len(text) > _LONGEST_LABEL for text in texts):
        shared = shared_settings(texts)
        texts = [" ".join(word for word in text.split() if word not in shared) or text for text in texts]
    seen: Counter[str] = Counter()
    found = []
    for text in map(told_apart(texts, _LONGEST_LABEL).__getitem__, texts):
        seen[text] += 1
        found.append(text + f" ({seen[text]})" * (seen[text] > 1))
    return found


def left_out(shown: int, count: int, which: str = "first") -> str:
    return f" The {which} {shown} of {count:,} are shown." if shown < count else ""
