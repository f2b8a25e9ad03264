"""Runs a task's inputs through a model in batches. A saved folder's `predict.py` is built on this."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import numpy

from infermeter.tasks.common.batching import split_outputs, stack
from infermeter.tasks.common.decoders import Decoder, PassDecoder, StepDecoder, TransformersDecoder, with_tokens
from infermeter.tasks.interface import CannotAnswer, Outputs, Piece, Prepared, Task

#: Inputs are prepared and answered this many batches at a time, which bounds the memory.
_BATCHES_AT_A_TIME = 64


@dataclass(frozen=True)
class Backend:
    """A loaded model, with the ways in which its runtime can call it."""

    #: Makes a forward pass on NumPy arrays by name, and returns NumPy arrays by name.
    run: Callable[[dict[str, Any]], dict[str, Any]] | None = None
    #: Calls a transformers model on torch, as `TransformersDecoder` needs.
    call_module: Callable[[dict[str, Any], dict[str, Any]], Any] | None = None
    #: Makes one step with a cache, as `StepDecoder` needs.
    step: Callable[[list[int], Any], tuple[Any, Any]] | None = None


@dataclass(frozen=True)
class Batching:
    """How the model was fed when it was measured."""

    #: Maps each input of the model to its NumPy dtype.
    dtypes: dict[str, str]
    size: int = 1
    #: Whether the model takes only full batches. The last piece is then repeated to fill one.
    is_fixed: bool = False
    sorts_by_length: bool = False
    #: Lengths are padded to a multiple of this.
    multiple: int = 1


class Predictor:
    """A task with its model. With several backends, each batch goes to the next one that is free."""

    def __init__(self, task: Task, backends: Sequence[Backend], batching: Batching) -> None:
        self.task = task
        self._batching = batching
        self._padding = task.padding()
        self._backends = backends
        self._free_backends: SimpleQueue[Backend] = SimpleQueue()
        for backend in backends:
            self._free_backends.put(backend)
        self._threads = ThreadPoolExecutor(len(backends)) if len(backends) > 1 else None

    def predict(self, inputs: Any) -> Any:
        """Return the answers to a list of inputs; or the model's outputs, for a task whose users expect those."""
        if not self.task.predicts_answers():
            return self.outputs(inputs)
        answers = self.answers(inputs)
        return self.task.collect(answers) if answers else numpy.empty(0)

    def answers(self, inputs: Any) -> list[Any]:
        """Return the task's answer to each of a list of inputs."""
        return [self.task.answer(prepared, model) for prepared, model in self._prepared(inputs)]

    def outputs(self, inputs: Any) -> Any:
        """Return the model's outputs, with a row for each piece: one array padded with zeros, or a list of mappings."""
        rows = [model.outputs(piece).row() for prepared, model in self._prepared(inputs) for piece in prepared.pieces]
        if not rows or isinstance(rows[0], dict):
            return rows or numpy.empty(0)
        arrays = [numpy.asarray(row)[None] for row in rows]
        if len({array.shape for array in arrays}) == 1:
            return numpy.concatenate(arrays)
        return stack(arrays, _common_shape(arrays))

    def _prepared(self, inputs: Any) -> Iterator[tuple[Prepared, _BatchedModel]]:
        """Yield each input prepared, with a model that runs it in a batch with its neighbours."""
        if isinstance(inputs, (str, Path, dict)):
            raise TypeError("predict takes a list of inputs. Put this one in a list.")
        inputs = list(inputs)
        chunk_size = _BATCHES_AT_A_TIME * self._batching.size
        for start in range(0, len(inputs), chunk_size):
            chunk = list(map(self.task.prepare, inputs[start : start + chunk_size]))
            model = _BatchedModel(self, [piece for prepared in chunk for piece in prepared.pieces])
            for prepared in chunk:
                yield prepared, model

    def batches(self, pieces: list[Piece]) -> Iterator[list[Piece]]:
        """Group pieces into batches. Those that differ in a shape that cannot be padded go into different ones."""
        if self._batching.sorts_by_length:
            pieces = sorted(pieces, key=lambda piece: piece.length)

        def rigid_shapes(piece: Piece) -> Any:
            shapes = [array.shape for name, array in piece.arrays.items() if name not in self._padding.values]
            return piece.is_whole_call, shapes

        for (is_whole_call, _), alike in groupby(pieces, rigid_shapes):
            group = list(alike)
            size = 1 if is_whole_call else self._batching.size
            for start in range(0, len(group), size):
                batch = group[start : start + size]
                yield batch + batch[-1:] * (size - len(batch)) if self._batching.is_fixed else batch

    def arrays_of(self, batch: list[Piece]) -> dict[str, Any]:
        """Return the padded arrays that the model gets for a batch."""
        arrays = {}
        for name, dtype in self._batching.dtypes.items():
            rows = [piece.arrays[name].astype(dtype, copy=False) for piece in batch]
            if batch[0].is_whole_call:
                arrays[name] = rows[0]
                continue
            shape = _common_shape(rows)
            if name in self._padding.values and len(shape) == 2:
                rounded_up = shape[1] + -shape[1] % self._batching.multiple
                shape[1] = min(rounded_up, max(shape[1], self.task.settings.max_tokens or rounded_up))
            arrays[name] = stack(rows, shape, self._padding.values.get(name, 0), self._padding.is_left)
        return arrays

    def run(self, pieces: list[Piece]) -> dict[Piece, Outputs]:
        """Return the outputs of each piece."""
        batches = list(self.batches(pieces))
        results = self._threads.map(self._run_batch, batches) if self._threads else map(self._run_batch, batches)
        return {piece: outputs for batch, result in zip(batches, results) for piece, outputs in zip(batch, result)}

    def _run_batch(self, batch: list[Piece]) -> list[Outputs]:
        """Run one batch on a free backend."""
        arrays = self.arrays_of(batch)
        backend = self._free_backends.get()
        try:
            if backend.run is None:
                raise CannotAnswer("This model was saved to write texts, and gives no other outputs.")
            outputs = Outputs(backend.run(arrays))
        finally:
            self._free_backends.put(backend)
        # A whole call that has one row loses its batch axis too.
        return split_outputs(outputs, [replace(piece, is_whole_call=False) for piece in batch], arrays, self._padding)

    def decoder(self, piece: Piece) -> Decoder:
        """Return the quickest decoder that the backend has."""
        backend = self._backends[0]
        if backend.step:
            return StepDecoder(backend.step)
        if backend.call_module:
            return TransformersDecoder(backend.call_module, piece)
        return PassDecoder(lambda tokens: self.logits_along(piece, tokens))

    def logits_along(self, piece: Piece, tokens: list[int]) -> Any:
        """Return the logits after each of these tokens, from one forward pass."""
        fed = with_tokens(piece, tokens)
        return self.run([fed])[fed].get("logits")[: len(tokens)]


class _BatchedModel:
    """The model as a task sees it. All of its pieces are run once the outputs of any are wanted."""

    def __init__(self, predictor: Predictor, pieces: list[Piece]) -> None:
        self._predictor = predictor
        self._pieces = pieces
        self._outputs: dict[Piece, Outputs] = {}

    def outputs(self, piece: Piece) -> Outputs:
        """Return the outputs of one piece."""
        if not self._outputs:
            self._outputs = self._predictor.run(self._pieces)
        return self._outputs[piece]

    def decoder(self, piece: Piece, guess: Sequence[int] = ()) -> Decoder:
        """Return what continues a piece token by token."""
        return self._predictor.decoder(piece)

    def logits_along(self, piece: Piece, tokens: list[int], first: int) -> tuple[int, Any]:
        """Return `first`, and the logits after each token from there on."""
        return first, self._predictor.logits_along(piece, tokens)[first:]


def _common_shape(arrays: list[Any]) -> list[int]:
    """Return the smallest shape of a batch that holds these arrays, which each have a batch axis of size 1."""
    return [len(arrays), *(max(sizes) for sizes in zip(*(array.shape[1:] for array in arrays)))]
