"""An OpenAI-compatible server on loopback whose made-up language model has known probabilities and known faults.

    python answering_server.py PORT [NAME=VALUE...]

Each word is a token. The logits of the next one are drawn from a seed, which is all the words so far.
"""

import itertools
import json
import math
import random
import shlex
import sys
import threading
import time
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

WORDS = [f" {first}{second}" for first in "bdfgklmnp" for second in ("an", "et", "il", "or", "us")]


@dataclass
class Model:
    #: The deviation of errors in the logits: the same for each request, as from quantising, and fresh ones.
    error: float = 0.0
    noise: float = 0.02
    #: Words that the chat template adds before the messages.
    template: str = "system"
    #: Whether a prompt's letters are its tokens, and not its words.
    by_letters: bool = False
    #: The form of the log-probabilities: chat, legacy, numbered (tokens without their text) or none.
    form: str = "chat"
    #: With more than `bears` requests in flight, one in ten gets this fault: corrupt, garble, unknown, stop, length or
    #: abort.
    fault: str = ""
    bears: int = 1
    every: int = 10
    #: The token at which the fault sets in.
    faulty_from: int = 0
    #: A prompt with this word gets an error.
    chokes_on: str = "\0"
    gap: float = 0.0002
    #: A file that gets each request's body.
    log: str = ""


def command(**options):
    """The value of `--serve` for a model with these options."""
    return shlex.join([sys.executable, __file__, "{port}", *(f"{name}={value}" for name, value in options.items())])


def log_probabilities(model, context, noise):
    true, errors = random.Random(context), random.Random(f"errors {context}")
    logits = [true.gauss(0, 2.5) + errors.gauss(0, model.error) + noise.gauss(0, model.noise) for _ in WORDS]
    total = math.log(sum(map(math.exp, logits)))
    return sorted(((word, logit - total) for word, logit in zip(WORDS, logits)), key=lambda entry: -entry[1])


def context_of(model, body):
    if "prompt" in body:
        return body["prompt"]
    *earlier, last = body["messages"]
    prefix = last["content"] if last["role"] == "assistant" else ""
    messages = earlier if prefix else body["messages"]
    return " ".join([model.template, *(f"{each['role']} {each['content']}" for each in messages), "assistant"]) + prefix


def logprobs_field(model, word, likeliest):
    if model.form == "legacy":
        return {"tokens": [word], "top_logprobs": [dict(likeliest)]}
    spell = (lambda token: f"token_id:{WORDS.index(token)}") if model.form == "numbered" else str
    rivals = [{"token": spell(token), "logprob": value} for token, value in likeliest]
    return {"content": [{"token": spell(word), "top_logprobs": rivals}]}


class Handler(BaseHTTPRequestHandler):
    model = Model()
    lock = threading.Lock()
    in_flight = 0
    crowded_requests = itertools.count()

    def log_message(self, *arguments):
        pass

    def begin(self, status=200, data=b""):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(data)

    def event(self, value):
        self.wfile.write(b"data: " + json.dumps(value).encode() + b"\n\n")

    def do_GET(self):
        self.begin(data=b'{"data": [{"id": "made-up"}]}')

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        context = context_of(self.model, body)
        if self.model.chokes_on in context:
            self.begin(500, json.dumps({"error": f"cannot take {context}"}).encode())
            return
        with self.lock:
            Handler.in_flight += 1
            if self.model.log:
                with open(self.model.log, "a") as log:
                    print(json.dumps(body), file=log)
        time.sleep(10 * self.model.gap)
        is_faulty = (
            Handler.in_flight > self.model.bears
            and next(self.crowded_requests) % self.model.every == self.model.every // 2
        )
        self.begin()
        count, reason = self.write_answer(body, context, self.model.fault if is_faulty else "")
        with self.lock:
            Handler.in_flight -= 1
        self.event({"choices": [{"text": "", "finish_reason": reason}]})
        prompt_tokens = len(context) if self.model.by_letters else len(context.split())
        self.event({"choices": [], "usage": {"prompt_tokens": prompt_tokens, "completion_tokens": count}})
        self.wfile.write(b"data: [DONE]\n\n")

    def write_answer(self, body, context, fault):
        noise = random.Random()
        top_count = body.get("top_logprobs") or body.get("logprobs")
        for index in range(body["max_tokens"]):
            has_fault = fault and index >= self.model.faulty_from
            if has_fault and fault in ("abort", "stop", "length"):
                return index, fault
            seed = f"another request's {context}" if has_fault and fault == "corrupt" else context
            ranked = log_probabilities(self.model, seed, noise)
            word = ranked[0][0]
            context += word
            if has_fault and fault == "unknown":
                word = "<unk>"
            text = " ###" if has_fault and fault == "garble" else word
            choice = {"delta": {"content": text}} if "messages" in body else {"text": text}
            if top_count and self.model.form != "none":
                choice["logprobs"] = logprobs_field(self.model, word, ranked[:top_count])
            time.sleep(self.model.gap)
            self.event({"choices": [choice]})
        return body["max_tokens"], "length"


if __name__ == "__main__":
    given = dict(argument.split("=", 1) for argument in sys.argv[2:])
    Handler.model = Model(**{name: type(getattr(Model, name))(value) for name, value in given.items()})
    ThreadingHTTPServer.request_queue_size = 256
    ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
