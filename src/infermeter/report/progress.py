"""Shows progress on stderr: a bar on a terminal, and elsewhere a plain line now and then.

There is no thread or timer. It writes only when the controller calls it, which is between timed calls.
"""

from __future__ import annotations

import math
import os
import shutil
import sys
import time
from dataclasses import dataclass

from infermeter.report.page import printable

_BAR_WIDTH = 20
_REDRAW_SECONDS = 0.1
#: Without a terminal, a line is printed after this much silence.
_PLAIN_LINE_SECONDS = 30
#: A plan that begins this soon after another has ended is taken for the next step of the same command.
_MAX_SECONDS_BETWEEN_STEPS = 5
#: The time that is left is estimated only once this share of one group has been measured.
_MIN_PROGRESS_FOR_ESTIMATE = 0.02
_CLEAR_LINE = "\r\x1b[K"


@dataclass
class _CommandClock:
    """The times that outlast one plan. A search runs many short plans, and must not be silent through them all."""

    began: float = 0.0
    last_line: float = 0.0
    last_plan_ended: float = -math.inf


_command_clock = _CommandClock()


def tell(sentence: str) -> None:
    """Print a sentence on stderr while measuring goes on, on a line of its own."""
    print(_CLEAR_LINE * _is_terminal() + sentence, file=sys.stderr, flush=True)


def _is_terminal() -> bool:
    """Return whether stderr is a terminal that can redraw a line."""
    return sys.stderr.isatty() and os.environ.get("TERM") != "dumb"


def _format_duration(seconds: float) -> str:
    """Format a duration as minutes and seconds, as in `1:30`."""
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes}:{rest:02d}"


class ProgressBar:
    """Shows how far a plan's groups have got. A `note` is shown in place of the bar or the count."""

    def __init__(self, groups: int, note: str = "") -> None:
        self._group_count = groups
        self._note = printable(note)
        self._is_terminal = _is_terminal()
        self._sampling_start: float | None = None
        self._groups_before_sampling = 0
        self._last_activity = ""
        self._last_draw_time = 0.0
        now = time.monotonic()
        if now - _command_clock.last_plan_ended > _MAX_SECONDS_BETWEEN_STEPS:
            _command_clock.began = now
            _command_clock.last_line = now

    def __call__(self, groups_done: int, name: str, activity: str, share: float) -> None:
        """Show the progress, given the finished groups and the name, activity and finished share of the current one."""
        now = time.monotonic()
        # The estimate begins with the sampling, as imports are paid once and say nothing of the rest.
        if self._sampling_start is None and activity == "sampling":
            self._sampling_start = now
            self._groups_before_sampling = groups_done
        if self._is_terminal:
            self._draw_bar(groups_done, name, activity, share, now)
        else:
            self._print_line(groups_done, activity, share, now)

    def _draw_bar(self, groups_done: int, name: str, activity: str, share: float, now: float) -> None:
        """Redraw the bar over the last one, unless that is both recent and about the same activity."""
        if activity == self._last_activity and now - self._last_draw_time < _REDRAW_SECONDS:
            return
        self._last_activity = activity
        self._last_draw_time = now
        if self._note:
            text = f"{activity.capitalize()}. {self._note}"
        else:
            filled = "#" * round(_BAR_WIDTH * (groups_done + share) / self._group_count)
            text = f"[{filled:-<{_BAR_WIDTH}}] {groups_done}/{self._group_count}"
            if seconds_left := self._seconds_left(groups_done + share, now):
                text += f" ~{_format_duration(seconds_left)} left"
            text += f"  {activity} {printable(name)}"
        print(_CLEAR_LINE + text[: shutil.get_terminal_size().columns - 1], end="", file=sys.stderr, flush=True)

    def _print_line(self, groups_done: int, activity: str, share: float, now: float) -> None:
        """Print a plain line if one is due. It does not name the case, whose options may hold a secret."""
        if now - _command_clock.last_line < _PLAIN_LINE_SECONDS:
            return
        _command_clock.last_line = now
        text = f"[{_format_duration(now - _command_clock.began)}]"
        if activity != "done with":  # These words need the case's name after them.
            text += f" {activity.capitalize()}."
        if self._note:
            text += f" {self._note}"
        else:
            text += f" Cases done: {groups_done} of {self._group_count}."
            if seconds_left := self._seconds_left(groups_done + share, now):
                text += f" About {_format_duration(seconds_left)} left."
        print(text.rstrip(), file=sys.stderr, flush=True)

    def _seconds_left(self, groups_done: float, now: float) -> float | None:
        """Return an estimate of the time that is left, or None while too little has been measured."""
        groups_timed = groups_done - self._groups_before_sampling
        if self._sampling_start is None or groups_timed <= _MIN_PROGRESS_FOR_ESTIMATE:
            return None
        seconds_per_group = (now - self._sampling_start) / groups_timed
        return seconds_per_group * (self._group_count - groups_done)

    def clear(self) -> None:
        """Note that the plan has ended, and erase the bar from the terminal."""
        _command_clock.last_plan_ended = time.monotonic()
        if self._is_terminal:
            print(_CLEAR_LINE, end="", file=sys.stderr, flush=True)
