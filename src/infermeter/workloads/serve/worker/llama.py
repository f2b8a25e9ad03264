"""Starts a `llama-server` of the worker's own, for a GGUF file."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

from infermeter.core.spec.case import Case
from infermeter.core.spec.load import MOST
from infermeter.errors import Unsupported, UsageError
from infermeter.workloads.serve.worker.sockets import HOST, ExposureGuard
from infermeter.workloads.serve.worker.starting import Server, free_port, wait_until_ready

_PROGRAM = "llama-server"
#: The extra room in each slot, for a chat template, and for words that are more than a token.
_SPARE_TOKENS = 256
#: How many requests are handled at once where the load has no fixed number of streams.
_DEFAULT_SLOTS = 4
_MAX_QUOTED_CHARACTERS = 300
#: llama.cpp's names for torch's kinds of device.
_BACKENDS = {"cuda": ("cuda", "rocm"), "mps": ("mtl", "metal"), "xpu": ("sycl",)}


def check(case: Case) -> None:
    """Raise `UsageError` if the model is no readable GGUF file, or `llama-server` is not installed."""
    try:
        with open(os.path.expanduser(case.model), "rb") as file:
            if file.read(4) != b"GGUF":
                raise UsageError(f"{case.model} is not a GGUF file. Fetch or convert it again.")
    except OSError as error:
        raise UsageError(f"{case.model} cannot be read: {error.strerror}. Check the path.") from None
    if not shutil.which(_PROGRAM):
        raise UsageError(
            f"A .gguf file needs {_PROGRAM} on the PATH. Install llama.cpp: conda-forge and Homebrew have it."
        )


def _device_arguments(case: Case) -> list[str]:
    """Return the arguments that put all layers on the case's device, under llama.cpp's name for it."""
    if case.device in (None, "cpu"):
        return ["--device", "none", "--gpu-layers", "0"]
    assert case.device
    kind, _, index = case.device.partition(":")
    listing = subprocess.run([_PROGRAM, "--list-devices"], capture_output=True, text=True, check=False)
    for name, number in re.findall(r"^\s*([A-Za-z]+)(\d*): ", listing.stdout + listing.stderr, re.MULTILINE):
        if name.lower() in _BACKENDS.get(kind, (kind,)) and int(number or 0) == int(index or 0):
            return ["--device", name + number, "--gpu-layers", "999"]
    raise Unsupported(f"{_PROGRAM} sees no {case.device}. Install a build of llama.cpp for it, or use --device cpu.")


def slot_count(case: Case) -> int:
    """Return how many requests the server must handle at once: the case's concurrency, where that is fixed."""
    if case.concurrency == MOST:
        return _DEFAULT_SLOTS
    if case.concurrency:
        return case.concurrency
    return _DEFAULT_SLOTS if case.rate else 1


def start(case: Case, threads: int, key: str, max_context_tokens: int, has_later_turns: bool) -> Server:
    """Start `llama-server` on the case's file, and wait until it answers.

    `max_context_tokens` is the most tokens that a request and its answer may have together.
    """
    port = free_port()
    command = _command(case, port, threads, slot_tokens=max_context_tokens + _SPARE_TOKENS)
    variables = {**os.environ, "LLAMA_API_KEY": key}
    if not has_later_turns:  # No prompt comes twice, so keeping old ones would only cost time and memory.
        variables.setdefault("LLAMA_ARG_CACHE_RAM", "0")
    guard = ExposureGuard(port)
    with tempfile.TemporaryFile() as log:
        began = time.perf_counter()
        process = subprocess.Popen(command, env=variables, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

        def check_running() -> None:
            """Raise `RuntimeError`, in the server's own words, if it has ended."""
            if process.poll() is not None:
                log.seek(0)
                raise RuntimeError(f"{_PROGRAM} ended with status {process.returncode}: {_error_line(log.read())}")

        return wait_until_ready(port, process.pid, began, guard, check_running)


def _command(case: Case, port: int, threads: int, slot_tokens: int) -> list[str]:
    """Return the command line of a server on loopback, with a context of `slot_tokens` tokens for each slot."""
    command = [_PROGRAM, "--model", str(Path(case.model).expanduser().absolute()), "--offline"]
    if case.api == "embeddings":
        command += ["--embeddings", "--batch-size", str(slot_tokens), "--ubatch-size", str(slot_tokens)]
    command += _device_arguments(case)
    slots = slot_count(case)
    settings = {"host": HOST, "port": port, "threads": threads, "parallel": slots, "ctx-size": slots * slot_tokens}
    for name, value in settings.items():
        command += [f"--{name}", str(value)]
    return command


def _error_line(log: bytes) -> str:
    """Return the first line of the server's log that mentions an error, or else its last line."""
    lines = log.decode(errors="replace").splitlines() or [""]
    error_line = next((line for line in lines if "error" in line.lower()), lines[-1])
    return error_line.strip()[:_MAX_QUOTED_CHARACTERS]
