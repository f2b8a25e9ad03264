"""A `llama-server` of the worker's own, for a GGUF file."""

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
from infermeter.workloads.serve.worker.starting import Server, free_port, once_ready

_PROGRAM = "llama-server"
# For a chat template, and for words that are more than a token.
_SPARE_TOKENS = 256
_USUAL_SLOTS = 4
#: llama.cpp's names for torch's kinds of device.
_BACKENDS = {"cuda": ("cuda", "rocm"), "mps": ("mtl", "metal"), "xpu": ("sycl",)}


def check(case: Case) -> None:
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
    if case.device in (None, "cpu"):
        return ["--device", "none", "--gpu-layers", "0"]
    assert case.device
    kind, _, index = case.device.partition(":")
    listed = subprocess.run([_PROGRAM, "--list-devices"], capture_output=True, text=True, check=False)
    for name, number in re.findall(r"^\s*([A-Za-z]+)(\d*): ", listed.stdout + listed.stderr, re.MULTILINE):
        if name.lower() in _BACKENDS.get(kind, (kind,)) and int(number or 0) == int(index or 0):
            return ["--device", name + number, "--gpu-layers", "999"]
    raise Unsupported(f"{_PROGRAM} sees no {case.device}. Install a build of llama.cpp for it, or use --device cpu.")


def slots_for(case: Case) -> int:
    return _USUAL_SLOTS if case.concurrency == MOST else case.concurrency or (_USUAL_SLOTS if case.rate else 1)


def start(case: Case, threads: int, key: str, longest: int) -> Server:
    """`longest` is the most tokens that a request and its answer may have."""
    slots, port, room = slots_for(case), free_port(), longest + _SPARE_TOKENS
    settings = {"host": HOST, "port": port, "threads": threads, "parallel": slots, "ctx-size": slots * room}
    embeds = ["--embeddings", "--batch-size", str(room), "--ubatch-size", str(room)] * (case.api == "embeddings")
    command = [
        _PROGRAM,
        "--model",
        str(Path(case.model).expanduser().absolute()),
        "--offline",
        *embeds,
        *_device_arguments(case),
    ]
    command += [word for name, value in settings.items() for word in (f"--{name}", str(value))]
    # No prompt comes twice, so keeping old ones would only cost time and memory. A variable is ignored where unknown.
    variables = {"LLAMA_ARG_CACHE_RAM": "0", **os.environ, "LLAMA_API_KEY": key}
    guard = ExposureGuard(port)
    with tempfile.TemporaryFile() as log:
        began = time.perf_counter()
        process = subprocess.Popen(command, env=variables, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

        def check() -> None:
            if process.poll() is not None:
                log.seek(0)
                lines = log.read().decode(errors="replace").splitlines() or [""]
                said = next((line for line in lines if "error" in line.lower()), lines[-1])
                raise RuntimeError(f"{_PROGRAM} ended with status {process.returncode}: {said.strip()[:300]}")

        return once_ready(port, process.pid, began, guard, check)
