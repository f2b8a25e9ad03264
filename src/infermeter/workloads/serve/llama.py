"""A `llama-server` of the worker's own, on loopback. It is in the worker's process group, and ends with it."""

from __future__ import annotations

import http.client
import os
import re
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from infermeter.errors import Unsupported, UsageError
from infermeter.models.prompt_file import read_prompts
from infermeter.spec.case import DEFAULT_NEW_TOKENS, DEFAULT_PROMPT_TOKENS, Case

_PROGRAM = "llama-server"
_HOST = "127.0.0.1"
# For a chat template, and for words that are more than a token.
_SPARE_TOKENS = 256
_SLOTS_FOR_A_RATE = 4
#: llama.cpp's names for torch's kinds of device.
_BACKENDS = {"cuda": ("cuda", "rocm"), "mps": ("mtl", "metal"), "xpu": ("sycl",)}


@dataclass(frozen=True)
class Server:
    url: str
    key: str
    pid: int
    #: From its start until it could answer.
    seconds: float
    slots: int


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


def start(case: Case, threads: int) -> Server:
    slots, key = case.concurrency or (_SLOTS_FOR_A_RATE if case.rate else 1), os.urandom(16).hex()
    prompt = case.prompt_tokens or DEFAULT_PROMPT_TOKENS
    if case.prompts:  # a token is a byte at least
        prompt = max(len(text.encode()) for text in read_prompts(case.prompts, case.prompt_tokens))
    context = slots * (prompt + (case.new_tokens or DEFAULT_NEW_TOKENS) + _SPARE_TOKENS)
    with socket.socket() as probe:
        probe.bind((_HOST, 0))
        port = probe.getsockname()[1]
    settings = {"host": _HOST, "port": port, "threads": threads, "parallel": slots, "ctx-size": context}
    command = [
        _PROGRAM,
        "--model",
        str(Path(case.model).expanduser().absolute()),
        "--offline",
        *_device_arguments(case),
    ]
    command += [word for name, value in settings.items() for word in (f"--{name}", str(value))]
    # No prompt comes twice, so keeping old ones would only cost time and memory. A variable is ignored where unknown.
    variables = {"LLAMA_ARG_CACHE_RAM": "0", **os.environ, "LLAMA_API_KEY": key}
    with tempfile.TemporaryFile() as log:
        began = time.perf_counter()
        process = subprocess.Popen(command, env=variables, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        while not _is_ready(port):
            if process.poll() is not None:
                log.seek(0)
                lines = log.read().decode(errors="replace").splitlines() or [""]
                said = next((line for line in lines if "error" in line.lower()), lines[-1])
                raise RuntimeError(f"{_PROGRAM} ended with status {process.returncode}: {said.strip()[:300]}")
            time.sleep(0.01)
    return Server(f"http://{_HOST}:{port}/v1", key, process.pid, time.perf_counter() - began, slots)


def _is_ready(port: int) -> bool:
    with (
        suppress(OSError, http.client.HTTPException),
        closing(http.client.HTTPConnection(_HOST, port, timeout=5)) as connection,
    ):
        connection.request("GET", "/health")
        return connection.getresponse().status == http.client.OK
    return False
