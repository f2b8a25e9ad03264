"""One streamed request. Its bytes are stamped as they arrive, and parsed only when the load is over."""

from __future__ import annotations

import asyncio
import http.client
import io
import json
import re
from bisect import bisect_left
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import accumulate
from time import perf_counter
from typing import Any

LARGEST_RESPONSE = 64 << 20
_LONGEST_REASON = 200
_ENDS = (b"data: [DONE]\n\n", b"data: [DONE]\r\n\r\n", b"\r\n0\r\n\r\n")
_SIZED = re.compile(rb"\r\ncontent-length: *(\d{1,12})", re.IGNORECASE)


class Stream(asyncio.Protocol):
    def __init__(self) -> None:
        self.pieces: list[bytes] = []
        self.stamps: list[float] = []
        self.ended = asyncio.get_running_loop().create_future()
        #: Why we hung up, where we did so early.
        self.abandoned = ""
        self._received, self._expected = 0, LARGEST_RESPONSE

    def data_received(self, data: bytes) -> None:
        self.stamps.append(perf_counter())
        self.pieces.append(data)
        if not self._received:
            head, found, _ = data.partition(b"\r\n\r\n")
            if found and (sized := _SIZED.search(head)):
                self._expected = min(len(head) + len(found) + int(sized[1]), LARGEST_RESPONSE)
        self._received += len(data)
        if self._received >= self._expected or data.endswith(_ENDS):  # a server need not hang up
            self.connection_lost(None)

    def connection_lost(self, error: Exception | None) -> None:
        if not self.ended.done():
            self.ended.set_result(None)


@dataclass
class Reply:
    #: When each chunk arrived that held tokens; each that had a choice and no text; and the one that finished.
    stamps: list[float] = field(default_factory=list)
    blanks: list[float] = field(default_factory=list)
    finish: list[float] = field(default_factory=list)
    texts: list[str] = field(default_factory=list)
    prompt_tokens: int | None = None
    output_tokens: int | None = None
    status: int | None = None
    #: Empty for a whole answer. It begins with `cut` for a stream that began well and did not end.
    fault: str = ""


class _Recording(io.BufferedReader):
    """Stands in for the socket of `http.client`, which then undoes the chunked encoding."""

    def makefile(self, mode: str) -> _Recording:
        return self

    def close(self) -> None:
        """Its position is still wanted."""


def parse(stream: Stream) -> Reply:
    recording = _Recording(io.BytesIO(b"".join(stream.pieces)))
    response, reply = http.client.HTTPResponse(recording), Reply()  # type: ignore[arg-type]
    ends = list(accumulate(map(len, stream.pieces)))
    finished, events, other = False, 0, b""
    try:
        response.begin()
        reply.status = response.status
        for line in response:
            if not line.startswith((b"data:", b"error:")) or response.status != http.client.OK:
                other += line[: 4 * _LONGEST_REASON - len(other)]
            elif line.strip() in (b"data: [DONE]", b"data:[DONE]"):
                finished = True
            elif line.endswith(b"\n") and line.partition(b":")[2].strip():
                events += 1
                finished |= _take(reply, line, stream.stamps[bisect_left(ends, recording.tell())])
    except (http.client.HTTPException, ValueError):
        pass  # what was whole has been read
    if reply.status is None:
        reply.fault = stream.abandoned or (
            "the answer is not HTTP" if stream.pieces else "the server hung up without an answer"
        )
    elif reply.status != http.client.OK:
        reply.fault = f"HTTP {reply.status}: {_reason(other) or response.reason}"
    elif not events and other.lstrip()[:1] in (b"{", b"<"):
        reply.fault = "the answer is not a stream"
    elif not reply.fault and not finished:
        reply.fault = f"cut: {stream.abandoned or 'the stream stopped before its end'}"
    elif not reply.fault and not reply.stamps:
        reply.fault = "the answer holds no text"
    elif not reply.fault and len(reply.stamps) < (reply.output_tokens or 0):
        reply.stamps = _with_silent_tokens(reply)
    return reply


def _with_silent_tokens(reply: Reply) -> list[float]:
    """A special token has no text, and takes its time all the same."""
    for silent in (reply.blanks, reply.blanks + reply.finish):
        if len(reply.stamps) + len(silent) == reply.output_tokens:
            return sorted(reply.stamps + silent)
    return reply.stamps + reply.finish


def _take(reply: Reply, line: bytes, stamp: float) -> bool:
    """Add one event to the reply, and say whether it finishes the answer."""
    name, _, body = line.partition(b":")
    try:
        event = json.loads(body)
        if name == b"error" or event.get("error") or event.get("object") == "error":
            reply.fault = f"the stream reported: {_reason(body)}"
            return False
        usage, choice = event.get("usage") or {}, (event.get("choices") or [{}])[0]
        delta = choice.get("delta") or {}
        text = choice.get("text") or delta.get("content") or delta.get("reasoning_content") or delta.get("reasoning")
        reply.prompt_tokens = _count(usage.get("prompt_tokens")) or reply.prompt_tokens
        reply.output_tokens = _count(usage.get("completion_tokens")) or reply.output_tokens
    except (ValueError, AttributeError, LookupError, TypeError, RecursionError):
        reply.fault = "an event of the stream is no completion chunk"
        return False
    if text:
        reply.stamps.append(stamp)
        reply.texts.append(str(text))
    elif choice.get("finish_reason"):
        reply.finish = [stamp]
    elif choice and "role" not in delta:
        reply.blanks.append(stamp)
    return bool(choice.get("finish_reason"))


def _count(value: Any) -> int | None:
    return value if type(value) is int and 0 < value <= LARGEST_RESPONSE else None


def _reason(body: bytes) -> str:
    said: Any = body.decode(errors="replace")
    with suppress(ValueError, RecursionError):
        said = json.loads(said)
    for key in ("error", "detail", "message"):
        said = said.get(key, said) if isinstance(said, dict) else said
    return " ".join(str(said).split())[:_LONGEST_REASON]
