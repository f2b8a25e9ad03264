"""Shortens long names, while keeping different names different."""

from __future__ import annotations

from collections.abc import Iterable

_DEFAULT_MAX_LENGTH = 40
_ELLIPSIS = "..."
#: A clipped text keeps this many characters of its start. The rest of its room goes to its end.
_KEPT_START_LENGTH = 12
#: Texts that would clip alike keep this many characters on each side of the part in which they differ.
_CONTEXT_LENGTH = 8


def clip_distinctly(texts: Iterable[str], max_length: int = _DEFAULT_MAX_LENGTH) -> dict[str, str]:
    """Map each text to a clipped form. Texts that would clip alike keep the part that differs, however long it is."""
    texts_by_clipped: dict[str, list[str]] = {}
    for text in dict.fromkeys(texts):
        texts_by_clipped.setdefault(_clip(text, max_length), []).append(text)
    short_texts: dict[str, str] = {}
    for clipped, originals in texts_by_clipped.items():
        if len(originals) == 1:
            short_texts[originals[0]] = clipped
        else:
            short_texts.update(zip(originals, _differing_parts(originals)))
    if len(set(short_texts.values())) < len(short_texts):
        return {text: text for text in short_texts}
    return short_texts


def _clip(text: str, max_length: int) -> str:
    """Cut the middle out of a text that is too long, as the ends of a path or a change say the most."""
    if len(text) <= max_length:
        return text
    end_length = max_length - _KEPT_START_LENGTH - len(_ELLIPSIS)
    return text[:_KEPT_START_LENGTH] + _ELLIPSIS + text[-end_length:]


def _differing_parts(texts: list[str]) -> list[str]:
    """Return the texts with an ellipsis in place of the start and the end that they all share, but for some context."""
    cut_start = max(0, _common_prefix_length(texts) - _CONTEXT_LENGTH)
    reversed_rests = [text[cut_start:][::-1] for text in texts]
    cut_end = max(0, _common_prefix_length(reversed_rests) - _CONTEXT_LENGTH)
    prefix = _ELLIPSIS if cut_start else ""
    suffix = _ELLIPSIS if cut_end else ""
    return [prefix + text[cut_start : len(text) - cut_end] + suffix for text in texts]


def _common_prefix_length(texts: list[str]) -> int:
    """Return how many characters all the texts share at their start."""
    for position, characters in enumerate(zip(*texts)):
        if len(set(characters)) > 1:
            return position
    return min(map(len, texts))
