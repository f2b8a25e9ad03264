"""Receives and parses one streamed response. Its bytes are stamped as they arrive, and parsed when the load is over."""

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

from infermeter.workloads.serve.answers.messages import Position
from infermeter.workloads.serve.worker.logprobs import positions_in

NO_TEXT = "the answer holds no text"
MAX_RESPONSE_BYTES = 64 << 20
#: Text from the server, such as an error's message or a model's name, is cut to this length.
MAX_QUOTED_CHARACTERS = 200
#: How much is kept of a body that is no stream, to quote from.
_MAX_OTHER_BYTES = 4 * MAX_QUOTED_CHARACTERS
#: The head of a response is looked for in this many of its first pieces.
_MAX_HEAD_PIECES = 20
_END_OF_HEAD = b"\r\n\r\n"
#: The bytes that end a response: the last event of a stream, or the last chunk of a chunked body.
_ENDINGS = (b"data: [DONE]\n\n", b"data: [DONE]\r\n\r\n", b"\r\n0\r\n\r\n")
_CONTENT_LENGTH = re.compile(rb"\r\ncontent-length: *(\d{1,12})", re.IGNORECASE)
_BUSY_STATUS_LINE = re.compile(rb"HTTP/1\.[01] (429|503)")
_RETRY_AFTER = re.compile(rb"\r\nretry-after(-ms)?: *([^\r]{1,40})", re.IGNORECASE)
#: A prompt takes longer than this many steps do.
_MIN_PREFILL_STEPS = 1.8
#: The names that servers give to the text of a model's reasoning.
_REASONING_FIELDS = ("reasoning_content", "reasoning", "thinking")
#: The values of `finish_reason` by which a server says that it gave a request up.
_ABORTING_REASONS = ("abort", "aborted", "error", "cancelled")
#: What reading JSON of an unexpected shape can raise.
_MALFORMED = (ValueError, AttributeError, LookupError, TypeError, RecursionError)


class Stream(asyncio.Protocol):
    """Records the bytes of one response as they arrive, and does as little else as it can."""

    def __init__(self) -> None:
        #: The bytes of each read from the socket, and when it returned.
        self.pieces: list[bytes] = []
        self.stamps: list[float] = []
        #: A future that is done when the response is whole, or the server has hung up.
        self.ended = asyncio.get_running_loop().create_future()
        #: Why we gave the request up, if we did.
        self.abandon_reason = ""
        self._received_bytes = 0
        self._expected_bytes = MAX_RESPONSE_BYTES

    def data_received(self, data: bytes) -> None:
        """Stamp and keep a piece of the response, and end the stream if that was its last."""
        self.stamps.append(perf_counter())
        self.pieces.append(data)
        if not self._received_bytes:
            head, separator, _ = data.partition(_END_OF_HEAD)
            if separator and (content_length := _CONTENT_LENGTH.search(head)):
                self._expected_bytes = min(len(head) + len(separator) + int(content_length[1]), MAX_RESPONSE_BYTES)
        self._received_bytes += len(data)
        if self._received_bytes >= self._expected_bytes or data.endswith(_ENDINGS):  # a server need not hang up
            self.connection_lost(None)

    def connection_lost(self, error: Exception | None) -> None:
        """Mark the stream as ended."""
        if not self.ended.done():
            self.ended.set_result(None)

    @cached_property
    def retry_after(self) -> float | None:
        """The seconds that a busy server asks us to wait, if it does. Read this only when the stream has ended."""
        head, _, _ = b"".join(self.pieces[:_MAX_HEAD_PIECES]).partition(_END_OF_HEAD)
        header = _RETRY_AFTER.search(head) if _BUSY_STATUS_LINE.match(head) else None
        if not header:
            return None
        is_milliseconds, value = header.groups()
        if re.fullmatch(rb"\d+(\.\d+)? *", value):
            return float(value) / (1000 if is_milliseconds else 1)
        with suppress(ValueError, TypeError, OverflowError):  # otherwise it should be a date
            return max(0.0, parsedate_to_datetime(value.decode()).timestamp() - time())
        return None


@dataclass
class Reply:
    """What a response held, and when each part of it arrived."""

    #: When each chunk arrived that held tokens.
    stamps: list[float] = field(default_factory=list)
    #: When each blank chunk arrived: one that had a choice and no text.
    blank_stamps: list[float] = field(default_factory=list)
    #: When the chunk arrived that finished the answer, if it had no text. This holds one stamp at most.
    finish_stamps: list[float] = field(default_factory=list)
    texts: list[str] = field(default_factory=list)
    #: The tokens with their log-probabilities, if those were asked for.
    positions: list[Position] = field(default_factory=list)
    finish_reason: str = ""
    prompt_tokens: int | None = None
    output_tokens: int | None = None
    #: Whether the first event was a blank chunk.
    opens_blank: bool = False
    #: Whether any chunk held the text of the model's reasoning.
    shows_reasoning: bool = False
    #: How many tokens of reasoning the usage reports.
    reasoning_tokens: int = 0
    #: How many tokens may have been made before the first of `stamps`.
    unseen_tokens: int = 0
    model: str = ""
    #: The HTTP status, or None if no HTTP answer came.
    status: int | None = None
    #: What went wrong. It is empty for a whole answer, and begins with `cut` for a stream that began and did not end.
    fault: str = ""


class _Recording(io.BufferedReader):
    """Stands in for the socket of `http.client`, which then undoes the chunked encoding."""

    def makefile(self, mode: str) -> _Recording:
        """Return the recording itself as the file to read the response from."""
        return self

    def close(self) -> None:
        """Stay open, as the position is still needed to look up stamps."""


def _replay(stream: Stream) -> tuple[http.client.HTTPResponse, _Recording]:
    """Return an HTTP response that reads a stream's bytes, and the recording that shows how far it has read."""
    recording = _Recording(io.BytesIO(b"".join(stream.pieces)))
    return http.client.HTTPResponse(recording), recording  # type: ignore[arg-type]


def parse_embedding(stream: Stream) -> Reply:
    """Parse the response to a request for an embedding. Its one stamp is that of its last byte."""
    response, _ = _replay(stream)
    reply = Reply(stamps=stream.stamps[-1:])
    try:
        response.begin()
        body = response.read()
    except (http.client.HTTPException, ValueError):
        reason = stream.abandon_reason or "no whole answer came"
        reply.fault = f"cut: {reason}" if stream.pieces else reason
        return reply
    reply.status = response.status
    if reply.status != http.client.OK:
        reply.fault = f"HTTP {reply.status}: {_error_message(body)}"
        return reply
    reply.fault = "it holds no embedding"
    with suppress(*_MALFORMED):
        answer = json.loads(body)
        if len(answer["data"][0]["embedding"]):
            reply.fault = ""
            reply.model = _model_name(answer)
            reply.prompt_tokens = _as_count((answer.get("usage") or {}).get("prompt_tokens"))
    return reply


def parse_completion(stream: Stream) -> Reply:
    """Parse a stream of server-sent events. Each event gets the stamp of the piece that ended its line."""
    response, recording = _replay(stream)
    piece_ends = list(accumulate(map(len, stream.pieces)))
    reply = Reply()
    is_finished = False
    event_count = 0
    other_bytes = b""
    with suppress(http.client.HTTPException, ValueError):  # what was whole has been read
        response.begin()
        reply.status = response.status
        for line in response:
            if not line.startswith((b"data:", b"error:")) or response.status != http.client.OK:
                other_bytes += line[: _MAX_OTHER_BYTES - len(other_bytes)]
            elif line.strip() in (b"data: [DONE]", b"data:[DONE]"):
                is_finished = True
            elif line.endswith(b"\n") and line.partition(b":")[2].strip():
                stamp = stream.stamps[bisect_left(piece_ends, recording.tell())]
                event_count += 1
                is_finished |= _add_event(reply, line, stamp, is_first=event_count == 1)

    if reply.status is None:
        reply.fault = _why_no_status(stream)
    elif reply.status != http.client.OK:
        reply.fault = f"HTTP {reply.status}: {_error_message(other_bytes) or response.reason}"
    elif not event_count and other_bytes.lstrip().startswith((b"{", b"<")):
        reply.fault = "the answer is not a stream"
    elif reply.fault:
        pass  # an event has told the fault
    elif not is_finished:
        reply.fault = f"cut: {stream.abandon_reason or 'the stream stopped before its end'}"
    elif not reply.stamps and not (reply.blank_stamps and reply.output_tokens):
        reply.fault = NO_TEXT
    else:
        _add_silent_tokens(reply)
    return reply


def _why_no_status(stream: Stream) -> str:
    """Return the fault of a response that has no HTTP status line."""
    if stream.abandon_reason:
        return stream.abandon_reason
    return "the answer is not HTTP" if stream.pieces else "the server hung up without an answer"


def _add_event(reply: Reply, line: bytes, stamp: float, is_first: bool) -> bool:
    """Add one event's text, usage or error to the reply, and return whether the event finishes the answer."""
    field_name, _, body = line.partition(b":")
    try:
        event = json.loads(body)
        if field_name == b"error" or event.get("error") or event.get("object") == "error":
            reply.fault = f"the stream reported: {_error_message(body)}"
            return False
        choice = (event.get("choices") or [{}])[0]
        delta = choice.get("delta") or {}
        reasoning = next((delta[name] for name in _REASONING_FIELDS if delta.get(name)), None)
        tool_arguments = _tool_arguments(delta)
        text = choice.get("text") or delta.get("content") or reasoning or tool_arguments
        _add_usage(reply, event.get("usage") or {})
        reply.positions += positions_in(choice.get("logprobs") or {})
    except _MALFORMED:
        reply.fault = "an event of the stream is no completion chunk"
        return False
    reply.shows_reasoning |= bool(reasoning)
    reply.model = reply.model or _model_name(event)
    finishes = bool(choice.get("finish_reason"))
    reply.finish_reason = str(choice.get("finish_reason") or reply.finish_reason)
    if reply.finish_reason in _ABORTING_REASONS:
        reply.fault = f"aborted: the server ended it with the reason {reply.finish_reason}"
    only_names_role = is_first and "role" in delta
    if text:
        reply.stamps.append(stamp)
        reply.texts.append(str(text))
    elif finishes:
        reply.finish_stamps = [stamp]
    elif choice and not reply.finish_stamps and not only_names_role:
        reply.blank_stamps.append(stamp)
        reply.opens_blank |= is_first
    return finishes


def _tool_arguments(delta: dict[str, Any]) -> str:
    """Return the text that a chat chunk adds to the arguments of tool calls."""
    functions = (call.get("function") or {} for call in delta.get("tool_calls") or ())
    return "".join(str(function.get("arguments") or "") for function in functions)


def _add_usage(reply: Reply, usage: dict[str, Any]) -> None:
    """Take an event's counts of tokens into the reply. Earlier counts of the prompt and the answer stand otherwise."""
    details = usage.get("completion_tokens_details") or {}
    reply.reasoning_tokens = _as_count(details.get("reasoning_tokens")) or 0
    reply.prompt_tokens = _as_count(usage.get("prompt_tokens")) or reply.prompt_tokens
    reply.output_tokens = _as_count(usage.get("completion_tokens")) or reply.output_tokens


def _add_silent_tokens(reply: Reply) -> None:
    """Add the stamps of chunks without text that were tokens, and count the tokens that came before any stamp.

    A special or a hidden token has no text, and takes its time all the same. Only usage tells it from a filler.
    """
    blanks = reply.blank_stamps
    missing_tokens = (reply.output_tokens or 0) - len(reply.stamps)
    if reply.opens_blank and _opener_is_filler(reply, missing_tokens):
        blanks = blanks[1:]
    if missing_tokens > len(blanks) + len(reply.finish_stamps):
        # There are several tokens to a chunk, so the count settles nothing.
        if reply.stamps:
            reply.stamps = sorted(reply.stamps + reply.finish_stamps)
        else:
            reply.stamps = blanks or reply.blank_stamps
    elif missing_tokens > len(blanks):
        reply.stamps = sorted(reply.stamps + blanks + reply.finish_stamps)
    elif missing_tokens > 0:
        reply.stamps = sorted(reply.stamps + blanks[-missing_tokens:])
    reply.unseen_tokens = _count_unseen_tokens(reply, blanks)


def _count_unseen_tokens(reply: Reply, blanks: list[float]) -> int:
    """Return how many tokens may have come before the first stamp, as blank chunks or as hidden reasoning."""
    has_stamp_for_each_token = len(reply.stamps) == reply.output_tokens
    early_blanks = sum(stamp < reply.stamps[0] for stamp in blanks)
    if has_stamp_for_each_token and early_blanks == 1:  # that one only opens the answer
        return 0
    if has_stamp_for_each_token or reply.shows_reasoning:
        return early_blanks
    return max(early_blanks, reply.reasoning_tokens)


def _opener_is_filler(reply: Reply, missing_tokens: int) -> bool:
    """Return whether a blank first event is no token: usage has no room for it, or the prompt's time comes after it."""
    if missing_tokens < len(reply.blank_stamps):
        return True
    stamps = sorted(reply.stamps + reply.blank_stamps)
    gaps = [later - earlier for earlier, later in zip(stamps, stamps[1:])]
    return len(gaps) > 1 and gaps[0] > _MIN_PREFILL_STEPS * median(gaps[1:])


def _as_count(value: Any) -> int | None:
    """Return a server's count of tokens if it is a plausible whole number above 0, and else None."""
    return value if type(value) is int and 0 < value <= MAX_RESPONSE_BYTES else None


def _model_name(answer: dict[str, Any]) -> str:
    """Return the model that an answer or an event names, or an empty string."""
    return str(answer.get("model") or "")[:MAX_QUOTED_CHARACTERS]


def _error_message(body: bytes) -> str:
    """Return the message in an error's body as one line, whether the body is JSON or plain text."""
    message: Any = body.decode(errors="replace")
    with suppress(ValueError, RecursionError):
        message = json.loads(message)
    for key in ("error", "detail", "message"):
        if isinstance(message, dict):
            message = message.get(key, message)
    return " ".join(str(message).split())[:_MAX_OTHER_BYTES]
