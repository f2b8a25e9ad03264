"""Keeps the words of a user's real inputs out of messages that are stored."""

from __future__ import annotations

import re
from typing import Any

_WORD = re.compile(r"\w+")


def without_words_of(message: str, inputs: Any) -> str:
    """Replace each word of the message that any text among the inputs holds, as an exception may quote its input."""
    private = {word.casefold() for text in _texts_in(inputs) for word in _WORD.findall(text)}
    masked = _WORD.sub(lambda word: "*" if word[0].casefold() in private else word[0], message)
    return re.sub(r"\*(?:\W*\*)+", "*", masked)


def _texts_in(value: Any) -> list[str]:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, (list, tuple)):
        return [text for item in value for text in _texts_in(item)]
    return [value] if isinstance(value, str) else []
