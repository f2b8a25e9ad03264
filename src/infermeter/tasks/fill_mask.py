"""Masked language models. The answer is the token for each mask, and it is judged by accuracy on hidden tokens."""

from __future__ import annotations

from typing import Any

import numpy

from infermeter.tasks.common.scores import best_choices, softmax
from infermeter.tasks.interface import Model, Prepared, Reply, Score, Task

#: One token in this many is hidden, which is about the share that BERT learnt to fill in.
_HIDDEN_EVERY = 7


class FillMask(Task):
    """Answers with a list that has `{"token": 3000, "token_str": "paris", "score": 0.4}` for each mask."""

    name = "fill-mask"

    def predicts_answers(self) -> bool:
        """Return False, as `predict` gives the logits."""
        return False

    def prepare(self, given: Any) -> Prepared:
        """Tokenise a text. The context holds the tokens that were hidden, and none are."""
        prepared = super().prepare(given)
        prepared.context = None
        return prepared

    def prepare_example(self, given: Any, label: Any) -> Prepared:
        """Hide some tokens of a text that has no mask, as the model would merely copy it."""
        prepared = self.prepare(given)
        ids = prepared.pieces[0].arrays["input_ids"][0]
        if self.settings.mask_token not in ids and len(ids) >= 3:
            hidden = slice(1 + len(ids) % min(_HIDDEN_EVERY, len(ids) - 2), -1, _HIDDEN_EVERY)
            prepared.context = ids[hidden].copy()
            ids[hidden] = self.settings.mask_token
        return prepared

    def read_label(self, label: Any, given: Any) -> None:
        """Return None, as the hidden tokens are the labels."""

    def _logits_at_masks(self, prepared: Prepared, model: Model) -> Any:
        """Return a row of logits for each mask."""
        piece = prepared.pieces[0]
        return model.outputs(piece).get("logits")[piece.arrays["input_ids"][0] == self.settings.mask_token]

    def answer(self, prepared: Prepared, model: Model) -> list[dict[str, Any]]:
        """Return the likeliest token for each mask."""
        probabilities = softmax(self._logits_at_masks(prepared, model))
        return [
            {"token": int(token), "token_str": self.texts.decode([token]), "score": float(row[token])}
            for token, row in zip(probabilities.argmax(-1), probabilities)
        ]

    def reply(self, prepared: Prepared, model: Model, label: Any, baseline: Reply | None) -> Reply:
        """Return the tokens that were picked, with the hidden ones as the label and those that were fed."""
        picked = best_choices(self._logits_at_masks(prepared, model))
        return Reply(picked, prepared.context, prepared.pieces[0].arrays["input_ids"][0].tolist())

    def score(self, baseline: Reply, candidate: Reply) -> Score:
        """Compare the picks with each other and with the hidden tokens, if both sides were fed the same tokens."""
        score = Score()
        if baseline.evidence != candidate.evidence:
            return score
        ours, theirs, hidden = baseline.answer, candidate.answer, baseline.label
        score.add("agreement", ours.size, ((ours == theirs) & (ours >= 0)).sum(), ours.size)
        if hidden is not None:
            score.add("accuracy", (ours == hidden).sum(), (theirs == hidden).sum(), ours.size)
            score.add("chance", 0, 0, ours.size)
        return score

    def show(self, answer: Any) -> str:
        """Return the picked or the hidden tokens as words."""
        return ", ".join(self.texts.decode([token]).strip() for token in numpy.maximum(answer, 0).tolist())
