"""The user's `--metric`: a function that scores one input, or the whole set at once."""

from __future__ import annotations

import inspect
import math
from typing import Any

from infermeter.core.text.private import without_words_of
from infermeter.errors import UsageError
from infermeter.sources.data.items import user_function

_WHOLE_SET_PARAMETERS = ("all_outputs", "all_answers")
_ANSWER_PARAMETERS = ("answer", "all_answers")


class UserMetric:
    """A `file.py:function`. The name of its first parameter says what it is given."""

    def __init__(self, path: str) -> None:
        self._name = path.rpartition(":")[2]
        self._function = user_function(path)
        try:
            first_parameter = next(iter(inspect.signature(self._function).parameters), "")
        except ValueError:  # Some built-ins do not say what they take.
            first_parameter = ""
        #: Whether it takes the task's answers, and not the model's outputs.
        self.takes_answers = first_parameter in _ANSWER_PARAMETERS
        #: Whether it takes a list of all of them, with a list of all the labels.
        self.scores_whole_set = first_parameter in _WHOLE_SET_PARAMETERS

    def score(self, output: Any, label: Any, place: str, private: list[Any]) -> float:
        """Return the function's number, or raise `UsageError`. Words from `private` are masked in its message."""
        try:
            result = self._function(output, label)
            score = float(result.item() if hasattr(result, "item") else result)
        except Exception as error:  # The user's own code may raise anything.
            cause = f"{type(error).__name__}: {without_words_of(str(error), private)}".strip(": ")
            if self.scores_whole_set:
                raise UsageError(f"{self._name} gave no number for {place}: {cause}. Fix it.") from None
            raise UsageError(
                f"{self._name}(output, label) gave no number for {place}: {cause}. Fix it. "
                "To score the whole set, name its first parameter all_outputs."
            ) from None
        if not math.isfinite(score):
            raise UsageError(f"{self._name} gave {score} for {place}. Make it return a finite number.")
        return score
