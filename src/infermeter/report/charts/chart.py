"""A chart, its colours, and how it is drawn as SVG or PNG."""

from __future__ import annotations

import textwrap
from dataclasses import dataclass, field
from typing import Any

from infermeter.errors import UsageError
from infermeter.report.charts.engine import why_no_charts
from infermeter.report.page import printable

#: A spec is a Vega-Lite specification, or any part of one.
Spec = dict[str, Any]

# This is Okabe and Ito's palette, which needs no colour vision to tell apart. Shapes and dashes say the same again.
BLUE = "#2b8ccc"
ORANGE = "#e69f00"
GREEN = "#009e73"
RED = "#d55e00"
GREY = "#8a8f98"
PALETTE = [BLUE, ORANGE, GREEN, "#cc79a7", RED, "#56b4e9", "#a3a000", GREY]
_TEXT_COLOUR = "#1c2128"
_NOTE_LINE_LENGTH = 80


@dataclass(frozen=True)
class Chart:
    """One chart, with its data. Its `name` is what `--chart` selects, and the stem of its file."""

    name: str
    title: str
    #: This is the Vega-Lite specification, with its data.
    spec: Spec = field(repr=False)
    #: This says how to read the chart, and what it leaves out.
    note: str = ""

    def svg(self, inline: bool = False) -> str:
        """Draw the chart as SVG. An `inline` one takes its text colour from the page, and has no title or note."""
        return str(_converter().vegalite_to_svg(self._themed(inline), allowed_base_urls=[]))

    def png(self) -> bytes:
        """Draw the chart as a PNG image, at twice its nominal size."""
        return bytes(_converter().vegalite_to_png(self._themed(inline=False), scale=2, allowed_base_urls=[]))

    _repr_svg_ = svg

    def _themed(self, inline: bool) -> Spec:
        """Return the specification with fonts and colours. Unless it is inline, it gets a title and a background."""
        if inline:
            return {**self.spec, "config": _theme("currentColor"), "background": None, "padding": 6}
        title: str | Spec = printable(self.title)
        if self.note:
            title = {"text": title, "subtitle": textwrap.wrap(printable(self.note), _NOTE_LINE_LENGTH)}
        return {**self.spec, "title": title, "config": _theme(_TEXT_COLOUR), "background": "white", "padding": 6}


def _theme(text_colour: str) -> Spec:
    """Return the Vega-Lite `config` that gives every chart the same fonts, colours and legends."""
    text = {
        "labelColor": text_colour,
        "titleColor": text_colour,
        "labelFontSize": 11,
        "titleFontSize": 11,
        "titleFontWeight": 600,
    }
    return {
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
        "text": {"color": text_colour},
        "rule": {"color": text_colour},
        "mark": {"color": BLUE},
        "range": {"category": PALETTE},
        "title": {"anchor": "start", "fontSize": 13, "limit": 600, "subtitleFontSize": 10},
    }


def _converter() -> Any:
    """Import and return `vl_convert`, or raise `UsageError` if charts cannot be drawn here."""
    if cause := why_no_charts():
        raise UsageError(cause)
    import vl_convert

    return vl_convert
