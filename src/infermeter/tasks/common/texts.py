"""Turns texts into tokens, and tokens back into texts, with the model's own tokenizer."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy

from infermeter.tasks.common.types import DECODER_INPUT, BadInput, CannotAnswer, Padding, Piece, Prepared, Settings

#: Maps each input that a tokenizer makes to the attribute of an encoding that holds it.
TOKEN_INPUTS = {"input_ids": "ids", "token_type_ids": "type_ids", "attention_mask": "attention_mask"}


class TextEncoder:
    """The tokenizer in a model's folder. With a `tokenizer.json`, encoding and decoding need no transformers."""

    def __init__(self, folder: Path, settings: Settings) -> None:
        self._folder = folder
        self._settings = settings

    @cached_property
    def fast(self) -> Any:
        """The tokenizer from the `tokenizers` library, which knows where each token lies in the text."""
        from tokenizers import Tokenizer

        if self._settings.has_slow_tokenizer:
            raise CannotAnswer("the model's tokenizer has no tokenizer.json, which this task needs. Save one beside it")
        tokenizer = Tokenizer.from_file(str(self._folder / "tokenizer.json"))
        tokenizer.no_padding()
        tokenizer.no_truncation()
        return tokenizer

    @cached_property
    def from_transformers(self) -> Any:
        """The tokenizer as transformers loads it, with its chat template."""
        import transformers

        trust_remote_code = self._settings.trust_remote_code
        return transformers.AutoTokenizer.from_pretrained(self._folder, trust_remote_code=trust_remote_code)

    def padding(self) -> Padding:
        """Return how rows of tokens are padded."""
        pad_token = self._settings.pad_token
        values: dict[str, float] = {"input_ids": pad_token, DECODER_INPUT: pad_token}
        values.update(attention_mask=0, token_type_ids=0)
        return Padding(values, is_left=self._settings.pads_left, unit="tokens")

    def packages(self) -> list[str]:
        """Return the distributions that this tokenizer needs."""
        if self._settings.has_slow_tokenizer:
            return ["transformers", "sentencepiece"]
        return ["tokenizers", "transformers"] if self._settings.tidies_spaces else ["tokenizers"]

    def encode(self, given: Any) -> Prepared:
        """Prepare a text or a pair of texts, cut to the model's length. The context holds where each token ends."""
        texts = texts_of(given)
        if len(texts) == 2 and not self._settings.takes_pairs:
            raise BadInput("It was saved without token_type_ids. For pairs, measure it with --data of pairs.")
        if self._settings.has_slow_tokenizer:
            return self._encode_slowly(texts)
        (encoding, *rest) = self.windows(*texts)
        token_ends = [end for _, end in encoding.offsets]
        return Prepared([self.piece_of(encoding)], token_ends, was_cut=bool(rest))

    def _encode_slowly(self, texts: list[str]) -> Prepared:
        """Prepare one or two texts with a tokenizer that has no `tokenizer.json`."""
        tokenizer = self.from_transformers
        limit = self._settings.max_tokens
        made = tokenizer(*texts, truncation=True, max_length=limit, return_attention_mask=True)
        length = len(made["input_ids"])
        was_cut = length == limit and len(tokenizer(*texts, verbose=False)["input_ids"]) > length
        return Prepared([self._piece(made)], was_cut=was_cut)

    def windows(self, *texts: Any, overlap: int = 0, cuts_second: bool = False, is_words: bool = False) -> list[Any]:
        """Return the encodings of as many windows as the texts need to fit the model, which share `overlap` tokens."""
        tokenizer = self.fast
        if self._settings.max_tokens:
            tokenizer.enable_truncation(
                self._settings.max_tokens,
                stride=overlap,
                strategy="only_second" if cuts_second else "longest_first",
                direction="left" if self._settings.cuts_left else "right",
            )
        try:
            encoding = tokenizer.encode(*texts, is_pretokenized=is_words)
        finally:
            tokenizer.no_truncation()
        return [encoding, *encoding.overflowing]

    def piece_of(self, encoding: Any) -> Piece:
        """Return one of the encodings that `windows` gave as a piece."""
        return self._piece({name: getattr(encoding, attribute) for name, attribute in TOKEN_INPUTS.items()})

    def piece_of_tokens(self, tokens: list[int]) -> Piece:
        """Return the tokens of one text as a piece."""
        count = len(tokens)
        return self._piece({"input_ids": tokens, "token_type_ids": [0] * count, "attention_mask": [1] * count})

    def _piece(self, made: Any) -> Piece:
        """Return those of a tokenizer's lists that the model takes as a piece."""
        tokens = made["input_ids"]
        if not tokens or max(tokens) >= (self._settings.vocabulary_size or numpy.inf):
            raise BadInput("its text gives no tokens that the model has. Check the text and the tokenizer.")
        names = [name for name in TOKEN_INPUTS if name in self._settings.inputs and name in made]
        return Piece({name: numpy.array([made[name]], "int64") for name in names}, len(tokens))

    def tokens(self, text: str, with_special_tokens: bool = False) -> list[int]:
        """Return all the tokens of a text, however many they are."""
        if self._settings.has_slow_tokenizer:
            return list(self.from_transformers.encode(text, add_special_tokens=with_special_tokens))
        return list(self.fast.encode(text, add_special_tokens=with_special_tokens).ids)

    def decode(self, tokens: Sequence[int]) -> str:
        """Return the text of these tokens, without the special ones."""
        needs_transformers = self._settings.has_slow_tokenizer or self._settings.tidies_spaces
        tokenizer = self.from_transformers if needs_transformers else self.fast
        return str(tokenizer.decode(list(tokens), skip_special_tokens=True))


def texts_of(given: Any) -> list[str]:
    """Return the one or two texts of an input. A pair is a tuple or a list of two."""
    texts = [given] if isinstance(given, str) else given
    is_sequence = isinstance(texts, (list, tuple)) and len(texts) in (1, 2)
    if not is_sequence or not all(isinstance(text, str) for text in texts):
        raise BadInput("it is neither a text nor a pair of texts. Give one of those.")
    return list(texts)
