"""Prints what the commands have to say. Results go to stdout or a file, and everything else to stderr."""

from __future__ import annotations

import os
import shutil
import sys
from pathlib import Path

from infermeter.core.spec.record import Record
from infermeter.core.spec.settings import PLAIN_VIEW, View
from infermeter.errors import UsageError
from infermeter.report.page import Page, printable

_MAX_PRINTED_REASONS = 10
_MAX_PAGE_COLUMNS = 120


def print_to_stderr(message: str) -> None:
    """Print a line to stderr at once, without any characters that would control the terminal."""
    print(printable(message), file=sys.stderr, flush=True)


def print_warnings(record: Record) -> None:
    """Print to stderr the findings that concern the record as a whole."""
    for finding in record.findings:
        print_to_stderr(f"warning: {finding.message}")


def print_outcome(record: Record, format: str, output: Path | None) -> None:
    """Print to stderr why the command fails, unless stdout shows that. With `-o`, print the headline first."""
    from infermeter.core.analysis.problems import problems_of
    from infermeter.report.answer import answer_of

    if not output and format in ("table", "markdown", "summary"):
        return
    reasons = [problem.sentence for problem in problems_of(record) if problem.exit_status]
    sentences = [answer_of(record)] if output else []
    sentences += reasons[:_MAX_PRINTED_REASONS]
    if len(reasons) > _MAX_PRINTED_REASONS:
        sentences.append(f"And {len(reasons) - _MAX_PRINTED_REASONS} more.")
    for sentence in dict.fromkeys(sentences):
        print_to_stderr(sentence)


def print_page(page: Page) -> None:
    """Print a page to stdout. On a terminal it is fitted to the width, and in colour unless that is turned off."""
    from infermeter.formats.table import WIDTH, render

    is_terminal = sys.stdout.isatty()
    width = WIDTH
    if is_terminal or "COLUMNS" in os.environ:
        width = min(shutil.get_terminal_size().columns, _MAX_PAGE_COLUMNS)
    use_colour = is_terminal and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    print_text(render(page, width, use_colour))


def print_text(text: str | bytes) -> None:
    """Write text or a picture's bytes to stdout. Raise `UsageError` if they cannot go there."""
    if isinstance(text, bytes) and sys.stdout.isatty():
        raise UsageError("A terminal cannot show a PNG. Give -o FILE.png.")
    try:
        if isinstance(text, str):
            sys.stdout.write(text)
        else:
            sys.stdout.buffer.write(text)
        sys.stdout.flush()
    except BrokenPipeError:  # a reader that has seen enough changes no exit status
        discard_stdout()
    except OSError as error:
        discard_stdout()
        raise UsageError(f"stdout cannot be written: {error.strerror}. Free some space.") from None


def discard_stdout() -> None:
    """Point stdout at the null device, so that flushing what is left in its buffer cannot fail again."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def deliver(record: Record, format: str, path: Path | None, view: View = PLAIN_VIEW) -> bool:
    """Write the record to a file, or print it if there is no path, and return whether it went where it should.

    If the file cannot be written, the record is printed instead.
    """
    from infermeter.formats.saving import save

    if path is None:
        _print_record(record, format, view)
        return True
    try:
        losses = save(record, format, path, view)
    except OSError as error:
        print_to_stderr(f"error: {path} could not be written: {error.strerror}. The results are printed instead.")
        _print_record(record, format, view)
        return False
    for loss in losses:
        print_to_stderr(f"warning: {loss}")
    return True


def _print_record(record: Record, format: str, view: View) -> None:
    """Print the record to stdout in a format, and warn of what that format cannot hold."""
    from infermeter.formats import losses, writer
    from infermeter.report.answer import with_input_texts
    from infermeter.report.view import page_of

    if format == "table":
        print_page(page_of(with_input_texts(record), view))
    else:
        print_text(writer(format, view)(record))
    for loss in losses(format, record):
        print_to_stderr(f"warning: {loss}")
