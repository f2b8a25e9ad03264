"""Bytes as text. Every text file is decoded here."""

import json


def decoded(data: bytes) -> str:
    return data.decode(json.detect_encoding(data), errors="replace")
