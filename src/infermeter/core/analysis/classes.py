"""Whether a single class is damaged. A rare one can lose every answer while accuracy hardly moves."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from infermeter.core.spec.quality import LEAST_IN_A_CLASS
from infermeter.core.stats.drops import chance_of_drop

#: A harmless change moves a few answers from one class to another, so a class may lose more than the whole.
_TIMES_THE_OVERALL_LIMIT = 3
_MOST_KEPT_INPUTS = 5


@dataclass
class _Class:
    name: str
    inputs: int = 0
    #: How many the baseline got right; how many only it did; and how many only the candidate did.
    right: int = 0
    lost: int = 0
    gained: int = 0
    lost_inputs: list[dict[str, Any]] = field(default_factory=list)

    @property
    def drop(self) -> float:
        return (self.lost - self.gained) / self.inputs

    def describe(self) -> str:
        after = self.right - self.lost + self.gained
        return f"{self.name} falls from {self.right:,} of {self.inputs:,} to {after:,} of {self.inputs:,}"


def class_limit(overall_limit: float) -> float:
    """Return the share of its answers that one class may lose."""
    return min(_TIMES_THE_OVERALL_LIMIT * overall_limit, (1 + overall_limit) / 2, 0.999)


class ClassCounts:
    """For each class, how the two sides did on its inputs."""

    def __init__(self) -> None:
        self._classes: dict[str, _Class] = {}
        self._damaged: _Class | None = None

    def add(self, answers: Mapping[str, Sequence[bool]], texts: Mapping[str, str]) -> None:
        """Count one input. `answers` says for each of its classes whether the baseline and the candidate are right."""
        for name, (baseline_is_right, candidate_is_right) in answers.items():
            counts = self._classes.setdefault(name, _Class(name))
            counts.inputs += 1
            counts.right += baseline_is_right
            if candidate_is_right and not baseline_is_right:
                counts.gained += 1
            if baseline_is_right and not candidate_is_right:
                counts.lost += 1
                counts.lost_inputs = [*counts.lost_inputs, {**texts, "drop": 1.0}][:_MOST_KEPT_INPUTS]

    def _testable(self) -> list[_Class]:
        return [counts for counts in self._classes.values() if counts.inputs >= LEAST_IN_A_CLASS]

    def describe_damage(self, overall_limit: float, alpha: float) -> str | None:
        """Return a sentence on the class that is most surely damaged, if any is. The classes share `alpha`."""
        classes, limit = self._testable(), class_limit(overall_limit)
        chances = [chance_of_drop(each.lost, each.gained, each.inputs, limit) for each in classes]
        if not classes or min(chances) >= alpha / len(classes):
            return None
        self._damaged = classes[chances.index(min(chances))]
        return f"Quality lost in one class: class {self._damaged.describe()} right answers."

    def lost_inputs_of_worst_class(self) -> list[dict[str, Any]]:
        """Return some inputs that the class which `describe_damage` named has lost."""
        return self._damaged.lost_inputs if self._damaged else []

    def has_suspect(self, overall_limit: float) -> bool:
        """Return whether any class has lost more than its limit so far, surely or not."""
        return any(counts.drop > class_limit(overall_limit) for counts in self._classes.values())

    def describe_doubt(self) -> str | None:
        """Return words on a class that lost every right answer, but has too few inputs to be sure."""
        for counts in self._testable():
            if counts.lost == counts.right >= LEAST_IN_A_CLASS and not counts.gained:
                return f"class {counts.describe()} right answers. Give more inputs of that class"
        return None
