"""An OpenAI-compatible server on loopback, with known delays and faults. It runs as a process of its own."""

import contextlib
import heapq
import itertools
import json
import selectors
import socket
import struct
import subprocess
import sys
import time
from dataclasses import dataclass, field

SO_TIMESTAMP = 29  # Linux's, which `socket` does not name


@dataclass
class Script:
    first: float = 0.02
    gap: float = 0.002
    #: Tokens in a chunk.
    bundle: int = 1
    usage: bool = True
    #: From this token on they are special ones, without text.
    silent: int = 10**6
    #: Whether it serves one request at a time.
    serial: bool = False
    #: Whether it refuses fields that OpenAI does not have, and stops after `most` tokens.
    strict: bool = False
    most: int = 10**6
    #: Fields that it refuses, each with its words for that; and one that makes it break off a stream.
    refuses: dict = field(default_factory=dict)
    chokes_on: str = ""
    chat_only: bool = False
    #: The tokens that it makes before the first with text. With `opener`, an empty chunk comes at once.
    thinks: int = 0
    opener: bool = False
    #: The seconds for which a busy server asks to be left alone.
    retry_after: str = "0.05"
    key: str = ""
    #: What happens to requests, in turn: ok, error, busy, cut, event, hang, plain.
    fates: list = field(default_factory=lambda: ["ok"])
    #: A file that gets each request's body.
    log: str = ""
    #: A file that gets each request's Authorization header, or an empty line.
    key_log: str = ""


@contextlib.contextmanager
def serving(**script):
    process = subprocess.Popen([sys.executable, __file__, json.dumps(script)], stdout=subprocess.PIPE, text=True)
    try:
        yield f"http://127.0.0.1:{int(process.stdout.readline())}/v1"
    finally:
        process.kill()
        process.communicate()


def whole(status, body, header=""):
    text = json.dumps(body)
    return [(0.0, f"HTTP/1.1 {status} Scripted\r\n{header}Content-Length: {len(text)}\r\n\r\n{text}".encode())]


def chunk(event):
    text = b"data: %s\n\n" % (event if isinstance(event, bytes) else json.dumps(event).encode())
    return b"%x\r\n%s\r\n" % (len(text), text)


def answer(script, head, body, fate):
    """What to send, and how long after the request. None hangs up; otherwise the socket stays open."""
    if script.key and f"Bearer {script.key}" not in head:
        return whole(401, {"error": {"message": f"bad key in {head.partition('Bearer')[2][:40]}"}})
    if head.startswith("GET /v1/models"):
        return whole(200, {"object": "list", "data": [{"id": "scripted"}]})
    if head.startswith("POST /v1/embeddings"):
        usage = {"prompt_tokens": len(body["input"].split()) + 2}
        return [(script.first, whole(200, {"data": [{"embedding": [0.5, 0.25]}], "usage": usage})[0][1])]
    if not head.startswith(("POST /v1/completions", "POST /v1/chat/completions")):
        return whole(404, {"detail": "no such path"})
    if script.strict and "ignore_eos" in body:
        return whole(400, {"error": {"message": "unknown field ignore_eos"}})
    if script.chat_only and "messages" not in body:
        return whole(404, {"error": {"message": "This is a chat model. Did you mean to use v1/chat/completions?"}})
    for name in (each for each in script.refuses if each in body):
        return whole(400, {"error": {"message": script.refuses[name]}})
    if fate == "busy":
        return whole(429, {"error": "slow down"}, f"Retry-After: {script.retry_after}\r\n")
    fate = "event" if script.chokes_on in body else fate
    if fate in ("error", "plain"):
        return whole(500, {"error": "scripted failure"}) if fate == "error" else whole(200, {"choices": []})
    chat, count = "messages" in body, min(body.get("max_tokens") or body["max_completion_tokens"], script.most)
    sent = [(0.0, b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n")]
    sent += [(0.0, chunk({"choices": [{"delta": {"role": "assistant", "content": ""}}]}))] if chat else []
    sent += [(0.0, chunk({"choices": [{"delta": {"content": ""}} if chat else {"text": ""}]}))] if script.opener else []
    ends = [1, *range(1 + script.bundle, count, script.bundle), count][: 1 if count == 1 else None]
    for begin, end in zip([0, *ends], ends):
        text = " sun" * (end - begin) * (script.thinks <= begin < script.silent)
        choice = {"delta": {"content": text}} if chat else {"text": text}
        sent.append((script.first + (end - 1) * script.gap, chunk({"choices": [choice]})))
    if fate != "ok":
        last = {"cut": None, "hang": b"", "event": chunk({"error": {"message": "engine died"}}) + b"0\r\n\r\n"}[fate]
        return [*sent[:3], (sent[2][0], last)]
    prompt = body["messages"][0]["content"] if chat else body["prompt"]
    usage = {"prompt_tokens": len(prompt.split()) + (5 if chat else 1), "completion_tokens": count}
    closing = chunk({"choices": [{"finish_reason": "length"}]}) + (
        chunk({"choices": [], "usage": usage}) if script.usage else b""
    )
    return [*sent, (sent[-1][0], closing + chunk(b"[DONE]") + b"0\r\n\r\n")]


def receive(client):
    """Bytes, and when the kernel got them: in a burst, this loop reads them milliseconds later."""
    try:
        data, stamps, _, _ = client.recvmsg(1 << 16, 64)
    except OSError:
        return b"", 0.0
    seconds, micros = struct.unpack("ll", stamps[0][2]) if stamps else (time.time(), 0)
    return data, time.perf_counter() - (time.time() - seconds - micros / 1e6)


def serve(script, port=0):
    listener = socket.create_server(("127.0.0.1", port), backlog=1024)
    listener.setsockopt(socket.SOL_SOCKET, SO_TIMESTAMP, 1)
    print(listener.getsockname()[1], flush=True)
    # `select` takes its timeout in microseconds, and `epoll` in whole milliseconds.
    selector, due, order = selectors.SelectSelector(), [], itertools.count()
    selector.register(listener, selectors.EVENT_READ)
    fates, free_at = itertools.cycle(script.fates), 0.0
    while True:
        while due and due[0][0] <= time.perf_counter():
            _, _, client, data = heapq.heappop(due)
            with contextlib.suppress(OSError):
                client.shutdown(socket.SHUT_RDWR) if data is None else client.sendall(data)
        ready = selector.select(max(0.0, due[0][0] - time.perf_counter() - 2e-4) if due else None)
        for key, _ in ready:
            if key.fileobj is listener:
                client = listener.accept()[0]
                client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                selector.register(client, selectors.EVENT_READ, bytearray())
                continue
            data, now = receive(key.fileobj)
            if not data:
                selector.unregister(key.fileobj)
                key.fileobj.close()
                continue
            key.data.extend(data)
            head, _, body = key.data.decode().partition("\r\n\r\n")
            if len(body) < int([*head.partition("Content-Length: ")[2].split(), 0][0]):
                continue
            if script.log and body:
                with open(script.log, "a") as log:
                    print(body, file=log)
            if script.key_log:
                with open(script.key_log, "a") as log:
                    print(head.partition("\r\nAuthorization: ")[2].partition("\r\n")[0], file=log)
            start = max(now, free_at) if script.serial else now
            pieces = answer(script, head, json.loads(body or "{}"), next(fates))
            free_at = start + pieces[-1][0]
            for delay, piece in pieces:
                heapq.heappush(due, (start + delay, next(order), key.fileobj, piece))


if __name__ == "__main__":
    serve(Script(**json.loads(sys.argv[1])), *map(int, sys.argv[2:]))
