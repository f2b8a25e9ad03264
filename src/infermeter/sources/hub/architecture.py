"""What a model is, learnt from its config alone: its class, its task and the inputs that it takes."""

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
from infermeter.sources.hub.quiet import gist, quietly

_AUDIO_INPUTS = ("input_values", "input_features")
#: Their seq2seq heads derive the decoder's input from the encoder's.
_SELF_DECODING = ("text-classification", "question-answering")


@dataclass(frozen=True, eq=False)
class Architecture:
    location: files.Location
    task: str
    #: The model on the meta device: every module and shape, and no weights.
    skeleton: Any
    #: The names of the tensors to make, masks apart.
    inputs: tuple[str, ...]
    #: The names that `forward` declares.
    parameters: frozenset[str]
    source_digest: str

    @property
    def config(self) -> Any:
        return self.skeleton.config

    @property
    def audio_input(self) -> str | None:
        return next((name for name in self.inputs if name in _AUDIO_INPUTS), None)

    def part(self, *names: str) -> Any:
        """The config of a composite model's part, under the first of these names, or else the whole."""
        parts = (getattr(self.config, name, None) for name in names)
        return next((part for part in parts if isinstance(part, transformers.PreTrainedConfig)), self.config)


def architecture_of(case: Case) -> Architecture:
    task = tasks.canonical(case.task) if case.task else None
    return _architecture(case.model, case.revision, task, case.trust_remote_code, json.dumps(case.model_arg))


@functools.cache
def _architecture(model: str, revision: str | None, task: str | None, trusted: bool, changes: str) -> Architecture:
    location = files.locate(model, revision)
    stored = files.read_config(location)
    remote = trusted and bool(stored.get("auto_map"))
    try:
        with quietly():
            _check_known(model, stored, remote)
            config = _changed(_config(location, remote), json.loads(changes))
            task, class_name = tasks.choose(model, config, task, remote)
            skeleton = _skeleton(_class(location, class_name), config, task)
    except UsageError:
        raise
    except ImportError as error:
        raise UsageError(_missing_package(model, error)) from error
    # A config can be wrong in as many ways as there are architectures.
    except Exception as error:
        raise UsageError(
            f"transformers {transformers.__version__} cannot build {model}: {gist(error)} "
            "Check its config.json, or try another version of transformers."
        ) from error
    parameters = frozenset(inspect.signature(skeleton.forward).parameters)
    source = hashlib.sha256(Path(inspect.getfile(type(skeleton))).read_bytes()).hexdigest()
    return Architecture(location, task, skeleton, _inputs(model, skeleton, task, parameters), parameters, source)


def of_model(name: str, model: Any) -> Architecture:
    """Of a model that the user made, for its generation."""
    parameters = frozenset(inspect.signature(model.forward).parameters)
    task = "text2text-generation" if "decoder_input_ids" in parameters else "text-generation"
    if model.main_input_name != "input_ids":
        task = "image-to-text" if model.main_input_name == "pixel_values" else "automatic-speech-recognition"
    return Architecture(
        files.Location(name, Path()), task, model, _inputs(name, model, task, parameters), parameters, ""
    )


def _check_known(model: str, stored: dict[str, Any], remote: bool) -> None:
    kind = stored.get("model_type")
    if remote or kind in transformers.CONFIG_MAPPING:
        declared = stored.get("architectures") or []
        # Its own class under a built-in type: the built-in class would be another model.
        if remote or not stored.get("auto_map") or all(hasattr(transformers, name) for name in declared):
            return
    if stored.get("auto_map"):
        raise UsageError(f"{model} needs to run its own Python code. Read it, then add --trust-remote-code.")
    if kind is not None:
        near = suggestion(str(kind), transformers.CONFIG_MAPPING.keys())
        raise UsageError(
            f"transformers {transformers.__version__} does not know {model}'s model type, {kind}. "
            f"Upgrade it: pip install -U transformers. {near if near.endswith('?') else ''}".strip()
        )
    # transformers recognises timm's configs, which have no type, by this key.
    if "pretrained_cfg" not in stored:
        raise UsageError(
            f"The config.json of {model} has no model_type, so it is not a transformers model. "
            "Load it in a factory (file.py:function)."
        )


def _config(location: files.Location, remote: bool) -> Any:
    if remote:
        return with_code(location, transformers.AutoConfig.from_pretrained, trust_remote_code=True)
    return transformers.AutoConfig.from_pretrained(location.folder, trust_remote_code=False)


def _changed(config: Any, changes: dict[str, Any]) -> Any:
    """It is made anew, as some of a config's values follow from others."""
    values = config.to_dict()
    for name in changes.keys() & {"dtype", "torch_dtype"}:
        raise UsageError(f"--model-arg {name} would not cast the model. Use --dtype.")
    for name in changes.keys() - values.keys():
        raise UsageError(f"The config has no {name} for --model-arg. {suggestion(name, values)}")
    if "num_hidden_layers" in changes and "layer_types" not in changes:
        values.pop("layer_types", None)
    return type(config).from_dict({**values, **changes}) if changes else config


def _class(location: files.Location, name: str) -> Any:
    if "." in name:
        return with_code(location, functools.partial(get_class_from_dynamic_module, name))
    return getattr(transformers, name)


def with_code(location: files.Location, get: Callable[..., Any], **options: Any) -> Any:
    """Remote code names the files that it needs as it goes, so transformers has to fetch them."""
    source = str(location.folder) if location.commit is None else location.name
    try:
        return get(source, revision=location.commit, local_files_only=True, **options)
    except OSError:
        return get(source, revision=location.commit, **options)


def _skeleton(model_class: Any, config: Any, task: str) -> Any:
    text = config.get_text_config()
    # A decoder's classifier finds each row's last token by the pad id, and refuses a batch without one.
    if task == "text-classification" and getattr(text, "pad_token_id", None) is None:
        text.pad_token_id = last_id(getattr(text, "eos_token_id", None)) or 0
    if "text_config" in config.sub_configs and model_class.config_class is type(text):
        config = text
    with torch.device("meta"):
        return model_class._from_config(copy.deepcopy(config), dtype=torch.float32).eval()


def last_id(ids: Any) -> int | None:
    """A config gives a special token as None, one id or several."""
    found = ids[-1] if isinstance(ids, (list, tuple)) and ids else ids
    return found if isinstance(found, int) else None


def _inputs(model: str, skeleton: Any, task: str, parameters: frozenset[str]) -> tuple[str, ...]:
    main = skeleton.main_input_name
    names: list[str]
    if task in (tasks.FEATURES, "zero-shot-image-classification") and tasks.pairs_text_and_image(skeleton.config):
        names = [name for name in ("input_ids", "pixel_values") if name in parameters]
    elif task == tasks.IMAGE_TEXT:
        names = ["input_ids", "pixel_values"]
    elif task == "image-classification":
        names = ["pixel_values"]
    else:
        # Some classes inherit a main input that they do not take.
        names = [name for name in (main, "pixel_values", *_AUDIO_INPUTS) if name in parameters][:1]
    if not names or names[0] not in ("input_ids", "pixel_values", *_AUDIO_INPUTS):
        raise UsageError(
            f"{model} takes {main}, which infermeter cannot make. Make its inputs in a factory (file.py:function)."
        )
    if "decoder_input_ids" in parameters and task not in _SELF_DECODING:
        names.append("decoder_input_ids")
    return tuple(names)


def _missing_package(model: str, error: ImportError) -> str:
    named = re.search(r"pip install ([\w][\w\[\]. -]*?)\s*(?:`|$)", str(error), re.MULTILINE)
    package = named.group(1) if named else (error.name or "").partition(".")[0]
    if package and package != "transformers":
        return f"{model} needs {package}, which is missing or does not import. Install it: pip install {package}"
    return f"{model} needs code that does not import: {gist(error)} Install what it names."
