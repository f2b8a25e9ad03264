"""Splits the end of a worker's log into what it printed last, and the stacks that Python's fault handler added."""

from __future__ import annotations

import re
from pathlib import Path

_MAX_LINES = 20
_MAX_LINE_CHARACTERS = 300
_MAX_FRAMES = 8
_DUMP_HEADER = "Fatal Python error: "
_FRAME = re.compile(r'  File "(.*)", line (\d+) in (.*)')
_PACKAGE_FOLDER = str(Path(__file__).parents[2])


def last_lines(log_tail: bytes) -> list[str]:
    """Return the last lines that a worker printed, without blank ones and without the fault handler's stacks."""
    text = log_tail.decode(errors="replace")
    before_dump, header, _ = text.rpartition(_DUMP_HEADER)
    printed = before_dump if header else text
    # Where the interpreter itself gives up, the header tells why. For a signal it only names that.
    causes = re.findall(rf"{_DUMP_HEADER}\w+: .*", text)
    lines = [*printed.splitlines(), *causes[-1:]]
    shortened = [line[:_MAX_LINE_CHARACTERS] for line in lines if line.strip()]
    return shortened[-_MAX_LINES:]


def frames(log_tail: bytes) -> list[str]:
    """Return the stack frames of the thread that died, the innermost last, without infermeter's own."""
    _, _, dump = log_tail.decode(errors="replace").rpartition(_DUMP_HEADER)
    _, _, from_current_thread = dump.partition("Current thread")
    stack, _, _ = from_current_thread.partition("\n\n")
    innermost_first = []
    for file, line, function in _FRAME.findall(stack):
        if not file.startswith((_PACKAGE_FOLDER, "<frozen")):
            innermost_first.append(f"{file}:{line} in {function}")
    return list(reversed(innermost_first[:_MAX_FRAMES]))
