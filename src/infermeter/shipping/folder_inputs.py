"""Decides what a saved folder takes: its task, how it batches, and the inputs on which it is checked."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy

from infermeter.core.building.program import Built
from infermeter.core.exchange.tensors import as_tensor
from infermeter.data.choosing import make_task, open_data, task_class_of, write_model_files
from infermeter.data.encoding import TaskEncoder, split_row
from infermeter.data.export_files import declared_inputs
from infermeter.errors import UsageError
from infermeter.runtimes.runner import on_inputs, tensor_inputs
from infermeter.shipping.signature import input_names
from infermeter.sources.program import Program
from infermeter.tasks.arrays import Arrays
from infermeter.tasks.common.predictor import Batching
from infermeter.tasks.interface import Settings, Task
from infermeter.tasks.text_generation import TextGeneration
from infermeter.workloads.interface import Job

_TRIED_BATCHES = 4
#: An answer that is written token by token takes long, so only this many are checked.
_TRIED_WRITTEN_ANSWERS = 2
_TIMED_TEXTS = 128
_SENTENCE = "The quick train left Paris at 9:15, and nobody thought that the long, quiet film was worth their evening."
_HEADS_THAT_TAKE_PAIRS = ("text-classification", "question-answering")
_WORDS_BY_KIND = {"image": "image files", "audio": "sound files", "arrays": "arrays"}


@dataclass(frozen=True)
class Interface:
    """What a saved folder takes."""

    task: Task
    batching: Batching
    #: The program to save. It may take one more input than the one that was measured.
    program: Program
    #: The lists of inputs on which the folder is checked, as a user gives them.
    trials: list[list[Any]]
    #: The inputs on which it may be timed.
    timed: list[Any]

    @property
    def takes(self) -> str:
        """Its inputs in words."""
        if self.task.takes_pairs_only:
            return self.task.pair_in_words
        if self.task.settings.reads != "text":
            return _WORDS_BY_KIND[self.task.settings.reads]
        return "texts or pairs of texts" if self.task.settings.takes_pairs and not self.task.writes_text else "texts"


def interface_of(job: Job, built: Built, scratch: Path) -> Interface:
    """Return the interface for texts, images or sound if the model has a tokenizer or processor, or for arrays."""
    case = job.case
    program = built.program
    if job.source != "hub" and not (job.source == "onnx_file" and "input_ids" in program.kwargs):
        return _for_arrays(built)
    batch = built.feed.batches.batching.batch if built.feed else program.facts.get("batch", 1)
    task_folder = scratch / "task"
    if case.data:
        with open_data(job.source, case, case.data, lambda: program, task_folder) as (sample, encoder):
            if not isinstance(encoder, TaskEncoder):
                return _for_arrays(built)
            task = encoder.task
            count = max(_TIMED_TEXTS if task.settings.reads == "text" else 0, 2 * _TRIED_BATCHES * batch)
            inputs = [split_row(sample, encoder, row)[0] for row in islice(sample, count)]
        if isinstance(task, TextGeneration):  # Its data may be documents, which are too long to be prompts.
            inputs = _synthetic_inputs(task, _TRIED_WRITTEN_ANSWERS)
    else:
        # Without data, these options size the synthetic inputs and are no limits.
        unlimited = case.changed(dict.fromkeys(("seq", "decoder_seq", "audio_seconds")))
        try:
            files = write_model_files(job.source, unlimited, lambda: program, task_folder)
        except (UsageError, ImportError):
            return _for_arrays(built)
        assert files
        task = make_task(task_class_of(job.source, unlimited, files), unlimited, files)
        inputs = _synthetic_inputs(task, _TRIED_BATCHES * batch)
    return _for_task(job, built, task, batch, inputs)


def _for_task(job: Job, built: Built, task: Task, batch: int, inputs: list[Any]) -> Interface:
    """Return the interface of a model whose task prepares these inputs."""
    settings = task.settings
    program = _with_token_types(built.program, settings)
    dtypes = {name: array.dtype.name for name, array in example_arrays(program).items()}
    settings.takes_pairs = "token_type_ids" in dtypes or "token_type_ids" not in settings.inputs
    settings.inputs = list(dtypes)
    if built.feed:
        multiple = max(1, built.feed.batches.batching.multiple)
    else:
        declared_shapes = declared_inputs(job.case).values() if job.source == "onnx_file" else ()
        multiple = next((shape[1] for shape in declared_shapes if isinstance(shape[1], int)), 1)
    batching = Batching(dtypes, batch, sorts_by_length=job.case.sort_by_length, multiple=multiple)
    if task.prepare(inputs[0]).is_decoded:
        return Interface(task, batching, program, [inputs[:_TRIED_WRITTEN_ANSWERS]], inputs[:1])
    trials = [inputs[start : start + batch] for start in range(0, len(inputs), batch)][:_TRIED_BATCHES]
    if batch > 1:
        trials.append(inputs[:1])
    return Interface(task, batching, program, trials, inputs)


def _with_token_types(program: Program, settings: Settings) -> Program:
    """Add `token_type_ids` to a model that takes pairs. Synthetic inputs lack them, and a pair would be one text."""
    lacks_them = "token_type_ids" in settings.inputs and "token_type_ids" not in program.kwargs
    if not lacks_them or program.facts.get("task") not in _HEADS_THAT_TAKE_PAIRS:
        return program
    kwargs = {**program.kwargs, "token_type_ids": program.kwargs["input_ids"] * 0}
    axes = {**program.dynamic_axes, "token_type_ids": program.dynamic_axes["input_ids"]}
    return replace(program, kwargs=kwargs, dynamic_axes=axes)


def _synthetic_inputs(task: Task, count: int) -> list[Any]:
    """Return texts, images or clips of several sizes."""
    generator = numpy.random.default_rng(0)
    if task.settings.reads == "image":
        return [generator.integers(0, 256, (240, 320, 3), "uint8") for _ in range(count)]
    if task.settings.reads == "audio":
        lengths = [task.sounds.rate * (2 + number % 3) // 2 for number in range(count)]
        return [generator.uniform(-0.1, 0.1, length).astype("float32") for length in lengths]
    words = _SENTENCE.split()
    texts = [" ".join(words[: 2 + 5 * number % len(words)]) for number in range(count)]
    return [("When did it leave?", text) for text in texts] if task.takes_pairs_only else texts


def example_arrays(program: Program) -> dict[str, Any]:
    """Return copies of a program's inputs under the script's names. NumPy has no bfloat16, so that becomes float32."""
    arrays = [as_tensor(value).numpy() for value in tensor_inputs(program).values()]
    copies = [array.astype("float32") if array.dtype.name == "bfloat16" else array.copy() for array in arrays]
    return dict(zip(input_names(program), copies))


def _for_arrays(built: Built) -> Interface:
    """Return the interface of a model that takes its own tensor arguments."""
    program = built.program
    example = example_arrays(program)
    axes = {name: array.ndim for name, array in example.items()}
    task = Arrays(Path(), Settings(reads="arrays", inputs=list(example), options={"axes": axes}))
    # Only inputs that agree on their first axis can be taken for a batch.
    first_axes = {array.shape[:1] for array in example.values()}
    batch = first_axes.pop()[0] if len(first_axes) == 1 and () not in first_axes else 1
    batching = Batching({name: array.dtype.name for name, array in example.items()}, batch)
    calls = [example_arrays(on_inputs(program, inputs)) for inputs in islice(program.sequence, _TRIED_BATCHES)]
    calls = calls or [example]
    timed = calls
    if batch > 1:
        timed = [{name: array[row] for name, array in call.items()} for call in calls for row in range(batch)]
    return Interface(task, batching, program, [[call] for call in calls], timed * (built.case.instances or 1))
