"""Reads `--prompts FILE`: a prompt a line, a JSON list, JSON Lines, or a JSON object that maps length to text."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any

from infermeter.core.text.decoding import decode_text
from infermeter.errors import UsageError

_MAX_FILE_BYTES = 64 << 20
#: The keys under which a JSON object may hold its prompt. The earlier one wins.
_PROMPT_KEYS = ("prompt", "text")
_REPLACEMENT_CHARACTER = "\ufffd"


def read_prompts(path: str, length: int | None) -> list[str]:
    """Return the prompts in a file. If the file is keyed by length in tokens, `length` picks the one to use."""
    text = _read_text(Path(path))
    document = _json_or_none(text)
    if isinstance(document, dict):
        if document and all(key.isdecimal() for key in document):
            return [_prompt_of_length(document, length, path)]
        return [_prompt_text(document, path)]
    if isinstance(document, list) and document:
        return [_prompt_text(entry, f"{path}, entry {number}") for number, entry in enumerate(document, 1)]

    lines = [(number, line) for number, line in enumerate(re.split(r"\r\n?|\n", text), 1) if line.strip()]
    if not lines or document == []:
        raise UsageError(f"{path} holds no prompt. Write one on each line.")
    suffix = Path(path).suffix.lower()
    _, first_line = lines[0]
    if suffix == ".jsonl" or isinstance(_json_or_none(first_line), dict):
        return [_prompt_text(_json_or_none(line), f"{path}, line {number}") for number, line in lines]
    if suffix == ".json":
        raise UsageError(f"{path} is no JSON list or object. Repair it, or name it .txt to take each line as a prompt.")
    return [line for _, line in lines]


def _prompt_of_length(prompts_by_length: dict[str, Any], length: int | None, path: str) -> str:
    """Return the prompt with this many tokens from a file that is keyed by length, or its first if `length` is None."""
    key = next(iter(prompts_by_length)) if length is None else str(length)
    if key not in prompts_by_length:
        raise UsageError(
            f"{path} has no prompt of {length} tokens. Give --prompt-tokens one of {', '.join(prompts_by_length)}."
        )
    return _prompt_text(prompts_by_length[key], f"{path}, entry {key}")


def _read_text(path: Path) -> str:
    """Return the text of a prompt file. Refuse one that is unreadable, too large or wrongly encoded."""
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_FILE_BYTES + 1)
    except OSError as error:
        raise UsageError(f"--prompts {path} cannot be read: {error.strerror}. Check the path.") from None
    if len(data) > _MAX_FILE_BYTES:
        raise UsageError(f"{path} is over the limit of {_MAX_FILE_BYTES >> 20} MiB. Keep fewer prompts.")
    text = decode_text(data)
    # Decoding turns each invalid byte into a replacement character, but the file may hold some of its own.
    if text.count(_REPLACEMENT_CHARACTER) > data.count(_REPLACEMENT_CHARACTER.encode()):
        line = text.count("\n", 0, text.index(_REPLACEMENT_CHARACTER)) + 1
        raise UsageError(f"{path} is not UTF-8 text, on line {line}. Save it as UTF-8.")
    return text


def _json_or_none(text: str) -> Any:
    """Parse a text as JSON, or return None if it is not JSON."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def _prompt_text(entry: Any, place: str) -> str:
    """Return the prompt in a JSON string or object. `place` names the entry in the error for one that has none."""
    if isinstance(entry, dict):
        entry = next((entry[key] for key in _PROMPT_KEYS if key in entry), None)
    if not isinstance(entry, str) or not entry.strip():
        raise UsageError(f'{place} is no prompt. Write some text in quotes, or {{"prompt": "some text"}}.')
    # JSON can spell a lone surrogate, which is not valid text.
    return entry.encode(errors="replace").decode()
