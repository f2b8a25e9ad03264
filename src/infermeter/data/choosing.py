"""Chooses the task of a model from its head, its config and the data, and the encoder that prepares its inputs."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any

from infermeter.core.exchange.tensors import leaves
from infermeter.core.spec.case import Case
from infermeter.data.by_example import ByExample
from infermeter.data.encoding import Encoder, TaskEncoder, is_label, split_row
from infermeter.data.export_files import declared_inputs, write_export_files
from infermeter.data.model_files import ModelFiles
from infermeter.data.rows import RowReader
from infermeter.data.user_metric import UserMetric
from infermeter.errors import UsageError
from infermeter.sources.data import read_queries, read_sample
from infermeter.sources.data.sample import Sample
from infermeter.sources.program import Program, is_module
from infermeter.tasks.classification import Classification
from infermeter.tasks.common.class_names import label_number
from infermeter.tasks.detection import Detection
from infermeter.tasks.embeddings import Embeddings, read_json
from infermeter.tasks.entities import Entities
from infermeter.tasks.fill_mask import FillMask
from infermeter.tasks.interface import Task
from infermeter.tasks.multi_label import MultiLabel
from infermeter.tasks.question_answering import WINDOW_TOKENS, QuestionAnswering
from infermeter.tasks.raw_outputs import RawOutputs
from infermeter.tasks.regression import Regression
from infermeter.tasks.reranking import Reranking
from infermeter.tasks.speech import Speech
from infermeter.tasks.text_generation import TextGeneration
from infermeter.tasks.text_to_text import TextToText

_CLASSIFIER_HEADS = ("text-classification", "image-classification", "audio-classification")
_TASKS_BY_HEAD: dict[str, type[Task]] = {
    "automatic-speech-recognition": Speech,
    "feature-extraction": Embeddings,
    "fill-mask": FillMask,
    "object-detection": Detection,
    "question-answering": QuestionAnswering,
    "text-generation": TextGeneration,
    "text2text-generation": TextToText,
    "token-classification": Entities,
}
#: These values of `--task` ask for reranking, whatever the data looks like.
_RERANKING_NAMES = ("reranking", "text-ranking")
#: This many rows show whether the data holds queries with lists of passages.
_ROWS_TO_LOOK_AT = 20


@contextmanager
def open_data(
    source: str, case: Case, data: str, program: Callable[[], Program], folder: Path
) -> Iterator[tuple[Sample, Encoder]]:
    """Give a sample of the data, and the encoder that suits it and the model. The task's files go into `folder`.

    `program` is called only where the model's own example is needed.
    """
    reading = (data, case.column, case.max_inputs, case.seed or 0, folder.parent)
    with ExitStack() as stack:
        sample = stack.enter_context(closing(read_sample(*reading)))
        files = write_model_files(source, case, program, folder, reads_texts=_holds_texts(sample))
        if files is None:
            example = program()
            declared = declared_inputs(case) if source == "onnx_file" else {}
            yield sample, ByExample((example.args, example.kwargs), case.column, declared, is_module(example.function))
            return
        task_class = task_class_of(source, case, files)
        if _may_be_grouped(task_class, case):
            queries = read_queries(*reading, must_repeat=task_class is not Reranking)
            if queries:
                sample = stack.enter_context(closing(queries))
                task_class = Reranking
        encoder = _encoder(task_class, case, files, sample)
        if task_class in (Regression, Classification):
            encoder = _encoder(_refine_classifier(task_class, case, files, sample), case, files, sample)
        encoder.task.study_labels(label if is_label(label) else "" for label in _labels(sample, encoder))
        yield sample, encoder


def write_model_files(
    source: str, case: Case, program: Callable[[], Program], folder: Path, reads_texts: bool = True
) -> ModelFiles | None:
    """Write a model's tokenizer or processor into a folder. Return None for a model that takes only arrays."""
    folder.mkdir(parents=True, exist_ok=True)
    generates = case.workload == "generate"
    if source in ("onnx_file", "genai_folder"):
        if generates:
            return write_export_files(case, None, folder)
        declared = declared_inputs(case)
        return write_export_files(case, declared, folder) if reads_texts and "input_ids" in declared else None
    if source != "hub" and not generates:
        return None
    from infermeter.data.hub_files import write_hub_files
    from infermeter.sources.hub.architecture import architecture_of, of_model

    if source == "hub":
        return write_hub_files(case, architecture_of(case), folder)
    model = program().function
    return write_hub_files(case, of_model(str(model.config.name_or_path), model), folder)


def task_class_of(source: str, case: Case, files: ModelFiles) -> type[Task]:
    """Return a model's task, as far as the model and `--task` show it."""
    settings = files.settings
    if source == "hub":
        from infermeter.sources.hub.tasks import plug_in_task

        plug_in: type[Task] | None = plug_in_task(case.task)
        if plug_in:
            return plug_in
    if files.head in _CLASSIFIER_HEADS:
        return _classifier_task(case, files)
    task_class = _TASKS_BY_HEAD.get(files.head, RawOutputs)
    lacks_settings = (task_class is Entities and not settings.labels) or (
        task_class is FillMask and settings.mask_token is None
    )
    needs_offsets = task_class in (Entities, QuestionAnswering)
    return RawOutputs if lacks_settings or (needs_offsets and settings.has_slow_tokenizer) else task_class


def _classifier_task(case: Case, files: ModelFiles) -> type[Task]:
    """Return the task of a model with a classifier's head."""
    class_count = len(files.settings.labels)
    if case.task in _RERANKING_NAMES and class_count <= 2:
        return Reranking
    if files.problem_type == "multi_label_classification" and class_count:
        return MultiLabel
    if class_count == 1:
        return Regression
    return Classification if class_count and files.problem_type != "regression" else RawOutputs


def make_task(task_class: type[Task], case: Case, files: ModelFiles) -> Task:
    """Return a task on a model's files, with the settings that the task and the case call for."""
    settings = files.settings
    if issubclass(task_class, QuestionAnswering) and not case.seq:
        settings.max_tokens = min(WINDOW_TOKENS, settings.max_tokens or WINDOW_TOKENS)
    if task_class in (Regression, Reranking) and len(settings.labels) == 1:
        settings.options["applies_sigmoid"] = _applies_sigmoid(read_json(files.folder / "config.json"))
    if case.metric and task_class.writes_text:
        settings.options["always_writes"] = UserMetric(case.metric).takes_answers
    return task_class(files.folder, settings)


def _applies_sigmoid(config: dict[str, Any]) -> bool:
    """Return whether a model with one output gives its sigmoid. Its libraries do so unless its config says not to."""
    activation = config.get("sentence_transformers", {}).get("activation_fn")
    activation = activation or config.get("sbert_ce_default_activation_function") or config.get("function_to_apply")
    return "sigmoid" in activation.lower() if activation else config.get("problem_type") != "regression"


def _encoder(task_class: type[Task], case: Case, files: ModelFiles, sample: Sample) -> TaskEncoder:
    """Return the encoder that prepares a sample's rows with this task."""
    task = make_task(task_class, case, files)
    return TaskEncoder(task, RowReader(task, case.column, sample.folder, bool(case.metric)), files.takes_torch)


def _holds_texts(sample: Sample) -> bool:
    """Return whether the rows hold texts to tokenise, and not tokens."""
    item = next(iter(sample)).item
    if isinstance(item, Mapping):
        if "input_ids" in item:
            return False
        item = [value for name, value in item.items() if name != "label"]
    return any(isinstance(value, str) for _, value in leaves(item))


def _may_be_grouped(task_class: type[Task], case: Case) -> bool:
    """Return whether rows that share a query are to be one input. A metric of raw outputs scores single pairs."""
    if task_class is Reranking:
        return True
    if task_class is not Regression or case.task == "regression":
        return False
    return not case.metric or UserMetric(case.metric).takes_answers


def _refine_classifier(task_class: type[Task], case: Case, files: ModelFiles, sample: Sample) -> type[Task]:
    """Return the task that the data shows for a classifier: reranking, or two classes by one score."""
    if files.settings.reads == "text" and len(files.settings.labels) <= 2:
        as_queries = _encoder(Reranking, case, files, sample)
        inputs = (split_row(sample, as_queries, row)[0] for row in islice(sample, _ROWS_TO_LOOK_AT))
        with suppress(UsageError):  # The rows are of another kind.
            if all(map(_is_query_with_passages, inputs)):
                return Reranking
    if task_class is Regression:
        labels = [label for label in _labels(sample, _encoder(Regression, case, files, sample)) if is_label(label)]
        if labels and all(label_number(label) in (0, 1) for label in labels):
            return RawOutputs
    return task_class


def _is_query_with_passages(given: Any) -> bool:
    """Return whether an input is one text with a list of others."""
    return isinstance(given, tuple) and isinstance(given[0], str) and isinstance(given[1], list)


def _labels(sample: Sample, encoder: Encoder) -> Iterator[Any]:
    """Yield each row's label as the user gave it."""
    return (split_row(sample, encoder, row)[1] for row in sample)
