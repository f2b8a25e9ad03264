"""A row as the text, image or clip that a model takes, and its label as one of the model's classes."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from infermeter.core.exchange.tensors import is_tensor
from infermeter.errors import UsageError, suggestion
from infermeter.sources.data.roles import ROLES, roles_of

_MOST_LISTED = 12
_TRUTH_VALUES = {**dict.fromkeys(("true", "yes", "t", "y"), 1), **dict.fromkeys(("false", "no", "f", "n"), 0)}


def plain(value: Any) -> Any:
    """NumPy's and torch's numbers and strings as Python's."""
    return value.tolist() if is_tensor(value) else value


def whole_number(label: Any) -> int | None:
    """However a spreadsheet or `numpy.savetxt` spells it. `1,000` is left alone, as it may be a thousand."""
    try:
        value = float(re.sub(r",00?$", "", label) if isinstance(label, str) and "_" not in label else label + 0)
    except (TypeError, ValueError, OverflowError):
        return None
    return int(value) if value.is_integer() and abs(value) < 1e9 else None


def class_key(name: object) -> str:
    """The same for each usual way to write a class's name."""
    return re.sub(r"[\s_]+", " ", str(name)).strip().casefold()


def label_number(label: Any) -> int | None:
    """Return the number that a label stands for, where it is a whole number or a boolean in any spelling."""
    whole = whole_number(label)
    return _TRUTH_VALUES.get(class_key(label)) if whole is None else whole


def answer_key(answer: object) -> str:
    """Return a key that is the same for each usual way to write an answer, such as `True`, `1` and `1.0`."""
    number = label_number(answer)
    return class_key(answer) if number is None else str(number)


class Classes:
    def __init__(self, names: Sequence[str]) -> None:
        self.names = list(names)
        owners: dict[str, set[int]] = {}
        for number, name in enumerate(names):
            for word in name.split(","):  # ImageNet's classes have several names each
                owners.setdefault(class_key(word), set()).add(number)
        self._numbers = {word: own.pop() for word, own in owners.items() if len(own) == 1}
        self._numbers.update({class_key(name): number for number, name in enumerate(names)})
        # Where the classes are named 1 to 5, a label 0 shows that all the other labels would be misread.
        self._takes_places = all(self._numbers.get(str(number), number) == number for number in range(len(names)))

    def has(self, label: Any) -> bool:
        return class_key(label) in self._numbers

    def number(self, label: Any) -> int:
        label = plain(label)
        whole, text = whole_number(label), str(label)
        for spelt in (spelt for spelt in (text, text if whole is None else whole) if self.has(spelt)):
            return self._numbers[class_key(spelt)]
        if len(self.names) == 2:
            whole = label_number(label)
            named = [label_number(name) for name in self.names]
            if whole is not None and whole in named:  # as `yes` is of classes named `True` and `False`
                return named.index(whole)
        if self._takes_places and whole is not None and 0 <= whole < len(self.names):
            return whole
        hint = suggestion(text, self.names)
        hint = hint if hint.endswith("?") or len(self.names) <= _MOST_LISTED else ""
        numbers = f", or the numbers 0 to {len(self.names) - 1}" * self._takes_places
        raise UsageError(
            f"the model has no label {text[:60]!r}. {hint and hint + ' '}"
            f"Use its names{numbers}; or give --column label=none."
        )


class Fields:
    """Finds the input and the label in a row of any form."""

    def __init__(
        self, role: str, columns: Mapping[str, str], folder: Path, classes: Classes | None = None, writes: bool = False
    ) -> None:
        """`writes` is whether the model answers with a text of its own, so that a label is a text too."""
        for name in columns.keys() - {role, "label", *["pair"] * (role == "text")}:
            fault = f"This model takes no {name}." if name in ROLES else suggestion(name, ROLES)
            raise UsageError(f"--column {name}= names no input of the model. {fault}")
        self._role, self._columns, self._folder, self._classes = role, columns, folder, classes
        self._writes = writes
        self._roles: dict[tuple[str, ...], dict[str, str]] = {}

    def __call__(self, item: Any) -> tuple[Any, Any]:
        parts, label = (
            self._from_columns(item) if isinstance(item, Mapping) and "array" not in item else self._in_order(item)
        )
        label = None if self._columns.get("label") == "none" else plain(label)
        if self._role != "text":
            return self._medium(parts[0]), label
        texts = tuple(map(self._text, parts))
        return texts if texts[1:] else texts[0], label

    def _from_columns(self, item: Mapping[str, Any]) -> tuple[list[Any], Any]:
        if (names := tuple(item)) not in self._roles:
            self._roles[names] = roles_of(names, self._columns, self._role, self._writes)
        roles = self._roles[names]
        label = item[roles["label"]] if "label" in roles else item.get("folder") if self._classes else None
        return [item[roles[role]] for role in (self._role, "pair") if role in roles], label

    def _in_order(self, item: Any) -> tuple[list[Any], Any]:
        if self._columns.keys() - {"label"} or self._columns.get("label", "none") != "none":
            raise UsageError("it has no columns for --column to name. Leave that out.")
        if not isinstance(item, (tuple, list)) or not item:
            return [item], None
        if len(item) > (3 if self._role == "text" else 2):
            raise UsageError(f"it has {len(item)} parts. Give an input and its label, or a mapping with their names.")
        is_pair = len(item) == 2 and self._role == "text" and not self._is_label(item[1])
        return (list(item), None) if len(item) == 1 or is_pair else (list(item[:-1]), item[-1])

    def _is_label(self, second: Any) -> bool:
        """Or else it is the other text of a pair."""
        if not isinstance(second, str) or self._writes or whole_number(second) is not None:
            return True
        if self._classes and self._classes.has(second):
            return True
        if self._classes and re.fullmatch(r"[\w-]+", second, re.ASCII):
            raise UsageError(
                f"the model has no label {second[:60]!r}. Use its names or numbers; "
                'or, if that is the second text of a pair, give each row as {"text": ..., "pair": ...}.'
            )
        return False

    @staticmethod
    def _text(value: Any) -> Any:
        value = plain(value)
        if isinstance(value, list) and value and all(isinstance(word, str) for word in value):
            return value
        if isinstance(value, (int, float)) and value == value:
            return str(value)
        if not isinstance(value, str) or not value.strip():
            found = "is empty" if value is None or isinstance(value, (str, float)) else f"is a {type(value).__name__}"
            raise UsageError(f"its text {found}. Give some text, or remove the row.")
        return value.encode(errors="replace").decode()

    def _medium(self, value: Any) -> Any:
        """A path, a file's bytes, or what is decoded already."""
        if isinstance(value, Mapping) and "array" not in value:
            value = value.get("bytes") or value.get("path")
        if not isinstance(value, (str, os.PathLike)):
            return value
        if not os.path.isfile(path := self._folder / value):
            raise UsageError(
                f"the model takes {self._role} files, and there is none named {str(value)[:80]!r}. Check the path."
            )
        return path
