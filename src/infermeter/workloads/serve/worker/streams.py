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
from email.utils import parsedate_to_datetime
from functools import cached_property
from itertools import accumulate
from statistics import median
from time import perf_counter, time
from typing import Any

LARGEST_RESPONSE = 64 << 20
_LONGEST_REASON = 200
_ENDS = (b"data: [DONE]\n\n", b"data: [DONE]\r\n\r\n", b"\r\n0\r\n\r\n")
_SIZED = re.compile(rb"\r\ncontent-length: *(\d{1,12})", re.IGNORECASE)
_BUSY = re.compile(rb"HTTP/1\.[01] (429|503)")
_RETRY_AFTER = re.compile(rb"\r\nretry-after(-ms)?: *([^\r]{1,40})", re.IGNORECASE)
# A prompt takes longer than this many steps do.
_PREFILL_GAPS = 1.8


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

    @cached_property
    def retry_after(self) -> float | None:
        """The seconds that a busy server asks us to wait. Ask only when the stream has ended."""
        head = b"".join(self.pieces[:20]).partition(b"\r\n\r\n")[0]
        if not (found := _BUSY.match(head) and _RETRY_AFTER.search(head)):
            return None
        if re.fullmatch(rb"\d+(\.\d+)? *", found[2]):
            return float(found[2]) / (1000 if found[1] else 1)
        with suppress(ValueError, TypeError, OverflowError):
            return max(0.0, parsedate_to_datetime(found[2].decode()).timestamp() - time())
        return None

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
    #: Whether the first event was one of the blanks; whether any told of reasoning; the tokens that usage gives it.
    opens_blank: bool = False
    shows_reasoning: bool = False
    reasoning_tokens: int = 0
    #: How many tokens may have been made before the first of `stamps`.
    unseen: int = 0
    model: str = ""
    status: int | None = None
    #: Empty for a whole answer. It begins with `cut` for a stream that began well and did not end.
    fault: str = ""


class _Recording(io.BufferedReader):
    """Stands in for the socket of `http.client`, which then undoes the chunked encoding."""

    def makefile(self, mode: str) -> _Recording:
        return self

    def close(self) -> None:
        """Its position is still wanted."""


def parse_embedding(stream: Stream) -> Reply:
    response = http.client.HTTPResponse(_Recording(io.BytesIO(b"".join(stream.pieces))))  # type: ignore[arg-type]
    reply = Reply(stream.stamps[-1:])
    try:
        response.begin()
        reply.status, body = response.status, response.read()
    except (http.client.HTTPException, ValueError):
        reply.fault = ("cut: " if reply.status or stream.pieces else "") + (stream.abandoned or "no whole answer came")
        return reply
    reply.fault = f"HTTP {reply.status}: {_reason(body)}" if reply.status != http.client.OK else "it holds no embedding"
    with suppress(ValueError, AttributeError, LookupError, TypeError, RecursionError):
        if reply.status == http.client.OK and len((answer := json.loads(body))["data"][0]["embedding"]):
            reply.fault, reply.model = "", str(answer.get("model") or "")[:_LONGEST_REASON]
            reply.prompt_tokens = _count((answer.get("usage") or {}).get("prompt_tokens"))
    return reply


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
                finished |= _take(reply, line, stream.stamps[bisect_left(ends, recording.tell())], events == 1)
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
    elif not reply.fault and not reply.stamps and not (reply.blanks and reply.output_tokens):
        reply.fault = "the answer holds no text"
    elif not reply.fault:
        _add_silent_tokens(reply)
    return reply


def _add_silent_tokens(reply: Reply) -> None:
    """A special or a hidden token has no text, and takes its time all the same. Only usage tells it from a filler."""
    blanks, missing = reply.blanks, (reply.output_tokens or 0) - len(reply.stamps)
    if reply.opens_blank and _opens_early(reply, missing):
        blanks = blanks[1:]
    if missing > len(blanks) + len(reply.finish):  # several to a chunk, so the count settles nothing
        reply.stamps = sorted(reply.stamps + reply.finish) if reply.stamps else blanks or reply.blanks
    elif missing > 0:
        reply.stamps = sorted(reply.stamps + (blanks + reply.finish if missing > len(blanks) else blanks[-missing:]))
    counted, early = len(reply.stamps) == reply.output_tokens, sum(stamp < reply.stamps[0] for stamp in blanks)
    hidden = 0 if reply.shows_reasoning or counted else reply.reasoning_tokens
    reply.unseen = max(hidden, 0 if counted and early == 1 else early)  # that one only opens the answer


def _opens_early(reply: Reply, missing: int) -> bool:
    """Whether the empty first event is no token: usage has no room for it, or the prompt's time comes after it."""
    stamps = sorted(reply.stamps + reply.blanks)
    if missing < len(reply.blanks):
        return True
    gaps = [later - earlier for earlier, later in zip(stamps, stamps[1:])]
    return len(gaps) > 1 and gaps[0] > _PREFILL_GAPS * median(gaps[1:])


def _take(reply: Reply, line: bytes, stamp: float, first: bool) -> bool:
    """Add one event to the reply, and say whether it finishes the answer."""
    name, _, body = line.partition(b":")
    try:
        event = json.loads(body)
        if name == b"error" or event.get("error") or event.get("object") == "error":
            reply.fault = f"the stream reported: {_reason(body)}"
            return False
        usage, choice = event.get("usage") or {}, (event.get("choices") or [{}])[0]
        delta = choice.get("delta") or {}
        thought = next(filter(None, map(delta.get, ("reasoning_content", "reasoning", "thinking"))), None)
        calls = "".join(
            str((each.get("function") or {}).get("arguments") or "") for each in delta.get("tool_calls") or ()
        )
        text = choice.get("text") or delta.get("content") or thought or calls
        reasoned = _count((usage.get("completion_tokens_details") or {}).get("reasoning_tokens"))
        reply.shows_reasoning, reply.reasoning_tokens = bool(thought) or reply.shows_reasoning, reasoned or 0
        reply.model = reply.model or str(event.get("model") or "")[:_LONGEST_REASON]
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
    elif choice and not reply.finish and not (first and "role" in delta):
        reply.blanks.append(stamp)
        reply.opens_blank |= first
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
