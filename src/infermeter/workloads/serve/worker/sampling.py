"""Takes a wave of requests as each block, and turns its answers into samples."""

from __future__ import annotations

from typing import NamedTuple, cast

from infermeter.core.spec.case import Case
from infermeter.core.spec.load import MOST, arrivals
from infermeter.core.spec.messages import Parts, Samples, Wanted
from infermeter.core.worker.calls import Calls
from infermeter.core.worker.sampler import Sampler
from infermeter.search.capacity.options import wave_size
from infermeter.workloads.generate.token_stream import STORED_DECIMALS, TokenStream
from infermeter.workloads.serve.worker import waves
from infermeter.workloads.serve.worker.client import MAX_TRIES, Client
from infermeter.workloads.serve.worker.requests import Request
from infermeter.workloads.serve.worker.starting import Server
from infermeter.workloads.serve.worker.streams import Reply


class _Load(NamedTuple):
    """The load of one wave: an open wave has a rate of arrivals, and a closed one a number of streams."""

    rate: float | None
    streams: int | None


class _Answer(NamedTuple):
    """A request that was sent, with its parsed reply."""

    exchange: waves.Exchange
    reply: Reply

    def token_stream(self) -> TokenStream:
        """Return when the chunks arrived. A request counts from when it was due, however late it was sent."""
        return TokenStream(began=self.exchange.due, arrivals=self.reply.stamps)


class WaveSampler(Sampler):
    """Takes a wave of requests as each block."""

    def __init__(self, case: Case, client: Client, started_server: Server | None) -> None:
        self._case = case
        self._client = client
        self._started_server = started_server

    def sample(self, calls: Calls, wanted: Wanted) -> Samples:
        """Send one wave. A server that we started then has its sockets checked again."""
        load = self._load_of(wanted)
        answers = [_Answer(exchange, self._client.read_reply(exchange)) for exchange in self._send_wave(wanted, load)]
        self._retry_until_one_succeeds(answers)
        samples = self._as_samples(answers, load)
        if self._started_server:
            self._started_server.guard.check()
        return samples

    def _load_of(self, wanted: Wanted) -> _Load:
        """Return the load that the block asks for, or else the case's. A warm-up at the case's load is closed."""
        case = self._case
        if wanted.rate or wanted.concurrency:
            return _Load(wanted.rate, wanted.concurrency)
        if case.rate and wanted.timed:
            return _Load(case.rate, streams=None)
        if case.rate or case.concurrency == MOST:
            return _Load(rate=None, streams=1)
        return _Load(rate=None, streams=case.concurrency or 1)

    def _send_wave(self, wanted: Wanted, load: _Load) -> list[waves.Exchange]:
        """Put the server under this load for one block, and return the exchanges in the order that they were due."""
        client = self._client
        make_request = client.requests.completion
        client.wait_for_retry_after()
        if wanted.timed:
            client.requests.begin_round(wanted.round)
        if not load.rate:
            return waves.closed_wave(client.target, make_request, load.streams or 1, wanted.most, wanted.seconds)
        offsets = arrivals(load.rate, self._case.seed or 0, wanted.round, wanted.most, wanted.seconds)
        return waves.open_wave(client.target, make_request, offsets, self._case.concurrency)

    def _retry_until_one_succeeds(self, answers: list[_Answer]) -> None:
        """Add single requests to a wave in which all have failed. Raise `ServerError` after `MAX_TRIES` failures."""
        while all(answer.reply.fault for answer in answers):
            if len(answers) >= MAX_TRIES:
                raise self._client.error_for(answers[-1].reply)
            exchange = self._client.send(self._client.requests.completion())
            answers.append(_Answer(exchange, self._client.read_reply(exchange)))

    def _as_samples(self, answers: list[_Answer], load: _Load) -> Samples:
        """Return a wave as a block, with one sample for each whole answer and the faults of the others."""
        began = answers[0].exchange.due
        successes = [answer for answer in answers if not answer.reply.fault]
        latencies = [answer.token_stream().total_seconds() for answer in successes]
        # Arrivals do not wait for a busy server, but a stream's wait is part of what the server lets through.
        ended = max(exchange.answered if load.rate else exchange.ended for exchange, _ in answers)
        return Samples(
            latencies,
            self._stored_parts(successes, began),
            seconds=ended - began,
            least=self._shortest_wave_seconds(latencies),
            faults=[reply.fault for _, reply in answers if reply.fault] or None,
            rate=load.rate,
            concurrency=load.streams,
        )

    def _stored_parts(self, successes: list[_Answer], wave_began: float) -> Parts:
        """Return what is stored of each whole answer: when it was due and sent, its chunks, and its token counts."""
        exchanges = [answer.exchange for answer in successes]
        replies = [answer.reply for answer in successes]
        due_and_sent = [
            [round(moment - wave_began, STORED_DECIMALS) for moment in (exchange.due, exchange.sent)]
            for exchange in exchanges
        ]
        prompt_tokens = [_as_part(reply.prompt_tokens) for reply in replies]
        if self._client.requests.api == "embeddings":
            return {"due": due_and_sent, "prompt_tokens": prompt_tokens}
        parts: Parts = {
            "chunks": [answer.token_stream().chunk_offsets() for answer in successes],
            "due": due_and_sent,
            "prompt_tokens": prompt_tokens,
            "output_tokens": [_as_part(reply.output_tokens) for reply in replies],
        }
        if any(reply.unseen_tokens for reply in replies):
            parts["unseen"] = [_as_part(reply.unseen_tokens) for reply in replies]
        if self._client.requests.has_mixed_lengths:
            parts["asked_tokens"] = [[cast(Request, exchange.request).new_tokens] for exchange in exchanges]
        if self._client.requests.has_later_turns:
            parts["turn"] = [[cast(Request, exchange.request).turn] for exchange in exchanges]
        return parts

    def _shortest_wave_seconds(self, latencies: list[float]) -> float:
        """Return the seconds of the shortest useful wave, which is one block of requests.

        At a fixed rate, that is how long its requests take to arrive. Otherwise it is twice the mean latency.
        """
        rate = self._case.rate
        if rate and rate != MOST:
            return wave_size(self._case) / rate
        return 2 * sum(latencies) / len(latencies)


def _as_part(count: int | None) -> list[float]:
    """Return a count as one sample's part, which is empty where the count is unknown or zero."""
    return [count] if count else []
