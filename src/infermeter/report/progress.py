"""A progress bar on stderr. It is drawn only when it is called, so never while a worker is timed."""

from __future__ import annotations

import os
import shutil
import sys
import time

from infermeter.report.page import printable

_BAR_WIDTH = 20
_REDRAW_SECONDS = 0.1
#: The time that is left is estimated only once this share of one group has been measured.
_MIN_PROGRESS_FOR_ESTIMATE = 0.02
_CLEAR_LINE = "\r\x1b[K"


def tell(sentence: str) -> None:
    """Print a sentence on stderr while measuring goes on, on a line of its own."""
    print(_CLEAR_LINE * _is_terminal() + sentence, file=sys.stderr, flush=True)


def _is_terminal() -> bool:
    """Return whether stderr is a terminal that can redraw a line."""
    return sys.stderr.isatty() and os.environ.get("TERM") != "dumb"


class ProgressBar:
    """A one-line bar over a plan's groups, shown only on a terminal. A `note` is shown in place of the bar."""

    def __init__(self, groups: int, note: str = "") -> None:
        self._group_count = groups
        self._note = note
        self._is_visible = _is_terminal()
        self._sampling_start: float | None = None
        self._groups_before_sampling = 0
        self._last_activity = ""
        self._last_draw_time = 0.0

    def __call__(self, groups_done: int, name: str, activity: str, share: float) -> None:
        """Redraw the bar, given the finished groups and the name, activity and finished share of the current one."""
        now = time.monotonic()
        is_too_soon = activity == self._last_activity and now - self._last_draw_time < _REDRAW_SECONDS
        if not self._is_visible or is_too_soon:
            return
        self._last_activity = activity
        self._last_draw_time = now
        # The estimate begins with the sampling, as imports are paid once and say nothing of the rest.
        if self._sampling_start is None and activity == "sampling":
            self._sampling_start = now
            self._groups_before_sampling = groups_done

        if self._note:
            text = f"{activity.capitalize()}. {printable(self._note)}"
        else:
            filled = "#" * round(_BAR_WIDTH * (groups_done + share) / self._group_count)
            time_left = self._time_left(groups_done + share, now)
            text = (
                f"[{filled:-<{_BAR_WIDTH}}] {groups_done}/{self._group_count}{time_left}  {activity} {printable(name)}"
            )
        print(_CLEAR_LINE + text[: shutil.get_terminal_size().columns - 1], end="", file=sys.stderr, flush=True)

    def _time_left(self, groups_done: float, now: float) -> str:
        """Return an estimate such as ` ~1:30 left`, or an empty string while too little has been measured."""
        groups_timed = groups_done - self._groups_before_sampling
        if self._sampling_start is None or groups_timed <= _MIN_PROGRESS_FOR_ESTIMATE:
            return ""
        seconds_per_group = (now - self._sampling_start) / groups_timed
        minutes, seconds = divmod(round(seconds_per_group * (self._group_count - groups_done)), 60)
        return f" ~{minutes}:{seconds:02d} left"

    def clear(self) -> None:
        """Erase the bar from the terminal."""
        if self._is_visible:
            print(_CLEAR_LINE, end="", file=sys.stderr, flush=True)
