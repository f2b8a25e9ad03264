"""The parts of a page, before any format has drawn it. All their text is plain, never markup."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, Union

#: What a line or a row means to the reader. A format shows it as a colour or a weight.
Tone = Literal["", "title", "good", "bad", "doubt", "aside"]


@dataclass(frozen=True)
class Line:
    """One line of text, indented by `depth` steps."""

    text: str
    tone: Tone = ""
    depth: int = 0
    #: These are words for a shell, which follow the text. A format keeps them exact, so that they can be pasted.
    command: str = ""

    @property
    def sentence(self) -> str:
        """Return the line as it stands among other sentences, where backticks mark the ends of its command."""
        return f"{self.text} `{self.command}`." if self.command else self.text


@dataclass(frozen=True)
class Table:
    """A table of text, with one tone for each row."""

    header: list[str]
    rows: list[list[str]]
    tones: list[Tone]
    #: This many columns, from the left, identify the case that a row is about.
    keys: int = 0
    #: These columns hold text, even where a cell begins with a number.
    prose: tuple[str, ...] = ()
    #: If true, a row that has only its first cell is a heading for the rows below it.
    has_heading_rows: bool = False
    #: Where the table shows a tree, this is the depth of each row.
    levels: tuple[int, ...] = ()
    #: These are the rows that are folded into a row, by that row's index. Only the HTML page can open them.
    folded: dict[int, list[list[str]]] = field(default_factory=dict)

    @cached_property
    def _numeric_columns(self) -> list[bool]:
        """Return, for each column, whether it is not prose and has a cell that begins with a number."""
        return [
            name not in self.prose and any(_starts_with_number(row[column]) for row in self.rows)
            for column, name in enumerate(self.header)
        ]

    def is_numeric(self, column: int) -> bool:
        """Return whether the column at this index holds numbers."""
        return self._numeric_columns[column]

    def select(self, columns: list[int]) -> Table:
        """Return a table that has only the columns at these indices."""

        def narrow(row: list[str]) -> list[str]:
            return [row[column] for column in columns]

        folded = {index: [narrow(row) for row in members] for index, members in self.folded.items()}
        return replace(self, header=narrow(self.header), rows=[narrow(row) for row in self.rows], folded=folded)

    def without_empty_columns(self) -> Table:
        """Return the table without the columns whose cells are all empty. Key columns always stay."""
        columns = range(len(self.header))
        return self.select(
            [column for column in columns if column < self.keys or any(row[column] for row in self.rows)]
        )


#: A section is lines and tables that belong together. A format sets sections apart, as with a blank line.
Section = list[Union[Line, Table]]
Page = list[Section]


def _starts_with_number(cell: str) -> bool:
    """Return whether a cell begins with a digit, after any sign or mark of approximation."""
    return cell.lstrip("<>~+-")[:1].isdigit()


def plain_tones(rows: list[list[str]]) -> list[Tone]:
    """Return the tones of a table in which no row stands out."""
    return [""] * len(rows)


def lines_in(section: Section) -> list[Line]:
    """Return the lines of a section, without its tables."""
    return [part for part in section if isinstance(part, Line)]


def without_empty_sections(page: Page) -> Page:
    """Return the sections of a page that have any content."""
    return [section for section in page if section]


def printable(text: str) -> str:
    """Escape control characters, so that a name or a message cannot move the cursor, recolour or break a row."""
    if text.isprintable():
        return text
    return "".join(map(_printable_character, text))


def _printable_character(character: str) -> str:
    """Return a printable character as it is, a line break or a tab as a space, and any other as its escape."""
    if character.isprintable():
        return character
    if character in "\n\t":
        return " "
    return character.encode("unicode_escape").decode()
