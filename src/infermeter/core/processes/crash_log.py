"""What a worker printed last, parted from the stacks that Python's fault handler prints after it."""

from __future__ import annotations

import re
from pathlib import Path

_MOST_LINES, _MOST_FRAMES, _LONGEST = 20, 8, 300
_DUMP = "Fatal Python error: "
_FRAME = re.compile(r'  File "(.*)", line (\d+) in (.*)')
_OURS = str(Path(__file__).parents[2])


def said(tail: bytes) -> list[str]:
    text = tail.decode(errors="replace")
    before, found, _ = text.rpartition(_DUMP)
    # Where the interpreter itself gives up, the line tells why. For a signal it only names that.
    cause = re.findall(rf"{_DUMP}\w+: .*", text)[-1:]
    lines = [*(before if found else text).splitlines(), *cause]
    return [line[:_LONGEST] for line in lines if line.strip()][-_MOST_LINES:]


def frames(tail: bytes) -> list[str]:
    """Of the thread that died, innermost last, without our own."""
    stack = tail.decode(errors="replace").rpartition(_DUMP)[2].partition("Current thread")[2].partition("\n\n")[0]
    found = [each for each in _FRAME.findall(stack) if not each[0].startswith((_OURS, "<frozen"))]
    return [f"{file}:{line} in {name}" for file, line, name in reversed(found[:_MOST_FRAMES])]
