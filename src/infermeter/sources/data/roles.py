"""Decides which column of the data plays which role: the text, its pair, the image, the audio or the label."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence

from infermeter.errors import UsageError, suggestion
from infermeter.tasks.common.types import LABEL_COLUMNS

#: The usual names of two columns that a model reads together. The earlier pair wins.
_PAIR_COLUMNS = (
    ("sentence1", "sentence2"),
    ("question1", "question2"),
    ("text1", "text2"),
    ("text_a", "text_b"),
    ("sentence_a", "sentence_b"),
    ("text", "text_pair"),
    ("text", "pair"),
    ("premise", "hypothesis"),
    ("question", "context"),
    ("question", "sentence"),
    ("question", "passage"),
    ("query", "passage"),
    ("query", "document"),
)
#: For a model that ranks, these are looked for first.
_QUERY_COLUMNS = tuple(
    (query, passages)
    for query in ("query", "question", "query_text")
    for passages in ("passages", "passage", "documents", "document", "docs", "doc", "candidates", "passage_text")
)
_FILE_COLUMNS = ("file_name", "filename", "file", "path", "filepath")
#: The usual column names for each role. The earlier name wins.
_USUAL_COLUMNS = {
    "text": [
        "text",
        "sentence",
        "prompt",
        "tokens",
        "words",
        "review",
        "content",
        "document",
        "question",
        "query",
        "input",
        "inputs",
        "article",
        "source",
        "src",
        "messages",
    ],
    "image": ["image", "img", "image_path", *_FILE_COLUMNS],
    "audio": ["audio", "audio_path", "audio_filepath", "wav", *_FILE_COLUMNS],
}
ROLES = (*_USUAL_COLUMNS, "label", "pair")
_LABEL_NAMES = (*LABEL_COLUMNS, "transcript", "transcription")
_INPUT_NAMES = {name for names in (*_USUAL_COLUMNS.values(), *_PAIR_COLUMNS, *_QUERY_COLUMNS) for name in names}
_MAX_NAMES_IN_MESSAGE = 12
_MAX_NAME_CHARACTERS_IN_MESSAGE = 30


def _normalized(name: object) -> str:
    """Return a column's name without case, spaces, underscores or hyphens, so that its spellings compare equal."""
    return re.sub(r"[\s_-]+", "", str(name)).casefold()


def is_plain_name(name: object) -> bool:
    """Return whether a cell is one short word, as a column's name usually is and a text is not."""
    return bool(re.fullmatch(r"[^\W\d][\w.-]{0,29}", str(name)))


def is_column_name(name: str, columns: Mapping[str, str]) -> bool:
    """Return whether a cell looks like part of a header: it is a usual column name, or one that `--column` gives."""
    return is_input_column_name(name, columns) or _normalized(name) in map(_normalized, _LABEL_NAMES)


def is_input_column_name(name: str, columns: Mapping[str, str]) -> bool:
    """Return whether a cell is a usual name for a column of inputs, or a name that `--column` gives."""
    return _normalized(name) in map(_normalized, (*_INPUT_NAMES, *columns.values()))


def roles_of(
    names: Iterable[str],
    columns: Mapping[str, str],
    wanted: str | None,
    label_columns: Sequence[str] = LABEL_COLUMNS,
    ranks: bool = False,
) -> dict[str, str]:
    """Map each role to one of the data's column `names`: the one that `columns` gives, or else a usual one.

    `wanted` is the role that the model cannot do without. `label_columns` are the usual names of its labels.
    `ranks` says that it takes a query with passages.
    """
    names = list(names)
    by_normalized_name = {_normalized(name): name for name in reversed(names)}
    roles = {}
    for role, name in columns.items():
        if name in names:
            roles[role] = name
        elif role == "label" and name == "none":
            continue
        elif _normalized(name) in by_normalized_name:
            roles[role] = by_normalized_name[_normalized(name)]
        else:
            raise UsageError(f"there is no column {name}. {suggestion(name, map(str, names))}")

    def unassigned(candidates: Iterable[str]) -> list[str]:
        """Return the data's columns that have these names and no role yet, in the order of the names."""
        present = [by_normalized_name[key] for key in map(_normalized, candidates) if key in by_normalized_name]
        return [name for name in present if name not in roles.values()]

    if wanted == "text" and "text" not in roles and "pair" not in roles:
        for pair in map(unassigned, (*_QUERY_COLUMNS, *_PAIR_COLUMNS) if ranks else _PAIR_COLUMNS):
            if len(pair) == 2:
                roles["text"], roles["pair"] = pair
                break
    if wanted and wanted not in roles:
        for match in unassigned(_USUAL_COLUMNS[wanted])[:1]:
            roles[wanted] = match
    if "label" not in columns:
        for match in unassigned(label_columns)[:1]:
            roles["label"] = match
    if wanted and wanted not in roles:
        others = [name for name in names if name not in roles.values()]
        if len(others) != 1 or "label" not in roles or not is_plain_name(others[0]):
            raise _unknown_columns_error(names, wanted)
        roles[wanted] = others[0]  # Beside a known column of labels, the only other one holds the inputs.
    return {role: roles[role] for role in sorted(roles, key=lambda role: (role == "label", role == "pair"))}


def _unknown_columns_error(names: list[str], role: str) -> UsageError:
    """Return the error for data in which no column has a usual name for a role that the model needs."""
    listing = ", ".join(str(name)[:_MAX_NAME_CHARACTERS_IN_MESSAGE] for name in names[:_MAX_NAMES_IN_MESSAGE])
    return UsageError(f"none of its columns ({listing}) is known to hold the {role}. Give --column {role}=NAME.")
