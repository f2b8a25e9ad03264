"""The greedy transcript of a speech model with a decoder."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy

from infermeter.data.scoring.answers import RawOutput, Reply, non_finite_kinds
from infermeter.data.store import Encoded


class Transcriber:
    def __init__(self, reading: dict[str, Any], longest: int) -> None:
        from tokenizers import Tokenizer

        self._reading, self._longest = reading, longest
        self._tokenizer = Tokenizer.from_str(reading["tokenizer"])
        #: The kinds of values that were not finite among the logits of the latest transcription.
        self._non_finite: set[str] = set()

    def _after(self, count: int, logits: Any) -> int:
        """The token that follows the first `count`."""
        self._non_finite |= non_finite_kinds([logits])
        start, languages = self._reading["start"], self._reading["languages"]
        if count == 1 and languages:
            return int(languages[logits[languages].argmax()])
        if count < len(start):
            return int(start[count])
        scores = logits.copy()
        scores[[*self._reading["never"], *(self._reading["never_first"] if count == len(start) else ())]] = -numpy.inf
        return int(self._reading["end"] if numpy.isnan(scores).any() else scores.argmax())

    def _is_done(self, tokens: list[int]) -> bool:
        return len(tokens) >= self._longest or (len(tokens) > 1 and tokens[-1] == self._reading["end"])

    def by_steps(self, logits: Any, step: Callable[[int], Any]) -> list[int]:
        """With a cache. `logits` follow the first token."""
        self._non_finite = set()
        tokens = [self._reading["start"][0], self._after(1, logits)]
        while not self._is_done(tokens):
            tokens.append(self._after(len(tokens), step(tokens[-1])))
        return tokens

    def by_passes(self, forward: Callable[[list[list[int]]], Any], guesses: list[list[int]]) -> list[list[int]]:
        """Without a cache. A pass confirms a guess as far as it is right, and the rest of it is the next guess."""
        self._non_finite = set()
        known = [self._reading["start"][:1] for _ in guesses]
        while not all(map(self._is_done, known)):
            fed = [[*sure, *guess[len(sure) :]][: self._longest] for sure, guess in zip(known, guesses)]
            for at, logits in enumerate(forward(fed)):
                guesses[at] = [fed[at][0], *(self._after(n + 1, logits[n]) for n in range(len(fed[at])))]
                sure = known[at]
                while not self._is_done(sure) and sure == fed[at][: len(sure)]:
                    sure.append(guesses[at][len(sure)])
        return known

    def reply(self, tokens: list[int], row: Encoded) -> Reply:
        text = self._tokenizer.decode(tokens[len(self._reading["start"]) :], skip_special_tokens=True).strip()
        reply = Reply("transcripts", text=text, label=row.label, tokens=tokens)
        reply.raw, reply.non_finite = RawOutput.of([], [text]), self._non_finite
        return reply
