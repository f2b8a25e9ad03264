"""Parses option values, from the command line's text or from Python objects. `pairs.py` has NAME=VALUE options."""

from __future__ import annotations

import math
import re
import shlex
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from infermeter.core.spec import registry
from infermeter.core.spec.case import MAX_BATCH, MOST_STREAMS
from infermeter.core.spec.gates import gate_names
from infermeter.core.spec.load import MOST, length_range
from infermeter.core.spec.options import Option
from infermeter.core.spec.shapes import parse_shapes
from infermeter.errors import UsageError, suggestion

#: How much of a bad value an error message quotes.
MAX_QUOTED_CHARACTERS = 60
_MAX_COUNT = 2**31 - 1
_MAX_INSTANCES = 256
_MAX_DURATION_SECONDS = 30 * 86400
_SECONDS_PER_UNIT = {"us": 1e-6, "ms": 1e-3, "s": 1.0, "": 1.0, "m": 60.0, "min": 60.0, "h": 3600.0}
_DTYPE_ALIASES = {"fp32": "float32", "fp16": "float16", "half": "float16", "bf16": "bfloat16", "fp64": "float64"}


class _InvalidValue(Exception):
    """A value cannot be parsed. The message says what it should have been."""


def split_commas(text: str) -> list[str]:
    """Split a text at each comma that is outside brackets and quotes, and strip the parts."""
    parts = [""]
    # A token is a quoted string or a single character.
    for token in re.findall(r"""(?<!\w)"(?:\\.|[^"\\])*"|(?<!\w)'[^']*'|.""", text, re.DOTALL):
        if token == "," and not _has_open_bracket(parts[-1]):
            parts.append("")
        else:
            parts[-1] += token
    return [part.strip() for part in parts]


def _has_open_bracket(text: str) -> bool:
    """Return whether a text opens more brackets than it closes, outside its quoted strings."""
    unquoted = re.sub(r""""(?:\\.|[^"\\])*"|'[^']*'""", "", text)
    return sum(map(unquoted.count, "([{")) > sum(map(unquoted.count, ")]}"))


def split_words(text: str) -> list[str]:
    """Split a text into words as a shell does, except that JSON in brackets keeps its quotes and spaces.

    Raise `ValueError` for an unclosed quote.
    """
    tokens = []
    depth = 0
    # A token is an escaped character, a quoted string or a single character.
    for token in re.findall(r"""\\.|"(?:\\.|[^"\\])*"|'[^']*'|.""", text, re.DOTALL):
        if token in ("[", "{"):
            depth += 1
        elif token in ("]", "}") and depth > 0:
            depth -= 1
        elif depth > 0 and token.startswith(('"', " ")):
            token = shlex.quote(token)
        tokens.append(token)
    if depth > 0:  # a bracket is never closed, so this is not JSON
        return shlex.split(text)
    return shlex.split("".join(tokens))


def split_items(value: Any) -> list[str]:
    """Return a value, or a sequence of values, as a flat list of texts that are split at commas."""
    items = value if isinstance(value, (list, tuple, range)) else [value]
    return [part for item in items for part in split_commas(str(item))]


def float_or_nan(value: Any) -> float:
    """Return a value as a float, or NaN if it is not a number. NaN fails every test of a range."""
    try:
        return float(value)
    except (TypeError, ValueError):
        return math.nan


def _parse_integer(value: Any, minimum: int = 1) -> int:
    """Parse a whole number of at least `minimum` that fits in 32 bits."""
    if re.fullmatch(r"\d{1,10}", str(value)) and minimum <= int(value) <= _MAX_COUNT:
        return int(value)
    raise _InvalidValue(f"a whole number from {minimum} to {_MAX_COUNT}")


def _parse_positive_number(value: Any) -> float:
    """Parse a finite number above 0."""
    number = float_or_nan(value)
    if 0 < number < math.inf:
        return number
    raise _InvalidValue("a number above 0")


def _parse_duration(value: Any) -> float:
    """Parse a positive time such as `500ms` or `2m` into seconds. A bare number is in seconds."""
    match = re.fullmatch(r"(.*?)\s*(us|ms|s|min|m|h|)", str(value), re.DOTALL)
    assert match
    amount, unit = match.groups()
    seconds = float_or_nan(amount) * _SECONDS_PER_UNIT[unit]
    if 0 < seconds <= _MAX_DURATION_SECONDS:
        return seconds
    raise _InvalidValue("a time above 0 and up to 720h, such as 500ms, 10s or 2m")


def _parse_duration_or_zero(value: Any) -> float:
    """Parse a time that may be 0 into seconds."""
    if re.fullmatch(r"0(\.0*)?\s*(us|ms|s)?", str(value)):
        return 0.0
    return _parse_duration(value)


def _parse_share(value: Any, is_in_range: Callable[[float], bool], expected: str) -> float:
    """Parse `2%` or `0.02` into a share. A bare `2` could mean either, and is refused with the text `expected`."""
    text = str(value)
    is_percentage = text.endswith("%")
    share = round(float_or_nan(text[:-1]) / 100, 12) if is_percentage else float_or_nan(text)
    if math.isfinite(share) and is_in_range(share) and (is_percentage or share < 1):
        return share
    raise _InvalidValue(expected)


def _parse_device(value: Any) -> str:
    """Parse the name of a device, such as `cpu` or `cuda:1`, into lower case."""
    text = str(value).lower()
    if re.fullmatch(r"cpu|(cuda|mps|xpu|mtia|hpu|npu)(:\d{1,3})?", text):
        return text
    raise _InvalidValue("cpu, cuda, cuda:INDEX, mps or xpu")


def _parse_boolean(value: Any) -> bool:
    """Parse a word such as `true`, `no` or `on` into a boolean."""
    text = str(value).lower()
    if text in ("true", "yes", "on", "1"):
        return True
    if text in ("false", "no", "off", "0"):
        return False
    raise _InvalidValue("true or false")


def _parse_text(value: Any) -> str:
    """Return a value as text, which must not be empty or hold a null character."""
    text = str(value)
    if text and "\0" not in text:
        return text
    raise _InvalidValue("some text")


def _parse_probability(value: Any) -> float:
    """Parse a number above 0 and up to 1."""
    number = float_or_nan(value)
    if 0 < number <= 1:
        return number
    raise _InvalidValue("a number above 0 and up to 1")


def _parse_concurrency(value: Any) -> Any:
    """Parse a number of requests at once, or `max`."""
    if value == MOST:
        return value
    if re.fullmatch(r"\d{1,4}", str(value)) and 1 <= int(value) <= MOST_STREAMS:
        return int(value)
    raise _InvalidValue(f"a whole number from 1 to {MOST_STREAMS}, or max")


def _parse_instances(value: Any) -> int:
    """Parse the number of a model's instances behind one queue."""
    if re.fullmatch(r"\d{1,3}", str(value)) and 1 <= int(value) <= _MAX_INSTANCES:
        return int(value)
    raise _InvalidValue(f"a whole number from 1 to {_MAX_INSTANCES}")


def _parse_length(value: Any) -> int | str:
    """Parse a number of tokens, or a range such as `32-256`. A range stays text, unless its ends are equal."""
    if not re.fullmatch(r"\d+-\d+", str(value)):
        return _parse_integer(value)
    shortest, longest = map(_parse_integer, length_range(value))
    if shortest > longest:
        raise _InvalidValue("a range from the least to the most, such as 32-256")
    return shortest if shortest == longest else f"{shortest}-{longest}"


def _parse_key_variable(value: Any) -> str:
    """Parse the name of the environment variable that holds a server's key."""
    if re.fullmatch(r"[A-Z_][A-Z0-9_]*", str(value)):
        return str(value)
    # The value may be the key itself, which must not be echoed.
    raise UsageError("--key-from takes the name of an environment variable, in capitals, and not the key.")


def _parse_url(value: Any) -> str:
    """Parse a server's HTTP address. A login or a query is refused without being echoed, as it may hold a secret."""
    text = str(value)
    if "@" in text or "?" in text:
        raise UsageError("--url takes no login and no query, as it is stored. Put the key in OPENAI_API_KEY.")
    with suppress(ValueError):
        parts = urlsplit(text)
        is_http_address = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        is_visible_ascii = re.fullmatch(r"[!-~]+", text)
        if is_http_address and is_visible_ascii:
            return text
    raise _InvalidValue("an address such as http://127.0.0.1:8000/v1")


def _assignment_texts(value: Any) -> list[str]:
    """Return a mapping, a list or a comma-separated text as a list of `NAME=VALUE` texts."""
    if isinstance(value, Mapping):
        return [f"{name}={item}" for name, item in value.items()]
    return split_items(value)


def _parse_renames(value: Any) -> tuple[tuple[str, str], ...]:
    """Parse the `TYPE=NAME` entries of `--rename` into pairs of an old name and a new one."""
    renames = []
    for text in _assignment_texts(value):
        if not re.fullmatch(r"[^=]+=\w+", text):
            raise _InvalidValue("TYPE=NAME, with letters and digits in NAME")
        old_name, _, new_name = text.partition("=")
        renames.append((old_name, new_name))
    return tuple(renames)


def _is_list_of_pairs(value: Any) -> bool:
    """Return whether a value is a list or tuple whose items all have two elements."""
    return isinstance(value, (list, tuple)) and all(
        isinstance(item, (list, tuple)) and len(item) == 2 for item in value
    )


def _parse_gates(value: Any) -> tuple[tuple[str, float], ...]:
    """Parse the `METRIC=PERCENT` entries of `--fail-if-worse` into pairs of a metric and its strictest threshold."""
    if _is_list_of_pairs(value):  # as a record stores them
        value = {name: f"{100 * share}%" if type(share) is float else share for name, share in value}
    metric_by_name = gate_names()
    thresholds: dict[str, float] = {}
    for text in _assignment_texts(value):
        written_name, equals, share = text.partition("=")
        if not equals:
            raise _InvalidValue("METRIC=PERCENT, such as peak_memory=10%")
        name = written_name.strip().lower().replace("-", "_")
        if name not in metric_by_name:
            advice = _advice_for_gate(name, list(metric_by_name))
            raise UsageError(f"--fail-if-worse cannot gate {written_name[:MAX_QUOTED_CHARACTERS]!r}. {advice}")
        metric = metric_by_name[name]
        threshold = parse_one(f"--fail-if-worse {name}", Option("share", ""), share)
        thresholds[metric] = min(threshold, thresholds.get(metric, threshold))
    return tuple(thresholds.items())


def _advice_for_gate(name: str, valid_names: list[str]) -> str:
    """Return what to tell a user who asked for a gate on a name that cannot have one."""
    if "throughput" in name or (name in registry.metrics() and registry.metric(name).better != "lower"):
        return "A gate needs a metric of which less is better. Gate mean instead, which is the mean time of a call."
    return suggestion(name, valid_names)


def _parse_cpus(value: Any) -> str:
    """Parse a list of cores into its standard spelling, such as `0-3+8-11`."""
    text = re.sub(r"[,+ ]+", "+", str(value).strip("[]() "))
    if re.fullmatch(r"\d{1,4}(-\d{1,4})?(\+\d{1,4}(-\d{1,4})?)*", text):
        return text
    raise _InvalidValue("cores such as 0-3, or 0-3+8-11")


def _parse_input_shapes(value: Any) -> str:
    """Parse the shapes of `--input` into their standard spelling, joined by `+`."""
    try:
        return "+".join(map(str, parse_shapes(str(value))))
    except ValueError as error:
        raise _InvalidValue(error) from None


#: The parser for each `Option.kind` that holds a single value.
_PARSERS: dict[str, Callable[[Any], Any]] = {
    "address": _parse_url,
    "batch": lambda value: MAX_BATCH if value == MAX_BATCH else _parse_integer(value),
    "choice": _parse_text,
    "confidence": lambda value: _parse_share(
        value, lambda share: 0.5 <= share < 1, "from 50% to under 100%, such as 95%"
    ),
    "count": _parse_integer,
    "counts": lambda value: tuple(_parse_integer(item) for item in split_items(value)),
    "cpus": _parse_cpus,
    "depth": lambda value: "all" if value in ("all", "leaves") else _parse_integer(value),
    "device": _parse_device,
    "dtype": lambda value: _DTYPE_ALIASES.get(str(value), str(value).removeprefix("torch.")),
    "duration": _parse_duration,
    "file": _parse_text,
    "flag": _parse_boolean,
    "gates": _parse_gates,
    "instances": _parse_instances,
    "length": _parse_length,
    "line": _parse_text,
    "natural": lambda value: _parse_integer(value, minimum=0),
    "naturals": lambda value: tuple(dict.fromkeys(_parse_integer(item, minimum=0) for item in split_items(value))),
    "number": _parse_positive_number,
    "pause": _parse_duration_or_zero,
    "percent": lambda value: _parse_share(value, lambda share: share > 0, "a percentage above 0, such as 2%"),
    "probability": _parse_probability,
    "rate": lambda value: MOST if value == MOST else _parse_positive_number(value),
    "renames": _parse_renames,
    "runtime": lambda value: registry.runtime(_parse_text(value)).name,
    "shapes": _parse_input_shapes,
    "share": lambda value: _parse_share(value, lambda share: share >= 0, "a percentage, such as 2%"),
    "streams": _parse_concurrency,
    "text": _parse_text,
    "variable": _parse_key_variable,
}


def parse_one(flag: str, option: Option, value: Any) -> Any:
    """Parse a single value of an option. If it is invalid, raise a `UsageError` that names `flag`."""
    try:
        parsed = _PARSERS[option.kind](value)
    except _InvalidValue as expected:
        raise UsageError(f"{flag} must be {expected}, not {str(value)[:MAX_QUOTED_CHARACTERS]!r}.") from None
    if option.choices and parsed not in option.choices:
        raise UsageError(f"{flag} cannot be {parsed[:MAX_QUOTED_CHARACTERS]!r}. {suggestion(parsed, option.choices)}")
    return parsed


def parse_list(flag: str, option: Option, value: Any) -> list[Any]:
    """Parse an option's value, comma list or sequence into the distinct values to sweep. Errors name `flag`."""
    if isinstance(value, str):
        value = [value] if option.kind == "line" else split_commas(value)
    elif hasattr(value, "tolist"):  # an array
        value = value.tolist()
    items = list(value) if isinstance(value, (list, tuple, range)) else [value]
    if not items:
        raise UsageError(f"{flag} is an empty list. Give it a value, or leave it out.")
    if option.kind == "shapes" and len(items) > 1 and all(str(item).isdigit() for item in items):
        shape = "x".join(map(str, items))
        raise UsageError(f"{flag} joins sizes with x, as in {shape}. To sweep lengths, add :float32.")
    return list(dict.fromkeys(parse_one(flag, option, item) for item in items))
