"""Searches for the tokens of an answer as a model's generation config says: greedily, or with beams.

It gives the tokens of transformers' `generate`, on any runtime. It never samples, so one input has one answer.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy

from infermeter.tasks.common.decoders import Decoder
from infermeter.tasks.common.scores import log_softmax
from infermeter.tasks.common.types import CannotAnswer

#: The length of an answer where the config gives none, as in transformers' pipelines.
DEFAULT_NEW_TOKENS = 256
#: Old configs hold this `max_length` without meaning it.
_PLACEHOLDER_MAX_LENGTH = 20
#: The settings that change the answer and are not implemented here, each with the value at which it does nothing.
_UNSUPPORTED = {
    "encoder_no_repeat_ngram_size": 0,
    "encoder_repetition_penalty": 1,
    "exponential_decay_length_penalty": None,
    "force_words_ids": None,
    "guidance_scale": 1,
    "num_beam_groups": 1,
    "penalty_alpha": 0,
    "sequence_bias": None,
    "stop_strings": None,
}
#: The settings that `Search` follows.
SUPPORTED = (
    "bad_words_ids",
    "begin_suppress_tokens",
    "decoder_start_token_id",
    "early_stopping",
    "eos_token_id",
    "forced_bos_token_id",
    "forced_eos_token_id",
    "length_penalty",
    "max_length",
    "max_new_tokens",
    "min_length",
    "min_new_tokens",
    "no_repeat_ngram_size",
    "num_beams",
    "renormalize_logits",
    "repetition_penalty",
    "suppress_tokens",
)
#: Every setting that bears on the answer.
KNOWN = (*SUPPORTED, *_UNSUPPORTED)


def token_list(tokens: int | list[int] | None) -> list[int]:
    """Return a setting that is one token, several or None as a list."""
    if tokens is None:
        return []
    return [tokens] if isinstance(tokens, int) else list(tokens)


def start_tokens(config: Mapping[str, Any]) -> list[int]:
    """Return a list of the one token that the decoder of a model with an encoder starts from."""
    return token_list(config.get("decoder_start_token_id"))[-1:] or [0]


def max_length(config: Mapping[str, Any], prompt_length: int, max_positions: int | None) -> int:
    """Return the most tokens that a prompt and its answer may have together."""
    if config.get("max_new_tokens"):
        length = prompt_length + config["max_new_tokens"]
    elif config.get("max_length") not in (None, _PLACEHOLDER_MAX_LENGTH) and config["max_length"] > prompt_length:
        length = config["max_length"]
    else:
        length = prompt_length + DEFAULT_NEW_TOKENS
    return int(min(length, max_positions or length))


class _Beam(NamedTuple):
    """A sequence with its score, which is its log-probability until it has ended."""

    score: float
    tokens: list[int]


class Search:
    """The search for one answer."""

    def __init__(
        self, config: Mapping[str, Any], decoder: Decoder, prompt: list[int], max_positions: int | None = None
    ) -> None:
        """`prompt` holds the decoder's first tokens. `max_positions` is the model's limit on all its tokens."""
        for name, harmless in _UNSUPPORTED.items():
            if config.get(name) not in (None, harmless):
                raise CannotAnswer(f"the model's generation config sets {name}, which infermeter cannot follow")
        self._config = {name: value for name, value in config.items() if value is not None}
        self._decoder = decoder
        self._prompt = prompt
        self._ends = token_list(config.get("eos_token_id"))
        self._max_length = max_length(config, len(prompt), max_positions)
        if decoder.max_new_tokens:
            self._max_length = min(self._max_length, len(prompt) + decoder.max_new_tokens)

    def run(self) -> list[int]:
        """Return the answer's tokens, without the prompt and with the token that ends it."""
        beam_count = self._config.get("num_beams", 1) if self._decoder.has_beams else 1
        tokens = self._with_beams(beam_count) if beam_count > 1 else self._greedily()
        return tokens[len(self._prompt) :]

    def _has_ended(self, tokens: list[int]) -> bool:
        """Return whether a sequence is complete."""
        has_end_token = len(tokens) > len(self._prompt) and tokens[-1] in self._ends
        return has_end_token or len(tokens) >= self._max_length

    def _greedily(self) -> list[int]:
        """Take the likeliest token each time. NaN ends the search, as nothing sensible can follow it."""
        tokens = list(self._prompt)
        while not self._has_ended(tokens):
            (logits,) = self._decoder.next_logits([tokens])
            if numpy.isnan(logits).any():
                break
            tokens = [*tokens, int(self._restrict(logits, tokens).argmax())]
        return tokens

    def _with_beams(self, beam_count: int) -> list[int]:
        """Continue the likeliest few sequences side by side, and return the best one that has ended."""
        running = [_Beam(0.0, list(self._prompt))]
        ended: list[_Beam] = []
        while running and not self._is_settled(running[0], ended, beam_count):
            continuations = self._best_continuations(running, max(2, 1 + len(self._ends)) * beam_count)
            for beam in continuations[:beam_count]:
                if self._has_ended(beam.tokens):
                    ended.append(_Beam(self._penalised(beam.score, len(beam.tokens)), beam.tokens))
            ended = sorted(ended, key=lambda beam: -beam.score)[:beam_count]
            running = [beam for beam in continuations if not self._has_ended(beam.tokens)][:beam_count]
        return ended[0].tokens if ended else self._prompt

    def _best_continuations(self, running: list[_Beam], count: int) -> list[_Beam]:
        """Return up to `count` of the likeliest sequences that are one token longer, the best one first."""
        logits = self._decoder.next_logits([beam.tokens for beam in running])
        if numpy.isnan(logits).any():
            return []
        continuations = []
        for beam, log_probabilities in zip(running, log_softmax(logits)):
            scores = self._restrict(log_probabilities, beam.tokens)
            best_tokens = numpy.argpartition(-scores, min(count, len(scores)) - 1)[:count]
            for token in best_tokens[numpy.isfinite(scores[best_tokens])]:
                continuations.append(_Beam(beam.score + float(scores[token]), [*beam.tokens, int(token)]))
        return sorted(continuations, key=lambda beam: -beam.score)[:count]

    def _penalised(self, log_probability: float, length: int) -> float:
        """Return the score by which sequences of different lengths are compared."""
        return float(log_probability / (length - len(self._prompt)) ** self._config.get("length_penalty", 1.0))

    def _is_settled(self, best_running: _Beam, ended: list[_Beam], beam_count: int) -> bool:
        """Return whether enough sequences have ended, and no running one is expected to beat them."""
        early_stopping = self._config.get("early_stopping", False)
        if len(ended) < beam_count:
            return False
        if early_stopping is True:
            return True
        may_gain_by_length = early_stopping == "never" and self._config.get("length_penalty", 1.0) > 0
        length = self._max_length if may_gain_by_length else len(best_running.tokens)
        return self._penalised(best_running.score, length) <= ended[-1].score

    def _restrict(self, scores: Any, tokens: list[int]) -> Any:
        """Return the scores for the token after `tokens`, with the config's penalties, bans and forced tokens."""
        config = self._config
        scores = numpy.array(scores, "float32")
        penalty = config.get("repetition_penalty", 1.0)
        if penalty != 1.0:
            seen = scores[tokens]
            scores[tokens] = numpy.where(seen < 0, seen * penalty, seen / penalty)
        scores[self._banned(tokens)] = -numpy.inf
        forced = self._forced(tokens)
        if forced:
            scores[:] = -numpy.inf
            scores[forced] = 0
        suppressed = list(config.get("suppress_tokens", ()))
        if len(tokens) == self._first_free_position():
            suppressed += config.get("begin_suppress_tokens", ())
        scores[[token for token in suppressed if token < len(scores)]] = -numpy.inf
        return log_softmax(scores) if config.get("renormalize_logits") else scores

    def _first_free_position(self) -> int:
        """Return the position of the first token that the model chooses itself."""
        is_first_forced = len(self._prompt) == 1 and "forced_bos_token_id" in self._config
        return 2 if is_first_forced else len(self._prompt)

    def _forced(self, tokens: list[int]) -> list[int]:
        """Return the only tokens that may follow, or an empty list if the choice is free."""
        if len(tokens) == self._max_length - 1 and "forced_eos_token_id" in self._config:
            return token_list(self._config["forced_eos_token_id"])
        return token_list(self._config.get("forced_bos_token_id")) if len(tokens) == 1 else []

    def _banned(self, tokens: list[int]) -> list[int]:
        """Return the tokens that would repeat a phrase, complete a bad word, or end the answer too soon."""
        config = self._config
        phrases = [phrase for phrase in config.get("bad_words_ids", ()) if phrase[1:] or phrase[0] not in self._ends]
        size = config.get("no_repeat_ngram_size", 0)
        if size:
            phrases += [tokens[start : start + size] for start in range(len(tokens) - size + 1)]
        banned = [phrase[-1] for phrase in phrases if phrase[:-1] == tokens[len(tokens) - len(phrase) + 1 :]]
        if "min_new_tokens" in config:
            min_length = len(self._prompt) + config["min_new_tokens"]
        else:
            min_length = config.get("min_length", 0)
        return banned + self._ends if len(tokens) < min_length else banned
