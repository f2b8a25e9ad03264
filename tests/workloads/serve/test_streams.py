"""The parser of a server's streamed answers, on bytes that arrive in known pieces at known times."""

import asyncio
import json

import pytest

from infermeter.workloads.serve.worker import streams

HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n"
CHUNKED_HEAD = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
DONE = b"data: [DONE]\n\n"
LAST_CHUNK = b"0\r\n\r\n"


def event(**fields):
    return f"data: {json.dumps(fields)}\n\n".encode()


def text(words):
    return event(choices=[{"text": words}])


def delta(**fields):
    return event(choices=[{"delta": fields}])


def usage(output_tokens, **more):
    return event(choices=[], usage={"prompt_tokens": 7, "completion_tokens": output_tokens, **more})


def chunk(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


@pytest.fixture
def receive(monkeypatch):
    """Return a function that feeds pieces to a stream. Each is stamped with its index, unless `at` gives the times."""

    def receive(*pieces, at=None):
        monkeypatch.setattr(streams, "perf_counter", iter(at or range(len(pieces))).__next__)

        async def feed():
            stream = streams.Stream()
            for piece in pieces:
                stream.data_received(piece)
            return stream

        return asyncio.run(feed())

    return receive


@pytest.fixture
def parse(receive):
    return lambda *pieces, at=None: streams.parse_completion(receive(*pieces, at=at))


def test_each_token_has_the_stamp_of_its_piece(parse):
    reply = parse(HEAD, text("a"), text("b") + text("c"), DONE, at=[0.1, 0.5, 0.7, 0.9])
    assert (reply.fault, reply.texts, reply.stamps) == ("", ["a", "b", "c"], [0.5, 0.7, 0.7])


def test_an_event_that_is_split_arrives_with_the_end_of_its_line(parse):
    first = text("a")
    reply = parse(HEAD + first[:9], first[9:-1], first[-1:] + text("b"), DONE)
    assert (reply.fault, reply.texts, reply.stamps) == ("", ["a", "b"], [1, 2])


def test_chunked_encoding_is_undone_wherever_its_frames_break(parse):
    second = text("b")
    third = chunk(text("c"))
    pieces = [CHUNKED_HEAD, chunk(text("a") + second[:12]), chunk(second[12:]) + third[:1], third[1:]]
    reply = parse(*pieces, chunk(DONE) + LAST_CHUNK)
    assert (reply.fault, reply.texts, reply.stamps) == ("", ["a", "b", "c"], [1, 2, 3])


def test_an_answer_that_comes_byte_by_byte(parse):
    response = HEAD + text("sun") + DONE
    reply = parse(*(bytes([byte]) for byte in response))
    assert (reply.fault, reply.texts, reply.stamps) == ("", ["sun"], [response.index(b"}\n") + 1])


def test_lines_may_end_in_crlf_and_comments_are_skipped(receive):
    events = [b": ping\n\n", text("a"), text("b"), DONE]
    stream = receive(HEAD, *(line.replace(b"\n", b"\r\n") for line in events))
    reply = streams.parse_completion(stream)
    assert (reply.fault, reply.texts, reply.stamps) == ("", ["a", "b"], [2, 3])
    assert stream.ended.done()


def test_a_response_ends_without_the_server_hanging_up(receive):
    sized = b"HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\nab"
    assert not receive(sized).ended.done()
    assert receive(sized, b"cd").ended.done()
    assert not receive(CHUNKED_HEAD, chunk(text("a"))).ended.done()
    assert receive(CHUNKED_HEAD, chunk(text("a")) + LAST_CHUNK).ended.done()


def test_usage_counts_the_tokens_and_chunks_do_not(parse):
    reply = parse(HEAD, text("a"), text("b c d"), usage(4), DONE)
    assert (reply.prompt_tokens, reply.output_tokens, reply.stamps) == (7, 4, [1, 2])
    assert parse(HEAD, text("a"), DONE).output_tokens is None


@pytest.mark.parametrize("count", [0, -1, 2.5, "2", True])
def test_a_count_that_is_no_positive_integer_is_ignored(parse, count):
    assert parse(HEAD, text("a"), usage(count), DONE).output_tokens is None


def test_a_chats_role_is_no_token_and_its_reasoning_and_tool_calls_are(parse):
    tool_call = delta(tool_calls=[{"function": {"arguments": "{}"}}])
    reply = parse(HEAD, delta(role="assistant"), delta(reasoning_content="hm"), delta(content="a"), tool_call, DONE)
    assert (reply.texts, reply.stamps, reply.unseen_tokens) == (["hm", "a", "{}"], [2, 3, 4], 0)


def test_a_chunk_without_text_is_a_token_only_if_usage_counts_it(parse):
    chunks = [HEAD, text("a"), text(""), text("b")]
    assert parse(*chunks, usage(3), DONE).stamps == [1, 2, 3]
    assert parse(*chunks, usage(2), DONE).stamps == [1, 3]


def test_reasoning_that_is_not_streamed_counts_as_unseen(parse):
    reply = parse(HEAD, text("a"), usage(6, completion_tokens_details={"reasoning_tokens": 5}), DONE)
    assert (reply.stamps, reply.unseen_tokens) == ([1], 5)


@pytest.mark.parametrize(
    ("line", "fault"),
    [
        (event(error={"message": "engine died"}), "the stream reported: engine died"),
        (event(object="error", message="too long"), "the stream reported: too long"),
        (b'error: {"message": "no slot"}\n\n', "the stream reported: no slot"),
        (b"data: {not json\n\n", "an event of the stream is no completion chunk"),
        (b"data: [1, 2]\n\n", "an event of the stream is no completion chunk"),
    ],
)
def test_an_error_in_the_stream_fails_the_answer_even_if_it_ends_well(parse, line, fault):
    assert parse(HEAD, text("a"), line, text("b"), DONE).fault == fault


@pytest.mark.parametrize(
    "pieces",
    [
        [HEAD, text("a")],
        [HEAD, text("a"), text("b")[:-5]],
        [CHUNKED_HEAD, chunk(text("a")), chunk(text("b"))[:-9]],
    ],
)
def test_a_stream_that_is_cut_off_keeps_only_its_whole_events(parse, pieces):
    reply = parse(*pieces)
    assert (reply.fault, reply.texts) == ("cut: the stream stopped before its end", ["a"])


def test_a_finish_reason_ends_an_answer_as_done_does(parse):
    assert parse(HEAD, text("a"), event(choices=[{"finish_reason": "length"}])).fault == ""


@pytest.mark.parametrize(
    ("pieces", "fault"),
    [
        ([], "the server hung up without an answer"),
        ([b"hello\r\n"], "the answer is not HTTP"),
        ([HEAD, b'{"choices": []}'], "the answer is not a stream"),
        ([HEAD, DONE], "the answer holds no text"),
        ([b'HTTP/1.1 400 Bad\r\n\r\n{"error": {"message": "no such\\nfield"}}'], "HTTP 400: no such field"),
        ([b"HTTP/1.1 502 Bad Gateway\r\n\r\n"], "HTTP 502: Bad Gateway"),
    ],
)
def test_what_is_no_answer_says_why(parse, pieces, fault):
    assert parse(*pieces).fault == fault


@pytest.mark.parametrize(
    ("head", "seconds"),
    [
        (b"429 Busy\r\nRetry-After: 2", 2.0),
        (b"503 Busy\r\nretry-after-ms: 250", 0.25),
        (b"503 Busy\r\nRetry-After: Sun, 06 Nov 1994 08:49:37 GMT", 0.0),
        (b"429 Busy\r\nRetry-After: soon", None),
        (b"200 OK\r\nRetry-After: 2", None),
    ],
)
def test_the_wait_that_a_busy_server_asks_for(receive, head, seconds):
    assert receive(b"HTTP/1.1 " + head + b"\r\n\r\n").retry_after == seconds
