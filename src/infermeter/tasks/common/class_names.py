"""Reads labels as people write them: as a class's name or number, or as a boolean."""

from __future__ import annotations

import difflib
import re
from collections.abc import Sequence
from typing import Any

from infermeter.tasks.common.types import BadInput

_MAX_NAMES_IN_MESSAGE = 12
_MAX_WHOLE_NUMBER = 1e9
_TRUTH_VALUES = {**dict.fromkeys(("true", "yes", "t", "y"), 1), **dict.fromkeys(("false", "no", "f", "n"), 0)}


def whole_number(label: Any) -> int | None:
    """Return the whole number that a label is, however a spreadsheet spells it. `1,000` is too ambiguous to be one."""
    try:
        is_spelt_out = isinstance(label, str) and "_" not in label
        value = float(re.sub(r",00?$", "", label) if is_spelt_out else label + 0)
    except (TypeError, ValueError, OverflowError):
        return None
    return int(value) if value.is_integer() and abs(value) < _MAX_WHOLE_NUMBER else None


def class_key(name: object) -> str:
    """Return a key that is the same for each usual way to write a class's name."""
    return re.sub(r"[\s_]+", " ", str(name)).strip().casefold()


def label_number(label: Any) -> int | None:
    """Return the number that a label stands for, where it is a whole number or a boolean in any spelling."""
    whole = whole_number(label)
    return _TRUTH_VALUES.get(class_key(label)) if whole is None else whole


def answer_key(answer: object) -> str:
    """Return a key that is the same for each usual way to write an answer, such as `True`, `1` and `1.0`."""
    number = label_number(answer)
    return class_key(answer) if number is None else str(number)


class ClassNames:
    """A model's classes, which finds the one that a label means."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = list(names)
        numbers_by_synonym: dict[str, set[int]] = {}
        for number, name in enumerate(names):
            for synonym in name.split(","):  # ImageNet's classes have several names each.
                numbers_by_synonym.setdefault(class_key(synonym), set()).add(number)
        self._numbers = {key: min(numbers) for key, numbers in numbers_by_synonym.items() if len(numbers) == 1}
        self._numbers.update({class_key(name): number for number, name in enumerate(names)})
        # Where the classes are named 1 to 5, a label 0 shows that all the other labels would be misread.
        self._takes_numbers = all(self._numbers.get(str(number), number) == number for number in range(len(names)))

    def has(self, label: Any) -> bool:
        """Return whether a label is the name of a class."""
        return class_key(label) in self._numbers

    def number(self, label: Any) -> int:
        """Return the number of the class that a label means, or raise `BadInput`."""
        whole = whole_number(label)
        for spelling in (label, whole):
            if spelling is not None and self.has(spelling):
                return self._numbers[class_key(spelling)]
        if len(self.names) == 2:
            whole = label_number(label)
            meanings = [label_number(name) for name in self.names]
            if whole is not None and whole in meanings:  # `yes` means the class that is named `True`.
                return meanings.index(whole)
        if self._takes_numbers and whole is not None and 0 <= whole < len(self.names):
            return whole
        raise BadInput(self._describe_unknown(str(label)))

    def _describe_unknown(self, label: str) -> str:
        """Return the message for a label that means no class, with the nearest name or else all of them."""
        near_names = difflib.get_close_matches(label, self.names, n=1)
        hint = ""
        if near_names:
            hint = f"Did you mean {near_names[0]}? "
        elif len(self.names) <= _MAX_NAMES_IN_MESSAGE:
            hint = f"Choose from: {', '.join(sorted(self.names))}. "
        numbers = f", or the numbers 0 to {len(self.names) - 1}" if self._takes_numbers else ""
        return f"the model has no label {label[:60]!r}. {hint}Use its names{numbers}; or give --column label=none."
