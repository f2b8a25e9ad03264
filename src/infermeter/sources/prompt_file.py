"""`--prompts FILE`: a prompt a line, a JSON list, JSON Lines, or a JSON object of length to text."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any

from infermeter.core.text.decoding import decoded
from infermeter.errors import UsageError

LARGEST_FILE = 64 << 20
_FIELDS = ("prompt", "text")


def read_prompts(path: str, length: int | None) -> list[str]:
    """Where the file is keyed by length, `length` picks the text."""
    text = _text(Path(path))
    lines = [(number, line) for number, line in enumerate(re.split(r"\r\n?|\n", text), 1) if line.strip()]
    whole, suffix = _parsed(text), Path(path).suffix.lower()
    if isinstance(whole, dict) and whole and all(key.isdecimal() for key in whole):
        if length is not None and str(length) not in whole:
            raise UsageError(
                f"{path} has no prompt of {length} tokens. Give --prompt-tokens one of {', '.join(whole)}."
            )
        key = next(iter(whole)) if length is None else str(length)
        return [_prompt(whole[key], f"{path}, entry {key}")]
    if isinstance(whole, list) and whole:
        return [_prompt(entry, f"{path}, entry {number}") for number, entry in enumerate(whole, 1)]
    if isinstance(whole, dict):
        return [_prompt(whole, path)]
    if not lines or whole == []:
        raise UsageError(f"{path} holds no prompt. Write one on each line.")
    if suffix == ".jsonl" or isinstance(_parsed(lines[0][1]), dict):
        return [_prompt(_parsed(line), f"{path}, line {number}") for number, line in lines]
    if suffix == ".json":
        raise UsageError(f"{path} is no JSON list or object. Repair it, or name it .txt to take each line as a prompt.")
    return [line for _, line in lines]


def _text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(LARGEST_FILE + 1)
    except OSError as error:
        raise UsageError(f"--prompts {path} cannot be read: {error.strerror}. Check the path.") from None
    if len(data) > LARGEST_FILE:
        raise UsageError(f"{path} is over the limit of {LARGEST_FILE >> 20} MiB. Keep fewer prompts.")
    if (text := decoded(data)).count("\ufffd") > data.count("\ufffd".encode()):
        line = text.count("\n", 0, text.index("\ufffd")) + 1
        raise UsageError(f"{path} is not UTF-8 text, on line {line}. Save it as UTF-8.")
    return text


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def _prompt(entry: Any, place: str) -> str:
    if isinstance(entry, dict):
        entry = next((entry[name] for name in _FIELDS if name in entry), None)
    if not isinstance(entry, str) or not entry.strip():
        raise UsageError(f'{place} is no prompt. Write some text in quotes, or {{"prompt": "some text"}}.')
    return entry.encode(errors="replace").decode()
