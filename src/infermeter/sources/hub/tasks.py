"""Tasks by their Hub pipeline names, and the model class that serves each."""

from __future__ import annotations

from typing import Any

import transformers
from transformers.models.auto import modeling_auto

from infermeter.errors import UsageError, suggestion

FEATURES = "feature-extraction"
IMAGE_TEXT = "image-text-to-text"

#: Task to {auto class: the name of its table}. A class that serves several tasks gets the first.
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

ALIASES = {
    "asr": "automatic-speech-recognition",
    "causal-lm": "text-generation",
    "ctc": "automatic-speech-recognition",
    "embedding": FEATURES,
    "image-feature-extraction": FEATURES,
    "masked-lm": "fill-mask",
    "ner": "token-classification",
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

#: For class names in no table: those of remote code, and those that transformers has since renamed.
_ENDINGS = {
    "WithLMHeadModel": "text2text-generation",
    "LMHeadModel": "text-generation",
    "ForConditionalGeneration": "text2text-generation",
    "ForPreTraining": FEATURES,
    **{auto.removeprefix("AutoModel"): task for task in TASKS if task != FEATURES for auto in TASKS[task]},
    "Model": FEATURES,
}


def canonical(task: str) -> str:
    name = task.lower().replace("_", "-")
    if name not in TASKS and name not in ALIASES:
        raise UsageError(f"There is no task {task}. {suggestion(name, [*TASKS, *ALIASES])}")
    return ALIASES.get(name, name)


def classes(config: Any, task: str, remote: bool) -> list[str]:
    """The classes with this task's head. Remote ones come first, as `module.Class`."""
    names: list[str] = []
    if remote:
        names += [name for auto, name in getattr(config, "auto_map", {}).items() if auto in TASKS[task]]
    # One table has both the models that take an image alone, and those that take it amid text.
    if task in ("image-to-text", IMAGE_TEXT) and (task == IMAGE_TEXT) == (
        config.model_type == "vision-encoder-decoder"
    ):
        return []
    for table in TASKS[task].values():
        names += _listed(f"MODEL_FOR_{table}_MAPPING_NAMES" if table else "MODEL_MAPPING_NAMES", config)
    if task == FEATURES:
        # Parts that are saved alone, such as T5's encoder, are in no table of whole models.
        parts = [name for name in _declared(config) if name.endswith(("EncoderModel", "TextModel", "VisionModel"))]
        names += [name for name in parts if hasattr(transformers, name)]
    return names


def choose(name: str, config: Any, task: str | None, remote: bool) -> tuple[str, str]:
    """The task and the name of its class."""
    offered = {each: found for each in TASKS if (found := classes(config, each, remote))}
    if not offered:
        raise UsageError(
            f"No known task fits {name}, a {config.model_type} model. Call it in a factory (file.py:function)."
        )
    task = task or _infer(name, config, offered)
    if task not in offered:
        raise UsageError(f"{name} is a {config.model_type} model, which has no {task} head. {_choices(offered)}")
    declared = [found for found in offered[task] if found.rpartition(".")[2] in _declared(config)]
    return task, (declared or offered[task])[0]


def pairs_text_and_image(config: Any) -> bool:
    return bool(classes(config, "zero-shot-image-classification", remote=False))


def _infer(name: str, config: Any, offered: dict[str, list[str]]) -> str:
    declared = _declared(config)
    if not declared:
        return FEATURES if FEATURES in offered else next(iter(offered))
    for task, found in offered.items():
        if any(each.rpartition(".")[2] in declared for each in found):
            return task
    for ending, task in _ENDINGS.items():
        if declared[0].endswith(ending) and task in offered:
            return task
    # Measuring it without its head would give a number for another model.
    raise UsageError(f"{name} is a {declared[0]}, which fits no known task. {_choices(offered)}")


def _choices(offered: dict[str, list[str]]) -> str:
    return f"Give --task as one of: {', '.join(sorted(offered))}."


def _declared(config: Any) -> list[str]:
    return list(getattr(config, "architectures", None) or [])


def _listed(table: str, config: Any) -> list[str]:
    found = getattr(modeling_auto, table, {}).get(config.model_type, ())
    return [found] if isinstance(found, str) else list(found)
