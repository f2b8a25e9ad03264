"""Reading YAML and TOML configs as plain data. Nothing in one is ever imported or evaluated."""

from __future__ import annotations

import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from infermeter.core.text.decoding import decode_text
from infermeter.errors import UsageError
from infermeter.formats.files import read_bytes

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_MAX_CONFIG_BYTES = 1 << 20
_MAX_VALUES = 200_000
_MAX_DEPTH = 32
_MAX_CAUSE_CHARACTERS = 200


@dataclass(frozen=True)
class Entry:
    """A named part of a config, which holds as much as one command line does."""

    name: str
    command: str
    model: str
    options: dict[str, Any]
    vs: Sequence[Any] = ()


def merge_options(options: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    """Return the options with the overrides applied. Where both have pairs, as in `set` or `env`, those are merged."""
    merged = dict(options)
    for name, value in overrides.items():
        if isinstance(value, dict) and isinstance(merged.get(name), dict):
            value = {**merged[name], **value}
        merged[name] = value
    return merged


def is_config_file(path: Path) -> bool:
    """Return whether a file is YAML or TOML by its name. Any other may be a file of results."""
    return path.suffix.lower() in (".yaml", ".yml", ".toml")


def read_document(path: Path) -> dict[str, Any]:
    """Return the keys and values of a YAML or TOML file. Raise `UsageError` if it is malformed or too large."""
    if path.is_file() and path.stat().st_size > _MAX_CONFIG_BYTES:
        raise UsageError(f"{path} is over the limit of {_MAX_CONFIG_BYTES >> 20} MiB for a config. Split it.")
    text = decode_text(read_bytes(path))
    is_toml = path.suffix.lower() == ".toml"
    if _is_far_past_limits(text, is_toml):
        raise _too_large_error(path)
    try:
        document = tomllib.loads(text) if is_toml else yaml.safe_load(text)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise _syntax_error(path, error) from None
    if document is None:
        return {}
    if not isinstance(document, dict):
        raise UsageError(f"{path} must hold keys with values, such as model: NAME. Fix the file.")
    check_size(document, path)
    return {str(key): value for key, value in document.items()}


def _syntax_error(path: Path, error: Exception) -> UsageError:
    """Return a parser's error as a message of one line, with the line's number where YAML gives it apart."""
    location = str(path)
    cause = str(error)
    if isinstance(error, yaml.MarkedYAMLError):
        cause = error.problem or cause
        if error.problem_mark:
            location += f", line {error.problem_mark.line + 1}"
    cause = " ".join(cause.split())[:_MAX_CAUSE_CHARACTERS]
    return UsageError(f"{location}: {cause}. Fix the file.")


def _too_large_error(path: Path) -> UsageError:
    """Return the error for a config with too many values or levels."""
    return UsageError(f"{path} is over the limit of {_MAX_VALUES:,} values or {_MAX_DEPTH} levels. Simplify it.")


def _is_far_past_limits(text: str, is_toml: bool) -> bool:
    """Return whether a text is plainly too large, without parsing it.

    The parsers take minutes over some such texts, such as one dotted key of a megabyte.
    """
    if max(text.count(","), text.count("- ")) > _MAX_VALUES:
        return True
    return is_toml and any(piece.count(".") > 4 * _MAX_DEPTH for piece in re.split(r"[,=\n]", text))


def check_size(document: Any, path: Path) -> None:
    """Raise `UsageError` if parsed data has too many values or levels. A few aliases can stand for billions."""
    level = [document]
    value_count = 0
    for _ in range(_MAX_DEPTH):
        containers = [value for value in level if isinstance(value, (dict, list))]
        value_count += sum(map(len, containers))
        if value_count > _MAX_VALUES:
            break
        level = []
        for container in containers:
            level += container.values() if isinstance(container, dict) else container
        if not level:
            return
    raise _too_large_error(path)
