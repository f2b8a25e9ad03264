"""A text file line by line, for one that may not fit in memory. It is decoded as `decoding.decoded` would."""

from __future__ import annotations

import io
import json
from pathlib import Path
from typing import TextIO


def open_text(path: Path) -> TextIO:
    """Lines end in a line feed, however they were saved. A byte that is no text becomes a lone surrogate."""
    file = path.open("rb")
    return io.TextIOWrapper(file, json.detect_encoding(file.peek(4)[:4]), errors="surrogateescape")
