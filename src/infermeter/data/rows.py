"""Finds the text, image or clip and the label in a row of any form."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from infermeter.core.exchange.tensors import is_tensor
from infermeter.errors import UsageError, suggestion
from infermeter.sources.data.chats import as_plain_row
from infermeter.sources.data.roles import ROLES, is_plain_name, roles_of
from infermeter.tasks.common.class_names import ClassNames, whole_number
from infermeter.tasks.interface import LABEL_COLUMNS, Task
from infermeter.tasks.text_generation import is_conversation

_MAX_UNUSED_COLUMNS = 8


@dataclass
class Columns:
    """The columns that were read, as the first row with columns shows them."""

    #: Maps each role to its column.
    used: dict[str, str] = field(default_factory=dict)
    unused: list[str] = field(default_factory=list)

    def note(self, used: Mapping[str, Any], names: Iterable[Any]) -> None:
        """Keep which of a row's columns play which role, unless an earlier row has shown that."""
        if self.used:
            return
        self.used.update({role: str(name) for role, name in used.items()})
        unused = [str(name) for name in names if name not in used.values() and name not in ("", "folder")]
        # These are stored. In a table without a header, a name could be somebody's text.
        self.unused.extend(name if is_plain_name(name) else "..." for name in unused[:_MAX_UNUSED_COLUMNS])


def plain(value: Any) -> Any:
    """Return NumPy's and torch's numbers, strings and arrays as Python's own."""
    return value.tolist() if is_tensor(value) else value


def read_text(value: Any) -> Any:
    """Return a cell as a text, a list of texts or a conversation, or raise `UsageError` if it holds none of those."""
    value = plain(value)
    if is_conversation(value) or (isinstance(value, list) and value and all(isinstance(word, str) for word in value)):
        return value
    if isinstance(value, (int, float)) and value == value:
        return str(value)
    if not isinstance(value, str) or not value.strip():
        fault = "is empty" if value is None or isinstance(value, (str, float)) else f"is a {type(value).__name__}"
        raise UsageError(f"its text {fault}. Give some text, or remove the row.")
    return value.encode(errors="replace").decode()


def joined(text: Any) -> Any:
    """Return a list of words as one text, and anything else as it is."""
    return " ".join(text) if isinstance(text, list) and not is_conversation(text) else text


class RowReader:
    """Reads rows for one task. `columns` holds the roles that `--column` names, and paths start from `folder`."""

    def __init__(self, task: Task, columns: Mapping[str, str], folder: Path, has_metric: bool = False) -> None:
        self._role = task.settings.reads
        allowed_roles = {self._role, "label", "pair"} if self._role == "text" else {self._role, "label"}
        for name in columns.keys() - allowed_roles:
            fault = f"This model takes no {name}." if name in ROLES else suggestion(name, ROLES)
            raise UsageError(f"--column {name}= names no input of the model. {fault}")
        self.columns = Columns()
        #: Whether the user's own metric scores the labels, so that the task need not understand them.
        self.has_metric = has_metric
        self._task = task
        self._named_columns = columns
        self._folder = folder
        self._classes = ClassNames(task.settings.labels)
        self._label_columns = (*task.label_columns, *LABEL_COLUMNS) if has_metric else task.label_columns
        self._roles_by_header: dict[tuple[str, ...], dict[str, str]] = {}

    def normalized(self, item: Any) -> Any:
        """Return a row of a chat file in the one form that a model which writes text reads, and any other as it is."""
        if not self._task.writes_text or self._role != "text":
            return item
        has_template = bool(self._task.settings.options.get("chats"))
        return as_plain_row(item, self._named_columns.get("text"), has_template, wants_answer=self.has_metric)

    def split(self, item: Any) -> tuple[Any, Any]:
        """Return a row's input and its label. The input of two texts is a tuple."""
        item = self.normalized(item)
        has_columns = isinstance(item, Mapping) and "array" not in item
        parts, label = self._from_columns(item) if has_columns else self._in_order(item)
        label = None if self._named_columns.get("label") == "none" else plain(label)
        if self._role != "text":
            return self._medium(parts[0]), label
        texts = tuple(map(read_text, parts))
        if not self._task.takes_lists:
            texts = tuple(map(joined, texts))
        return texts if len(texts) > 1 else texts[0], label

    def _from_columns(self, item: Mapping[str, Any]) -> tuple[list[Any], Any]:
        """Return the parts of the input, and the label, of a row whose cells have names."""
        header = tuple(item)
        if header not in self._roles_by_header:
            self._roles_by_header[header] = self._roles_of(item)
        roles = dict(self._roles_by_header[header])
        if "label" not in self._named_columns and "label" not in roles:
            cells = self._task.label_in_columns(item)
            if cells:
                self.columns.note({**roles, "label": ", ".join(cells)}, [name for name in item if name not in cells])
                return [item[name] for name in roles.values()], cells
            if "folder" in item and self._task.has_classes:
                roles["label"] = "folder"
        self.columns.note(roles, item)
        parts = [item[roles[role]] for role in (self._role, "pair") if role in roles]
        return parts, item[roles["label"]] if "label" in roles else None

    def _roles_of(self, item: Mapping[str, Any]) -> dict[str, str]:
        """Return which of a row's columns holds the input, the other text of a pair, and the label."""
        columns = dict(self._named_columns)
        preferred = self._task.input_column(item)
        if preferred:
            columns.setdefault(self._role, preferred)
        roles = roles_of(item, columns, self._role, self._label_columns, self._task.ranks)
        is_users_choice = self.has_metric or {self._role, "label"} & self._named_columns.keys()
        if not is_users_choice and not self._task.expects_label_beside(str(roles[self._role])):
            roles.pop("label", None)
        return roles

    def _in_order(self, item: Any) -> tuple[list[Any], Any]:
        """Return the parts of the input, and the label, of a row whose cells have no names."""
        if self._named_columns.keys() - {"label"} or self._named_columns.get("label", "none") != "none":
            raise UsageError("it has no columns for --column to name. Leave that out.")
        if not isinstance(item, (tuple, list)) or not item or is_conversation(item):
            return [item], None
        if len(item) > (3 if self._role == "text" else 2):
            raise UsageError(f"it has {len(item)} parts. Give an input and its label, or a mapping with their names.")
        is_pair = len(item) == 2 and self._role == "text" and not self._is_label(item[1])
        if len(item) == 1 or is_pair:
            return list(item), None
        return list(item[:-1]), item[-1]

    def _is_label(self, second: Any) -> bool:
        """Return whether the second of a row's two cells is its label, and not the other text of a pair."""
        if self._task.takes_pairs_only:
            return False
        if not isinstance(second, str) or self._task.writes_text or whole_number(second) is not None:
            return True
        if not self._task.has_classes:
            return False
        if self._classes.has(second) or self._task.takes_lists:
            return True
        if re.fullmatch(r"[\w-]+", second, re.ASCII):
            raise UsageError(
                f"the model has no label {second[:60]!r}. Use its names or numbers; "
                'or, if that is the second text of a pair, give each row as {"text": ..., "pair": ...}.'
            )
        return False

    def _medium(self, value: Any) -> Any:
        """Return an image or a clip as a checked path, as a file's bytes, or as what is decoded already."""
        if isinstance(value, Mapping) and "array" not in value:
            value = value.get("bytes") or value.get("path")
        if not isinstance(value, (str, os.PathLike)):
            return value
        path = self._folder / value
        if not os.path.isfile(path):
            raise UsageError(
                f"the model takes {self._role} files, and there is none named {str(value)[:80]!r}. Check the path."
            )
        return path
