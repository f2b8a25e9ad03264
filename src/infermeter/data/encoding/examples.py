"""Inputs for a factory, a live object or an `.onnx` file. Its own example says what form they must have."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from infermeter.core.exchange.tensors import as_tensor, is_tensor, is_torch_tensor, leaves, map_tensors
from infermeter.data.encoding.fields import plain, whole_number
from infermeter.data.store import Encoded, Layout, arrays_of
from infermeter.errors import UsageError
from infermeter.sources.data.roles import roles_of
from infermeter.sources.data.sample import Arrays
from infermeter.sources.program import Inputs


def _as_numpy(value: Any) -> Any:
    import numpy

    if is_torch_tensor(value):
        return as_tensor(value.float() if "bfloat16" in str(value.dtype) else value).numpy().copy()
    return numpy.array(value)


class ByExample:
    """`declared` are an `.onnx` file's shapes, with a name or None for a size that is free."""

    def __init__(
        self, example: Inputs, columns: Mapping[str, str], declared: Mapping[str, list[Any]], is_module: bool
    ) -> None:
        self._args, self._kwargs = example
        self._arrays, self._columns, self._declared = arrays_of(example), columns, declared
        self._needed = [name for name, value in self._kwargs.items() if arrays_of(((value,), {}))] or list(self._kwargs)
        self._names = [*(f"arg{i}" for i in range(len(self._args))), *self._needed]
        for role in columns.keys() - {"label", "text", "pair", *self._names}:
            raise UsageError(
                f"--column {role}= names no input of the model. Use label, {', '.join(self._names) or 'text'}."
            )
        self.layout = Layout(torch=is_module or any(map(is_torch_tensor, self._arrays.values())))
        self.reading: dict[str, Any] = {}
        self._is_first = True
        self._first_names: list[str] = []

    def split(self, item: Any) -> tuple[Inputs, Any]:
        if isinstance(item, Mapping):
            return self._by_name(item)
        parts = (
            list(item)
            if isinstance(item, tuple) or (isinstance(item, list) and self._arrays and any(map(is_tensor, item)))
            else [item]
        )
        is_nested = len(parts) == 2 and len(self._names) != 1 and isinstance(parts[0], (tuple, list, Mapping))
        if self._names and (is_nested or (len(parts) == 2 and self._kwargs and isinstance(parts[0], Mapping))):
            return self.split(parts[0] if isinstance(parts[0], Mapping) else tuple(parts[0]))[0], self._label(parts[1])
        label = parts.pop() if self._names and len(parts) == len(self._names) + 1 else None
        return self._placed(parts), self._label(label)

    def _label(self, label: Any) -> Any:
        label = None if self._columns.get("label") == "none" else plain(label)
        whole = whole_number(label) if isinstance(label, str) else None
        return label if whole is None else whole

    def _placed(self, parts: list[Any]) -> Inputs:
        if not self._names:
            return tuple(parts), {}
        if len(parts) != len(self._names):
            raise UsageError(f"it has {len(parts)} part(s), and the model takes {', '.join(self._names)}. Give those.")
        return tuple(parts[: len(self._args)]), dict(zip(self._needed, parts[len(self._args) :]))

    def _by_name(self, item: Mapping[str, Any]) -> tuple[Inputs, Any]:
        own = {name: value for name, value in item.items() if name not in self._needed}
        has_text = any(isinstance(value, str) for value in item.values())
        takes_text = has_text and not self._arrays and not (self._needed and set(self._needed) <= item.keys())
        is_file = takes_text and "folder" in item and next(iter(item))
        roles = roles_of(item if self._columns else own, self._columns, (is_file or "text") if takes_text else None)
        label = self._label(item[roles["label"]] if "label" in roles else item["folder"] if is_file else None)
        if takes_text:
            return self._placed([str(item[name]) for role, name in roles.items() if role != "label"]), label
        rest = [name for name in item if name != roles.get("label")]
        if not self._names:
            return (
                (tuple(item[name] for name in rest), {})
                if isinstance(item, Arrays)
                else ((), {name: item[name] for name in rest})
            ), label
        chosen = [roles.get(name, name) for name in self._names]
        if not all(name in item for name in chosen):
            if len(rest) != len(chosen) or (
                self._needed and rest[1:] and not all(re.fullmatch(r"arr_\d+", name) for name in rest)
            ):
                raise UsageError(
                    f"its columns are {', '.join(map(str, item))}, and the model takes {', '.join(self._names)}. "
                    "Match them with --column INPUT=NAME."
                )
            chosen = rest
        self.layout.shared = tuple(own for own, name in zip(self._names, chosen) if name in getattr(item, "whole", ()))
        return self._placed([item[name] for name in chosen]), label

    def encode(self, given: Inputs, label: Any) -> Encoded:
        examples = [*self._args, *(self._kwargs[name] for name in given[1] if name in self._kwargs)]
        parts = [*given[0], *given[1].values()]
        for at, example in enumerate(examples):
            if is_tensor(example) and not is_tensor(parts[at]):
                parts[at] = self._numbers(parts[at])
        inputs = map_tensors((tuple(parts[: len(given[0])]), dict(zip(given[1], parts[len(given[0]) :]))), _as_numpy)
        arrays = arrays_of(inputs)
        if list(arrays) != list(self._arrays or (arrays if self._is_first else self._first_names)):
            raise UsageError(
                f"its arrays are {', '.join(arrays) or 'none'}, unlike the model's or the other rows'. Give the same."
            )
        self._first_names = list(arrays)
        self.layout.torch |= not self._arrays and any(is_torch_tensor(each) for _, each in leaves(given))
        if self._arrays:
            fitted = iter([self._fitted(name, array) for name, array in arrays.items()])
            inputs = map_tensors(inputs, lambda _: next(fitted))
        self._is_first = False
        own = [each for name, each in arrays_of(inputs).items() if name not in self.layout.shared]
        has_others = any(not is_tensor(each) for _, each in leaves(inputs))
        # Only rows of arrays alone, each with a batch axis of one, can be put together.
        self.layout.whole_calls |= has_others or not self._arrays or any(each.shape[:1] != (1,) for each in own)
        if masks := [name for name in arrays if "mask" in name and arrays[name].ndim <= 2]:
            like = arrays[masks[0]].shape
            self.layout.pads, self.layout.unit = {n: 0 for n, each in arrays.items() if each.shape == like}, "tokens"
            return Encoded(inputs, label, length=like[-1])
        texts = sum(len(each) for _, each in leaves(inputs) if isinstance(each, str))
        return Encoded(inputs, label, length=sum(each.size for each in own) or texts)

    @staticmethod
    def _numbers(value: Any) -> Any:
        import numpy

        try:
            if (array := numpy.array(value)).dtype.kind in "biuf":
                return array
        except ValueError:
            pass
        raise UsageError(
            f"it holds a {type(value).__name__}, and the model takes an array of numbers. "
            "Give an .npz file, or prepare the inputs in --data file.py:function."
        )

    def _fitted(self, name: str, array: Any) -> Any:
        """With the example's axes, and its kind of number."""
        example = self._arrays[name]
        is_float = "float" in str(example.dtype)
        if array.dtype.kind not in "biuf" or (not is_float and array.dtype.kind == "f" and (array % 1).any()):
            raise UsageError(f"its {name} holds {array.dtype}, and the model takes {example.dtype}. Save it so.")
        if array.ndim == len(example.shape) - 1:
            array, self.layout.batch = array[None], int(example.shape[0])
        declared = self._declared.get(name, [None] * len(example.shape))
        if len(declared) != array.ndim or any(
            isinstance(a, int) and a != b for a, b in zip(declared[1:], array.shape[1:])
        ):
            wanted = self._declared.get(name, list(example.shape))
            raise UsageError(f"its {name} has the shape {list(array.shape)}, and the model takes {wanted}. Reshape it.")
        return (
            array
            if is_float and array.dtype.kind == "f"
            else array.astype("float32" if is_float else as_tensor(example).dtype)
        )
