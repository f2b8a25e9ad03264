"""Regression. The answer is a value, and it is judged by its correlation with the labels."""

from __future__ import annotations

import math
import re
from typing import Any

from infermeter.tasks.common.scores import logistic
from infermeter.tasks.interface import LABEL_COLUMNS, BadInput, Model, Prepared, Reply, Score, Task


class Regression(Task):
    """Answers with a number. With the option `applies_sigmoid`, that is from 0 to 1."""

    name = "regression"
    label_columns = (*LABEL_COLUMNS, "score", "similarity", "similarity_score", "relatedness_score", "rating")

    def predicts_answers(self) -> bool:
        """Return False, as `predict` gives the logits."""
        return False

    def read_label(self, label: Any, given: Any) -> float:
        """Return the label as a number. A spreadsheet may have written it with a decimal comma."""
        if re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", str(label)):
            raise BadInput(f"the comma in its label {label} may part thousands or decimals. Write it with a point.")
        try:
            value = float(label.replace(",", ".") if isinstance(label, str) else label)
        except (TypeError, ValueError):
            value = math.nan
        if not math.isfinite(value):
            raise BadInput(f"the model gives a number, and the label is {str(label)[:60]!r}. Give a number.")
        return value

    def answer(self, prepared: Prepared, model: Model) -> float:
        """Return the model's one output."""
        logit = float(model.outputs(prepared.pieces[0]).get("logits").item())
        return logistic(logit) if self.settings.options.get("applies_sigmoid") else logit

    def score(self, baseline: Reply, candidate: Reply) -> Score:
        """Add both values to the correlation with the labels, and to the concordance with the baseline."""
        ours, theirs, label = baseline.answer, candidate.answer, baseline.label
        score = Score()
        if not math.isfinite(ours) or not math.isfinite(theirs):
            return score
        score.add_statistics("concordance", (ours, ours), (ours, theirs), loss=abs(ours - theirs))
        if label is not None:
            loss = abs(theirs - label) - abs(ours - label)
            score.add_statistics("correlation", (label, ours), (label, theirs), loss)
        return score

    def show(self, answer: float) -> str:
        """Return the value to four digits."""
        return f"{answer:.4g}"
