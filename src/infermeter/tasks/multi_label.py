"""Multi-label classification. The answer is every label that applies, and it is judged by F1 over all labels."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy

from infermeter.tasks.common.class_names import ClassNames, class_key, label_number
from infermeter.tasks.common.scores import sigmoid
from infermeter.tasks.interface import BadInput, Model, Prepared, Reply, Score, Task

_THRESHOLD = 0.5


class MultiLabel(Task):
    """Answers with a list of `{"label": "spam", "score": 0.9}`, for the labels above one half, the likeliest first."""

    name = "multi-label"
    has_classes = True
    allows_empty_label = True

    def predicts_answers(self) -> bool:
        """Return False, as `predict` gives the logits."""
        return False

    @cached_property
    def classes(self) -> ClassNames:
        """The model's classes."""
        return ClassNames(self.settings.labels)

    def label_in_columns(self, row: Mapping[str, Any]) -> dict[str, Any]:
        """Return the cells of a table that has a column of 0 and 1 for each class."""
        cells = {name: cell for name, cell in row.items() if self.classes.has(name)}
        return cells if len(cells) == len(self.settings.labels) else {}

    def _are_flags(self, parts: list[Any]) -> bool:
        """Return whether a label's entries could be a 0 or 1 for each class."""
        return len(parts) == len(self.settings.labels) and set(map(label_number, parts)) <= {0, 1}

    def study_labels(self, labels: Iterator[Any]) -> None:
        """Note whether the labels list classes. Among two classes, `[0, 1]` then means both and not the second."""
        all_parts = (self._parts_of(label) for label in labels if label != "" and not isinstance(label, Mapping))
        self.settings.options["lists_classes"] = not all(map(self._are_flags, all_parts))

    def read_label(self, label: Any, given: Any) -> set[str]:
        """Return the classes of a label: a list of names or numbers, those in one text, or a 0 or 1 for each class."""
        if isinstance(label, Mapping):
            flags = [label_number(cell) for cell in label.values()]
            if not set(flags) <= {0, 1}:
                raise BadInput("a class's column holds something other than 0 or 1. Correct it.")
            parts = [name for name, flag in zip(label, flags) if flag]
        else:
            parts = self._parts_of(label)
            if self._are_flags(parts) and not self.settings.options.get("lists_classes"):
                parts = [name for name, part in zip(self.settings.labels, parts) if label_number(part)]
        return {class_key(self.settings.labels[self.classes.number(part)]) for part in parts}

    def _parts_of(self, label: Any) -> list[Any]:
        """Return the entries of a label, which a table holds as one text."""
        if isinstance(label, str) and not self.classes.has(label):
            with suppress(ValueError):
                return self._parts_of(list(json.loads(label)) if label.startswith("[") else float(label))
            parts = (part.strip(" '\"") for part in re.split(r"[,;|]", label.strip("[]")))
            return [part for part in parts if part]
        return list(label) if isinstance(label, (list, tuple)) else [label]

    def answer(self, prepared: Prepared, model: Model) -> list[dict[str, Any]]:
        """Return the labels that apply."""
        probabilities = sigmoid(model.outputs(prepared.pieces[0]).get("logits"))
        return [
            {"label": self.settings.labels[number], "score": float(probabilities[number])}
            for number in numpy.argsort(-probabilities, kind="stable")
            if probabilities[number] > _THRESHOLD
        ]

    def score(self, baseline: Reply, candidate: Reply) -> Score:
        """Count the labels that each side finds, and those of them that are right."""
        ours, theirs = ({class_key(found["label"]) for found in side.answer} for side in (baseline, candidate))
        score = Score()
        score.add_agreement(ours == theirs)
        score.add_matches("f1_to_baseline", len(ours), (len(ours), len(ours)), (len(theirs), len(ours & theirs)))
        truth = ours if baseline.label is None else baseline.label
        if baseline.label is not None:
            score.add_matches("f1", len(truth), (len(ours), len(ours & truth)), (len(theirs), len(theirs & truth)))
        score.classes = {name: [name in ours, name in theirs] for name in truth}
        return score

    def show(self, answer: list[dict[str, Any]]) -> str:
        """Return the labels' names."""
        return ", ".join(found["label"] for found in answer) or "none"

    def show_label(self, label: set[str]) -> str:
        """Return the labels' names."""
        return ", ".join(sorted(label)) or "none"
