"""Prepares inputs for a factory, a live object or an `.onnx` file, whose own example shows the form that they need."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy

from infermeter.core.exchange.tensors import as_tensor, is_tensor, is_torch_tensor, leaves, map_tensors
from infermeter.data.rows import Columns, joined, plain, read_text
from infermeter.data.store import Encoded, Example, Layout, arrays_of
from infermeter.errors import UsageError
from infermeter.sources.data.roles import roles_of
from infermeter.sources.data.sample import Arrays
from infermeter.sources.program import Inputs
from infermeter.tasks.common.class_names import whole_number
from infermeter.tasks.interface import LABEL_COLUMNS, Settings, Task
from infermeter.tasks.raw_outputs import RawOutputs

_LABEL_COLUMNS = (*LABEL_COLUMNS, "answers")


class ByExample:
    """Gives each row the form of a program's example inputs."""

    def __init__(
        self, example: Inputs, columns: Mapping[str, str], declared: Mapping[str, list[Any]], is_module: bool
    ) -> None:
        """`declared` holds an `.onnx` file's shapes, with a name or None for a size that is free."""
        self._args, self._kwargs = example
        self._example_arrays = arrays_of(example)
        self._named_columns = columns
        self._declared = declared
        array_keywords = [name for name, value in self._kwargs.items() if arrays_of(((value,), {}))]
        #: The keyword arguments that each row must give. Any others are settings, and stay as in the example.
        self._keywords = array_keywords or list(self._kwargs)
        self._names = [*(f"arg{position}" for position in range(len(self._args))), *self._keywords]
        for role in columns.keys() - {"label", "text", "pair", *self._names}:
            names = ", ".join(self._names) or "text"
            raise UsageError(f"--column {role}= names no input of the model. Use label, {names}.")
        #: The names of the arrays that each row must have. Without example arrays, the first row sets them.
        self._array_names = list(self._example_arrays) or None

        self.task: Task = RawOutputs(Path(), Settings(reads="arrays"))
        self.layout = Layout(torch=is_module or any(map(is_torch_tensor, self._example_arrays.values())))
        self.columns = Columns()

    def split(self, item: Any) -> tuple[Inputs, Any]:
        """Return a row as the arguments of one call, and its label."""
        if isinstance(item, Mapping):
            return self._by_name(item)
        is_list_of_arrays = isinstance(item, list) and self._example_arrays and any(map(is_tensor, item))
        parts = list(item) if isinstance(item, tuple) or is_list_of_arrays else [item]
        if self._is_nested(parts):
            inner, label = parts
            inputs, _ = self.split(inner if isinstance(inner, Mapping) else tuple(inner))
            return inputs, self._label(label)
        has_label = self._names and len(parts) == len(self._names) + 1
        label = parts.pop() if has_label else None
        return self._as_arguments(parts), self._label(label)

    def _is_nested(self, parts: list[Any]) -> bool:
        """Return whether a row is a pair of all the model's arguments and a label."""
        if not self._names or len(parts) != 2:
            return False
        if isinstance(parts[0], Mapping) and self._kwargs:
            return True
        return len(self._names) > 1 and isinstance(parts[0], (tuple, list, Mapping))

    def _label(self, label: Any) -> Any:
        """Return a label as plain data. A text that spells a whole number becomes that number."""
        if self._named_columns.get("label") == "none":
            return None
        label = plain(label)
        whole = whole_number(label) if isinstance(label, str) else None
        return label if whole is None else whole

    def _as_arguments(self, parts: list[Any]) -> Inputs:
        """Return a row's parts as the positional and keyword arguments that the example has."""
        if not self._names:
            return tuple(parts), {}
        if len(parts) != len(self._names):
            raise UsageError(f"it has {len(parts)} part(s), and the model takes {', '.join(self._names)}. Give those.")
        positional_count = len(self._args)
        return tuple(parts[:positional_count]), dict(zip(self._keywords, parts[positional_count:]))

    def _takes_text(self, item: Mapping[str, Any]) -> bool:
        """Return whether the model is to get a row's text, and not each of its columns as an argument."""
        if self._example_arrays or (self._keywords and set(self._keywords) <= item.keys()):
            return False
        example_has_text = any(isinstance(value, str) for value in (*self._args, *self._kwargs.values()))
        return example_has_text or any(isinstance(value, str) for value in item.values())

    def _by_name(self, item: Mapping[str, Any]) -> tuple[Inputs, Any]:
        """Return the arguments and the label of a row whose cells have names."""
        header = item if self._named_columns else [name for name in item if name not in self._keywords]
        if self._takes_text(item):
            return self._texts_by_name(item, list(header))
        roles = roles_of(header, self._named_columns, None, _LABEL_COLUMNS)
        label_role = {"label": roles["label"]} if "label" in roles else {}
        label = self._label(item[roles["label"]]) if label_role else None
        other_columns = [name for name in item if name != roles.get("label")]
        if not self._names:
            self.columns.note({**{name: name for name in other_columns}, **label_role}, item)
            cells = {name: item[name] for name in other_columns}
            return ((tuple(cells.values()), {}) if isinstance(item, Arrays) else ((), cells)), label
        chosen = self._input_columns(item, roles, other_columns)
        self.columns.note({**dict(zip(self._names, chosen)), **label_role}, item)
        whole_columns = getattr(item, "whole", ())
        self.layout.shared = tuple(name for name, column in zip(self._names, chosen) if column in whole_columns)
        return self._as_arguments([item[column] for column in chosen]), label

    def _texts_by_name(self, item: Mapping[str, Any], header: list[str]) -> tuple[Inputs, Any]:
        """Return a row's text, pair of texts or path as arguments, and its label."""
        is_file_in_folder = "folder" in item
        wanted = next(iter(item)) if is_file_in_folder else "text"
        label_columns = (*_LABEL_COLUMNS, "transcript", "folder")
        roles = roles_of(header, self._named_columns, wanted, label_columns)
        self.columns.note(roles, item)
        label = self._label(item[roles.pop("label")]) if "label" in roles else None
        cells = [item[column] for column in roles.values()]
        texts = [str(cell) if isinstance(cell, Path) else self._text(cell) for cell in cells]
        if len(texts) == 2 and len(self._names) == 1:
            texts = [tuple(texts)]
        return self._as_arguments(texts), label

    def _text(self, cell: Any) -> Any:
        """Return a cell's text. A list of words is joined, unless the example takes a list."""
        text = cell if cell == "" else read_text(cell)
        takes_list = any(isinstance(value, list) for value in (*self._args, *self._kwargs.values()))
        return text if takes_list else joined(text)

    def _input_columns(self, item: Mapping[str, Any], roles: Mapping[str, str], others: list[str]) -> list[str]:
        """Return the column for each of the model's inputs: by name, or else by order where that cannot be wrong."""
        named = [roles.get(name, name) for name in self._names]
        if all(column in item for column in named):
            return named
        are_unnamed = all(re.fullmatch(r"arr_\d+", column) for column in others)
        order_could_be_wrong = self._keywords and len(others) > 1 and not are_unnamed
        if len(others) != len(named) or order_could_be_wrong:
            raise UsageError(
                f"its columns are {', '.join(map(str, item))}, and the model takes {', '.join(self._names)}. "
                "Match them with --column INPUT=NAME."
            )
        return others

    def encode(self, given: Inputs, label: Any) -> list[Encoded]:
        """Return one row, whose arrays are NumPy's and have the example's axes and kinds of numbers."""
        inputs = map_tensors(self._with_arrays(given), _as_numpy)
        self._check_array_names(list(arrays_of(inputs)))
        token_count = self._token_count(arrays_of(inputs))
        if self._example_arrays:
            fitted = iter([self._fitted(name, array) for name, array in arrays_of(inputs).items()])
            inputs = map_tensors(inputs, lambda _: next(fitted))
        else:
            self.layout.torch |= any(is_torch_tensor(value) for _, value in leaves(given))

        own_arrays = [array for name, array in arrays_of(inputs).items() if name not in self.layout.shared]
        has_other_values = any(not is_tensor(value) for _, value in leaves(inputs))
        # Only rows of arrays alone, each with a batch axis of one, can be put together.
        if has_other_values or not self._example_arrays or any(array.shape[:1] != (1,) for array in own_arrays):
            self.layout.whole_calls = True
        text_length = sum(len(value) for _, value in leaves(inputs) if isinstance(value, str))
        length = token_count or sum(array.size for array in own_arrays) or text_length
        return [Encoded(inputs, length, example=Example(label))]

    def _with_arrays(self, given: Inputs) -> Inputs:
        """Return the arguments with each list or number made an array, where the example has one."""
        args, kwargs = given
        positional = [_like(value, example) for value, example in zip(args, self._args)]
        keywords = {name: _like(value, self._kwargs.get(name)) for name, value in kwargs.items()}
        return (*positional, *args[len(positional) :]), keywords

    def _check_array_names(self, names: list[str]) -> None:
        """Raise `UsageError` unless a row has the arrays of the example, or else those of the first row."""
        if self._array_names is None:
            self._array_names = names
        if names != self._array_names:
            raise UsageError(
                f"its arrays are {', '.join(names) or 'none'}, unlike the model's or the other rows'. Give the same."
            )

    def _token_count(self, arrays: dict[str, Any]) -> int:
        """Return the length of a row that has a mask, or 0. Its arrays of the mask's shape may then be padded."""
        mask = next((array for name, array in arrays.items() if "mask" in name and 0 < array.ndim <= 2), None)
        if mask is None:
            return 0
        self.layout.pads = {name: 0 for name, array in arrays.items() if array.shape == mask.shape}
        self.layout.unit = "tokens"
        return int(mask.shape[-1])

    def _fitted(self, name: str, array: Any) -> Any:
        """Return an array with the example's axes and its kind of number, or raise `UsageError`."""
        example = self._example_arrays[name]
        takes_floats = "float" in str(example.dtype)
        loses_fractions = not takes_floats and array.dtype.kind == "f" and (array % 1).any()
        if array.dtype.kind not in "biuf" or loses_fractions:
            raise UsageError(f"its {name} holds {array.dtype}, and the model takes {example.dtype}. Save it so.")
        if array.ndim == len(example.shape) - 1:
            array = array[None]
            self.layout.batch = int(example.shape[0])
        declared = self._declared.get(name, [None] * len(example.shape))
        sizes = zip(declared[1:], array.shape[1:])
        if len(declared) != array.ndim or any(isinstance(wanted, int) and wanted != size for wanted, size in sizes):
            wanted = self._declared.get(name, list(example.shape))
            raise UsageError(f"its {name} has the shape {list(array.shape)}, and the model takes {wanted}. Reshape it.")
        if takes_floats:
            return array if array.dtype.kind == "f" else array.astype("float32")
        return array.astype(as_tensor(example).dtype)


def _as_numpy(tensor: Any) -> Any:
    """Return a copy of a tensor as a NumPy array. NumPy has no bfloat16, so that becomes float32."""
    if is_torch_tensor(tensor):
        return as_tensor(tensor.float() if "bfloat16" in str(tensor.dtype) else tensor).numpy().copy()
    return numpy.array(tensor)


def _like(value: Any, example: Any) -> Any:
    """Return a value as an array of numbers if the example is a tensor, and otherwise as it is."""
    if not is_tensor(example) or is_tensor(value):
        return value
    try:
        array = numpy.array(value)
    except ValueError:  # Its lists differ in length.
        array = numpy.array(None)
    if array.dtype.kind not in "biuf":
        raise UsageError(
            f"it holds a {type(value).__name__}, and the model takes an array of numbers. "
            "Give an .npz file, or prepare the inputs in --data file.py:function."
        )
    return array
