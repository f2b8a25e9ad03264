"""Plain text, a text a line; and CSV or TSV, as spreadsheets and scripts save them."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path

from infermeter.core.text.lines import open_text
from infermeter.errors import UsageError
from infermeter.sources.data.roles import is_known
from infermeter.sources.data.sample import Row

LONGEST_LINE = 16 << 20
_LINES_BEFORE_HEADER = 20
_DELIMITERS = "\t,;|"
_NO_TEXT = re.compile("[\0\udc80-\udcff]")
_QUOTED = re.compile(r'"(?:[^"]|"")*"')


def lines_of(path: Path, longest: int = LONGEST_LINE) -> Iterator[str]:
    number = 0
    try:
        with open_text(path) as file:
            for number, line in enumerate(iter(lambda: file.readline(longest + 1), ""), 1):
                if _NO_TEXT.search(line):
                    raise UnicodeError
                if len(line) > longest:
                    raise UsageError(f"{path.name}, line {number} is over the limit of {longest >> 20} MiB. Split it.")
                yield line.removeprefix("\ufeff")  # files that were joined each had one
    except UnicodeError:
        raise UsageError(
            f"{path.name} is not UTF-8 text, on line {number or 1}. Save it as text, CSV or JSON Lines in UTF-8."
        ) from None


def text_rows(path: Path, columns: Mapping[str, str]) -> Iterator[Row]:
    """A file of another name may still be a table, or JSON Lines."""
    from infermeter.sources.data.documents import is_json_line, json_rows

    first = next((line for line in lines_of(path) if line.strip()), "")
    if is_json_line(first):
        return json_rows(path, columns)
    cells = max((first.strip().split(each) for each in _DELIMITERS), key=len)
    if columns.keys() - {"label"} or (cells[1:] and sum(is_known(cell.strip('"'), columns) for cell in cells) > 1):
        return rows(path, columns)
    return (Row(f"line {number}", line.strip()) for number, line in enumerate(lines_of(path), 1) if line.strip())


def _header(path: Path, columns: Mapping[str, str]) -> tuple[int, str, list[str]]:
    """How many lines lie above the rows, the delimiter, and the columns' names. A title may lie above the header."""
    top = [(n, line) for n, line in enumerate(islice(lines_of(path), _LINES_BEFORE_HEADER), 1) if line.strip()]
    order = _DELIMITERS if path.suffix.lower() != ".csv" else ",;\t|"
    split = [
        (n, each, [c.strip() for c in next(csv.reader([line], delimiter=each, skipinitialspace=True))])
        for n, line in top
        for each in order
    ]
    if not split:
        return 0, ",", []
    widths = {each: sum(map(bool, cells)) for _, each, cells in split[: len(order)]}

    def known(number: int, delimiter: str, cells: list[str]) -> int:
        """One usual name in a line that is no wider than the first is more likely a value, as in `hello,question`."""
        count = min(2, sum(is_known(cell, columns) for cell in cells))
        return 0 if count == 1 and number > top[0][0] and 1 < len(cells) <= widths[delimiter] else count

    best = max(split, key=lambda each: (known(*each), -each[0], len(each[2])))
    numbered = [name.isdecimal() for name in columns.values() if name != "none"]
    if numbered and all(numbered) and not any(is_known(cell, {}) for cell in best[2]):
        _, delimiter, cells = max(split[: len(order)], key=lambda each: len(each[2]))
        return 0, delimiter, [str(number) for number in range(1, len(cells) + 1)]
    return best


def _is_bare(path: Path, above: int, width: int) -> bool:
    """Most TSV files quote nothing, and a text in them may open a quotation that it never closes."""
    return all(line.count("\t") == width - 1 for line in islice(lines_of(path), above, None) if line.strip())


def _cells(path: Path, above: int, delimiter: str, width: int) -> Iterator[tuple[int, list[str]]]:
    lines = islice(lines_of(path), above, None)
    if delimiter == "\t" and _is_bare(path, above, width) and (width > 1 or path.suffix.lower() != ".csv"):
        for number, line in enumerate(lines, above + 1):
            cells = (cell.strip() for cell in line.split("\t"))
            yield number, [cell[1:-1].replace('""', '"') if _QUOTED.fullmatch(cell) else cell for cell in cells]
        return
    reader, begins = csv.reader(lines, delimiter=delimiter, strict=True, skipinitialspace=True), above + 1
    try:
        for found in reader:
            yield begins, found
            begins = above + reader.line_num + 1
    except csv.Error as error:
        raise UsageError(f"{path.name}, line {begins} cannot be read: {error}. Check its quotes.") from None


def rows(path: Path, columns: Mapping[str, str]) -> Iterator[Row]:
    csv.field_size_limit(LONGEST_LINE)
    above, delimiter, names = _header(path, columns)
    for name in (name for name in names if name and names.count(name) > 1 and is_known(name, columns)):
        raise UsageError(f"{path.name} has two columns named {name}. Rename one.")
    width = max((index for index, name in enumerate(names, 1) if name), default=0)
    for number, found in _cells(path, above, delimiter, len(names)):
        cells = [cell.strip() for cell in found]
        if not any(cells) or (above and cells == names):
            continue
        if len(cells) < width or any(cells[len(names) :]):
            raise UsageError(
                f"{path.name}, line {number} has {len(cells)} cell{'s' * (len(cells) > 1)}, and the header {width}. "
                "Repair or remove it. A text that holds the separator needs quotes."
            )
        yield Row(f"line {number}", dict(zip(names, cells)))
