"""Config files as plain data. Nothing in one is ever imported or evaluated."""

from __future__ import annotations

import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from infermeter.core.text.decoding import decoded
from infermeter.errors import UsageError
from infermeter.formats.files import read_bytes

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

LARGEST_CONFIG = 1 << 20
_MOST_VALUES, _DEEPEST = 200_000, 32


@dataclass(frozen=True)
class Entry:
    """One command's worth of options."""

    name: str
    command: str
    model: str
    options: dict[str, Any]
    vs: Sequence[Any] = ()


def read_document(path: Path) -> dict[str, Any] | None:
    """None for a file that is neither YAML nor TOML by its name, and so may be a result."""
    if path.suffix.lower() not in (".yaml", ".yml", ".toml"):
        return None
    if path.is_file() and path.stat().st_size > LARGEST_CONFIG:
        raise UsageError(f"{path} is over the limit of {LARGEST_CONFIG >> 20} MiB for a config. Split it.")
    text = decoded(read_bytes(path))
    _check_before_parsing(text, path)
    try:
        document = tomllib.loads(text) if path.suffix.lower() == ".toml" else yaml.safe_load(text)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        cause = " ".join(str(getattr(error, "problem", None) or error).split())[:200]
        raise UsageError(f"{path}{f', line {mark.line + 1}' if mark else ''}: {cause}. Fix the file.") from None
    if not isinstance(document, (dict, type(None))):
        raise UsageError(f"{path} must hold keys with values, such as model: NAME. Fix the file.")
    check_size(document, path)
    return {str(key): value for key, value in (document or {}).items()}


def _too_large(path: Path) -> UsageError:
    return UsageError(f"{path} is over the limit of {_MOST_VALUES:,} values or {_DEEPEST} levels. Simplify it.")


def _check_before_parsing(text: str, path: Path) -> None:
    """The parsers take minutes over some texts that are far past the limits, such as one dotted key of a megabyte."""
    pieces = re.split(r"[,=\n]", text)
    is_deep = path.suffix.lower() == ".toml" and any(piece.count(".") > 4 * _DEEPEST for piece in pieces)
    if is_deep or max(text.count(","), text.count("- ")) > _MOST_VALUES:
        raise _too_large(path)


def check_size(document: Any, path: Path) -> None:
    """A few aliases can stand for billions of values."""
    level, count = [document], 0
    for _ in range(_DEEPEST):
        nested = [each.values() if isinstance(each, dict) else each for each in level if isinstance(each, (dict, list))]
        if (count := count + sum(map(len, nested))) > _MOST_VALUES:
            break
        if not (level := [child for each in nested for child in each]):
            return
    raise _too_large(path)
