"""Option values, from the command line's text or from Python objects."""

from __future__ import annotations

import json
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
from infermeter.core.spec.load import LIMITED, MOST, length_range, limit_name
from infermeter.core.spec.options import Option
from infermeter.core.spec.shapes import parse_shapes
from infermeter.errors import UsageError, suggestion

_LARGEST_COUNT = 2**31 - 1
_MOST_INSTANCES = 256
_LONGEST_TIME = 30 * 86400
_SECONDS = {"us": 1e-6, "ms": 1e-3, "s": 1.0, "": 1.0, "m": 60.0, "min": 60.0, "h": 3600.0}
_DTYPE_NAMES = {"fp32": "float32", "fp16": "float16", "half": "float16", "bf16": "bfloat16", "fp64": "float64"}
_TRUTH = {**dict.fromkeys(("true", "yes", "on", "1"), True), **dict.fromkeys(("false", "no", "off", "0"), False)}
_PYTHON_WORDS = {"True": True, "False": False, "None": None}


class _Expected(Exception):
    """The message says what a value should have been."""


def split_commas(text: str) -> list[str]:
    """Commas inside brackets or quotes do not split."""
    parts = [""]
    for piece in re.findall(r"""(?<!\w)"(?:\\.|[^"\\])*"|(?<!\w)'[^']*'|.""", text, re.DOTALL):
        bare = re.sub(r""""(?:\\.|[^"\\])*"|'[^']*'""", "", parts[-1]) if piece == "," else ""
        if piece == "," and sum(map(bare.count, "([{")) <= sum(map(bare.count, ")]}")):
            parts.append("")
        else:
            parts[-1] += piece
    return [part.strip() for part in parts]


def split_words(text: str) -> list[str]:
    """As a shell does, but JSON in brackets keeps its quotes and spaces. It raises `ValueError` for an open quote."""
    pieces, depth = [], 0
    for piece in re.findall(r"""\\.|"(?:\\.|[^"\\])*"|'[^']*'|.""", text, re.DOTALL):
        depth += (piece in ("[", "{")) - (piece in ("]", "}") and depth > 0)
        pieces.append(shlex.quote(piece) if depth and piece[0] in '" ' else piece)
    return shlex.split(text if depth else "".join(pieces))


def _whole(value: Any, least: int) -> int:
    if re.fullmatch(r"\d{1,10}", str(value)) and least <= int(value) <= _LARGEST_COUNT:
        return int(value)
    raise _Expected(f"a whole number from {least} to {_LARGEST_COUNT}")


def _real(value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError):
        return math.nan


def _number(value: Any) -> float:
    if 0 < _real(value) < math.inf:
        return _real(value)
    raise _Expected("a number above 0")


def _duration(value: Any) -> float:
    found = re.fullmatch(r"(.*?)\s*(us|ms|s|min|m|h|)", str(value), re.DOTALL)
    assert found
    seconds = _real(found[1]) * _SECONDS[found[2]]
    if 0 < seconds <= _LONGEST_TIME:
        return seconds
    raise _Expected("a time above 0 and up to 720h, such as 500ms, 10s or 2m")


def _fraction(value: Any, fits: Callable[[float], bool], example: str) -> float:
    """`2%` or `0.02`. A bare `2` could mean either, and is refused."""
    text = str(value)
    share = round(_real(text[:-1]) / 100, 12) if text.endswith("%") else _real(text)
    if math.isfinite(share) and fits(share) and (text.endswith("%") or share < 1):
        return share
    raise _Expected(example)


def _device(value: Any) -> str:
    text = str(value).lower()
    if re.fullmatch(r"cpu|(cuda|mps|xpu|mtia|hpu|npu)(:\d{1,3})?", text):
        return text
    raise _Expected("cpu, cuda, cuda:INDEX, mps or xpu")


def _flag(value: Any) -> bool:
    if str(value).lower() in _TRUTH:
        return _TRUTH[str(value).lower()]
    raise _Expected("true or false")


def _text(value: Any) -> str:
    if str(value) and "\0" not in str(value):
        return str(value)
    raise _Expected("some text")


def _probability(value: Any) -> float:
    if 0 < _real(value) <= 1:
        return _real(value)
    raise _Expected("a number above 0 and up to 1")


def _streams(value: Any) -> Any:
    if value == MOST or (re.fullmatch(r"\d{1,4}", str(value)) and 1 <= int(value) <= MOST_STREAMS):
        return value if value == MOST else int(value)
    raise _Expected(f"a whole number from 1 to {MOST_STREAMS}, or max")


def _instances(value: Any) -> int:
    if re.fullmatch(r"\d{1,3}", str(value)) and 1 <= int(value) <= _MOST_INSTANCES:
        return int(value)
    raise _Expected(f"a whole number from 1 to {_MOST_INSTANCES}")


def _length(value: Any) -> int | str:
    if not re.fullmatch(r"\d+-\d+", str(value)):
        return _whole(value, 1)
    least, most = (_whole(each, 1) for each in length_range(value))
    if least > most:
        raise _Expected("a range from the least to the most, such as 32-256")
    return least if least == most else f"{least}-{most}"


def _variable(value: Any) -> str:
    if re.fullmatch(r"[A-Z_][A-Z0-9_]*", str(value)):
        return str(value)
    # It may be the key itself, which must not be echoed.
    raise UsageError("--key-from takes the name of an environment variable, in capitals, and not the key.")


def _url(value: Any) -> str:
    text = str(value)
    if "@" in text or "?" in text:
        raise UsageError("--url takes no login and no query, as it is stored. Put the key in OPENAI_API_KEY.")
    with suppress(ValueError):
        parts = urlsplit(text)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and re.fullmatch(r"[!-~]+", text):
            return text
    raise _Expected("an address such as http://127.0.0.1:8000/v1")


def _limits(spelt: str, value: Any) -> dict[str, list[Any]]:
    if isinstance(value, Mapping):
        value = [f"{name}={limit}" for name, limit in value.items()]
    words = (word for text in _listed(value) for word in str(text).split())
    limits: dict[str, list[Any]] = {}
    for name, _, limit in (word.partition("=") for word in words):
        if name not in LIMITED:
            raise UsageError(f"{spelt} cannot limit {name}. Write ttft=TIME, decode_step=TIME or latency=TIME.")
        limits[LIMITED[name]] = [parse_one(f"{spelt} {name}", Option("duration", ""), limit)]
    return limits


def _statistics(spelt: str, value: Any) -> dict[str, list[Any]]:
    pairs = (
        pair
        for each in (value if isinstance(value, (list, tuple)) else [value])
        for pair in (each.items() if isinstance(each, Mapping) else _named_times(str(each)))
    )
    limits: dict[str, list[Any]] = {}
    for written, times in pairs:
        if not (name := limit_name(str(written))):
            raise UsageError(
                f"{spelt} cannot limit {str(written)[:60]!r}. Name a percentile or the mean, as in p95=50ms; "
                "for a server also as in ttft.p99=1s or decode_step.p95=40ms."
            )
        if name in limits:
            raise UsageError(f"{spelt} {name} is given twice. Give it once; a comma list sweeps.")
        if any(isinstance(each, str) and _real(each) > 0 for each in (times if type(times) is list else [times])):
            raise UsageError(f"{spelt} {name} needs a unit, as in {name}=50ms.")
        limits[name] = parse_list(f"{spelt} {name}", Option("duration", ""), times)
    return limits


def _named_times(text: str) -> list[tuple[str, list[str]]]:
    """Of `p95=50ms,100ms p99=1s`."""
    words = (word.partition("=") for word in re.split(r"[\s,]+(?=[^\s,=]+=)", text.strip()))
    return [(name, times.split(",")) for name, _, times in words]


def _listed(value: Any) -> list[Any]:
    values = value if isinstance(value, (list, tuple, range)) else [value]
    return [part for each in values for part in split_commas(str(each))]


def _renames(value: Any) -> tuple[tuple[str, str], ...]:
    texts = [f"{old}={new}" for old, new in value.items()] if isinstance(value, Mapping) else _listed(value)
    if all(re.fullmatch(r"[^=]+=\w+", text) for text in texts):
        return tuple((text.partition("=")[0], text.partition("=")[2]) for text in texts)
    raise _Expected("TYPE=NAME, with letters and digits in NAME")


def _gates(value: Any) -> tuple[tuple[str, float], ...]:
    if isinstance(value, (list, tuple)) and all(isinstance(each, (list, tuple)) and len(each) == 2 for each in value):
        value = {name: f"{100 * share}%" if type(share) is float else share for name, share in value}  # as stored
    texts = [f"{name}={share}" for name, share in value.items()] if isinstance(value, Mapping) else _listed(value)
    names, gates = gate_names(), dict[str, float]()
    for written, equals, share in (text.partition("=") for text in texts):
        name = written.strip().lower().replace("-", "_")
        if not equals:
            raise _Expected("METRIC=PERCENT, such as peak_memory=10%")
        if name not in names:
            advice = suggestion(name, list(names))
            if "throughput" in name or (name in registry.metrics() and registry.metric(name).better != "lower"):
                advice = "A gate needs a metric of which less is better. Gate mean, the time a call."
            raise UsageError(f"--fail-if-worse cannot gate {written[:60]!r}. {advice}")
        threshold = parse_one(f"--fail-if-worse {name}", Option("share", ""), share)
        gates[names[name]] = min(threshold, gates.get(names[name], threshold))
    return tuple(gates.items())


def _cpus(value: Any) -> str:
    text = re.sub(r"[,+ ]+", "+", str(value).strip("[]() "))
    if re.fullmatch(r"\d{1,4}(-\d{1,4})?(\+\d{1,4}(-\d{1,4})?)*", text):
        return text
    raise _Expected("cores such as 0-3, or 0-3+8-11")


def _shapes(value: Any) -> str:
    try:
        return "+".join(map(str, parse_shapes(str(value))))
    except ValueError as error:
        raise _Expected(error) from None


def _runtime(value: Any) -> str:
    return registry.runtime(_text(value)).name


_PARSERS: dict[str, Callable[[Any], Any]] = {
    "batch": lambda value: MAX_BATCH if value == MAX_BATCH else _whole(value, 1),
    "choice": _text,
    "confidence": lambda value: _fraction(value, lambda share: 0.5 <= share < 1, "from 50% to under 100%, such as 95%"),
    "count": lambda value: _whole(value, 1),
    "counts": lambda value: tuple(_whole(each, 1) for each in _listed(value)),
    "cpus": _cpus,
    "naturals": lambda value: tuple(dict.fromkeys(_whole(each, 0) for each in _listed(value))),
    "depth": lambda value: "all" if value in ("all", "leaves") else _whole(value, 1),
    "device": _device,
    "dtype": lambda value: _DTYPE_NAMES.get(str(value), str(value).removeprefix("torch.")),
    "duration": _duration,
    "file": _text,
    "flag": _flag,
    "gates": _gates,
    "instances": _instances,
    "length": _length,
    "line": _text,
    "natural": lambda value: _whole(value, 0),
    "number": _number,
    "pause": lambda value: 0.0 if re.fullmatch(r"0(\.0*)?\s*(us|ms|s)?", str(value)) else _duration(value),
    "rate": lambda value: MOST if value == MOST else _number(value),
    "renames": _renames,
    "percent": lambda value: _fraction(value, lambda share: share > 0, "a percentage above 0, such as 2%"),
    "probability": _probability,
    "runtime": _runtime,
    "shapes": _shapes,
    "share": lambda value: _fraction(value, lambda share: share >= 0, "a percentage, such as 2%"),
    "streams": _streams,
    "text": _text,
    "address": _url,
    "variable": _variable,
}


def parse_one(spelt: str, option: Option, value: Any) -> Any:
    try:
        parsed = _PARSERS[option.kind](value)
    except _Expected as expected:
        raise UsageError(f"{spelt} must be {expected}, not {str(value)[:60]!r}.") from None
    if option.choices and parsed not in option.choices:
        raise UsageError(f"{spelt} cannot be {parsed[:60]!r}. {suggestion(parsed, option.choices)}")
    return parsed


def parse_list(spelt: str, option: Option, value: Any) -> list[Any]:
    """The values to sweep, each once."""
    if isinstance(value, str):
        value = [value] if option.kind == "line" else split_commas(value)
    elif hasattr(value, "tolist"):  # an array
        value = value.tolist()
    values = list(value) if isinstance(value, (list, tuple, range)) else [value]
    if not values:
        raise UsageError(f"{spelt} is an empty list. Give it a value, or leave it out.")
    if option.kind == "shapes" and values[1:] and all(str(each).isdigit() for each in values):
        raise UsageError(
            f"{spelt} joins sizes with x, as in {'x'.join(map(str, values))}. To sweep lengths, add :float32."
        )
    return list(dict.fromkeys(parse_one(spelt, option, each) for each in values))


def parse_pairs(spelt: str, option: Option, value: Any) -> dict[str, list[Any]]:
    """Name to the values to sweep, from `NAME=VALUE` texts or from a mapping."""
    if option.kind == "limits":
        return _limits(spelt, value)
    if option.kind == "statistics":
        return _statistics(spelt, value)
    if isinstance(value, list) and value and isinstance(value[0], Mapping):  # a config's, and then the command line's
        return {name: values for each in value for name, values in parse_pairs(spelt, option, each).items()}
    sweeps = option.kind == "values"
    pairs: dict[str, list[Any]] = {}
    if isinstance(value, Mapping):
        for name, given in value.items():
            values = list(given) if isinstance(given, (list, range)) else [given]
            pairs[str(name)] = [_plain(f"{spelt} {name}", each) for each in values] if sweeps else [str(given)]
    else:
        for text in value if isinstance(value, (list, tuple)) else [value]:
            name, equals, given = str(text).partition("=")
            if not equals:
                raise UsageError(f"{spelt} takes NAME=VALUE, not {text!r}.")
            if name in pairs:
                raise UsageError(f"{spelt} {name} is given twice. Give it once; a comma list sweeps.")
            pairs[name] = [_json_or_text(part) for part in split_commas(given)] if sweeps else [given]
    for name, values in pairs.items():
        if not name or not values or "=" in name or "\0" in name or (not sweeps and "\0" in values[0]):
            raise UsageError(f"{spelt} needs a name and a value, as in NAME=VALUE.")
    return pairs


def _plain(spelt: str, value: Any) -> Any:
    try:
        return json.loads(json.dumps(value, allow_nan=False))
    except (TypeError, ValueError):
        raise UsageError(f"{spelt} must be JSON data, as it goes to another process and into the record.") from None


def _json_or_text(text: str) -> Any:
    if text in _PYTHON_WORDS:  # as a string, False would be true
        return _PYTHON_WORDS[text]
    try:
        value = json.loads(text)
        json.dumps(value, allow_nan=False)
    except (ValueError, RecursionError):
        return text[1:-1] if len(text) > 1 and text[0] == text[-1] == "'" else text
    return value
