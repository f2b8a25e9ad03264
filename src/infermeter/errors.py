"""Errors that are reported in one line, without a traceback, and the remedies that their messages offer."""

from __future__ import annotations

import difflib
import importlib
from collections.abc import Iterable
from typing import Any

#: The packages that each extra of pyproject.toml installs.
EXTRAS = {
    "torch": "torch transformers",
    "onnx": "onnx onnxscript onnxruntime huggingface_hub",
    "onnx-gpu": "onnx onnxscript onnxruntime-gpu huggingface_hub",
    "genai": "onnx onnxruntime-genai",
    "jax": "jax",
    "openvino": "onnx onnxscript openvino nncf",
    "iree": "jax iree-base-compiler iree-base-runtime",
    "nvidia": "nvidia-ml-py",
    "report": "vl-convert-python pandas",
    "optimize": "accelerate peft torchao",
    "diffusers": "diffusers pillow",
    "data": "jiwer pillow pyarrow pycocotools sacrebleu scikit-learn soundfile soxr",
    "cluster": "distributed",
}


class UsageError(ValueError):
    """The usage or the input is bad. The message names the cause and the remedy."""


class Unsupported(Exception):
    """The request is valid, but this runtime or machine cannot serve it. It becomes an `unsupported` row."""


class CommandFailed(Exception):
    """A program of the user's failed. It is reported without our traceback, which is of no use to them."""


def suggestion(word: str, known: Iterable[str]) -> str:
    """Return a sentence that offers the known word nearest to a misspelt one, or else lists all the known words."""
    names = sorted(set(known))
    if not names:
        return "There is none to choose from."
    close_matches = difflib.get_close_matches(word, names, n=1)
    if close_matches:
        return f"Did you mean {close_matches[0]}?"
    return f"Choose from: {', '.join(names)}."


def install_line(extra: str) -> str:
    """Return the pip command that installs an extra or a package, or several that commas separate.

    It names the packages themselves, as infermeter is in no index and a worker's interpreter need not have it.
    """
    packages = []
    for name in extra.split(","):
        packages += EXTRAS.get(name, name).split()
    return f"pip install {' '.join(dict.fromkeys(packages))}"


def import_optional(name: str, extra: str = "optimize") -> Any:
    """Import and return a module that only some option needs. If it is missing, raise `Unsupported` with the remedy."""
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        remedy = install_line(extra) if extra else f"pip install {name}"
        raise Unsupported(f"This option needs {error.name}: {remedy}") from None
