"""Keep credentials out of the record, which people pass around."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from infermeter.text.spelling import SPELT_TENSOR

HIDDEN = "<redacted>"
_SECRET_NAME = re.compile(
    r"(?:^|[_.-])(?:token|key|apikey|auth|authorization|pass|pwd|credentials?|cookie|dsn)$|secret|passw|_key_|_token_(?!id)",
    re.IGNORECASE,
)
_URL_LOGIN = re.compile(r"(?<=://)[^/\s@]+(?=@)")
_KNOWN_SHAPES = re.compile(r"\b(?:hf_|ghp_|github_pat_|sk-)[\w-]{16,}")
# Shorter values are settings such as `key=id`, and hiding them would make cases look alike.
_SHORTEST = 6


def _is_secret(name: str, value: object) -> bool:
    if not isinstance(value, str) or len(value) < _SHORTEST or name == "PWD":
        return False
    return bool(_SECRET_NAME.search(name)) and not SPELT_TENSOR.fullmatch(value)  # attention has a key


def secret_values(*mappings: Mapping[str, Any]) -> list[str]:
    return [value for mapping in mappings for name, value in mapping.items() if _is_secret(name, value)]


def redact_text(text: str, known: list[str] | None = None) -> str:
    """Hide known values, logins in addresses, tokens of a familiar shape, and `SECRET_NAME=value`."""
    for value in known or ():
        text = text.replace(value, HIDDEN)
    text = _KNOWN_SHAPES.sub(HIDDEN, _URL_LOGIN.sub(HIDDEN, text))
    for name, value in re.findall(r"(?<![\w.-])(?=([\w.-]{1,80})=(\S+))", text):
        if _is_secret(name, value):
            text = text.replace(f"{name}={value}", f"{name}={HIDDEN}")
    return text


def redact(value: Any, known: list[str] | None = None) -> Any:
    """The same JSON data without its secrets."""
    if isinstance(value, dict):
        return {name: HIDDEN if _is_secret(name, item) else redact(item, known) for name, item in value.items()}
    if isinstance(value, list):
        return [redact(item, known) for item in value]
    return redact_text(value, known) if isinstance(value, str) else value
