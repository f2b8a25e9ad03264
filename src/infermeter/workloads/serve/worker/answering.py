"""Has a server answer prompts as they are, greedily, with the log-probabilities of each token."""

from __future__ import annotations

from dataclasses import replace
from itertools import cycle
from typing import cast

from infermeter.core.spec.load import is_abort
from infermeter.workloads.serve.answers.messages import TOP_TOKENS, Answer, AskPrompts, Prompt
from infermeter.workloads.serve.worker import refusals, waves
from infermeter.workloads.serve.worker.client import Client
from infermeter.workloads.serve.worker.requests import Request
from infermeter.workloads.serve.worker.streams import NO_TEXT

#: How many of the likeliest tokens are asked for, in the order of trying. OpenAI's completions API gives up to 5.
_TOP_COUNTS = (TOP_TOKENS, 5, 0)
_TRIES_ALONE = 3


class Answerer:
    """Answers the requests of the pass that compares answers, through one server."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._has_adapted = False
        #: How many of the likeliest tokens the server tells. It is None until one of its answers has shown that.
        self._top_count: int | None = None

    def __call__(self, request: AskPrompts) -> list[Answer]:
        """Return the answer to each prompt, in their order."""
        if not self._has_adapted:
            self._client.first_request()
            self._has_adapted = True
        if request.streams > 1:
            return self._ask_together(request.prompts, request.streams)
        return [self._ask_alone(prompt) for prompt in request.prompts]

    def _ask_alone(self, prompt: Prompt) -> Answer:
        """Return the answer to one prompt, with as many log-probabilities as the server gives."""
        if self._top_count is not None:
            return self._ask_until_answered(prompt, self._top_count)
        for top_count in _TOP_COUNTS:
            answer = self._ask_until_answered(prompt, top_count)
            if not answer.fault:
                self._top_count = top_count
            if not answer.fault or answer.may_pass:
                break
        return answer

    def _ask_until_answered(self, prompt: Prompt, top_count: int) -> Answer:
        """Send a prompt, and send it again if that fails, a few times at most."""
        was_aborted = False
        for _ in range(_TRIES_ALONE):
            answer = self._read(self._client.send(self._client.requests.unchanged(prompt, top_count)))
            was_aborted |= answer.was_aborted
            if not answer.fault:
                break
        return replace(answer, was_aborted=was_aborted)

    def _ask_together(self, prompts: list[Prompt], streams: int) -> list[Answer]:
        """Send the prompts with this many in flight at once, and return their answers in the prompts' order."""
        requests: list[Request] = [self._client.requests.unchanged(prompt, self._top_count or 0) for prompt in prompts]
        exchanges = waves.closed_wave(self._client.target, cycle(requests).__next__, streams, len(requests), None)
        answers = {id(exchange.request): self._read(exchange) for exchange in exchanges}
        return [answers.get(id(request), Answer(fault="it was not sent", may_pass=True)) for request in requests]

    def _read(self, exchange: waves.Exchange) -> Answer:
        """Return the answer that a response holds. An empty one is an answer too."""
        reply = self._client.read_reply(exchange)
        if reply.fault and reply.fault != NO_TEXT:
            may_pass = reply.status in (None, *refusals.BUSY_STATUSES)
            return Answer(fault=reply.fault, may_pass=may_pass, was_aborted=is_abort(reply.fault))
        text = "".join(reply.texts).encode(errors="replace").decode()
        # A server whose context is full gives the reason `length` too, so that counts only where no tokens are counted.
        token_count = reply.output_tokens or len(reply.positions)
        is_cut = (
            token_count >= cast(Request, exchange.request).new_tokens
            if token_count
            else reply.finish_reason == "length"
        )
        return Answer(text, reply.positions, reply.prompt_tokens, is_cut)
