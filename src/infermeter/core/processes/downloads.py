"""Has a worker download a model's weights before anything is measured. `--timeout` limits only each of its answers."""

from __future__ import annotations

import sys
import time

from infermeter.core.processes.process import Process
from infermeter.core.spec.messages import Download, Downloaded, Task
from infermeter.core.text.digits import quantity
from infermeter.report.page import printable

# A log gets a line this often, where a terminal has one line redrawn.
_LOG_SECONDS = 15.0


def _line(model: str, state: Downloaded, seconds: float) -> str:
    whole = f" of {quantity(state.total, 'B')}" if state.total else ""
    speed = f", {quantity(state.done / seconds, 'B/s', 2)}" if state.done else ""
    return f"Downloading {printable(model)}: {quantity(state.done, 'B')}{whole}{speed}"


def download(process: Process, task: Task) -> None:
    """The process is left with threads, so it must not fork afterwards."""
    began, shown, terminal = time.monotonic(), 0.0, sys.stderr.isatty()
    while True:
        state, now = process.ask(Download(task)), time.monotonic()
        is_due = terminal or state.finished or not shown or now - shown > _LOG_SECONDS
        if (state.done or state.total) and is_due:
            line, shown = _line(task.case.model, state, now - began), now
            ending = "" if terminal and not state.finished else "\n"
            print(f"\r\x1b[K{line}" if terminal else line, end=ending, file=sys.stderr, flush=True)
        if state.finished:
            return
