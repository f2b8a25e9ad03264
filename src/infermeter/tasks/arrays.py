"""A saved model that takes arrays: a module, or an `.onnx` file without a tokenizer."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy

from infermeter.tasks.common.types import Padding
from infermeter.tasks.interface import BadInput, Model, Piece, Prepared, Task


class Arrays(Task):
    """Takes one array, a tuple of the model's tensor arguments, or a mapping of them. It answers with its outputs.

    The option `axes` has each input's number of axes. An input that lacks the batch axis is stacked with others.
    """

    name = "arrays"

    def predicts_answers(self) -> bool:
        """Return False, as `predict` gives the outputs."""
        return False

    def padding(self) -> Padding:
        """Return no padding, as nothing says which values the model would ignore."""
        return Padding()

    def packages(self) -> list[str]:
        """Return no distribution, as arrays need only NumPy."""
        return []

    def prepare(self, given: Any) -> Prepared:
        """Name an input's arrays, and give them a batch axis if they lack one."""
        names = self.settings.inputs
        if not isinstance(given, Mapping):
            values = list(given) if isinstance(given, tuple) or len(names) > 1 else [given]
            given = dict(zip(names, values)) if len(values) == len(names) else {}
        if set(names) - given.keys():
            raise BadInput(f"Each input must hold {names}.")
        arrays = {name: numpy.asarray(given[name]) for name in names}
        lacks_batch_axis = {name: array.ndim < self.settings.options["axes"][name] for name, array in arrays.items()}
        arrays = {name: array[None] if lacks_batch_axis[name] else array for name, array in arrays.items()}
        return Prepared([Piece(arrays, is_whole_call=not all(lacks_batch_axis.values()))])

    def answer(self, prepared: Prepared, model: Model) -> Any:
        """Return the model's outputs."""
        return model.outputs(prepared.pieces[0]).row()
