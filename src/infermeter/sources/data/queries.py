"""Puts the usual forms of queries with passages into one: a row with a query, a list of passages and their labels."""

from __future__ import annotations

import hashlib
import heapq
from collections.abc import Iterable, Mapping
from typing import Any

from infermeter.errors import UsageError
from infermeter.sources.data.roles import roles_of
from infermeter.sources.data.sample import Row

#: No further queries are sampled from a table of pairs once those that are held have this many passages.
MAX_PASSAGES = 50_000
#: Pairs are taken for a ranking if a query has at least this many passages on average.
_MIN_PASSAGES_PER_QUERY = 2
#: A `score` beside a passage is usually a retriever's, and no label.
_RELEVANCE_KEYS = ("label", "labels", "relevance", "is_selected", "rel", "has_answer")
#: Such columns hold two like texts with their similarity, and are no ranking however often a text repeats.
_SIMILARITY_COLUMNS = {"sentence1", "sentence_a", "text1", "text_a", "question1", "premise", "score", "similarity"}
_PASSAGE_LISTS = ("passages", "documents", "docs", "candidates", "ctxs")
_TEXT_KEYS = ("passage_text", "text", "passage", "document", "content")
_POSITIVE_AND_NEGATIVE_LISTS = (
    ("positive", "negative"),
    ("positives", "negatives"),
    ("pos", "neg"),
    ("positive_passages", "negative_passages"),
)


def with_passage_list(item: Any) -> Any:
    """Return a query's row with plain lists of `passages` and `labels`, and any other row as it is.

    It reads lists of positive and negative passages, as MTEB has them, and passages that each hold their own label.
    """
    if not isinstance(item, dict) or not ("query" in item or "question" in item):
        return item
    for positive, negative in _POSITIVE_AND_NEGATIVE_LISTS:
        if isinstance(item.get(positive), list) and isinstance(item.get(negative), list):
            rest = {name: cell for name, cell in item.items() if name not in (positive, negative)}
            labels = [1] * len(item[positive]) + [0] * len(item[negative])
            return {**rest, "passages": list(map(_text_of, item[positive] + item[negative])), "labels": labels}
    for list_name in _PASSAGE_LISTS:
        entries = item.get(list_name)
        if isinstance(entries, dict) and all(isinstance(column, list) for column in entries.values()):
            entries = [dict(zip(entries, cells)) for cells in zip(*entries.values())]
        if isinstance(entries, list) and entries and all(isinstance(entry, dict) for entry in entries):
            row = {name: cell for name, cell in item.items() if name != list_name}
            row["passages"] = list(map(_text_of, entries))
            for key in [key for key in _RELEVANCE_KEYS if key in entries[0]][:1]:
                row["labels"] = [entry.get(key) for entry in entries]
            return row
    return item


def _text_of(passage: Any) -> Any:
    """Return the text of a passage, which may be a mapping that holds it."""
    if not isinstance(passage, dict):
        return passage
    return next((passage[key] for key in _TEXT_KEYS if key in passage), None)


def group_by_query(
    rows: Iterable[Row], columns: Mapping[str, str], max_queries: int, seed: int, must_repeat: bool
) -> list[Row]:
    """Return a row for each of a seeded sample of queries, from rows that each hold a query and one passage.

    The list is empty for rows of another kind, and with `must_repeat` where queries hardly repeat. The queries with the
    lowest hashes are kept, so each is sampled with all of its passages wherever those lie in the file.
    """
    groups: dict[int, list[Row]] = {}
    highest_first: list[int] = []
    hash_limit = float("inf")
    passage_count = 0
    roles: dict[str, str] = {}
    for row in rows:
        roles = roles or _pair_roles(row.item, columns)
        query = _query_of(row.item, roles)
        if query is None or (must_repeat and _is_rated_pair(row.item, roles)):
            return []
        digest = hashlib.blake2b(f"{seed} {query}".encode(errors="replace"), digest_size=8).digest()
        query_hash = int.from_bytes(digest, "big")
        if query_hash >= hash_limit:
            continue
        if query_hash not in groups:
            heapq.heappush(highest_first, -query_hash)
        groups.setdefault(query_hash, []).append(row)
        passage_count += 1
        while len(groups) > max_queries or (passage_count > MAX_PASSAGES and len(groups) > 1):
            hash_limit = -heapq.heappop(highest_first)
            passage_count -= len(groups.pop(hash_limit))
    distinct_pairs = sum(len({_cell(row.item, roles["pair"]) for row in group}) for group in groups.values())
    if must_repeat and distinct_pairs < _MIN_PASSAGES_PER_QUERY * len(groups):
        return []
    return [_merged(group, roles) for group in groups.values()]


def is_pair(item: Any, columns: Mapping[str, str]) -> bool:
    """Return whether a row may hold a query and one of its passages, so that it must not be sampled by itself."""
    return _query_of(item, _pair_roles(item, columns)) is not None


def _pair_roles(item: Any, columns: Mapping[str, str]) -> dict[str, Any]:
    """Return the columns, or the positions, of a row's two texts and its label. It is empty if it has no such texts."""
    if isinstance(item, (tuple, list)) and len(item) in (2, 3):
        return dict(zip(("text", "pair", "label"), range(len(item))))
    try:
        return roles_of(item, columns, "text", _RELEVANCE_KEYS, ranks=True) if isinstance(item, Mapping) else {}
    except UsageError:  # Reading the rows one by one reports it.
        return {}


def _is_rated_pair(item: Any, roles: Mapping[str, Any]) -> bool:
    """Return whether a row's columns show two texts that are rated as a pair, and no query."""
    if not isinstance(item, Mapping) or str(roles["text"]).lower() in ("query", "question", "query_text"):
        return False
    return any(str(name).lower() in _SIMILARITY_COLUMNS for name in item)


def _cell(item: Any, column: Any) -> Any:
    """Return one cell of a row, or None if it has no such cell."""
    try:
        return item[column]
    except (LookupError, TypeError):
        return None


def _query_of(item: Any, roles: Mapping[str, Any]) -> str | None:
    """Return the query of a row that holds a query and one passage, or else None."""
    if "pair" not in roles or isinstance(item, str) or not isinstance(_cell(item, roles["pair"]), str):
        return None
    query = _cell(item, roles["text"])
    return query if isinstance(query, str) else None


def _merged(group: list[Row], roles: Mapping[str, Any]) -> Row:
    """Return the rows of one query as one row, whose passages and labels are lists."""
    first = group[0]
    cells = {roles["text"]: first.item[roles["text"]]}
    for role in ("pair", "label"):
        if role in roles:
            cells[roles[role]] = [_cell(row.item, roles[role]) for row in group]
    return Row(first.place, {**first.item, **cells} if isinstance(first.item, Mapping) else tuple(cells.values()))
