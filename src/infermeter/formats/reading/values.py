"""Tolerant ways to take values out of another tool's file, where any value may be missing or of the wrong type."""

from __future__ import annotations

import math
import re
from contextlib import suppress
from datetime import datetime, timezone
from typing import Any

_DTYPE_ALIASES = {"fp32": "float32", "fp16": "float16", "bf16": "bfloat16", "fp64": "float64", "half": "float16"}


def as_object(value: Any) -> dict[str, Any]:
    """Return the value if it is a dict, and otherwise an empty dict."""
    return value if isinstance(value, dict) else {}


def as_list(value: Any) -> list[Any]:
    """Return the value if it is a list, and otherwise an empty list."""
    return value if isinstance(value, list) else []


def as_text(value: Any) -> str | None:
    """Return a scalar as stripped text, or None if the value is missing, blank, a dict or a list."""
    if value is None or isinstance(value, (dict, list)):
        return None
    return str(value).strip() or None


def first_item(value: Any) -> Any:
    """Return the first item of a list, or None if the value is empty or not a list."""
    return next(iter(as_list(value)), None)


def without(mapping: dict[str, Any], *keys: str) -> dict[str, Any]:
    """Return a copy of the dict without these keys."""
    return {key: value for key, value in mapping.items() if key not in keys}


def parse_dtype(value: Any) -> str | None:
    """Return our name for a dtype that is spelt like `torch.float16`, `DataType.FP16` or `half`."""
    name = (as_text(value) or "").lower().rpartition(".")[2]
    return _DTYPE_ALIASES.get(name, name) or None


def parse_timestamp(value: Any) -> str | None:
    """Return a Unix time, a `YYYYMMDD-HHMMSS` or an ISO date as ISO 8601, with any time zone kept, or else None."""
    text = as_text(value) or ""
    with suppress(ValueError, OverflowError, OSError):
        if re.fullmatch(r"\d{9,10}(\.\d*)?", text):
            return datetime.fromtimestamp(math.floor(float(text)), timezone.utc).isoformat()
        if re.fullmatch(r"\d{8}-\d{6}", text):
            return datetime.strptime(text, "%Y%m%d-%H%M%S").isoformat()
        return datetime.fromisoformat(text.replace("Z", "+00:00")).isoformat(timespec="seconds")
    return None
