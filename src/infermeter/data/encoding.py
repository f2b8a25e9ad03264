"""Prepares sampled rows as a model's inputs, once for a run and outside every timed call."""

from __future__ import annotations

import hashlib
import importlib.util
import os
import pickle
import time
from array import array
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Protocol

from infermeter.core.exchange.tensors import as_tensor, is_tensor, leaves
from infermeter.data.rows import Columns, RowReader
from infermeter.data.store import Encoded, Example, Index, Layout, write_store
from infermeter.errors import UsageError, install_line
from infermeter.sources.data.sample import Row, Sample
from infermeter.tasks.common.search import DEFAULT_NEW_TOKENS
from infermeter.tasks.common.types import DECODER_INPUT
from infermeter.tasks.interface import BadInput, CannotAnswer, Task

#: An answer is judged on at most this many tokens, so that a model which never ends one does not stall the pass.
MAX_JUDGED_TOKENS = DEFAULT_NEW_TOKENS
#: A model with an encoder starts its decoder from at most this many tokens.
_MAX_DECODER_PROMPT = 4
_MAX_SHOWN_CHARACTERS = 200
_MAX_DISTINCT_LABELS = 2000


class Encoder(Protocol):
    """Prepares the rows of one data set for one model. Its methods raise `UsageError` or `BadInput` for a bad row."""

    task: Task
    layout: Layout
    columns: Columns

    def split(self, item: Any) -> tuple[Any, Any]:
        """Return a row's input and its label, which may be None."""

    def encode(self, given: Any, label: Any) -> list[Encoded]:
        """Return the rows of the store for one input. The first has its `example`."""


class TaskEncoder:
    """Prepares texts, images or sound through the model's task."""

    def __init__(self, task: Task, reader: RowReader, as_torch: bool) -> None:
        """`as_torch` says whether a runner takes the arrays as torch tensors."""
        self.task = task
        self.columns = reader.columns
        self._reader = reader
        padding = task.padding()
        self.layout = Layout(
            kind=task.name,
            pads=padding.values,
            pad_left=padding.is_left,
            limit=task.settings.max_tokens,
            unit=padding.unit,
            torch=as_torch,
        )

    def split(self, item: Any) -> tuple[Any, Any]:
        """Return a row's input and its label."""
        return self._reader.split(item)

    def encode(self, given: Any, label: Any) -> list[Encoded]:
        """Return a row for each piece of an input."""
        if label is not None:
            label = self._read_label(label, given)
        prepared = self.task.prepare_example(given, label)
        rows = [Encoded(((), piece.arrays), piece.length, piece.seconds) for piece in prepared.pieces]
        rows[0].example = Example(
            label=label, context=prepared.context, was_cut=prepared.was_cut, is_decoded=prepared.is_decoded
        )
        if prepared.is_decoded:
            piece = prepared.pieces[0]
            length = (_MAX_DECODER_PROMPT if DECODER_INPUT in piece.arrays else piece.length) + MAX_JUDGED_TOKENS
            length = min(length, self.task.settings.max_positions or length)
            self.layout.max_decoded = max(self.layout.max_decoded, length)
        return rows

    def _read_label(self, label: Any, given: Any) -> Any:
        """Return a label as the task scores it. One that only the user's metric understands is left to that."""
        try:
            return self.task.read_label(label, given)
        except BadInput:
            if self._reader.has_metric:
                return None
            raise


def missing_scoring_modules(task: Task, is_labelled: bool) -> list[str]:
    """Return the modules that a task needs for scoring, and that are not installed."""
    return [name for name in task.scoring_modules(is_labelled) if not importlib.util.find_spec(name)]


def shown(value: Any) -> str:
    """Return a short text for an input, a label or an answer."""
    parts = [part for _, part in leaves(value)]
    if len(parts) == 1 and is_tensor(parts[0]) and getattr(parts[0], "size", 0) == 1:
        parts = [parts[0].item()]
    words = [
        os.path.basename(part) if isinstance(part, Path) else str(part)
        for part in parts
        if isinstance(part, (str, int, float, Path))
    ]
    separator = " " if isinstance(value, list) else " | "
    text = separator.join(words).encode(errors="replace").decode()
    return text if len(text) <= _MAX_SHOWN_CHARACTERS else text[: _MAX_SHOWN_CHARACTERS - 3] + "..."


def is_blank(label: Any) -> bool:
    """Return whether a cell holds no label: it is missing, empty or NaN."""
    return label is None or (isinstance(label, (str, float)) and (label == "" or label != label))


def is_label(label: Any) -> bool:
    """Return whether a cell holds a label. Test sets that keep their labels secret give -1 for each."""
    return not is_blank(label) and shown(label) != "-1"


def split_row(sample: Sample, encoder: Encoder, row: Row) -> tuple[Any, Any]:
    """Return a row's input and its label, or raise `UsageError` with the fault and where it is."""
    try:
        return encoder.split(row.item)
    except (UsageError, BadInput) as error:
        is_about_header = isinstance(row.item, Mapping) and " column" in str(error)
        raise (UsageError(f"{sample.name}: {error}") if is_about_header else sample.refusal(row, error)) from None


def encode_sample(sample: Sample, encoder: Encoder, path: Path, reads_labels: bool) -> None:
    """Prepare every row of a sample, and write them to a store at this path."""
    index = Index(encoder.layout, sample.total, metric=encoder.task.metric)
    hashes = array("Q")
    for row in sample:
        given, label = split_row(sample, encoder, row)
        hashes.append(_hash_of(given))
        index.labelled |= reads_labels and is_label(label)
    index.digest = hashlib.sha256(hashes.tobytes()).hexdigest()[:32]
    index.columns = encoder.columns.used
    index.unused_columns = encoder.columns.unused
    write_store(path, zip(hashes, _encoded_inputs(sample, encoder, index)), index, encoder.task)


def _encoded_inputs(sample: Sample, encoder: Encoder, index: Index) -> Iterator[list[Encoded]]:
    """Yield the rows of each input. The index learns the labels, the inputs that were cut, and the time taken."""
    seconds = 0.0
    timed_rows = 0
    for number, row in enumerate(sample):
        given, label = split_row(sample, encoder, row)
        began = time.perf_counter()
        rows = _encode_row(sample, encoder, row, given, label, index.labelled)
        if number == 1:  # The first input has also paid for imports.
            seconds, timed_rows = 0.0, 0
        seconds += time.perf_counter() - began
        timed_rows += len(rows)
        index.seconds = seconds / timed_rows

        example = rows[0].example
        assert example
        example.place = row.place
        example.shown = shown(given)
        index.cut += example.was_cut
        if index.labelled:
            example.raw_label = label
            _count_label(index, label, row.place)
        yield rows


def _encode_row(sample: Sample, encoder: Encoder, row: Row, given: Any, label: Any, is_labelled: bool) -> list[Encoded]:
    """Prepare one input, or raise `UsageError` with what is wrong and where."""
    if not is_labelled:
        label = None
    elif is_blank(label):
        if not encoder.task.allows_empty_label:
            raise sample.refusal(row, "it has no label, and other rows have one. Add it, or give --column label=none.")
        label = ""
    try:
        return encoder.encode(given, label)
    except (UsageError, BadInput) as error:
        raise sample.refusal(row, error) from None
    except CannotAnswer as error:
        raise UsageError(f"--data cannot be prepared, as {error}.") from None
    except ModuleNotFoundError as error:
        raise UsageError(f"Reading {sample.name} needs {error.name}: {install_line('data')}") from None


def _hash_of(given: Any) -> int:
    """Return a hash of an input's content. That of a file is a hash of its bytes."""
    state = hashlib.blake2b(digest_size=8)
    for _, value in leaves(given):
        if is_tensor(value) and getattr(value.dtype, "kind", "f") not in "OU":
            state.update(as_tensor(value).data)
        elif isinstance(value, Path) and value.is_file():
            state.update(value.read_bytes())
        elif hasattr(value, "tobytes") and getattr(getattr(value, "dtype", None), "kind", "") != "O":
            state.update(value.tobytes())
        else:  # An object's `repr` may hold only its address.
            state.update(pickle.dumps(value, 4))
    return int.from_bytes(state.digest(), "little")


def _count_label(index: Index, label: Any, place: str) -> None:
    """Count a label in the index. Labels of many parts, such as masks, would fill it, so they count as one."""
    key = repr(label) if isinstance(label, (str, int, float)) else "several parts"
    if key in index.labels or len(index.labels) < _MAX_DISTINCT_LABELS:
        first_label, first_place, count = index.labels.get(key, (label, place, 0))
        index.labels[key] = first_label, first_place, count + 1
