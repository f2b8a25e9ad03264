"""A progress bar on stderr. It is drawn only when it is told to, so never while a worker is timed."""

from __future__ import annotations

import os
import shutil
import sys
import time

from infermeter.report.page import printable

_BAR = 20
_REDRAW_SECONDS = 0.1


class ProgressBar:
    def __init__(self, groups: int, note: str = "") -> None:
        self._groups, self._note = groups, note
        self._visible = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        self._began: float | None = None
        self._skipped = 0
        self._drawn = ("", 0.0)

    def __call__(self, done: int, name: str, doing: str, share: float) -> None:
        now = time.monotonic()
        if not self._visible or (doing == self._drawn[0] and now - self._drawn[1] < _REDRAW_SECONDS):
            return
        self._drawn = doing, now
        if self._began is None and doing == "sampling":  # imports are paid once, and say nothing of the rest
            self._began, self._skipped = now, done
        left = ""
        if self._began is not None and (made := done + share - self._skipped) > 0.02:
            seconds = round((now - self._began) / made * (self._groups - done - share))
            left = f" ~{seconds // 60}:{seconds % 60:02d} left"
        filled = round(_BAR * (done + share) / self._groups)
        text = f"[{'#' * filled:-<{_BAR}}] {done}/{self._groups}{left}  {doing} {printable(name)}"
        text = f"{doing.capitalize()}. {printable(self._note)}" if self._note else text
        print(f"\r\x1b[K{text[: shutil.get_terminal_size().columns - 1]}", end="", file=sys.stderr, flush=True)

    def clear(self) -> None:
        if self._visible:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
