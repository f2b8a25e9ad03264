"""Answers the quality pass of a generation: how well a side predicts real texts, or transcribes real clips."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy

from infermeter.core.building import feeding
from infermeter.core.exchange.tensors import is_torch_tensor
from infermeter.core.spec.case import Case
from infermeter.data.batches import Batches
from infermeter.data.scoring.answers import Reply, language_reply, note_raw_output
from infermeter.data.store import Encoded
from infermeter.runtimes.decoder import DECODER_INPUT, Decoder
from infermeter.workloads.generate.worker.real_prompts import judged_prompt_length, prompt_of


class Responder:
    """Gives a decoder's reply to one real input at a time.

    Each side reads the true text, token by token through its cache, so that the sides never part ways.
    """

    def __init__(
        self, case: Case, batches: Batches, decoder_of: Callable[[dict[str, Any], int], Decoder], is_static: bool
    ) -> None:
        """`decoder_of` gives the decoder of a prompt and a number of new tokens. `is_static` describes its cache."""
        self._case = case
        self._batches = batches
        self._decoder_of = decoder_of
        # A static cache has the size of the timed batch, which copies of the one input must fill.
        self._copies = batches.batching.batch if is_static else 1
        self._max_transcript_tokens = feeding.longest_transcript(batches.layout)
        reading = batches.store.reading()
        if batches.layout.kind == "transcripts":
            from infermeter.data.scoring.speech import Transcriber

            self._transcriber = Transcriber(reading, self._max_transcript_tokens)

    def __call__(self, group: list[int], rows: list[Encoded], bases: list[Reply | None]) -> list[Reply]:
        """Return the reply to a group of one row: a transcript for a clip, or the predictions for a text."""
        (row,) = rows
        if self._batches.layout.kind != "transcripts":
            return [self._predict_text(row)]
        logits, step = self._prefill(prompt_of(self._case, self._batches, group), self._max_transcript_tokens)
        return [self._transcriber.reply(self._transcriber.by_steps(logits, step), row)]

    def _predict_text(self, row: Encoded) -> Reply:
        """Feed a text's own tokens after its prompt, and return how the logits at each of them predict the next."""
        new_tokens = self._case.new_tokens
        assert new_tokens
        _, arrays = row.inputs
        input_ids = arrays["input_ids"]
        if DECODER_INPUT in arrays:  # the whole text is the encoder's, and the decoder reads the target
            first_position = 0
            prompt = input_ids
            true_tokens = arrays[DECODER_INPUT][0, 1:new_tokens]
        else:
            prompt_length = judged_prompt_length(self._case, row.length)
            if prompt_length >= row.length:  # nothing follows the prompt
                return language_reply(numpy.zeros((0, 1), "float32"), row, row.length)
            first_position = prompt_length - 1
            prompt = input_ids[:, :prompt_length]
            true_tokens = input_ids[0, prompt_length : min(prompt_length + new_tokens, row.length) - 1]
        logits, step = self._prefill({"input_ids": prompt}, new_tokens)
        all_logits = numpy.stack([logits, *(step(int(token)) for token in true_tokens)])
        reply = language_reply(all_logits, row, first_position)
        note_raw_output(reply, [all_logits], [])
        return reply

    def _prefill(self, prompt: dict[str, Any], new_tokens: int) -> tuple[Any, Callable[[int], Any]]:
        """Run a prompt. Return its logits, and a function that feeds one more token and returns the next logits."""
        copied_prompt = {name: array.repeat(self._copies, 0) for name, array in prompt.items()}
        decoder = self._decoder_of(copied_prompt, new_tokens)
        prompt_logits = decoder.prefill(True)
        # A decoder without `force` takes tokens only in the form in which it picks them.
        picked = None if decoder.force else decoder.pick(prompt_logits, True)

        def first_row(logits: Any) -> Any:
            return decoder.to_numpy(logits)[0].copy()

        def step(token: int) -> Any:
            if decoder.force:
                return first_row(decoder.force(numpy.full((self._copies, 1), token, "int64")))
            assert is_torch_tensor(picked) and picked is not None
            return first_row(decoder.step(picked.new_full(picked.shape, token)))

        return first_row(prompt_logits), step
