"""Three ways to get a model's logits for the next token: by whole passes, by steps, and through transformers' cache."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy

from infermeter.tasks.common.types import DECODER_INPUT, Piece

#: The name of the cache differs between versions of transformers.
_CACHE_NAMES = ("cache", "past_key_values")


class Decoder(Protocol):
    """Continues one input. Its sequences are the decoder's tokens, which without an encoder include the prompt."""

    #: Whether several sequences at once cost no more than each of them alone, so that a beam search is practical.
    has_beams: bool
    #: The most new tokens that it has room for, if it has a limit of its own.
    max_new_tokens: int | None

    def next_logits(self, sequences: list[list[int]]) -> Any:
        """Return a row of logits for the token that follows each of these sequences, which have one length."""


def decoder_ids(tokens: Sequence[int]) -> Any:
    """Return tokens as the input of a pass without a cache.

    An export may not hold for a single position, so one token is fed twice. That does not change its own logits.
    """
    return numpy.array([[*tokens, *tokens] if len(tokens) == 1 else tokens], "int64")


def with_tokens(piece: Piece, tokens: Sequence[int]) -> Piece:
    """Return a piece in which the decoder is fed these tokens, in place of the piece's own."""
    ids = decoder_ids(tokens)
    if DECODER_INPUT in piece.arrays:
        return Piece({**piece.arrays, DECODER_INPUT: ids}, piece.length)
    arrays = {"input_ids": ids, "token_type_ids": numpy.zeros_like(ids), "attention_mask": numpy.ones_like(ids)}
    return Piece({name: arrays[name] for name in piece.arrays}, ids.shape[1])


class PassDecoder:
    """Decodes with a model that has no cache, by a whole forward pass for each token.

    A pass gives the logits at every position. So the rest of a guess is fed too, and no further pass is needed for as
    long as the guess is right.
    """

    has_beams = True
    max_new_tokens: int | None = None

    def __init__(self, logits_along: Callable[[list[int]], Any], guess: Sequence[int] = ()) -> None:
        self._logits_along = logits_along
        self._guess = list(guess)
        self._fed: list[int] = []
        self._logits: Any = None

    def next_logits(self, sequences: list[list[int]]) -> Any:
        """Return the logits that follow each sequence."""
        if len(sequences) > 1:
            self._guess = []  # Each beam needs a pass of its own anyway.
        return numpy.stack([self._logits_after(tokens) for tokens in sequences])

    def _logits_after(self, tokens: list[int]) -> Any:
        """Return the logits that follow these tokens, from the last pass if that began with them."""
        if tokens != self._fed[: len(tokens)]:
            self._fed = tokens + self._guess[len(tokens) :]
            self._logits = self._logits_along(self._fed)
        return self._logits[len(tokens) - 1].copy()


class StepDecoder:
    """Decodes with a model that keeps the cache of one sequence."""

    has_beams = False

    def __init__(self, step: Callable[[list[int], Any], tuple[Any, Any]], max_new_tokens: int | None = None) -> None:
        """`step` takes new tokens and a cache, which is None at first. It returns the last logits and the cache."""
        self.max_new_tokens = max_new_tokens
        self._step = step
        self._fed: list[int] = []
        self._cache: Any = None

    def next_logits(self, sequences: list[list[int]]) -> Any:
        """Return the logits that follow the one sequence. It starts anew unless that continues the last one."""
        (tokens,) = sequences
        if len(tokens) <= len(self._fed) or tokens[: len(self._fed)] != self._fed:
            self._fed = []
            self._cache = None
        logits, self._cache = self._step(tokens[len(self._fed) :], self._cache)
        self._fed = list(tokens)
        return numpy.array([logits], "float32")


class _EncoderOutputs(NamedTuple):
    """An encoder's states as a model's `forward` takes them. Some models read them by position, and some by name."""

    last_hidden_state: Any
    hidden_states: None = None
    attentions: None = None


class TransformersDecoder:
    """Decodes with a transformers model on torch. The encoder runs once, and the cache follows the beams."""

    has_beams = True
    max_new_tokens: int | None = None

    def __init__(self, call: Callable[[dict[str, Any], dict[str, Any]], Any], piece: Piece) -> None:
        """`call` takes NumPy inputs and further keyword arguments, and returns the model's own output object."""
        self._call = call
        self._piece = piece
        self._sequences: list[list[int]] = []
        self._cache: Any = None
        self._cache_name = ""
        self._encoder_states: Any = None

    def next_logits(self, sequences: list[list[int]]) -> Any:
        """Return the logits that follow each sequence."""
        self._follow(sequences)
        new_tokens = sequences if self._cache is None else [tokens[-1:] for tokens in sequences]
        ids = numpy.array(new_tokens, "int64")
        arguments: dict[str, Any] = {"use_cache": True}
        if self._cache is not None:
            arguments[self._cache_name] = self._cache
        if DECODER_INPUT in self._piece.arrays:
            arrays = {name: array.repeat(len(ids), 0) for name, array in self._piece.arrays.items()}
            arrays[DECODER_INPUT] = ids
        else:
            arrays = {"input_ids": ids}
        if self._encoder_states is not None:
            arguments["encoder_outputs"] = _EncoderOutputs(self._encoder_states[:1].expand(len(ids), -1, -1))

        output = self._call(arrays, arguments)
        self._sequences = [list(tokens) for tokens in sequences]
        self._cache_name = next((name for name in output if name in _CACHE_NAMES), "")
        self._cache = output[self._cache_name] if self._cache_name else None
        self._encoder_states = getattr(output, "encoder_last_hidden_state", None)
        return output.logits[:, -1].float().cpu().numpy()

    def _follow(self, sequences: list[list[int]]) -> None:
        """Give each sequence the cache of the one that it continues. Drop the cache if some sequence has none."""
        import torch

        if self._cache is None or not all(tokens[:-1] in self._sequences for tokens in sequences):
            self._cache = None
            return
        parents = [self._sequences.index(tokens[:-1]) for tokens in sequences]
        if parents != list(range(len(self._sequences))):
            self._cache.reorder_cache(torch.tensor(parents))
