"""The model source for transformers models, by Hub id or folder."""

from __future__ import annotations

import contextlib
import hashlib
import json
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers

from infermeter.core.spec.case import Case
from infermeter.errors import UsageError
from infermeter.sources import layer_names
from infermeter.sources.hub import files, inputs, quantized, sizes, weights
from infermeter.sources.hub.architecture import Architecture, architecture_of
from infermeter.sources.hub.deferred_torchao import defer_torchao_import
from infermeter.sources.hub.tasks import IMAGE_TEXT
from infermeter.sources.program import Loaded, Program

#: The names under which configs give the number of experts of a mixture-of-experts model.
_EXPERT_COUNT_KEYS = ("num_experts", "num_local_experts", "n_routed_experts")


def preload(case: Case) -> None:
    """Import the code of the case's model, by building the model without weights."""
    if str(case.device).startswith("cuda"):
        defer_torchao_import()
    # `check` raises the same error again, to a caller that is ready for it.
    with contextlib.suppress(UsageError):
        architecture_of(case)


def check(case: Case) -> None:
    """Raise `UsageError` if the model cannot be built, has no weights, or does not suit the case's options."""
    architecture = architecture_of(case)
    sizes.check_accepted(case, architecture)
    weights.check(case, architecture)
    if case.keep_float and not case.peft:  # An adapter brings layers of its own.
        layer_names.kept_in_float(case.keep_float, layer_names.modules_in(architecture.skeleton))


def outline(case: Case) -> tuple[Any, str]:
    """Return the case's model without its weights, and the name of its task."""
    architecture = architecture_of(case)
    return architecture.skeleton, architecture.task


def download(case: Case, expect: Callable[[int], None]) -> None:
    """Download the weights that are not cached yet, after calling `expect` with their size in bytes."""
    files.fetch_weights(architecture_of(case).location, expect)


def load(case: Case) -> Loaded:
    """Load the case's model, with its checkpoint's weights or with seeded random ones."""
    architecture = architecture_of(case)
    if not case.random_weights:
        folder = files.fetch_weights(architecture.location)
        if architecture.skeleton.can_generate():
            files.optional_file(architecture.location, "generation_config.json")  # Loading finds it in the folder.
        return weights.load_pretrained(case, architecture, folder)
    if weights.is_tensor_parallel(case):
        model = _sharded_random_model(case, architecture)
    else:
        model = weights.random_model(case, architecture)
    return Loaded(model, reason="random weights are made, not loaded")


def _sharded_random_model(case: Case, architecture: Architecture) -> Any:
    """Return this rank's shard of a model with random weights. It goes through a checkpoint, as only those shard."""
    with tempfile.TemporaryDirectory() as folder:
        # `save_pretrained` would write on the first rank only.
        torch.save(weights.random_model(case, architecture).state_dict(), Path(folder, "pytorch_model.bin"))
        architecture.config.to_json_file(Path(folder, "config.json"))
        return weights.load_pretrained(case, architecture, Path(folder)).model


def build(case: Case, loaded: Loaded) -> Program:
    """Return the loaded model with seeded synthetic inputs of the case's sizes."""
    architecture = architecture_of(case)
    input_sizes = sizes.resolve(case, architecture)
    tensors = inputs.synthetic_inputs(case, architecture, input_sizes)
    options = inputs.forward_options(architecture)

    facts = {"task": architecture.task, **input_sizes.facts()}
    if architecture.task == IMAGE_TEXT:
        facts["seq"] = tensors["input_ids"].shape[1]  # This counts the image's tokens too.
        dynamic_axes = {}
    else:
        dynamic_axes = inputs.dynamic_axes(tensors)
    if case.ranks:
        facts["elements"] = architecture.parameter_count
    facts.update(quantized.facts(architecture.config, loaded.model))
    return Program(
        loaded.model,
        kwargs={**tensors, **options},
        facts=facts,
        dynamic_axes=dynamic_axes,
        identity=identity(architecture, loaded.model, options),
    )


def identity(architecture: Architecture, model: Any, options: dict[str, Any]) -> str:
    """Return a hash of everything but weights and inputs that decides what a transformers model computes."""
    config = model.config.to_dict()
    config.pop("_name_or_path", None)
    parts = {
        "class": type(model).__name__,
        "source": architecture.source_digest,
        "transformers": transformers.__version__,
        "config": config,
        "attention": model.config._attn_implementation,
        "options": options,
    }
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()


def why_values_matter(model: Any) -> str | None:
    """Return why the inputs' values change a model's work if it is a mixture of experts, and otherwise None."""
    config = getattr(model, "config", None)
    for part in (config, getattr(config, "text_config", None)):
        for key in _EXPERT_COUNT_KEYS:
            expert_count = getattr(part, key, None)
            if isinstance(expert_count, int) and expert_count > 1:
                return "they pick its experts"
    return None


def image_size_of(kwargs: dict[str, Any]) -> int | str | None:
    """Return the `image_size` to record for a model's keyword inputs, or None if they hold no image."""
    if "pixel_values" not in kwargs:
        return None
    height, width = kwargs["pixel_values"].shape[-2:]
    return inputs.image_size_fact(height, width)
