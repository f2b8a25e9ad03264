"""Keeps the words of a user's real inputs out of messages that are stored."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

_WORD = re.compile(r"\w+")


def without_words_of(message: str, inputs: Any) -> str:
    """Replace each word of the message that any text among the inputs holds, as an exception may quote its input."""
    private = {word.casefold() for text in _texts_in(inputs) for word in _WORD.findall(text)}
    masked = _WORD.sub(lambda word: "*" if word[0].casefold() in private else word[0], message)
    return re.sub(r"\*(?:\W*\*)+", "*", masked)


def word_hider(inputs: Any) -> Callable[[str], str]:
    """Return a function that replaces each word of the inputs' texts in a name by its place, such as `word#3`."""
    words = [word for text in _texts_in(inputs) for word in _WORD.findall(text) if not word.isdigit()]
    places = {word: f"word#{place}" for place, word in enumerate(words, 1)}
    # Two spellings of one word must stay two names.
    for word, place in list(places.items()):
        for spelling, mark in ((word.lower(), "l"), (word.upper(), "u"), (word.title(), "t")):
            places.setdefault(spelling, place + mark)
    if not places:
        return str
    return lambda name: _WORD.sub(lambda word: places.get(word[0], word[0]), name)


def _texts_in(value: Any) -> list[str]:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, (list, tuple)):
        return [text for item in value for text in _texts_in(item)]
    return [value] if isinstance(value, str) else []
