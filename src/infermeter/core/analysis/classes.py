"""Decides whether a single class is damaged. A rare one can lose every answer while accuracy hardly moves."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from infermeter.core.spec.quality import LEAST_IN_A_CLASS
from infermeter.core.stats.paired_answers import chance_of_drop

#: A harmless change moves a few answers from one class to another, so a class may lose more than the whole.
_CLASS_LIMIT_FACTOR = 3
_MAX_EXAMPLES = 5
_MAX_CLASS_LIMIT = 0.999


@dataclass
class _ClassTally:
    """How the two sides did on the inputs of one class."""

    name: str
    inputs: int = 0
    #: How many inputs the baseline got right.
    baseline_right: int = 0
    #: How many only the baseline got right.
    lost: int = 0
    #: How many only the candidate got right.
    gained: int = 0
    #: The texts of the first few inputs that were lost.
    lost_inputs: list[dict[str, Any]] = field(default_factory=list)

    @property
    def drop(self) -> float:
        """Return the share of the class's inputs that the candidate loses, less those that it gains."""
        return (self.lost - self.gained) / self.inputs

    def describe(self) -> str:
        """Return words such as `cat falls from 9 of 10 to 2 of 10`."""
        before = self.baseline_right
        after = before - self.lost + self.gained
        return f"{self.name} falls from {before:,} of {self.inputs:,} to {after:,} of {self.inputs:,}"


def class_limit(overall_limit: float) -> float:
    """Return the share of its answers that one class may lose."""
    return min(_CLASS_LIMIT_FACTOR * overall_limit, (1 + overall_limit) / 2, _MAX_CLASS_LIMIT)


class ClassCounts:
    """Counts, for each class, how the two sides did on its inputs."""

    def __init__(self) -> None:
        self._classes: dict[str, _ClassTally] = {}
        self._damaged: _ClassTally | None = None

    def add(self, answers: Mapping[str, Sequence[bool]], texts: Mapping[str, str]) -> None:
        """Count one input. `answers` says for each of its classes whether the baseline and the candidate are right."""
        for name, (baseline_is_right, candidate_is_right) in answers.items():
            counts = self._classes.setdefault(name, _ClassTally(name))
            counts.inputs += 1
            counts.baseline_right += baseline_is_right
            if candidate_is_right and not baseline_is_right:
                counts.gained += 1
            if baseline_is_right and not candidate_is_right:
                counts.lost += 1
                counts.lost_inputs = [*counts.lost_inputs, {**texts, "drop": 1.0}][:_MAX_EXAMPLES]

    def _testable_classes(self) -> list[_ClassTally]:
        """Return the classes that have enough inputs to show any damage."""
        return [counts for counts in self._classes.values() if counts.inputs >= LEAST_IN_A_CLASS]

    def describe_damage(self, overall_limit: float, alpha: float) -> str | None:
        """Return a sentence on the class that is most surely damaged, if any is. The classes share `alpha`."""
        classes = self._testable_classes()
        limit = class_limit(overall_limit)
        p_values = [chance_of_drop(counts.lost, counts.gained, counts.inputs, limit) for counts in classes]
        if not classes or min(p_values) >= alpha / len(classes):
            return None
        self._damaged = classes[p_values.index(min(p_values))]
        return f"Quality lost in one class: class {self._damaged.describe()} right answers."

    def lost_inputs_of_worst_class(self) -> tuple[list[dict[str, Any]], int]:
        """Return some inputs that the class which `describe_damage` named has lost, and how many it lost in all."""
        return (self._damaged.lost_inputs, self._damaged.lost) if self._damaged else ([], 0)

    def has_suspect(self, overall_limit: float) -> bool:
        """Return whether any class has lost more than its limit so far, surely or not."""
        return any(counts.drop > class_limit(overall_limit) for counts in self._classes.values())

    def describe_doubt(self) -> str | None:
        """Return words on a class that lost every right answer, but has too few inputs to be sure."""
        for counts in self._testable_classes():
            if counts.lost == counts.baseline_right >= LEAST_IN_A_CLASS and not counts.gained:
                return f"class {counts.describe()} right answers. Give more inputs of that class"
        return None
