"""Errors that are told in one line, without a traceback."""

from __future__ import annotations

import difflib
import importlib
from collections.abc import Iterable
from typing import Any

# What each extra of pyproject.toml installs.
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
    "data": "pillow pyarrow soundfile",
    "cluster": "distributed",
}


class UsageError(ValueError):
    """Bad usage or input. The message names the cause and the remedy."""


class Unsupported(Exception):
    """A sound request that this runtime or machine cannot serve. It becomes an `unsupported` row."""


class CommandFailed(Exception):
    """A program of the user's failed. Where our own code noticed that is of no use to them."""


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known word, or else lists them."""
    names = sorted(set(known))
    close = difflib.get_close_matches(word, names, n=1)
    if close:
        return f"Did you mean {close[0]}?"
    return f"Choose from: {', '.join(names)}." if names else "There is none to choose from."


def install_line(extra: str) -> str:
    """By the packages' own names, as infermeter is in no index and a worker's interpreter need not have it."""
    packages = (package for each in extra.split(",") for package in EXTRAS.get(each, each).split())
    return f"pip install {' '.join(dict.fromkeys(packages))}"


def needed(name: str, extra: str = "optimize") -> Any:
    """A module that only some option needs."""
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        remedy = install_line(extra) if extra else f"pip install {name}"
        raise Unsupported(f"This option needs {error.name}: {remedy}") from None
