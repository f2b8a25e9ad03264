"""A page, before any format has drawn it. All its text is plain, never markup."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, Union

Tone = Literal["", "title", "good", "bad", "doubt", "aside"]


@dataclass(frozen=True)
class Line:
    text: str
    tone: Tone = ""
    depth: int = 0


@dataclass(frozen=True)
class Table:
    header: list[str]
    rows: list[list[str]]
    tones: list[Tone]
    #: How many columns, from the left, say which case a row is.
    keys: int = 0
    #: Columns of sentences, which may begin with a number.
    prose: tuple[str, ...] = ()
    #: Whether a row with only its first cell is a heading for those below it.
    stacks: bool = False
    #: Of a tree: each row's depth; and by a row's place, the rows that are folded into it, which only a page can open.
    levels: tuple[int, ...] = ()
    folded: dict[int, list[list[str]]] = field(default_factory=dict)

    @cached_property
    def _numeric(self) -> list[bool]:
        columns = ((name, [row[index] for row in self.rows]) for index, name in enumerate(self.header))
        return [
            name not in self.prose and any(cell.lstrip("<>~+-")[:1].isdigit() for cell in cells)
            for name, cells in columns
        ]

    def is_numeric(self, column: int) -> bool:
        return self._numeric[column]

    def select(self, columns: list[int]) -> Table:
        rows = [[row[column] for column in columns] for row in self.rows]
        folded = {at: [[row[column] for column in columns] for row in own] for at, own in self.folded.items()}
        return replace(self, header=[self.header[column] for column in columns], rows=rows, folded=folded)

    def without_empty_columns(self) -> Table:
        columns = range(len(self.header))
        return self.select([c for c in columns if c < self.keys or any(row[c] for row in self.rows)])


Section = list[Union[Line, Table]]
Page = list[Section]


def printable(text: str) -> str:
    """A name or a message must not move the cursor, recolour the terminal or break a row."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else " " if c in "\n\t" else c.encode("unicode_escape").decode() for c in text)
