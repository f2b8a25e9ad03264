"""Numbers for people, with no more digits than the measurement supports."""

from __future__ import annotations

import json
import math
import re
from typing import Any

from infermeter.core.spec.record import Metric

_PREFIXES = {
    "s": ((1.0, "s"), (1e-3, "ms"), (1e-6, "us"), (1e-9, "ns")),
    "B": ((1e9, "GB"), (1e6, "MB"), (1e3, "kB"), (1.0, "B")),
    "count": ((1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k"), (1.0, "")),
    "B/s": ((1e12, "TB/s"), (1e9, "GB/s"), (1e6, "MB/s"), (1e3, "kB/s")),
    "FLOP/s": ((1e12, "TFLOP/s"), (1e9, "GFLOP/s"), (1e6, "MFLOP/s")),
    "J": ((1e3, "kJ"), (1.0, "J"), (1e-3, "mJ"), (1e-6, "uJ")),
}
_SCALES = {name: scale for prefixes in _PREFIXES.values() for scale, name in prefixes}


def number(value: float, digits: int = 3) -> str:
    if not value:
        return "0"
    rounded = float(f"{value:.{digits}g}")
    if not 1e-4 <= abs(rounded) < 1e12:
        return f"{value:.{digits - 1}e}"
    return f"{rounded:,.{max(0, digits - 1 - math.floor(math.log10(abs(rounded))))}f}"


def prefix_for(size: float, unit: str) -> tuple[float, str]:
    prefixes = _PREFIXES.get(unit, ((1.0, unit),))
    return next((prefix for prefix in prefixes if size >= prefix[0]), prefixes[-1])


def unscaled(text: str) -> float | None:
    """The figure that a text begins with, in base units."""
    found = re.match(r"[~<>]?([-+]?\d[\d,]*(?:\.\d+)?(?:e[-+]\d+)?) ?([A-Za-z/]*)", text)
    return float(found[1].replace(",", "")) * _SCALES.get(found[2], 1.0) if found else None


def quantity(value: float, unit: str, digits: int = 3) -> str:
    scale, name = prefix_for(abs(float(f"{value:.{digits}g}")), unit)
    whole = scale == 1 and unit in ("B", "count") and value == int(value)
    return f"{int(value) if whole else number(value / scale, digits)} {name}".rstrip()


def half_width(metric: Metric) -> float | None:
    if not metric.value or metric.low is None or metric.high is None:
        return None
    return (metric.high - metric.low) / 2 / abs(metric.value)


def supported_digits(metric: Metric) -> int:
    spread = half_width(metric)
    return 3 if spread is None else 4 if spread < 0.002 else 3 if spread < 0.1 else 2


def percent(share: float) -> str:
    return f"{share * 100:.4g}%"


def rough_percent(share: float) -> str:
    if share >= 10:
        return ">999%"
    return "<0.1%" if share < 0.001 else f"{share:.1%}" if share < 0.0995 else f"{share:.0%}"


def ratio_texts(value: float, low: float, high: float, sided: bool) -> tuple[str, str, str]:
    """The bounds are rounded outwards; if `sided`, with enough places to show that they lie above 1."""
    width = high - low
    places = 1 if width > 2 else 2 if width > 0.02 else 3
    while places < 5 and (value < 10 ** (1 - places) / 2 or (sided and low - 1 < 10**-places)):
        places += 1
    scale = 10**places
    outer = math.floor(round(low * scale, 6)) / scale, math.ceil(round(high * scale, 6)) / scale
    first, second, third = (f"{each:.{places}f}" if each < 1e6 else f"{each:.0e}" for each in (value, *outer))
    return first, second, third


def setting(value: Any) -> str:
    """An option's value as the user would type it."""
    return str(value) if type(value) in (str, int) else json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def count_calls(count: int) -> str:
    """Return a number of calls in words, such as `1,200 calls`."""
    return count_of(count, "call")


def count_of(count: int, noun: str) -> str:
    """Return a count with its noun, as in `1 input` or `3,000 inputs`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
