"""Messages between the controller and a worker, as length-prefixed JSON on a socket of their own."""

from __future__ import annotations

import json
import re
import socket
from collections.abc import Sequence
from typing import Any

from infermeter.core.spec import messages
from infermeter.core.spec.case import Case

# The key under which an object names its type. No option or fact can have it.
_TYPE = "\0"
_LENGTH_BYTES = 4
_MOST_DESCRIPTORS = 2

# How allocators and loaders say it, in exceptions and in a dying process's last words.
OUT_OF_MEMORY = re.compile(
    r"out of memory|OutOfMemory|MemoryError|bad_alloc|RESOURCE_EXHAUSTED|_ALLOC_FAILED"
    r"|(can't|cannot|failed to|unable to|could not) allocate|not enough memory|memory allocation .*failed"
    r"|failed to map segment|Thread creation failed|can't start new thread",
    re.IGNORECASE,
)


def _encoded(value: object) -> object:
    """What is no message, such as an odd fact from a runtime, goes as its text."""
    if isinstance(value, Case):
        return {_TYPE: "Case", **value.given()}
    name = type(value).__name__
    is_message = vars(messages).get(name) is type(value)
    return {_TYPE: name, **vars(value)} if is_message else repr(value)


def _decoded(fields: dict[str, Any]) -> object:
    if _TYPE not in fields:
        return fields
    name = fields.pop(_TYPE)
    return Case.of(**fields) if name == "Case" else getattr(messages, name)(**fields)


def send(channel: socket.socket, message: object, descriptors: Sequence[int] = ()) -> None:
    body = json.dumps(message, default=_encoded).encode()
    header = len(body).to_bytes(_LENGTH_BYTES, "little")
    if descriptors:
        socket.send_fds(channel, [header], descriptors)
        channel.sendall(body)
    else:
        channel.sendall(header + body)


def receive(channel: socket.socket) -> tuple[Any, list[int]]:
    """The next message, and the descriptors that came with it. Raises `EOFError` if the peer is gone."""
    start, descriptors, _, _ = socket.recv_fds(channel, _LENGTH_BYTES, _MOST_DESCRIPTORS)
    length = int.from_bytes(start + _exactly(channel, _LENGTH_BYTES - len(start)), "little")
    return json.loads(_exactly(channel, length), object_hook=_decoded), descriptors


def _exactly(channel: socket.socket, size: int) -> bytes:
    data = bytearray()
    while len(data) < size:
        part = channel.recv(min(size - len(data), 1 << 20))
        if not part:
            raise EOFError
        data += part
    return bytes(data)
