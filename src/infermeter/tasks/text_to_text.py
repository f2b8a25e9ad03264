"""Translation and summarising with an encoder and a decoder. The answer is a text, by the model's generation config."""

from __future__ import annotations

from typing import Any

from infermeter.tasks.common.decoders import decoder_ids
from infermeter.tasks.common.search import start_tokens
from infermeter.tasks.common.texts import texts_of
from infermeter.tasks.common.types import DECODER_INPUT
from infermeter.tasks.common.writing import REFERENCE_COLUMNS, Writing
from infermeter.tasks.interface import LABEL_COLUMNS, Piece, Prepared


class TextToText(Writing):
    """Answers a text with a text.

    The option `prefix` goes before each input. `target_frame` holds the special tokens before and after an answer.
    """

    name = "text-to-text"
    label_columns = (*REFERENCE_COLUMNS, *LABEL_COLUMNS)

    def decoder_prompt(self, piece: Piece) -> list[int]:
        """Return the token that the decoder starts from."""
        return start_tokens(self.settings.generation)

    def reference_tokens(self, reference: str) -> list[int]:
        """Return the tokens of a reference, cut to the model's length."""
        limit = self.settings.max_tokens
        if self.settings.has_slow_tokenizer:  # It may have another vocabulary for the target language.
            return list(
                self.texts.from_transformers(text_target=reference, truncation=True, max_length=limit).input_ids
            )
        if "target_frame" not in self.settings.options:
            return self.texts.tokens(reference, with_special_tokens=True)[:limit]
        before, after = self.settings.options["target_frame"]
        return [*before, *self.texts.tokens(reference), *after][:limit]

    def prepare(self, given: Any) -> Prepared:
        """Tokenise a text for the encoder. The decoder gets only its first token."""
        first, *rest = texts_of(given)
        prepared = self.texts.encode([self.settings.options.get("prefix", "") + first, *rest])
        piece = prepared.pieces[0]
        piece.arrays[DECODER_INPUT] = decoder_ids(self.decoder_prompt(piece))
        return Prepared([piece], was_cut=prepared.was_cut, is_decoded=True)

    def prepare_example(self, given: Any, label: Any) -> Prepared:
        """Prepare the timed pass, in which the decoder is fed the reference, or without one the input's own tokens."""
        prepared = self.prepare(given)
        piece = prepared.pieces[0]
        target = piece.arrays["input_ids"][0].tolist() if label is None else self.reference_tokens(label[0])
        piece.arrays[DECODER_INPUT] = decoder_ids(self.decoder_prompt(piece) + target[:-1])
        return prepared
