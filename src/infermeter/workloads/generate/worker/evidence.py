"""Collects the logits of a greedy generation, by which two sides are compared."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

#: How many of each step's highest logits are kept, to judge a token that differs between sides.
KEPT_LOGITS = 16


class Evidence:
    """Holds all logits after the prompt, and each step's highest ones. The first of those is the picked token's."""

    def __init__(self, to_numpy: Callable[[Any], Any]) -> None:
        self._to_numpy = to_numpy
        self._prompt_logits = None
        self._tokens: list[Any] = []
        self._scores: list[Any] = []

    @property
    def is_empty(self) -> bool:
        """Whether no position has been added yet."""
        return not self._tokens

    def add(self, logits: Any) -> None:
        """Keep the highest logits of the next position, and their tokens. Among equal ones the lower token is first."""
        import numpy

        scores = self._to_numpy(logits)
        if self.is_empty:
            self._prompt_logits = scores.copy()
        kept_count = min(KEPT_LOGITS, scores.shape[1])
        top_tokens = numpy.sort(numpy.argpartition(-scores, kept_count - 1, axis=1)[:, :kept_count], axis=1)
        order = numpy.argsort(-numpy.take_along_axis(scores, top_tokens, 1), axis=1, kind="stable")
        ranked_tokens = numpy.take_along_axis(top_tokens, order, 1)
        self._tokens.append(ranked_tokens)
        self._scores.append(numpy.take_along_axis(scores, ranked_tokens, 1))

    def arrays(self) -> dict[str, Any]:
        """Return the prompt's `logits`, and the kept `tokens` and their `scores` by step, sequence and rank."""
        import numpy

        return {"logits": self._prompt_logits, "tokens": numpy.stack(self._tokens), "scores": numpy.stack(self._scores)}
