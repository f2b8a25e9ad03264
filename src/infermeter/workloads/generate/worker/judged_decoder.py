"""A generation's decoder as the model that a task asks for answers. Every token goes through its cache."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy

from infermeter.core.spec.case import Case
from infermeter.core.worker.judging.models import JudgedModel
from infermeter.data.batches import Batches
from infermeter.tasks.common.decoders import StepDecoder
from infermeter.tasks.common.types import DECODER_INPUT
from infermeter.tasks.interface import Outputs, Piece
from infermeter.workloads.generate.worker.other_prompts import PromptDecoders, Step
from infermeter.workloads.generate.worker.real_prompts import judged_prompt_length, prompt_of


class JudgedDecoder(JudgedModel):
    """Answers one input at a time."""

    def __init__(self, case: Case, batches: Batches, decoders: PromptDecoders) -> None:
        super().__init__(batches)
        assert case.new_tokens
        self._case = case
        self._new_tokens = case.new_tokens
        self._decoders = decoders

    def _decoder(self, piece: Piece, guess: Sequence[int]) -> StepDecoder:
        """Return a decoder that writes up to `--new-tokens`, or for a clip its whole transcript."""
        is_text = self.batches.layout.unit == "tokens"
        capacity = self._new_tokens if is_text else self.batches.layout.max_decoded

        def step(tokens: list[int], feed: Step | None) -> tuple[Any, Step]:
            logits = None
            if feed is None:
                prompt, tokens = self._split_prompt(piece, tokens)
                logits, feed = self._decoders.prefill(prompt, capacity)
            for token in tokens:
                logits = feed(token)
            return logits, feed

        return StepDecoder(step, self._new_tokens if is_text else None)

    def _split_prompt(self, piece: Piece, tokens: list[int]) -> tuple[dict[str, Any], list[int]]:
        """Return the arrays that a generation starts from, and those of the decoder's tokens that come after them."""
        if DECODER_INPUT not in piece.arrays:
            return {"input_ids": numpy.array([tokens], "int64")}, []
        if "input_ids" in piece.arrays:
            return {"input_ids": piece.arrays["input_ids"]}, tokens[1:]
        return prompt_of(self._case, self.batches, [self._row_by_piece[piece]]), tokens[1:]

    def logits_along(self, piece: Piece, tokens: list[int], first: int) -> tuple[int, Any]:
        """Feed up to `--new-tokens` of these tokens one by one. A document's other tokens are its prompt."""
        is_document = first == 0 and DECODER_INPUT not in piece.arrays and len(tokens) == piece.length
        if is_document:
            first = judged_prompt_length(self._case, len(tokens)) - 1
            tokens = tokens[:-1]  # Nothing follows the last one.
        tokens = tokens[: first + self._new_tokens]
        if first >= len(tokens):
            return first, numpy.zeros((0, 1), "float32")
        decoder = self._decoder(piece, ())
        logits = numpy.concatenate([decoder.next_logits([tokens[: end + 1]]) for end in range(first, len(tokens))])
        self._note(Outputs({"logits": logits}))
        return first, logits
