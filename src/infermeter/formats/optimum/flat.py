"""The flat form: dotted keys, and in a CSV lists spelt as Python spells them. No cell is ever evaluated."""

from __future__ import annotations

import ast
import json
import re
from contextlib import suppress
from typing import Any

_WORDS = {"": None, "none": None, "true": True, "false": False}
_TEXTS = re.compile(r"(name|version|commit|model|processor|revision|device_ids)$")
_DEEPEST = 16
_LONGEST_LITERAL = 10_000


def typed(key: str, cell: str) -> Any:
    if cell.lower() in _WORDS:
        return _WORDS[cell.lower()]
    if not _TEXTS.search(key) and cell.count("[") + cell.count("{") < _DEEPEST:
        with suppress(ValueError):
            return json.loads(cell, parse_constant=str)
        # Only brackets around quoted words get here, and the parser takes them as data.
        if len(cell) < _LONGEST_LITERAL and re.fullmatch(r"\[(?:'[^'\\\n]*'(?:, ?)?)*\]", cell):
            return ast.literal_eval(cell)
    return cell


def nested(flat: dict[str, Any]) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for key, value in flat.items():
        *parents, last = key.split(".", _DEEPEST)
        here = tree
        for name in parents:
            if not isinstance(here.get(name), dict):
                here[name] = {}
            here = here[name]
        if not here.get(last):
            here[last] = value
    return tree


def flattened(tree: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        name = f"{prefix}{key}"  # in YAML a key can be a number
        flat.update(flattened(value, f"{name}.") if isinstance(value, dict) and value else {name: value})
    return flat
