"""The client of an OpenAI-compatible server: it sends requests, reads the replies and learns what the server takes."""

from __future__ import annotations

import http.client
import re
import ssl
import time
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

from infermeter.core.spec.setup import Setup
from infermeter.core.text.private import without_words_of
from infermeter.core.text.secrets import HIDDEN, secret_values
from infermeter.sources.tokenizer import NoTokenizer, tokenizer_of
from infermeter.workloads.generate.declaration import ANY_SERVED
from infermeter.workloads.interface import Job
from infermeter.workloads.serve.worker import keys, refusals, waves
from infermeter.workloads.serve.worker.requests import UNTIMED_ROUND, Request, Requests
from infermeter.workloads.serve.worker.streams import MAX_QUOTED_CHARACTERS, Reply, parse_completion, parse_embedding
from infermeter.workloads.serve.worker.texts import Text

#: A server that fails this many requests in a row is not just flaky.
MAX_TRIES = 8
#: The first wait for a busy server that names none itself. It doubles with each try.
_FIRST_BACKOFF_SECONDS = 0.02
#: The share of the case's timeout for which a request may get no byte.
_IDLE_SHARE_OF_TIMEOUT = 0.25
#: The faults that go on in the server's own words.
_QUOTING_FAULTS = ("HTTP", "the stream reported")
_FIRST_LISTED_MODEL = re.compile(rb'"data"\s*:\s*\[.*?"id"\s*:\s*"([^"\\]+)"', re.DOTALL)
#: What to do about each HTTP status that will not pass by itself. None is no answer at all.
_REMEDIES: dict[int | None, str] = {
    **dict.fromkeys((301, 302, 303, 307, 308), "Redirects are not followed. Give --url the final address."),
    404: "Check --url and the model's name, or try the other --api.",
    429: "Lower the load, or raise the server's limit.",
    **dict.fromkeys((400, 422), "--request-arg NAME=VALUE changes a field, and NAME=null leaves it out."),
    None: "Check that the server still runs, and any --url.",
}


class ServerError(Exception):
    """The server does not answer requests, so nothing can be measured."""


class Client:
    """Talks to one server on behalf of one case."""

    def __init__(self, job: Job, url: str, key: str | None, texts: list[Text]) -> None:
        self._case = job.case
        #: What a server may quote in an error, and must not be stored: the key, and any secret in the options.
        self._secrets = [secret for secret in (key, *secret_values(job.case.given())) if secret]
        self.target = _target_at(url, job.timeout * _IDLE_SHARE_OF_TIMEOUT)
        self.requests = Requests(job.case, url, key, texts)
        #: What the first request has shown about the server.
        self.setup = Setup()
        #: Counts an answer's tokens, where the server does not.
        self._tokenizer: Any = None
        #: When the server said that it may be asked again.
        self._retry_at = 0.0

    def send(self, request: bytes) -> waves.Exchange:
        """Send one request on its own, without any later turns, and wait for its answer."""
        single_turn = bytes(request)
        return replace(waves.closed_wave(self.target, lambda: single_turn, 1, 1, None)[0], request=request)

    def wait_for_retry_after(self) -> None:
        """Sleep until any wait that the server has asked for is over."""
        time.sleep(max(0.0, self._retry_at - time.perf_counter()))

    def discover_model(self) -> None:
        """Ask the server for its models, and name the first of them in later requests."""
        listing = b"".join(self.send(self.requests.listing()).stream.pieces)
        if match := _FIRST_LISTED_MODEL.search(listing):
            self.requests.model = match[1].decode(errors="replace")

    def read_reply(self, exchange: waves.Exchange) -> Reply:
        """Parse an exchange's answer, and note any wait that it asks for. Raise `ServerError` if that is too long."""
        parse = parse_embedding if self.requests.api == "embeddings" else parse_completion
        reply = parse(exchange.stream)
        reply.fault = self._storable_fault(reply.fault, exchange.request)
        pause = exchange.stream.retry_after or 0
        if pause > self.target.idle_timeout:
            raise ServerError(f"{reply.fault.rstrip('.')}. It asks for a wait of {pause:.0f} s. Try again later.")
        self._retry_at = max(self._retry_at, exchange.ended)
        if not reply.output_tokens and self._tokenizer:
            reply.output_tokens = len(self._tokenizer.encode("".join(reply.texts), add_special_tokens=False).ids)
        return reply

    def _storable_fault(self, fault: str, request: Any) -> str:
        """Return a fault without the secrets and the prompt that a server may quote. Only then is it cut short."""
        for secret in self._secrets:
            fault = fault.replace(secret, HIDDEN)
        kind, colon, servers_words = fault.partition(":")
        if not kind.startswith(_QUOTING_FAULTS):
            return fault
        if isinstance(request, Request):
            servers_words = without_words_of(servers_words, request.private)
        return kind + colon + servers_words[:MAX_QUOTED_CHARACTERS]

    def error_for(self, reply: Reply) -> ServerError:
        """Return the error to raise for a failed reply, with the remedy for its status."""
        if reply.status in refusals.UNAUTHORIZED_STATUSES:
            remedy = keys.remedy(self._case)
        else:
            remedy = _REMEDIES.get(reply.status, "See the server's log.")
        return ServerError(f"{self.requests.path}: {reply.fault.rstrip('.')}. {remedy}")

    def first_request(self) -> None:
        """Get one whole answer from the server, or raise `ServerError`.

        This finds out which fields it takes, whether it counts tokens, and how many it adds to a prompt.
        """
        reply = refusals.adapt_requests(self.requests, self._ask_until_not_busy)
        may_be_transient = reply.status not in (*refusals.UNAUTHORIZED_STATUSES, *_REMEDIES)
        if reply.fault and may_be_transient:
            reply = refusals.adapt_requests(self.requests, self._ask_until_not_busy)
        if reply.fault:
            raise self.error_for(reply)
        self.setup.used["api"] = self.requests.api
        if self.requests.changes:
            self.setup.facts["request_changes"] = sorted(self.requests.changes)
            self.setup.findings["request_adapted"] = refusals.describe_changes(self.requests.changes)
        if self._case.model == ANY_SERVED:
            self.setup.used["model"] = self.setup.facts["served_model"] = self._served_model(reply)
        self.requests.calibrate(self._latest_probe, reply.prompt_tokens)
        self.setup.facts["tokens_counted_by"] = self._choose_token_counter(reply)

    def _ask_until_not_busy(self) -> Reply:
        """Make one request, and make it again for as long as the server is only busy, up to `MAX_TRIES` times."""
        for attempt in range(MAX_TRIES):
            self.requests.begin_round(UNTIMED_ROUND)
            self._latest_probe = self.requests.completion()
            exchange = self.send(self._latest_probe)
            reply = self.read_reply(exchange)
            if reply.status not in refusals.BUSY_STATUSES:
                break
            if exchange.stream.retry_after is None:  # otherwise `send` has waited for that long
                time.sleep(_FIRST_BACKOFF_SECONDS * 2**attempt)
        return reply

    def _served_model(self, reply: Reply) -> str:
        """Return the name of the model that answered, for a case that names none."""
        if chosen_model := self._case.request_arg.get("model"):
            return str(chosen_model)
        if self.requests.model != ANY_SERVED:
            return self.requests.model
        return reply.model or ANY_SERVED

    def _choose_token_counter(self, reply: Reply) -> str:
        """Load a tokenizer if the server does not count its answers' tokens. Return what counts them, in words."""
        if reply.output_tokens or self.requests.api == "embeddings":
            return "the server's usage"
        try:
            self._tokenizer = tokenizer_of(self._case, self._case.model, download=False)
        except NoTokenizer as reason:
            self.setup.reasons["output_tokens"] = f"the server tells no usage, and {reason}"
            return "nothing"
        return "a tokenizer"


def _target_at(url: str, idle_timeout: float) -> waves.Target:
    """Return the host and port of a URL to connect to, with TLS if it is https."""
    address = urlsplit(url)
    tls = ssl.create_default_context() if address.scheme == "https" else None
    default_port = http.client.HTTPS_PORT if tls else http.client.HTTP_PORT
    return waves.Target(address.hostname or "", address.port or default_port, tls, idle_timeout)
