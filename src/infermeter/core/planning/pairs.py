"""Parses the options that hold NAME=VALUE pairs, such as `--set`, `--env`, `--limit` and `--goodput`."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from infermeter.core.planning.values import (
    MAX_QUOTED_CHARACTERS,
    float_or_nan,
    parse_list,
    parse_one,
    split_commas,
    split_items,
)
from infermeter.core.spec.load import LIMIT_METRICS, canonical_limit_name
from infermeter.core.spec.options import Option
from infermeter.errors import UsageError

#: Maps each name to the values to sweep.
_Pairs = dict[str, list[Any]]

_DURATION = Option("duration", "")
_PYTHON_CONSTANTS = {"True": True, "False": False, "None": None}


def parse_pairs(flag: str, option: Option, value: Any) -> _Pairs:
    """Parse `NAME=VALUE` texts, or a mapping, into the values to sweep for each name. Errors name `flag`."""
    if option.kind == "limits":
        return _parse_goodput_limits(flag, value)
    if option.kind == "statistics":
        return _parse_latency_limits(flag, value)
    if isinstance(value, list) and value and isinstance(value[0], Mapping):
        merged: _Pairs = {}
        for layer in value:  # a config's pairs, and then the command line's, which win
            merged.update(parse_pairs(flag, option, layer))
        return merged

    can_sweep = option.kind == "values"
    if isinstance(value, Mapping):
        pairs = _pairs_from_mapping(flag, value, can_sweep)
    else:
        pairs = _pairs_from_texts(flag, _as_list(value), can_sweep)
    for name, values in pairs.items():
        is_bad_name = not name or "=" in name or "\0" in name
        is_bad_value = not values or (not can_sweep and "\0" in values[0])
        if is_bad_name or is_bad_value:
            raise UsageError(f"{flag} needs a name and a value, as in NAME=VALUE.")
    return pairs


def _as_list(value: Any) -> list[Any]:
    """Return the items of a list or tuple, or any other value as a list of one."""
    return list(value) if isinstance(value, (list, tuple)) else [value]


def _pairs_from_mapping(flag: str, mapping: Mapping[Any, Any], can_sweep: bool) -> _Pairs:
    """Return each name's values from a Python mapping: JSON data if the option can sweep, and else one text."""
    pairs: _Pairs = {}
    for name, value in mapping.items():
        if can_sweep:
            items = list(value) if isinstance(value, (list, range)) else [value]
            pairs[str(name)] = [_as_json_data(f"{flag} {name}", item) for item in items]
        else:
            pairs[str(name)] = [str(value)]
    return pairs


def _pairs_from_texts(flag: str, texts: list[Any], can_sweep: bool) -> _Pairs:
    """Return each name's values from `NAME=VALUE` texts: a parsed comma list if the option can sweep, else the text."""
    pairs: _Pairs = {}
    for text in texts:
        name, equals, value = str(text).partition("=")
        if not equals:
            raise UsageError(f"{flag} takes NAME=VALUE, not {text!r}.")
        if name in pairs:
            raise UsageError(f"{flag} {name} is given twice. Give it once; a comma list sweeps.")
        if can_sweep:
            pairs[name] = [_parse_json_or_text(part) for part in split_commas(value)]
        else:
            pairs[name] = [value]
    return pairs


def _as_json_data(flag: str, value: Any) -> Any:
    """Return a value as it comes back from JSON. Raise `UsageError` if JSON cannot hold it."""
    try:
        return json.loads(json.dumps(value, allow_nan=False))
    except (TypeError, ValueError):
        raise UsageError(f"{flag} must be JSON data, as it goes to another process and into the record.") from None


def _parse_json_or_text(text: str) -> Any:
    """Parse a text as JSON, or as True, False or None. Any other stays text, without single quotes around it."""
    if text in _PYTHON_CONSTANTS:  # as a string, False would be true
        return _PYTHON_CONSTANTS[text]
    try:
        value = json.loads(text)
        json.dumps(value, allow_nan=False)  # NaN and infinity stay text
    except (ValueError, RecursionError):
        is_quoted = len(text) > 1 and text[0] == text[-1] == "'"
        return text[1:-1] if is_quoted else text
    return value


def _parse_goodput_limits(flag: str, value: Any) -> _Pairs:
    """Parse limits on single requests, such as `ttft=200ms`, into a list of one time in seconds for each metric."""
    if isinstance(value, Mapping):
        value = [f"{name}={limit}" for name, limit in value.items()]
    limits: _Pairs = {}
    for text in split_items(value):
        for word in text.split():
            name, _, limit = word.partition("=")
            if name not in LIMIT_METRICS:
                raise UsageError(f"{flag} cannot limit {name}. Write ttft=TIME, decode_step=TIME or latency=TIME.")
            limits[LIMIT_METRICS[name]] = [parse_one(f"{flag} {name}", _DURATION, limit)]
    return limits


def _parse_latency_limits(flag: str, value: Any) -> _Pairs:
    """Parse limits on statistics, such as `p95=50ms,100ms` or `ttft.p99=1s`, into the seconds to sweep for each."""
    limits: _Pairs = {}
    for written_name, times in _names_with_times(value):
        name = canonical_limit_name(str(written_name))
        if not name:
            raise UsageError(
                f"{flag} cannot limit {str(written_name)[:MAX_QUOTED_CHARACTERS]!r}. "
                "Name a percentile or the mean, as in p95=50ms; "
                "for a server also as in ttft.p99=1s or decode_step.p95=40ms."
            )
        if name in limits:
            raise UsageError(f"{flag} {name} is given twice. Give it once; a comma list sweeps.")
        for time in times if type(times) is list else [times]:
            if isinstance(time, str) and float_or_nan(time) > 0:
                raise UsageError(f"{flag} {name} needs a unit, as in {name}=50ms.")
        limits[name] = parse_list(f"{flag} {name}", _DURATION, times)
    return limits


def _names_with_times(value: Any) -> Iterator[tuple[Any, Any]]:
    """Yield each limit's name with its unparsed times, from mappings or from texts such as `p95=50ms,100ms p99=1s`."""
    for item in _as_list(value):
        if isinstance(item, Mapping):
            yield from item.items()
            continue
        # A space or a comma starts another limit only where `NAME=` follows.
        for word in re.split(r"[\s,]+(?=[^\s,=]+=)", str(item).strip()):
            name, _, times = word.partition("=")
            yield name, times.split(",")
