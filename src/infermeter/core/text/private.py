"""Keeps the words of a user's real inputs out of messages that are stored."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

_WORD = re.compile(r"\w+")
_RUN_OF_MASKS = re.compile(r"\*(?:\W*\*)+")


def without_words_of(message: str, inputs: Any) -> str:
    """Return a message with `*` for each run of words that occur in the inputs, as an exception may quote those."""
    private_words = {word.casefold() for word in _words_in(inputs)}
    masked = _WORD.sub(lambda match: "*" if match[0].casefold() in private_words else match[0], message)
    return _RUN_OF_MASKS.sub("*", masked)


def word_hider(inputs: Any) -> Callable[[str], str]:
    """Return a function that replaces each word of the inputs' texts in a name by its position, such as `word#3`."""
    words = [word for word in _words_in(inputs) if not word.isdigit()]
    if not words:
        return str
    placeholders = {word: f"word#{position}" for position, word in enumerate(words, 1)}
    # Two spellings of one word must stay two names.
    for word, placeholder in list(placeholders.items()):
        for spelling, suffix in ((word.lower(), "l"), (word.upper(), "u"), (word.title(), "t")):
            placeholders.setdefault(spelling, placeholder + suffix)

    def hide(name: str) -> str:
        return _WORD.sub(lambda match: placeholders.get(match[0], match[0]), name)

    return hide


def _words_in(value: Any) -> list[str]:
    """Return the words of every text in a value, at any depth of lists, tuples and dicts."""
    if isinstance(value, str):
        return _WORD.findall(value)
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, (list, tuple)):
        return [word for item in value for word in _words_in(item)]
    return []
