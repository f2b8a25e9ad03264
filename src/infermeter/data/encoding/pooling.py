"""How a sentence-transformers model makes one embedding of its tokens' states."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

STEPS, _LENGTH = "modules.json", "sentence_bert_config.json"
_MODES = {"cls_token": "cls", "max_tokens": "max", "lasttoken": "lasttoken", "weightedmean_tokens": "weightedmean"}


def pooling_of(settings: Callable[[str], Any]) -> dict[str, Any]:
    """For an encoder's `reading`. `settings` gives one of the model's JSON files, if it has it."""
    steps = settings(STEPS) or []
    folders = (each["path"] for each in steps if each.get("type", "").endswith("Pooling"))
    name = f"{next(folders, '1_Pooling')}/config.json"
    pooling, length = settings(name) or {}, (steps and settings(_LENGTH)) or {}
    flagged = (mode for key, mode in _MODES.items() if pooling.get(f"pooling_mode_{key}"))
    files = {STEPS: steps, name: pooling, _LENGTH: length}
    return {
        "steps": [each.get("type", "") for each in steps],
        "pooling": pooling.get("pooling_mode") or next(flagged, "mean"),
        "longest": length.get("max_seq_length"),
        # For `--save`, which must write nothing outside its folder.
        "files": {file: held for file, held in files.items() if held and re.fullmatch(r"\w+(/config)?\.json", file)},
    }
