"""Reads the log-probabilities of a streamed chunk, in the chat API's form or in that of the completions API."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from infermeter.workloads.serve.answers.messages import Position


def positions_in(logprobs: dict[str, Any]) -> Iterator[Position]:
    """Yield each token of a chunk's `logprobs`, with the likeliest tokens at its place."""
    # llama-server uses the chat API's form for completions too.
    for entry in logprobs.get("content") or ():
        likeliest = [(rival["token"], rival["logprob"]) for rival in entry.get("top_logprobs") or ()]
        yield Position.of(entry["token"], likeliest)
    for token, by_token in zip(logprobs.get("tokens") or (), logprobs.get("top_logprobs") or ()):
        yield Position.of(token, (by_token or {}).items())
