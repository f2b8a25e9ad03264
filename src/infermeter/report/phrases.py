"""Small pieces of English that the report's sentences share."""

from __future__ import annotations

from collections.abc import Iterable

#: A sentence names at most this many cases, machines or files, and counts the others.
MAX_NAMED = 3


def plural(noun: str, count: int) -> str:
    """Return the noun as it is for a count of one, and with an `s` for any other count."""
    return noun if count == 1 else f"{noun}s"


def capitalize_first(text: str) -> str:
    """Return the text with its first letter in upper case. Unlike `str.capitalize`, it leaves the others alone."""
    return text[:1].upper() + text[1:]


def join_nonempty(separator: str, parts: Iterable[str | None]) -> str:
    """Join the parts that are neither empty nor None."""
    return separator.join(part for part in parts if part)


def list_first(names: list[str], limit: int) -> str:
    """List the first `limit` names and count the others, as in `a, b, and 3 more`."""
    listed = ", ".join(names[:limit])
    if len(names) > limit:
        return f"{listed}, and {len(names) - limit} more"
    return listed


def title_at(title: str, case_name: str) -> str:
    """Return a title with the case that it is about, as in `What changed, at batch=8`, unless the name is empty."""
    return f"{title}, at {case_name}" if case_name else title
