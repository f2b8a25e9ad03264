"""What passes between the controller and a worker: length-prefixed JSON on a socket of their own.

A request is `{"op": name, ...arguments}`. The worker may send `{"phase": name}` as it moves on, and
then one of `{"ok": data}`, `{"usage": message}` and `{"error": {"kind", "message", "where"}}`.
"""

from __future__ import annotations

import json
import re
import socket
from collections.abc import Sequence
from typing import Any

_LENGTH_BYTES = 4
_MOST_DESCRIPTORS = 2

# How allocators and loaders say it, in exceptions and in a dying process's last words.
OUT_OF_MEMORY = re.compile(
    r"out of memory|OutOfMemory|MemoryError|bad_alloc|RESOURCE_EXHAUSTED|_ALLOC_FAILED"
    r"|(can't|cannot|failed to|unable to|could not) allocate|not enough memory|memory allocation .*failed"
    r"|failed to map segment|Thread creation failed|can't start new thread",
    re.IGNORECASE,
)


def send(channel: socket.socket, message: dict[str, Any], descriptors: Sequence[int] = ()) -> None:
    body = json.dumps(message, default=repr).encode()
    header = len(body).to_bytes(_LENGTH_BYTES, "little")
    if descriptors:
        socket.send_fds(channel, [header], descriptors)
        channel.sendall(body)
    else:
        channel.sendall(header + body)


def receive(channel: socket.socket) -> tuple[dict[str, Any], list[int]]:
    """The next message, and the descriptors that came with it. Raises `EOFError` if the peer is gone."""
    start, descriptors, _, _ = socket.recv_fds(channel, _LENGTH_BYTES, _MOST_DESCRIPTORS)
    length = int.from_bytes(start + _exactly(channel, _LENGTH_BYTES - len(start)), "little")
    return json.loads(_exactly(channel, length)), descriptors


def _exactly(channel: socket.socket, size: int) -> bytes:
    data = bytearray()
    while len(data) < size:
        part = channel.recv(min(size - len(data), 1 << 20))
        if not part:
            raise EOFError
        data += part
    return bytes(data)
