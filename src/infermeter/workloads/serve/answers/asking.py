"""Puts prompts to one side's worker: alone, again, under load, and from the prefix of another side's answer."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from itertools import cycle, islice

from infermeter.core.processes.pool import Pool
from infermeter.core.spec.case import Case
from infermeter.workloads.serve.answers.difference import compare
from infermeter.workloads.serve.answers.evidence import Pair, are_spelt
from infermeter.workloads.serve.answers.messages import NO_SPELLING, Answer, AskPrompts, Prompt

#: An answer is compared on this many tokens, unless its whole text is scored.
SHORT_ANSWER_TOKENS = 24
#: A slow side gets no further prompts after this long, once it has answered this many. As many are asked again.
MAX_SECONDS = 45.0
MIN_PROMPTS = 24
_PROMPTS_PER_REQUEST = 4
#: Under load, each prompt is asked twice, so that a fault in one request of ten shows several times.
_MIN_REQUESTS_UNDER_LOAD = 96
_MIN_REQUESTS_PER_STREAM = 2
_MAX_CONTINUATIONS = 2
_MAX_SECONDS_FOR_CONTINUATIONS = 20.0

#: A prompt, with the answer that a side gave to it alone.
Answered = tuple[Prompt, Answer]


class Asker:
    """One side's worker, for as long as the pass needs it. Its methods raise `Failure` if the worker fails."""

    def __init__(self, pool: Pool, case: Case, report: Callable[[float], None]) -> None:
        """Start the worker. `report` is told the share of some prompts that has been answered."""
        self._clock = pool.clock
        self._task = pool.recipe(case).task
        self._report = report
        self._worker = pool.open(case, fingerprint=False).worker
        self._slowest_answer_seconds = 0.0

    def close(self) -> None:
        """End the worker, and any server that it has started."""
        self._worker.close()

    def ask(self, prompts: list[Prompt], max_seconds: float = math.inf, min_count: int = MIN_PROMPTS) -> list[Answered]:
        """Return the prompts with their answers, one request at a time.

        Once `max_seconds` have passed and `min_count` are answered, the rest are left out.
        """
        began = self._clock()
        answers: list[Answer] = []
        for start in range(0, len(prompts), _PROMPTS_PER_REQUEST):
            if start >= min_count and self._clock() - began > max_seconds:
                break
            self._report(start / len(prompts))
            sent_at = self._clock()
            some = prompts[start : start + _PROMPTS_PER_REQUEST]
            answers += self._worker.ask(AskPrompts(self._task, some))
            self._slowest_answer_seconds = max(self._slowest_answer_seconds, (self._clock() - sent_at) / len(some))
        return list(zip(prompts, answers))

    def ask_again(self, first: list[Answered]) -> list[Pair]:
        """Return some of this side's answers beside those that it gives when it is asked again."""
        first = first[:MIN_PROMPTS]
        again = self.ask([_shortened(prompt) for prompt, _ in first])
        return [Pair(prompt, answer, repeat) for (prompt, answer), (_, repeat) in zip(first, again)]

    def ask_under_load(self, alone: list[Answered], streams: int) -> list[Pair]:
        """Return this side's answers alone beside those that it gives with this many requests in flight."""
        count = max(len(alone), min(_MIN_REQUESTS_UNDER_LOAD, 4 * len(alone)), _MIN_REQUESTS_PER_STREAM * streams)
        asked = list(islice(cycle(alone), count))
        self._report(0.0)
        request = AskPrompts(self._task, [_shortened(prompt) for prompt, _ in asked], streams)
        answers = self._worker.ask(request, count * self._slowest_answer_seconds)
        return [Pair(_shortened(prompt), answer, loaded) for (prompt, answer), loaded in zip(asked, answers)]

    def continue_from_prefixes(self, pairs: list[Pair]) -> None:
        """Add positions to the pairs that part early, by having this side continue the reference's answer."""
        if not are_spelt([pair.reference for pair in pairs]):
            return
        partings = [(pair, pair.difference.parted_at) for pair in pairs]
        deadline = self._clock() + _MAX_SECONDS_FOR_CONTINUATIONS
        for _ in range(_MAX_CONTINUATIONS):
            starts = [(pair, start) for pair, parted_at in partings if (start := _restart(pair, parted_at))]
            prompts = [_continuation(pair, start) for pair, start in starts]
            continuations = self.ask(prompts, deadline - self._clock(), min_count=0)
            partings = []
            for (pair, start), (_, answer) in zip(starts, continuations):
                # Any other count means that the side split the prefix otherwise, or began a new message after it.
                if answer.positions and answer.prompt_tokens == (pair.other.prompt_tokens or 0) + start:
                    difference = compare(pair.reference, answer, start)
                    pair.difference = pair.difference.plus(difference)
                    partings.append((pair, difference.parted_at))


def _shortened(prompt: Prompt) -> Prompt:
    """Return a prompt that asks only for as many tokens as log-probabilities need."""
    return replace(prompt, new_tokens=min(prompt.new_tokens, SHORT_ANSWER_TOKENS))


def _restart(pair: Pair, parted_at: int | None) -> int | None:
    """Return how many of the reference's tokens to continue from, or None if that would gain too little."""
    tokens = pair.reference.tokens[:SHORT_ANSWER_TOKENS]
    if parted_at is None or not pair.other.prompt_tokens:
        return None
    for start in range(parted_at + 1, len(tokens) // 2 + 1):
        if NO_SPELLING in tokens[:start]:
            return None
        if not tokens[start - 1][-1].isspace():  # a template may trim that
            return start
    return None


def _continuation(pair: Pair, start: int) -> Prompt:
    """Return the prompt that asks for the rest of the reference's answer, after this many of its tokens."""
    tokens = pair.reference.tokens[:SHORT_ANSWER_TOKENS]
    return replace(pair.prompt, prefix="".join(tokens[:start]), new_tokens=len(tokens) - start)
