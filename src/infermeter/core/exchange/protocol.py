"""Sends messages between the controller and a worker, as length-prefixed JSON on a socket of their own."""

from __future__ import annotations

import json
import re
import socket
from collections.abc import Sequence
from typing import Any

from infermeter.core.spec import messages
from infermeter.core.spec.case import Case
from infermeter.core.spec.parts import import_named

# The key under which an object names its type. No option or fact can have it.
_TYPE_KEY = "\0"
_WORKLOADS_PACKAGE = "infermeter.workloads."
_LENGTH_BYTES = 4
_MAX_DESCRIPTORS = 2
_MAX_READ_BYTES = 1 << 20

# How allocators and loaders say that memory ran out, in exceptions and in what a dying process prints.
OUT_OF_MEMORY = re.compile(
    r"out of memory|OutOfMemory|MemoryError|bad_alloc|RESOURCE_EXHAUSTED|_ALLOC_FAILED"
    r"|(can't|cannot|failed to|unable to|could not) allocate|not enough memory|memory allocation .*failed"
    r"|failed to map segment|Thread creation failed|can't start new thread",
    re.IGNORECASE,
)


def _encoded(value: object) -> object:
    """Return a case or a message as a dict that names its type. Anything else, such as an odd fact, goes as text."""
    if isinstance(value, Case):
        return {_TYPE_KEY: "Case", **value.given()}
    name = type(value).__name__
    if isinstance(value, messages.WorkloadMessage):
        return {_TYPE_KEY: f"{type(value).__module__}:{name}", **vars(value)}
    is_message = vars(messages).get(name) is type(value)
    if is_message:
        return {_TYPE_KEY: name, **vars(value)}
    return repr(value)


def _decoded(fields: dict[str, Any]) -> object:
    """Return the case or the message that a dict names as its type. Any other dict stays as it is."""
    if _TYPE_KEY not in fields:
        return fields
    name = fields.pop(_TYPE_KEY)
    if name == "Case":
        return Case.of(**fields)
    message_type = import_named(name) if name.startswith(_WORKLOADS_PACKAGE) else getattr(messages, name)
    return message_type(**fields)


def send(channel: socket.socket, message: object, descriptors: Sequence[int] = ()) -> None:
    """Send a message, and with it any open file descriptors."""
    body = json.dumps(message, default=_encoded).encode()
    header = len(body).to_bytes(_LENGTH_BYTES, "little")
    if descriptors:
        socket.send_fds(channel, [header], descriptors)
        channel.sendall(body)
    else:
        channel.sendall(header + body)


def receive(channel: socket.socket) -> tuple[Any, list[int]]:
    """Return the next message, and the descriptors that came with it. Raise `EOFError` if the peer is gone."""
    header, descriptors, _, _ = socket.recv_fds(channel, _LENGTH_BYTES, _MAX_DESCRIPTORS)
    header += _read_exactly(channel, _LENGTH_BYTES - len(header))
    body = _read_exactly(channel, int.from_bytes(header, "little"))
    return json.loads(body, object_hook=_decoded), descriptors


def _read_exactly(channel: socket.socket, size: int) -> bytes:
    """Return the next `size` bytes, or raise `EOFError` if the peer closes before them."""
    data = bytearray()
    while len(data) < size:
        part = channel.recv(min(size - len(data), _MAX_READ_BYTES))
        if not part:
            raise EOFError
        data += part
    return bytes(data)
