"""Requests to an OpenAI-compatible server: one that runs already, or one that the worker starts."""

from __future__ import annotations

import os
import re
import resource
import ssl
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, cast
from urllib.parse import urlsplit

from infermeter.core.building.program import threads_of
from infermeter.core.spec.case import Case
from infermeter.core.spec.load import MOST, arrivals, length_range
from infermeter.core.spec.messages import Conversion, Samples, Wanted
from infermeter.core.spec.setup import Setup
from infermeter.core.text.secrets import HIDDEN
from infermeter.core.worker.calls import Calls
from infermeter.core.worker.sampler import (
    Sampler,
)
from infermeter.core.worker.work_process import ChildServer, WorkProcess
from infermeter.errors import UsageError
from infermeter.runtimes.runner import Runner
from infermeter.search.capacity.options import wave_size
from infermeter.sources.tokenizer import NoTokenizer, tokenizer_of
from infermeter.workloads.command.worker import Command
from infermeter.workloads.generate.declaration import ANY_SERVED
from infermeter.workloads.interface import Job, Prepared
from infermeter.workloads.serve.worker import keys, llama, refusals, starting, waves
from infermeter.workloads.serve.worker.requests import Request, Requests, longest
from infermeter.workloads.serve.worker.streams import Reply, parse, parse_embedding
from infermeter.workloads.serve.worker.texts import Text, texts_of

_MOST_WORDS = 2_000_000
# A server that fails this many requests on end is not just flaky.
_TRIES = 8
_BUSY = (429, 503)
_OURS = {
    "stream": "Tokens are timed as they stream",
    **dict.fromkeys(("prompt", "messages", "input"), "Use --prompts FILE"),
}
_ELSEWHERE = ("load", "peak_memory", "weight_memory", "peak_device_memory", "cpu_energy", "gpu_energy")
_UNAUTHORIZED = (401, 403)
_REMEDIES: dict[int | None, str] = {
    **dict.fromkeys((301, 302, 303, 307, 308), "Redirects are not followed. Give --url the final address."),
    404: "Check --url and the model's name, or try the other --api.",
    429: "Lower the load, or raise the server's limit.",
    **dict.fromkeys((400, 422), "--request-arg NAME=VALUE changes a field, and NAME=null leaves it out."),
    None: "Check that the server still runs, and any --url.",
}


class ServerError(Exception):
    pass


def check(source: str, case: Case, free: int) -> None:
    if source == "gguf":
        llama.check(case)
    keys.check(case)
    if max(length_range(case.prompt_tokens or 0)[1], case.shared_prefix or 0) > _MOST_WORDS:
        raise UsageError(f"--prompt-tokens is over the limit for a server. Give {_MOST_WORDS} or less.")
    for name in case.request_arg.keys() & _OURS:
        raise UsageError(f"--request-arg cannot change {name}. {_OURS[name]}.")
    if case.request_arg.get("n") not in (None, 1):
        raise UsageError("--request-arg n would mix several answers in one stream. Use --concurrency.")
    if case.serve:
        Command(case.serve, {"port": 0}).check()
    if case.prompts:
        texts_of(case)
    if case.tokenizer:
        tokenizer_of(case, case.tokenizer, download=True)


def read_data(job: Job) -> None:
    texts_of(job.case)


def convert(job: Job, inputs: Path) -> None:
    """A server has its model already."""


class _Client:
    def __init__(self, job: Job, url: str, key: str | None, texts: list[Text]) -> None:
        parts, self._case, self._key = urlsplit(url), job.case, key
        tls = ssl.create_default_context() if parts.scheme == "https" else None
        self._target = waves.Target(parts.hostname or "", parts.port or (443 if tls else 80), tls, job.timeout / 4)
        self.requests = Requests(job.case, url, key, texts)
        self.is_mixed = isinstance(self.requests.new_tokens, str) or any(text.new_tokens for text in texts)
        self._tokenizer: Any = None
        self.learnt = Setup()
        #: When the server said that it may be asked again.
        self._not_before = 0.0

    def _one(self, request: bytes) -> waves.Exchange:
        return waves.closed_wave(self._target, lambda: request, 1, 1, None)[0]

    def name_model(self) -> None:
        listed = b"".join(self._one(self.requests.listing()).stream.pieces)
        if found := re.search(rb'"data"\s*:\s*\[.*?"id"\s*:\s*"([^"\\]+)"', listed, re.DOTALL):
            self.requests.model = found[1].decode(errors="replace")

    def _reply(self, exchange: waves.Exchange) -> Reply:
        reply = (parse_embedding if self.requests.api == "embeddings" else parse)(exchange.stream)
        reply.fault = reply.fault.replace(self._key, HIDDEN) if self._key else reply.fault
        if (pause := exchange.stream.retry_after or 0) > self._target.patience:
            raise ServerError(f"{reply.fault.rstrip('.')}. It asks for a wait of {pause:.0f} s. Try again later.")
        self._not_before = max(self._not_before, exchange.ended)
        if not reply.output_tokens and self._tokenizer:
            reply.output_tokens = len(self._tokenizer.encode("".join(reply.texts), add_special_tokens=False).ids)
        return reply

    def _failure(self, reply: Reply) -> ServerError:
        if reply.status in _UNAUTHORIZED:
            remedy = keys.remedy(self._case)
        else:
            remedy = _REMEDIES.get(reply.status, "See the server's log.")
        return ServerError(f"{self.requests.path}: {reply.fault.rstrip('.')}. {remedy}")

    def _patiently(self) -> Reply:
        """One request, which is made again for as long as the server is only busy."""
        for attempt in range(_TRIES):
            self.requests.begin(-1)
            self._first = self.requests.completion()
            reply = self._reply(exchange := self._one(self._first))
            if reply.status not in _BUSY:
                break
            if exchange.stream.retry_after is None:
                time.sleep(0.02 * 2**attempt)
        return reply

    def first_request(self) -> None:
        """It learns which fields the server takes, whether it counts tokens, and how many it adds to a prompt."""
        requests = self.requests
        for _ in range(2):
            reply = refusals.adapt(requests, self._patiently)
            if not reply.fault or reply.status in (*_UNAUTHORIZED, *_REMEDIES):
                break
        if reply.fault:
            raise self._failure(reply)
        self.learnt.used["api"] = requests.api
        if requests.changes:
            self.learnt.facts["request_changes"] = sorted(requests.changes)
            self.learnt.findings["request_adapted"] = refusals.finding(requests.changes)
        if self._case.model == ANY_SERVED:
            named = self._case.request_arg.get("model") or (requests.model != ANY_SERVED and requests.model)
            self.learnt.used["model"] = self.learnt.facts["served_model"] = str(named or reply.model or ANY_SERVED)
        requests.learn(self._first, reply.prompt_tokens)
        counted = "the server's usage"
        if not reply.output_tokens and requests.api != "embeddings":
            try:
                self._tokenizer, counted = tokenizer_of(self._case, self._case.model, download=False), "a tokenizer"
            except NoTokenizer as reason:
                self.learnt.reasons["output_tokens"], counted = f"the server tells no usage, and {reason}", "nothing"
        self.learnt.facts["tokens_counted_by"] = counted

    def _load(self, wanted: Wanted) -> tuple[float | None, int | None]:
        """A wave's rate, or else its streams. A warm-up is always closed."""
        case = self._case
        if wanted.rate or wanted.concurrency:
            return wanted.rate, wanted.concurrency
        if case.rate and wanted.timed:
            return case.rate, None
        return None, 1 if case.rate or case.concurrency == MOST else case.concurrency or 1

    def _wave(self, wanted: Wanted) -> list[waves.Exchange]:
        case, make, (rate, streams) = self._case, self.requests.completion, self._load(wanted)
        time.sleep(max(0.0, self._not_before - time.perf_counter()))
        if wanted.timed:
            self.requests.begin(wanted.round)
        if not rate:
            return waves.closed_wave(self._target, make, streams or 1, wanted.most, wanted.seconds)
        due = arrivals(rate, case.seed or 0, wanted.round, wanted.most, wanted.seconds)
        return waves.open_wave(self._target, make, due, case.concurrency)

    def sample(self, wanted: Wanted) -> Samples:
        done = [(exchange, self._reply(exchange)) for exchange in self._wave(wanted)]
        while all(reply.fault for _, reply in done):
            if len(done) >= _TRIES:
                raise self._failure(done[-1][1])
            done += [(exchange := self._one(self.requests.completion()), self._reply(exchange))]
        began = done[0][0].due
        good = [(exchange, reply) for exchange, reply in done if not reply.fault]
        parts: dict[str, list[list[float]]] = {
            "chunks": [[round(stamp - each.due, 7) for stamp in reply.stamps] for each, reply in good],
            "due": [[round(each.due - began, 7), round(each.sent - began, 7)] for each, _ in good],
            "prompt_tokens": [[reply.prompt_tokens] if reply.prompt_tokens else [] for _, reply in good],
            "output_tokens": [[reply.output_tokens] if reply.output_tokens else [] for _, reply in good],
        }
        values = [chunks[-1] for chunks in parts["chunks"]]
        if any(reply.unseen for _, reply in good):
            parts["unseen"] = [[reply.unseen] if reply.unseen else [] for _, reply in good]
        if self.is_mixed:
            parts["asked_tokens"] = [[cast(Request, each.request).new_tokens] for each, _ in good]
        if self.requests.api == "embeddings":
            parts = {name: parts[name] for name in ("due", "prompt_tokens")}
        (rate, streams), usual = self._load(wanted), self._case.rate
        # Arrivals do not wait, but a stream's wait is part of what the server lets through.
        seconds = max(each.answered if rate else each.ended for each, _ in done) - began
        least = wave_size(self._case) / usual if usual and usual != MOST else 2 * sum(values) / len(values)
        faults = [reply.fault for _, reply in done if reply.fault] or None
        return Samples(values, parts, seconds, least, faults=faults, rate=rate, concurrency=streams)


def prepare(job: Job, conversion: Conversion | None, fingerprint: bool) -> Prepared:
    case, texts, server = job.case, texts_of(job.case), None
    with suppress(ValueError, OSError):  # a socket for each stream
        resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    if case.url:
        key, reasons = keys.key_for(case), dict.fromkeys(_ELSEWHERE, "the server is not ours to look into")
        setup = Setup(reasons=reasons, used={"runtime": "server"})
    elif case.serve:
        key, server = keys.key_for(case), starting.start(case.serve)
        reasons = dict.fromkeys(("weight_memory", "peak_device_memory"), "the server does not tell")
        setup = Setup(phases={"load": server.seconds}, reasons=reasons, used={"runtime": "server"})
    else:
        server = llama.start(case, threads_of(job), key := os.urandom(16).hex(), longest(case, texts))
        used = {"runtime": "llama-server", "device": case.device or "cpu", "threads": threads_of(job)}
        size = os.path.getsize(os.path.expanduser(case.model))
        setup = Setup({"slots": llama.slots_for(case)}, {"load": server.seconds}, weight_bytes=size, used=used)
    client = _Client(job, server.url if server else str(case.url), key, texts)
    if case.model == ANY_SERVED:
        client.name_model()
    requests = client.requests
    has_one_length = requests.api != "embeddings" and not any(text.new_tokens for text in texts)
    setup.used.update(api=requests.api, new_tokens=requests.new_tokens if has_one_length else None)
    setup.used.update({} if texts else {"prompt_tokens": requests.prompt_tokens})
    setup.used.update({} if case.rate else {"concurrency": case.concurrency or 1})

    def review(phase: str) -> Setup:
        if server:
            server.guard.check()
        return client.learnt

    return Prepared(
        Runner(client.first_request, review=review),
        setup,
        sampler=_WaveSampler(client, server),
        process=ChildServer(server.pid) if server else WorkProcess(),
        evidence=dict,
    )


class _WaveSampler(Sampler):
    """Takes a wave of requests as each block."""

    def __init__(self, client: _Client, own_server: starting.Server | None) -> None:
        self._client = client
        self._own_server = own_server

    def sample(self, calls: Calls, wanted: Wanted) -> Samples:
        """Send one wave. A server that we started then has its sockets checked again."""
        samples = self._client.sample(wanted)
        if self._own_server:
            self._own_server.guard.check()
        return samples
