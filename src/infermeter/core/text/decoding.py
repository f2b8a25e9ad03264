"""Turns the bytes of a text file into text. Every text file is decoded here, or in the same way by `lines.py`."""

import json


def decode_text(data: bytes) -> str:
    """Return bytes as text, in whichever of UTF-8, UTF-16 and UTF-32 they are. Invalid bytes become U+FFFD."""
    return data.decode(json.detect_encoding(data), errors="replace")
