"""Converting between nested data and the flat form of a table: dotted keys, and values as text.

No cell is ever evaluated.
"""

from __future__ import annotations

import ast
import json
import re
from contextlib import suppress
from typing import Any

_CONSTANTS = {"": None, "none": None, "true": True, "false": False}
#: The values of these keys stay text even where they look like numbers, as version 1.10 does.
_TEXT_KEY = re.compile(r"(name|version|commit|model|processor|revision|device_ids)$")
_PYTHON_LIST_OF_STRINGS = re.compile(r"\[(?:'[^'\\\n]*'(?:, ?)?)*\]")
_MAX_DEPTH = 16
_MAX_LITERAL_CHARACTERS = 10_000


def parse_cell(key: str, cell: str) -> Any:
    """Return a table's cell as the value that it spells: None, a bool, JSON, a Python list of strings, or else text."""
    if cell.lower() in _CONSTANTS:
        return _CONSTANTS[cell.lower()]
    if _TEXT_KEY.search(key) or cell.count("[") + cell.count("{") >= _MAX_DEPTH:
        return cell
    with suppress(ValueError):
        return json.loads(cell, parse_constant=str)
    # Only brackets around quoted words get past this test, and the parser takes them as data.
    if len(cell) < _MAX_LITERAL_CHARACTERS and _PYTHON_LIST_OF_STRINGS.fullmatch(cell):
        return ast.literal_eval(cell)
    return cell


def unflatten(flat: dict[str, Any]) -> dict[str, Any]:
    """Turn dotted keys into nested dicts. Where a key is both a value and a parent of others, the others are kept."""
    tree: dict[str, Any] = {}
    for key, value in flat.items():
        *parents, leaf = key.split(".", _MAX_DEPTH)
        branch = tree
        for name in parents:
            if not isinstance(branch.get(name), dict):
                branch[name] = {}
            branch = branch[name]
        if not branch.get(leaf):
            branch[leaf] = value
    return tree


def flatten(tree: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Turn nested dicts into one dict with dotted keys. An empty dict stays a value."""
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        name = f"{prefix}{key}"  # in YAML a key can be a number
        if isinstance(value, dict) and value:
            flat.update(flatten(value, f"{name}."))
        else:
            flat[name] = value
    return flat
