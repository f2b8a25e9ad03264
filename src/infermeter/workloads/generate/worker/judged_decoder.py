"""A generation's decoder as the model that a task asks for answers. Every token goes through its cache."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy

from infermeter.core.exchange.tensors import is_torch_tensor
from infermeter.core.spec.case import Case
from infermeter.core.worker.judging.models import JudgedModel
from infermeter.data.batches import Batches
from infermeter.runtimes.decoder import Decoder
from infermeter.tasks.common.decoders import StepDecoder
from infermeter.tasks.common.types import DECODER_INPUT
from infermeter.tasks.interface import Outputs, Piece
from infermeter.workloads.generate.worker.real_prompts import judged_prompt_length, prompt_of

#: Feeds one more token, and returns the next logits.
_Step = Callable[[int], Any]


class JudgedDecoder(JudgedModel):
    """Answers one input at a time."""

    def __init__(
        self, case: Case, batches: Batches, decoder_of: Callable[[dict[str, Any], int], Decoder], is_static: bool
    ) -> None:
        """`decoder_of` gives the decoder of a prompt and a number of new tokens. `is_static` describes its cache."""
        super().__init__(batches)
        assert case.new_tokens
        self._case = case
        self._new_tokens = case.new_tokens
        self._decoder_of = decoder_of
        # A static cache has the size of the timed batch, which copies of the one input must fill.
        self._copies = batches.batching.batch if is_static else 1

    def _decoder(self, piece: Piece, guess: Sequence[int]) -> StepDecoder:
        """Return a decoder that writes up to `--new-tokens`, or for a clip its whole transcript."""
        is_text = self.batches.layout.unit == "tokens"
        capacity = self._new_tokens if is_text else self.batches.layout.max_decoded

        def step(tokens: list[int], feed: _Step | None) -> tuple[Any, _Step]:
            logits = None
            if feed is None:
                prompt, tokens = self._split_prompt(piece, tokens)
                logits, feed = self._prefill(prompt, capacity)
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

    def _prefill(self, prompt: dict[str, Any], new_tokens: int) -> tuple[Any, _Step]:
        """Run a prompt. Return its logits, and a function that feeds one more token and returns the next logits."""
        copied_prompt = {name: array.repeat(self._copies, 0) for name, array in prompt.items()}
        return prefill(self._decoder_of(copied_prompt, new_tokens), self._copies)


def prefill(decoder: Decoder, copies: int) -> tuple[Any, _Step]:
    """Run a decoder's prompt, whose rows are copies of one. Return its logits, and a function that takes a step."""
    prompt_logits = decoder.prefill(True)
    # A decoder without `force` takes tokens only in the form in which it picks them.
    picked = None if decoder.force else decoder.pick(prompt_logits, True)

    def first_row(logits: Any) -> Any:
        return decoder.to_numpy(logits)[0].copy()

    def step(token: int) -> Any:
        if decoder.force:
            return first_row(decoder.force(numpy.full((copies, 1), token, "int64")))
        assert is_torch_tensor(picked) and picked is not None
        return first_row(decoder.step(picked.new_full(picked.shape, token)))

    return first_row(prompt_logits), step
