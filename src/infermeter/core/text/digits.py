"""Formats numbers for people, with no more digits than the measurement supports."""

from __future__ import annotations

import json
import math
import re
from typing import Any

from infermeter.core.spec.record import Metric

#: For each base unit, the scales and names of its multiples, the largest first.
_PREFIXES = {
    "s": ((1.0, "s"), (1e-3, "ms"), (1e-6, "us"), (1e-9, "ns")),
    "B": ((1e9, "GB"), (1e6, "MB"), (1e3, "kB"), (1.0, "B")),
    "count": ((1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k"), (1.0, "")),
    "B/s": ((1e12, "TB/s"), (1e9, "GB/s"), (1e6, "MB/s"), (1e3, "kB/s")),
    "FLOP/s": ((1e12, "TFLOP/s"), (1e9, "GFLOP/s"), (1e6, "MFLOP/s")),
    "J": ((1e3, "kJ"), (1.0, "J"), (1e-3, "mJ"), (1e-6, "uJ")),
}
_SCALE_BY_NAME = {name: scale for prefixes in _PREFIXES.values() for scale, name in prefixes}
#: Matches a number as this module writes it, and then any unit.
_LEADING_QUANTITY = re.compile(r"[~<>]?(?P<number>[-+]?\d[\d,]*(?:\.\d+)?(?:e[-+]\d+)?) ?(?P<unit>[A-Za-z/]*)")
_MAX_RATIO_DECIMALS = 5


def number(value: float, digits: int = 3) -> str:
    """Return a number with this many significant digits, such as `1,230`. Extremes get an exponent."""
    if not value:
        return "0"
    rounded = _round_to_digits(value, digits)
    if not 1e-4 <= abs(rounded) < 1e12:
        return f"{value:.{digits - 1}e}"
    exponent = math.floor(math.log10(abs(rounded)))
    decimals = max(0, digits - 1 - exponent)
    return f"{rounded:,.{decimals}f}"


def _round_to_digits(value: float, digits: int) -> float:
    """Return a value rounded to this many significant digits."""
    return float(f"{value:.{digits}g}")


def prefix_for(size: float, unit: str) -> tuple[float, str]:
    """Return the scale and the name of the multiple of a unit that suits this size, such as `(1e-3, "ms")`."""
    prefixes = _PREFIXES.get(unit, ((1.0, unit),))
    for scale, name in prefixes:
        if size >= scale:
            return scale, name
    return prefixes[-1]


def parse_quantity(text: str) -> float | None:
    """Return the figure that a text begins with, in base units, or None if it begins with none. `2 ms` gives 0.002."""
    match = _LEADING_QUANTITY.match(text)
    if not match:
        return None
    return float(match["number"].replace(",", "")) * _SCALE_BY_NAME.get(match["unit"], 1.0)


def quantity(value: float, unit: str, digits: int = 3) -> str:
    """Return a value with a fitting multiple of its unit, such as `1.23 ms`. Small whole counts get no decimals."""
    scale, name = prefix_for(abs(_round_to_digits(value, digits)), unit)
    is_whole_count = scale == 1 and unit in ("B", "count") and value == int(value)
    figure = str(int(value)) if is_whole_count else number(value / scale, digits)
    return f"{figure} {name}".rstrip()


def half_width(metric: Metric) -> float | None:
    """Return half the width of a metric's interval as a share of its value, or None if it has no interval."""
    if not metric.value or metric.low is None or metric.high is None:
        return None
    return (metric.high - metric.low) / 2 / abs(metric.value)


def supported_digits(metric: Metric) -> int:
    """Return how many significant digits a metric's interval supports, from 2 to 4."""
    uncertainty = half_width(metric)
    if uncertainty is None:
        return 3
    if uncertainty < 0.002:
        return 4
    if uncertainty < 0.1:
        return 3
    return 2


def percent(share: float) -> str:
    """Return a share as a percentage with up to four digits, as suits a threshold that the user gave."""
    return f"{share * 100:.4g}%"


def rough_percent(share: float) -> str:
    """Return a measured share as a short percentage, such as `<0.1%`, `2.5%` or `40%`."""
    if share >= 10:
        return ">999%"
    if share < 0.001:
        return "<0.1%"
    if share < 0.0995:  # anything more would round to 10.0%
        return f"{share:.1%}"
    return f"{share:.0%}"


def ratio_texts(value: float, low: float, high: float, sided: bool) -> tuple[str, str, str]:
    """Return a ratio and its two bounds as texts with equally many decimals. The bounds are rounded outwards.

    With `sided`, there are enough decimals to show that the bounds lie above 1.
    """
    decimals = _ratio_decimals(value, low, high, sided)
    scale = 10**decimals
    # The inner rounding keeps a floating-point error from moving a bound by a whole step.
    rounded_low = math.floor(round(low * scale, 6)) / scale
    rounded_high = math.ceil(round(high * scale, 6)) / scale

    def as_text(ratio: float) -> str:
        return f"{ratio:.{decimals}f}" if ratio < 1e6 else f"{ratio:.0e}"

    return as_text(value), as_text(rounded_low), as_text(rounded_high)


def _ratio_decimals(value: float, low: float, high: float, sided: bool) -> int:
    """Return how many decimals a ratio needs: more for a narrow interval, a tiny value, or a bound just above 1."""
    width = high - low
    if width > 2:
        decimals = 1
    elif width > 0.02:
        decimals = 2
    else:
        decimals = 3
    while decimals < _MAX_RATIO_DECIMALS:
        hides_value = value < 10 ** (1 - decimals) / 2
        hides_direction = sided and low - 1 < 10**-decimals
        if not hides_value and not hides_direction:
            break
        decimals += 1
    return decimals


def option_value_text(value: Any) -> str:
    """Return an option's value as the user would type it."""
    if type(value) in (str, int):
        return str(value)
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def count_calls(count: int) -> str:
    """Return a number of calls in words, such as `1,200 calls`."""
    return count_of(count, "call")


def count_of(count: int, noun: str) -> str:
    """Return a count with its noun, as in `1 input` or `3,000 inputs`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
