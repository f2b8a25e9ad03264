"""Reads a text file that may not fit in memory, line by line."""

from __future__ import annotations

import io
import json
from pathlib import Path
from typing import TextIO


def open_text(path: Path) -> TextIO:
    """Open a file as text, in whichever of UTF-8, UTF-16 and UTF-32 it is.

    Lines end in a line feed, however they were saved. An invalid byte becomes a lone surrogate.
    """
    file = path.open("rb")
    encoding = json.detect_encoding(file.peek(4)[:4])
    return io.TextIOWrapper(file, encoding, errors="surrogateescape")
