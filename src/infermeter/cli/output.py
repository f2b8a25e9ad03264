"""Results go to stdout or a file. Everything else goes to stderr."""

from __future__ import annotations

import os
import shutil
import sys
from pathlib import Path

from infermeter.core.spec.record import Record
from infermeter.core.spec.settings import PLAIN_VIEW, View
from infermeter.errors import UsageError
from infermeter.report.page import Page, printable

_MOST_REASONS = 10


def tell(message: str) -> None:
    print(printable(message), file=sys.stderr, flush=True)


def tell_outcome(record: Record, format: str, output: Path | None) -> None:
    """Where no table is printed, say on stderr why the command fails. With `-o`, give the headline too."""
    from infermeter.core.analysis.problems import problems_of
    from infermeter.report.answer import answer_of

    if not output and format in ("table", "markdown", "summary"):
        return
    reasons = [problem.sentence for problem in problems_of(record) if problem.exit_status]
    if len(reasons) > _MOST_REASONS:
        reasons[_MOST_REASONS:] = [f"And {len(reasons) - _MOST_REASONS} more."]
    for sentence in dict.fromkeys([answer_of(record), *reasons] if output else reasons):
        tell(sentence)


def print_page(page: Page) -> None:
    from infermeter.formats.table import WIDTH, render

    terminal = sys.stdout.isatty()
    width = min(shutil.get_terminal_size().columns, 120) if terminal or "COLUMNS" in os.environ else WIDTH
    colour = terminal and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    print_text(render(page, width, colour))


def print_text(text: str | bytes) -> None:
    if isinstance(text, bytes) and sys.stdout.isatty():
        raise UsageError("A terminal cannot show a PNG. Give -o FILE.png.")
    try:
        sys.stdout.write(text) if isinstance(text, str) else sys.stdout.buffer.write(text)
        sys.stdout.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):  # a reader that has seen enough changes no exit status
            raise UsageError(f"stdout cannot be written: {error.strerror}. Free some space.") from None


def deliver(record: Record, format: str, path: Path | None, view: View = PLAIN_VIEW) -> bool:
    """Whether it went where it should. If the file cannot be written, it is printed."""
    from infermeter.formats import losses, writer
    from infermeter.formats.saving import save
    from infermeter.report.answer import with_input_texts
    from infermeter.report.view import page_of

    told = None
    if path:
        try:
            told = save(record, format, path, view)
        except OSError as error:
            tell(f"error: {path} could not be written: {error.strerror}. The results are printed instead.")
    if told is None and format == "table":
        print_page(page_of(with_input_texts(record), view))
    elif told is None:
        print_text(writer(format, view)(record))
    for loss in losses(format, record) if told is None else told:
        tell(f"warning: {loss}")
    return path is None or told is not None
