"""Rows become a model's inputs here, once for a run and outside every timed call."""

from __future__ import annotations

import hashlib
import os
import pickle
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Protocol

from infermeter.core.exchange.tensors import as_tensor, is_tensor, leaves
from infermeter.data.store import Encoded, Index, Layout, write_store
from infermeter.errors import UsageError
from infermeter.sources.data.sample import Row, Sample

_LONGEST_SHOWN = 200
_MOST_DISTINCT_LABELS = 2000


class Encoder(Protocol):
    layout: Layout
    #: What turns the model's outputs into answers.
    reading: dict[str, Any]

    def split(self, item: Any) -> tuple[Any, Any]:
        """A row's input and its label."""

    def encode(self, given: Any, label: Any) -> Encoded:
        """It raises `UsageError` with what is wrong, to which the row's place is added."""


def _hash(given: Any) -> int:
    state = hashlib.blake2b(digest_size=8)
    for _, value in leaves(given):
        if is_tensor(value) and getattr(value.dtype, "kind", "f") not in "OU":
            state.update(as_tensor(value).data)
        elif isinstance(value, Path) and value.is_file():
            state.update(value.read_bytes())
        elif hasattr(value, "tobytes") and getattr(getattr(value, "dtype", None), "kind", "") != "O":
            state.update(value.tobytes())
        else:  # an object's `repr` may hold only its address
            state.update(pickle.dumps(value, 4))
    return int.from_bytes(state.digest(), "little")


def shown(value: Any) -> str:
    """A few words for an input, a label or an answer."""
    parts = [each for _, each in leaves(value)]
    if len(parts) == 1 and is_tensor(parts[0]) and getattr(parts[0], "size", 0) == 1:
        parts = [parts[0].item()]
    words = [
        os.path.basename(each) if isinstance(each, Path) else str(each)
        for each in parts
        if isinstance(each, (str, int, float, Path))
    ]
    text = (" " if isinstance(value, list) else " | ").join(words).encode(errors="replace").decode()
    return text if len(text) <= _LONGEST_SHOWN else text[: _LONGEST_SHOWN - 3] + "..."


def is_blank(label: Any) -> bool:
    return label is None or (isinstance(label, (str, float)) and (label == "" or label != label))


def _count_label(index: Index, label: Any, place: str) -> None:
    """Labels of many parts, such as masks, would fill the index, so only the first of those is kept."""
    key = repr(label) if isinstance(label, (str, int, float)) else "several parts"
    if key in index.labels or len(index.labels) < _MOST_DISTINCT_LABELS:
        first_label, first_place, count = index.labels.get(key, (label, place, 0))
        index.labels[key] = first_label, first_place, count + 1


def encode_sample(sample: Sample, encoder: Encoder, path: Path, labels: bool) -> None:
    """Write the store. Without `labels`, those in the data are not looked at."""
    index = Index(encoder.layout, sample.total)

    def parts(row: Row) -> tuple[Any, Any]:
        try:
            return encoder.split(row.item)
        except UsageError as error:
            is_header = isinstance(row.item, Mapping) and " column" in str(error)
            raise (UsageError(f"{sample.name}: {error}") if is_header else sample.refusal(row, error)) from None

    for row in sample:
        given, label = parts(row)
        index.hashes.append(_hash(given))
        # Test sets that keep their labels secret give -1 for each.
        index.labelled |= labels and not is_blank(label) and shown(label) != "-1"
    index.digest = hashlib.sha256(index.hashes.tobytes()).hexdigest()[:32]

    def encoded() -> Iterator[Encoded]:
        spent = 0.0
        for count, row in enumerate(sample):
            given, label = parts(row)
            label = label if index.labelled else None
            try:
                if index.labelled and is_blank(label):
                    raise UsageError("it has no label, and other rows have one. Add it, or give --column label=none.")
                began = time.perf_counter()
                made = encoder.encode(given, label)
            except UsageError as error:
                raise sample.refusal(row, error) from None
            # The first one also pays for imports.
            spent = time.perf_counter() - began + (spent if count > 1 else 0.0)
            index.seconds = spent / max(1, count)
            made.place, made.shown, made.raw_label = row.place, shown(given), label
            if label is not None:
                _count_label(index, label, row.place)
            yield made

    write_store(path, encoded(), index, encoder.reading)
