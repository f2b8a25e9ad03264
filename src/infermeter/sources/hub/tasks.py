"""Lists tasks by their Hub pipeline names, and picks the model class that serves each."""

from __future__ import annotations

from typing import Any

import transformers
from transformers.models.auto import modeling_auto

from infermeter.core.spec.plugins import plugged_in
from infermeter.errors import UsageError, suggestion

FEATURES = "feature-extraction"
IMAGE_TEXT = "image-text-to-text"

#: Maps each task to {auto class: the name of its table in transformers}. A class that serves several tasks gets
#: the first of them.
TASKS = {
    "automatic-speech-recognition": {
        "AutoModelForSpeechSeq2Seq": "SPEECH_SEQ_2_SEQ",
        "AutoModelForCTC": "CTC",
    },
    "text2text-generation": {"AutoModelForSeq2SeqLM": "SEQ_TO_SEQ_CAUSAL_LM"},
    "text-generation": {"AutoModelForCausalLM": "CAUSAL_LM"},
    "fill-mask": {"AutoModelForMaskedLM": "MASKED_LM"},
    "text-classification": {"AutoModelForSequenceClassification": "SEQUENCE_CLASSIFICATION"},
    "token-classification": {"AutoModelForTokenClassification": "TOKEN_CLASSIFICATION"},
    "question-answering": {"AutoModelForQuestionAnswering": "QUESTION_ANSWERING"},
    "multiple-choice": {"AutoModelForMultipleChoice": "MULTIPLE_CHOICE"},
    "image-classification": {"AutoModelForImageClassification": "IMAGE_CLASSIFICATION"},
    "object-detection": {"AutoModelForObjectDetection": "OBJECT_DETECTION"},
    "image-segmentation": {
        "AutoModelForSemanticSegmentation": "SEMANTIC_SEGMENTATION",
        "AutoModelForUniversalSegmentation": "UNIVERSAL_SEGMENTATION",
        "AutoModelForImageSegmentation": "IMAGE_SEGMENTATION",
    },
    "depth-estimation": {"AutoModelForDepthEstimation": "DEPTH_ESTIMATION"},
    "zero-shot-image-classification": {"AutoModelForZeroShotImageClassification": "ZERO_SHOT_IMAGE_CLASSIFICATION"},
    "image-to-text": {"AutoModelForImageTextToText": "IMAGE_TEXT_TO_TEXT"},
    IMAGE_TEXT: {"AutoModelForImageTextToText": "IMAGE_TEXT_TO_TEXT"},
    "audio-classification": {"AutoModelForAudioClassification": "AUDIO_CLASSIFICATION"},
    FEATURES: {"AutoModel": ""},
}

#: Other names that `--task` accepts.
ALIASES = {
    "asr": "automatic-speech-recognition",
    "causal-lm": "text-generation",
    "ctc": "automatic-speech-recognition",
    "embedding": FEATURES,
    "image-feature-extraction": FEATURES,
    "masked-lm": "fill-mask",
    "ner": "token-classification",
    "regression": "text-classification",
    "reranking": "text-classification",
    "semantic-segmentation": "image-segmentation",
    "sentence-similarity": FEATURES,
    "sentiment-analysis": "text-classification",
    "seq2seq-lm": "text2text-generation",
    "sequence-classification": "text-classification",
    "speech-recognition": "automatic-speech-recognition",
    "summarization": "text2text-generation",
    "text-ranking": "text-classification",
    "translation": "text2text-generation",
    "zero-shot-classification": "text-classification",
}

#: Gives the task of a class that is in no table: one of remote code, or one that transformers has since renamed.
_TASK_BY_CLASS_SUFFIX = {
    "WithLMHeadModel": "text2text-generation",
    "LMHeadModel": "text-generation",
    "ForConditionalGeneration": "text2text-generation",
    "ForPreTraining": FEATURES,
    **{auto.removeprefix("AutoModel"): task for task in TASKS if task != FEATURES for auto in TASKS[task]},
    "Model": FEATURES,
}


def canonical_name(task: str) -> str:
    """Return the Hub's name for a task that the user named, perhaps by an alias. Refuse an unknown one."""
    name = task.lower().replace("_", "-")
    if name in TASKS or name in ALIASES:
        return ALIASES.get(name, name)
    plug_in = plug_in_task(task)
    if plug_in is None:
        raise UsageError(f"There is no task {task}. {suggestion(name, [*TASKS, *ALIASES, *plugged_in('tasks')])}")
    if plug_in.head not in TASKS:
        raise UsageError(f"The task {task} needs a `head` that transformers has. {suggestion(plug_in.head, TASKS)}")
    return str(plug_in.head)


def plug_in_task(name: str | None) -> Any:
    """Return the subclass of `Task` that a plug-in adds under this name, or None if none does."""
    entry_point = plugged_in("tasks").get(name) if name and name not in TASKS and name not in ALIASES else None
    try:
        return entry_point.load() if entry_point else None
    except Exception as error:  # A plug-in's code may raise anything.
        raise UsageError(f"The plug-in task {name} does not load: {error!r}. Repair or uninstall it.") from None


def choose_task_and_class(model: str, config: Any, task: str | None, uses_remote_code: bool) -> tuple[str, str]:
    """Return the task to measure, inferred from the config if none is given, and the name of the class for it."""
    classes_by_task = {}
    for candidate_task in TASKS:
        class_names = _classes_for_task(config, candidate_task, uses_remote_code)
        if class_names:
            classes_by_task[candidate_task] = class_names
    if not classes_by_task:
        raise UsageError(
            f"No known task fits {model}, a {config.model_type} model. Call it in a factory (file.py:function)."
        )
    task = task or _infer_task(model, config, classes_by_task)
    if task not in classes_by_task:
        raise UsageError(
            f"{model} is a {config.model_type} model, which has no {task} head. {_task_choices(classes_by_task)}"
        )
    for class_name in classes_by_task[task]:
        if _is_declared(class_name, config):
            return task, class_name
    return task, classes_by_task[task][0]


def pairs_text_and_image(config: Any) -> bool:
    """Return whether this is the config of a model that embeds both texts and images, as CLIP does."""
    return bool(_classes_for_task(config, "zero-shot-image-classification", uses_remote_code=False))


def _classes_for_task(config: Any, task: str, uses_remote_code: bool) -> list[str]:
    """Return the names of the classes that give a config this task's head. Remote ones are first, as `module.Class`."""
    # One table has both the models that take an image alone, and those that take it amid text.
    if task in ("image-to-text", IMAGE_TEXT):
        takes_image_alone = config.model_type == "vision-encoder-decoder"
        if task != ("image-to-text" if takes_image_alone else IMAGE_TEXT):
            return []
    names: list[str] = []
    if uses_remote_code:
        names += [name for auto_class, name in getattr(config, "auto_map", {}).items() if auto_class in TASKS[task]]
    for table in TASKS[task].values():
        names += _classes_in_table(f"MODEL_FOR_{table}_MAPPING_NAMES" if table else "MODEL_MAPPING_NAMES", config)
    if task == FEATURES:
        # Parts that are saved alone, such as T5's encoder, are in no table of whole models.
        for name in _declared_classes(config):
            if name.endswith(("EncoderModel", "TextModel", "VisionModel")) and hasattr(transformers, name):
                names.append(name)
    return names


def _infer_task(model: str, config: Any, classes_by_task: dict[str, list[str]]) -> str:
    """Return the task of the class that a config declares. If it declares none, prefer feature extraction."""
    declared = _declared_classes(config)
    if not declared:
        return FEATURES if FEATURES in classes_by_task else next(iter(classes_by_task))
    for task, class_names in classes_by_task.items():
        if any(_is_declared(class_name, config) for class_name in class_names):
            return task
    for suffix, task in _TASK_BY_CLASS_SUFFIX.items():
        if declared[0].endswith(suffix) and task in classes_by_task:
            return task
    # Measuring it without its head would give a number for another model.
    raise UsageError(f"{model} is a {declared[0]}, which fits no known task. {_task_choices(classes_by_task)}")


def _task_choices(classes_by_task: dict[str, list[str]]) -> str:
    """Return a sentence that lists the values that `--task` can take for a model."""
    return f"Give --task as one of: {', '.join(sorted(classes_by_task))}."


def _declared_classes(config: Any) -> list[str]:
    """Return the class names under `architectures` in a config: those that its checkpoint was saved from."""
    return list(getattr(config, "architectures", None) or [])


def _is_declared(class_name: str, config: Any) -> bool:
    """Return whether a config lists this class, which may be spelt `module.Class`, under `architectures`."""
    return class_name.rpartition(".")[2] in _declared_classes(config)


def _classes_in_table(table: str, config: Any) -> list[str]:
    """Return the class names that one of transformers' auto-model tables lists for a config's model type."""
    entry = getattr(modeling_auto, table, {}).get(config.model_type, ())
    return [entry] if isinstance(entry, str) else list(entry)
