"""Prepares the inputs of `--data` once, batches them, and puts each batch into the form that a runner takes."""

from __future__ import annotations

import hashlib
import json
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from infermeter.core.exchange.tensors import is_tensor, is_torch_tensor, map_tensors
from infermeter.core.spec import registry
from infermeter.core.spec.case import Case
from infermeter.core.spec.messages import Batching
from infermeter.data.batches import POWER_OF_TWO_PADDING, Batches, Calls
from infermeter.data.store import Index, Store, arrays_of
from infermeter.errors import UsageError
from infermeter.sources.program import Inputs, Program
from infermeter.tasks.common.batching import stack
from infermeter.tasks.common.types import DECODER_INPUT, Piece
from infermeter.workloads.interface import Job

#: These case fields decide the prepared inputs. Sides that agree on all of them share one store.
_PREPARATION_FIELDS = (
    "model",
    "revision",
    "task",
    "model_arg",
    "params",
    "input",
    "dim",
    "column",
    "max_inputs",
    "seed",
    "seq",
    "image_size",
    "decoder_seq",
    "audio_seconds",
    "tokenizer",
    "git",
    "metric",
)
#: At most this many inputs are read from `--calibration`.
_MAX_CALIBRATION_INPUTS = 128
#: Without `--calibration`, a quarter of the inputs of `--data` calibrate, but at most this many.
_MAX_SET_ASIDE_INPUTS = 64


@dataclass(frozen=True)
class Feed:
    """A side's real inputs, and the function that puts a batch of them into the form that its runner takes."""

    batches: Batches
    fit: Callable[[Inputs], Inputs]

    def inputs(self, rows: list[int]) -> Inputs:
        """Return the runner's inputs for the batch that holds these rows."""
        return self.fit(self.batches.inputs(rows))

    def calls(self, groups: list[list[int]] | None = None) -> Calls:
        """Return a lazy sequence of the runner's inputs for these batches of rows, or else for the timed batches."""
        return Calls(groups or self.batches.timed, self.inputs)


def batches_of(job: Job, program: Callable[[], Program]) -> Batches:
    """Return the case's real inputs as batches, with the size, padding and calibration rows that it calls for.

    `program` is called only if the inputs are not prepared yet, and preparing them needs the model.
    """
    case = job.case
    store_path = _prepare_store(job, program, for_calibration=False)
    store = Store(store_path)
    layout = store.index.layout
    batch = 1 if layout.whole_calls else case.batch or layout.batch or 1
    if batch > len(store):
        raise UsageError(
            f"A batch of {batch} needs as many inputs, and --data has {len(store)}. Give a smaller --batch."
        )
    batching = Batching(
        store=store_path,
        batch=batch,
        sort=case.sort_by_length,
        multiple=_padding_multiple(job, store.index),
        seed=case.seed or 0,
    )
    if case.calibration:
        batching = replace(batching, calibration=_prepare_store(job, program, for_calibration=True))
    elif case.quantize == "static-int8":
        set_aside = min(_MAX_SET_ASIDE_INPUTS, max(1, store.input_count // 4))
        first_row = store.index.first_rows[-set_aside]
        batching = replace(batching, calibration=store_path, calibrates_from=first_row)
    return Batches(batching)


def _prepare_store(job: Job, program: Callable[[], Program], for_calibration: bool) -> str:
    """Return the path of the store that holds `--data` or `--calibration` ready for the model. Make it if need be."""
    case = job.case
    data = str(case.calibration if for_calibration else case.data)
    options = case.given()
    key = [data, for_calibration, sys.executable, case.workload == "generate", *map(options.get, _PREPARATION_FIELDS)]
    # Only a Hub model's inputs are prepared without its example inputs, which the batch shapes. The source is told by
    # its name, because loading its module would import torch into a worker that runs an export.
    if job.source != "hub":
        key.append(case.batch)
    path = Path(job.staging, f"data-{hashlib.sha256(json.dumps(key).encode()).hexdigest()[:24]}")
    if path.exists():
        return str(path)

    from infermeter.data.choosing import open_data
    from infermeter.data.encoding import encode_sample

    job.announce("data")
    path.parent.mkdir(parents=True, exist_ok=True)
    if for_calibration:
        case = replace(case, column={**case.column, "label": "none"}, max_inputs=_MAX_CALIBRATION_INPUTS)
    # Two workers may prepare the same store at once, so each writes the task's files into a folder of its own.
    task_folder = Path(tempfile.mkdtemp(prefix="task-", dir=path.parent))
    with open_data(job.source, case, data, program, task_folder) as (sample, encoder):
        encode_sample(sample, encoder, path, reads_labels=not for_calibration)
    return str(path)


def _padding_multiple(job: Job, index: Index) -> int:
    """Return the multiple to pad the inputs' lengths to, given how many shapes the model and the runtime can take.

    It is 1 for no extra padding, or `POWER_OF_TWO_PADDING`.
    """
    case = job.case
    layout = index.layout
    runtime_shapes = registry.runtime(case.runtime).shapes if case.runtime else "any"
    if not layout.unit and runtime_shapes != "few":
        return 1
    if job.source == "onnx_file" and layout.unit == "tokens" and _has_fixed_length(case):
        return layout.limit or max(index.lengths)
    if case.pad_to:
        return case.pad_to
    if runtime_shapes == "one":
        return max(index.lengths)
    return 1 if runtime_shapes == "any" else POWER_OF_TWO_PADDING


def _has_fixed_length(case: Case) -> bool:
    """Return whether the case's ONNX file has a two-dimensional input whose second size, the length, is fixed."""
    from infermeter.data.export_files import declared_inputs

    return any(len(shape) == 2 and isinstance(shape[1], int) for shape in declared_inputs(case).values())


def check_data(job: Job, program: Callable[[], Program]) -> bool:
    """Prepare the case's data, and raise `UsageError` if it cannot be batched or if `--metric` cannot be found.

    Return whether a call of the model is still needed to show that the labels, or the user's metric, are usable.
    """
    batches = batches_of(job, program)
    for rows in batches.in_order():
        batches.shapes(rows)  # It refuses rows that cannot be padded to one shape.
    from infermeter.data.encoding import missing_scoring_modules
    from infermeter.data.user_metric import UserMetric
    from infermeter.tasks.raw_outputs import RawOutputs

    if job.case.metric:
        UserMetric(job.case.metric)
        return True
    task = batches.store.task()
    has_unread_labels = batches.index.labelled and isinstance(task, RawOutputs)
    return has_unread_labels or bool(missing_scoring_modules(task, batches.index.labelled))


def convert_like(example: Any, array: Any, as_torch: bool) -> Any:
    """Convert a NumPy array to an example tensor's library and dtype. With no example, `as_torch` picks the library."""
    if example is None:
        return sys.modules["torch"].from_numpy(array) if as_torch else array
    if is_torch_tensor(example):
        return sys.modules["torch"].from_numpy(array).to(example.dtype)
    if "jax" in sys.modules and isinstance(example, sys.modules["jax"].Array):
        return sys.modules["jax"].numpy.asarray(array, example.dtype)
    return array.astype(example.dtype, copy=False)


def input_converter(example: Inputs, as_torch: bool, only_its_own: bool) -> Callable[[Inputs], Inputs]:
    """Return a function that converts a batch of real inputs to the libraries and dtypes of a program's example ones.

    The example's keyword arguments that are not tensors are kept. A real input that the example lacks is dropped if
    `only_its_own` is set, and otherwise becomes a torch tensor if `as_torch` is.
    """
    _, example_kwargs = example
    example_tensors = arrays_of(example)
    settings = {name: value for name, value in example_kwargs.items() if not is_tensor(value)}

    def fit(inputs: Inputs) -> Inputs:
        """Convert one batch of real inputs."""
        args, kwargs = inputs
        if only_its_own:
            kwargs = {name: value for name, value in kwargs.items() if name in example_kwargs}
        arrays = arrays_of((args, kwargs))
        tensors = iter([convert_like(example_tensors.get(name), array, as_torch) for name, array in arrays.items()])
        args, kwargs = map_tensors((args, kwargs), lambda _: next(tensors))
        missing_settings = {name: value for name, value in settings.items() if name not in kwargs}
        return args, {**kwargs, **missing_settings}

    return fit


def exported_feed(batching: Batching, example: dict[str, Any]) -> Feed:
    """Return a feed for a runner of an export, which takes flat NumPy arrays with the example's names and dtypes."""

    def fit(inputs: Inputs) -> Inputs:
        """Flatten one batch of real inputs, and cast each array that the export takes."""
        arrays = arrays_of(inputs)
        return (), {name: arrays[name].astype(model_input.dtype, copy=False) for name, model_input in example.items()}

    return Feed(Batches(batching), fit)


def single_pass_inputs(batches: Batches, piece: Piece) -> Inputs:
    """Return one piece as the padded inputs of a pass of its own, which an answer needs for each of its tokens.

    A runtime that compiles for each shape always gets the decoder's tokens at their greatest length.
    """
    layout = batches.layout
    decoder_inputs = {DECODER_INPUT} if DECODER_INPUT in piece.arrays else set(piece.arrays)
    arrays = {}
    for name, array in piece.arrays.items():
        shape = list(array.shape)
        if name in decoder_inputs and batches.batching.multiple == POWER_OF_TWO_PADDING:
            shape[1] = max(shape[1], layout.max_decoded)
        elif name in layout.pads and array.ndim == 2 and name not in decoder_inputs:
            shape[1] = batches.padded(shape[1])
        arrays[name] = stack([array], shape, layout.pads.get(name, 0))
    return (), arrays
