"""An operator's parameters as text."""

from __future__ import annotations

import json
import re
from typing import Any

#: A tensor among an operator's parameters, as `operators.dispatched` spells it.
SPELT_TENSOR = re.compile(r"(\w+)(\[[\d,]*\])(?:/(\[[\d,]*\]))?(?:=(-?\d+)\.\.(-?\d+)|(\+))?")


def operator_words(params: dict[str, Any]) -> str:
    given = {name: value for name, value in params.items() if value is not None}
    texts = (
        str(v) if type(v) in (str, int) else json.dumps(v, separators=(",", ":")).replace('"', "")
        for v in given.values()
    )
    return " ".join(f"{name}={text}" for name, text in zip(given, texts))
