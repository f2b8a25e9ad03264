"""The model source for a folder that onnxruntime-genai's builder wrote. It can only generate."""

from __future__ import annotations

import importlib.util
import json
from pathlib import Path
from typing import Any

from infermeter.core.spec.case import Case
from infermeter.errors import UsageError, install_line
from infermeter.sources.declarations import GENAI_CONFIG
from infermeter.sources.onnx import file as onnx_file
from infermeter.sources.program import Loaded

preload = onnx_file.preload


def read_config(folder: Path) -> dict[str, Any]:
    """Return the `model` section of a folder's `genai_config.json`. Refuse one that describes no decoder."""
    try:
        model: dict[str, Any] = json.loads((folder / GENAI_CONFIG).read_bytes())["model"]
        counts = (model["vocab_size"], model["context_length"], model["decoder"]["num_hidden_layers"])
        if all(isinstance(count, int) for count in counts) and isinstance(model["decoder"]["filename"], str):
            return model
    except (OSError, ValueError, LookupError, TypeError, RecursionError):
        pass
    raise UsageError(f"{folder / GENAI_CONFIG} does not describe a decoder. Build the folder again.")


def check(case: Case) -> None:
    """Raise `UsageError` if onnxruntime-genai is missing, or if the folder holds no decoder-only model."""
    if not importlib.util.find_spec("onnxruntime_genai"):
        raise UsageError(f"{case.model} needs onnxruntime-genai: {install_line('genai')}")
    config = read_config(load(case).model)
    if "encoder" in config or "vision" in config:
        raise UsageError(f"{case.model} is not decoder-only. Give the transformers model, and run it on torch.")


def load(case: Case) -> Loaded:
    """Return the path from which the runtime will read the folder. Nothing is read into memory here."""
    folder = Path(case.model).expanduser().absolute()
    return Loaded(folder, reason="the runtime reads the folder as it compiles it: see compile")
