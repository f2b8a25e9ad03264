"""Classification of texts, images or sound. The answer is one label, and it is judged by accuracy."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy

from infermeter.tasks.common.choices import Choices, score_choices
from infermeter.tasks.common.class_names import ClassNames
from infermeter.tasks.common.scores import best_choices, softmax
from infermeter.tasks.interface import CannotAnswer, Model, Prepared, Reply, Score, Task


class Classification(Task):
    """Answers with `{"label": "POSITIVE", "score": 0.98}`."""

    name = "classification"
    has_classes = True

    def predicts_answers(self) -> bool:
        """Return False, as `predict` gives the logits."""
        return False

    @cached_property
    def classes(self) -> ClassNames:
        """The model's classes."""
        return ClassNames(self.settings.labels)

    def read_label(self, label: Any, given: Any) -> int:
        """Return the number of the label's class."""
        return self.classes.number(label)

    def _logits(self, prepared: Prepared, model: Model) -> Any:
        """Return the model's score for each class."""
        logits = model.outputs(prepared.pieces[0]).get("logits")
        if logits.shape != (len(self.settings.labels),):
            raise CannotAnswer(
                f"the model's config names {len(self.settings.labels)} classes, and its output for an input has the "
                f"shape {list(logits.shape)}. Correct its id2label"
            )
        return logits

    def _answer_from(self, logits: Any) -> dict[str, Any]:
        """Return the likeliest class with its probability."""
        best = int(logits.argmax())
        return {"label": self.settings.labels[best], "score": float(softmax(logits)[best])}

    def answer(self, prepared: Prepared, model: Model) -> dict[str, Any]:
        """Return the likeliest class with its probability."""
        return self._answer_from(self._logits(prepared, model))

    def reply(self, prepared: Prepared, model: Model, label: Any, baseline: Reply | None) -> Reply:
        """Answer, and keep the choice with this side's names, as another model may number its classes otherwise."""
        logits = self._logits(prepared, model)
        labels = None if label is None else numpy.array([label])
        choices = Choices(best_choices(logits[None]), len(logits), self.settings.labels, labels)
        return Reply(self._answer_from(logits), label, choices)

    def score(self, baseline: Reply, candidate: Reply) -> Score:
        """Score both choices against the label, and against each other."""
        return score_choices(baseline.evidence, candidate.evidence)

    def show(self, answer: dict[str, Any]) -> str:
        """Return the class's name."""
        return "NaN" if numpy.isnan(answer["score"]) else str(answer["label"])

    def show_label(self, label: int) -> str:
        """Return the class's name."""
        return self.settings.labels[label]
