"""Which column holds what."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping

from infermeter.errors import UsageError, suggestion

_PAIRS = (
    ("sentence1", "sentence2"), ("question1", "question2"), ("text1", "text2"), ("text_a", "text_b"),
    ("sentence_a", "sentence_b"), ("text", "text_pair"), ("text", "pair"), ("premise", "hypothesis"),
    ("question", "context"), ("question", "sentence"), ("question", "passage"), ("query", "passage"),
    ("query", "document"),
)  # fmt: skip
_FILES = "file_name filename file path filepath"
#: The earlier name wins.
USUAL = {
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
    ],
    "image": f"image img image_path {_FILES}".split(),
    "audio": f"audio audio_path audio_filepath wav {_FILES}".split(),
    "label": ["label", "labels", "gold_label", "target", "class", "category", "sentiment", "ner_tags", "tags", "y"],
}
_TRANSCRIPTS = ["transcript", "transcription", "text", "sentence"]
ROLES = (*USUAL, "pair")
_KNOWN = {*(name for names in (*USUAL.values(), *_PAIRS) for name in names), *_TRANSCRIPTS}


def _plain(name: object) -> str:
    return re.sub(r"[\s_-]+", "", str(name)).casefold()


def is_known(name: str, columns: Mapping[str, str]) -> bool:
    """Whether a header could hold this name."""
    return _plain(name) in map(_plain, (*_KNOWN, *columns.values()))


def roles_of(
    names: Iterable[str], columns: Mapping[str, str], wanted: str | None, writes: bool = False
) -> dict[str, str]:
    """Role to column. `wanted` is the role that the model cannot do without; one that `writes` gives texts."""
    names = list(names)
    by_plain = {_plain(name): name for name in reversed(names)}
    roles = {}
    for role, name in columns.items():
        if (role, name) == ("label", "none") and name not in names:
            continue
        if name not in names and _plain(name) not in by_plain:
            raise UsageError(f"there is no column {name}. {suggestion(name, map(str, names))}")
        roles[role] = name if name in names else by_plain[_plain(name)]

    def free(candidates: Iterable[str]) -> list[str]:
        found = (by_plain[_plain(name)] for name in candidates if _plain(name) in by_plain)
        return [name for name in found if name not in roles.values()]

    if wanted == "text" and not roles.keys() & {"text", "pair"}:
        roles.update(zip(("text", "pair"), next((free(pair) for pair in _PAIRS if len(free(pair)) == 2), ())))
    if wanted and wanted not in roles:
        if not (found := free(USUAL[wanted])):
            listed = ", ".join(str(name)[:30] for name in names[:12])
            raise UsageError(
                f"none of its columns ({listed}) is known to hold the {wanted}. Give --column {wanted}=NAME."
            )
        roles[wanted] = found[0]
    said = _TRANSCRIPTS * (wanted == "audio")
    if "label" not in columns and (found := free([*said * writes, *USUAL["label"], *said])):
        roles["label"] = found[0]
    return roles
