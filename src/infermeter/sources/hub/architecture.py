"""Learns what a model is from its config alone: its class, its task and the inputs that it takes."""

from __future__ import annotations

import copy
import functools
import hashlib
import inspect
import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.dynamic_module_utils import get_class_from_dynamic_module

from infermeter.core.spec.case import Case
from infermeter.errors import UsageError, suggestion
from infermeter.sources.hub import files, tasks
from infermeter.sources.hub.quiet import quietly, short_message

_AUDIO_INPUTS = ("input_values", "input_features")
#: For these tasks, a seq2seq model's head derives the decoder's input from the encoder's.
_TASKS_WITHOUT_DECODER_INPUT = ("text-classification", "question-answering")
_PRETRAINING_TASKS = ("fill-mask", "text-generation")


@dataclass(frozen=True, eq=False)
class Architecture:
    """Everything about a transformers model that is known without its weights."""

    location: files.Location
    task: str
    #: The model on the meta device, where it has every module and shape but no weights.
    skeleton: Any
    #: The names of the input tensors to make, not counting masks.
    inputs: tuple[str, ...]
    #: The names of the parameters of the model's `forward`.
    parameters: frozenset[str]
    #: A hash of the source file of the model's class.
    source_digest: str

    @property
    def config(self) -> Any:
        """Return the model's transformers config."""
        return self.skeleton.config

    @property
    def audio_input(self) -> str | None:
        """Return the name of the input that takes audio, or None if the model has none."""
        return next((name for name in self.inputs if name in _AUDIO_INPUTS), None)

    @property
    def parameter_count(self) -> int:
        """Return the total number of elements in the model's weights."""
        return sum(weight.numel() for weight in self.skeleton.parameters())

    def part(self, *names: str) -> Any:
        """Return a composite model's sub-config under the first of these names that it has, or else its config."""
        for name in names:
            sub_config = getattr(self.config, name, None)
            if isinstance(sub_config, transformers.PreTrainedConfig):
                return sub_config
        return self.config


def architecture_of(case: Case) -> Architecture:
    """Return the architecture of a case's model, which is built once per process."""
    task = tasks.canonical_name(case.task) if case.task else None
    # The overrides go as JSON, because a cache's keys must be hashable.
    return _build_architecture(case.model, case.revision, task, case.trust_remote_code, json.dumps(case.model_arg))


@functools.cache
def _build_architecture(
    model: str, revision: str | None, task: str | None, trust_remote_code: bool, overrides_json: str
) -> Architecture:
    """Find a model's config, and build the model from it without weights. Any failure becomes a `UsageError`."""
    location = files.locate(model, revision)
    stored_config = files.read_config(location)
    uses_remote_code = trust_remote_code and bool(stored_config.get("auto_map"))
    try:
        with quietly():
            if not uses_remote_code:
                _check_built_into_transformers(model, stored_config)
            config = _with_overrides(_load_config(location, uses_remote_code), json.loads(overrides_json))
            task, class_name = _task_and_class(location, config, task, uses_remote_code)
            skeleton = _build_skeleton(_model_class(location, class_name), config, task)
    except UsageError:
        raise
    except ImportError as error:
        raise UsageError(_missing_package_message(model, error)) from error
    # A config can be wrong in as many ways as there are architectures.
    except Exception as error:
        raise UsageError(
            f"transformers {transformers.__version__} cannot build {model}: {short_message(error)} "
            "Check its config.json, or try another version of transformers."
        ) from error
    parameters = frozenset(inspect.signature(skeleton.forward).parameters)
    source_digest = hashlib.sha256(Path(inspect.getfile(type(skeleton))).read_bytes()).hexdigest()
    return Architecture(
        location=location,
        task=task,
        skeleton=skeleton,
        inputs=_input_names(model, skeleton, task, parameters),
        parameters=parameters,
        source_digest=source_digest,
    )


def _task_and_class(location: files.Location, config: Any, task: str | None, uses_remote_code: bool) -> tuple[str, str]:
    """Return a model's task and the name of its class. One that sentence-transformers pools gives embeddings."""
    chosen_task, class_name = tasks.choose_task_and_class(location.name, config, task, uses_remote_code)
    # The config of such a model often still names the head that it was pretrained with.
    if task is None and chosen_task in _PRETRAINING_TASKS:
        steps = files.optional_json(location, "modules.json") or []
        if any(str(step.get("type")).endswith(".Pooling") for step in steps):
            return tasks.choose_task_and_class(location.name, config, tasks.FEATURES, uses_remote_code)
    return chosen_task, class_name


def of_model(name: str, model: Any) -> Architecture:
    """Return the architecture of a generating transformers model that the user's own code made."""
    parameters = frozenset(inspect.signature(model.forward).parameters)
    if model.main_input_name == "pixel_values":
        task = "image-to-text"
    elif model.main_input_name != "input_ids":
        task = "automatic-speech-recognition"
    elif "decoder_input_ids" in parameters:
        task = "text2text-generation"
    else:
        task = "text-generation"
    return Architecture(
        location=files.Location(name, Path()),
        task=task,
        skeleton=model,
        inputs=_input_names(name, model, task, parameters),
        parameters=parameters,
        source_digest="",
    )


def _check_built_into_transformers(model: str, stored_config: dict[str, Any]) -> None:
    """Raise `UsageError` unless transformers can build a model without running the model's own code."""
    model_type = stored_config.get("model_type")
    is_known_type = model_type in transformers.CONFIG_MAPPING
    if stored_config.get("auto_map"):
        # A model may have a class of its own under a built-in type. The built-in class would be another model.
        declared_classes = stored_config.get("architectures") or []
        if is_known_type and all(hasattr(transformers, name) for name in declared_classes):
            return
        raise UsageError(f"{model} needs to run its own Python code. Read it, then add --trust-remote-code.")
    if is_known_type:
        return
    if model_type is not None:
        message = (
            f"transformers {transformers.__version__} does not know {model}'s model type, {model_type}. "
            "Upgrade it: pip install -U transformers."
        )
        hint = suggestion(str(model_type), transformers.CONFIG_MAPPING.keys())
        raise UsageError(f"{message} {hint}" if hint.endswith("?") else message)
    # transformers recognises timm's configs, which have no type, by this key.
    if "pretrained_cfg" not in stored_config:
        raise UsageError(
            f"The config.json of {model} has no model_type, so it is not a transformers model. "
            "Load it in a factory (file.py:function)."
        )


def _load_config(location: files.Location, uses_remote_code: bool) -> Any:
    """Load a model's config as a transformers object, whose class may come from the model's own code."""
    if uses_remote_code:
        return load_with_remote_code(location, transformers.AutoConfig.from_pretrained, trust_remote_code=True)
    return transformers.AutoConfig.from_pretrained(location.folder, trust_remote_code=False)


def _with_overrides(config: Any, overrides: dict[str, Any]) -> Any:
    """Return a config with the values of `--model-arg`. It is built anew, as some of its values follow from others."""
    if not overrides:
        return config
    values = config.to_dict()
    for name in overrides:
        if name in ("dtype", "torch_dtype"):
            raise UsageError(f"--model-arg {name} would not cast the model. Use --dtype.")
    for name in overrides:
        if name not in values:
            raise UsageError(f"The config has no {name} for --model-arg. {suggestion(name, values)}")
    if "num_hidden_layers" in overrides and "layer_types" not in overrides:
        values.pop("layer_types", None)
    return type(config).from_dict({**values, **overrides})


def _model_class(location: files.Location, name: str) -> Any:
    """Return the class with this name: one of transformers, or `module.Class` from the model's own code."""
    if "." in name:
        return load_with_remote_code(location, functools.partial(get_class_from_dynamic_module, name))
    return getattr(transformers, name)


def load_with_remote_code(location: files.Location, load: Callable[..., Any], **options: Any) -> Any:
    """Call a transformers loader on a model, first from the cache alone and then with downloads allowed.

    Remote code names the files that it needs as it goes, so transformers itself has to fetch them.
    """
    name_or_path = str(location.folder) if location.commit is None else location.name
    try:
        return load(name_or_path, revision=location.commit, local_files_only=True, **options)
    except OSError:
        return load(name_or_path, revision=location.commit, **options)


def _build_skeleton(model_class: Any, config: Any, task: str) -> Any:
    """Build a model on the meta device, so that it takes no memory for weights."""
    text_config = config.get_text_config()
    # A decoder's classifier finds each row's last token by the pad id, and refuses a batch without one.
    if task == "text-classification" and getattr(text_config, "pad_token_id", None) is None:
        text_config.pad_token_id = last_id(getattr(text_config, "eos_token_id", None)) or 0
    if "text_config" in config.sub_configs and model_class.config_class is type(text_config):
        config = text_config
    with torch.device("meta"):
        return model_class._from_config(copy.deepcopy(config), dtype=torch.float32).eval()


def last_id(ids: Any) -> int | None:
    """Return one id for a special token, which a config gives as None, an id or a list. Of a list, it is the last."""
    token = ids[-1] if isinstance(ids, (list, tuple)) and ids else ids
    return token if isinstance(token, int) else None


def _input_names(model: str, skeleton: Any, task: str, parameters: frozenset[str]) -> tuple[str, ...]:
    """Return the names of the tensors to feed a model, masks apart. Refuse a model whose input cannot be made."""
    main_input = skeleton.main_input_name
    names: list[str]
    if task in (tasks.FEATURES, "zero-shot-image-classification") and tasks.pairs_text_and_image(skeleton.config):
        names = [name for name in ("input_ids", "pixel_values") if name in parameters]
    elif task == tasks.IMAGE_TEXT:
        names = ["input_ids", "pixel_values"]
    elif task == "image-classification":
        names = ["pixel_values"]
    else:
        # Some classes inherit a main input that they do not take.
        names = [name for name in (main_input, "pixel_values", *_AUDIO_INPUTS) if name in parameters][:1]
    if not names or names[0] not in ("input_ids", "pixel_values", *_AUDIO_INPUTS):
        raise UsageError(
            f"{model} takes {main_input}, which infermeter cannot make. "
            "Make its inputs in a factory (file.py:function)."
        )
    if "decoder_input_ids" in parameters and task not in _TASKS_WITHOUT_DECODER_INPUT:
        names.append("decoder_input_ids")
    return tuple(names)


def _missing_package_message(model: str, error: ImportError) -> str:
    """Return a message that says which package to install, for a model whose code failed to import."""
    pip_advice = re.search(r"pip install ([\w][\w\[\]. -]*?)\s*(?:`|$)", str(error), re.MULTILINE)
    package = pip_advice.group(1) if pip_advice else (error.name or "").partition(".")[0]
    if package and package != "transformers":
        return f"{model} needs {package}, which is missing or does not import. Install it: pip install {package}"
    return f"{model} needs code that does not import: {short_message(error)} Install what it names."
