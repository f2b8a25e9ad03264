"""Has a worker download a model's weights before anything is measured. `--timeout` limits only each of its answers."""

from __future__ import annotations

import sys
import time

from infermeter.core.processes.process import Process
from infermeter.core.spec.messages import Download, Downloaded, Task
from infermeter.core.text.digits import quantity
from infermeter.report.page import printable

# A log gets a line this often, where a terminal has one line redrawn.
_LOG_INTERVAL_SECONDS = 15.0
_ERASE_LINE = "\r\x1b[K"


def download(process: Process, task: Task) -> None:
    """Download a task's weights in a process, and show the progress on stderr.

    The process is left with threads, so it must not fork afterwards.
    """
    began = time.monotonic()
    last_shown = None
    is_terminal = sys.stderr.isatty()
    while True:
        progress = process.ask(Download(task))
        now = time.monotonic()
        has_begun = progress.done or progress.total
        is_log_due = last_shown is None or now - last_shown > _LOG_INTERVAL_SECONDS
        if has_begun and (is_terminal or is_log_due or progress.finished):
            _show(_progress_line(task.case.model, progress, now - began), is_terminal, progress.finished)
            last_shown = now
        if progress.finished:
            return


def _progress_line(model: str, progress: Downloaded, seconds: float) -> str:
    """Return a line with the bytes so far and, where they are known, the total and the speed."""
    line = f"Downloading {printable(model)}: {quantity(progress.done, 'B')}"
    if progress.total:
        line += f" of {quantity(progress.total, 'B')}"
    if progress.done:
        line += f", {quantity(progress.done / seconds, 'B/s', 2)}"
    return line


def _show(line: str, is_terminal: bool, is_last: bool) -> None:
    """Print a progress line on stderr. On a terminal it replaces the one before."""
    if is_terminal:
        print(_ERASE_LINE + line, end="\n" if is_last else "", file=sys.stderr, flush=True)
    else:
        print(line, file=sys.stderr, flush=True)
