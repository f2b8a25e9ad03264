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
from infermeter.sources.hub.late_torchao import put_off_torchao
from infermeter.sources.hub.tasks import IMAGE_TEXT
from infermeter.sources.program import Loaded, Program


def preload(case: Case) -> None:
    if str(case.device).startswith("cuda"):
        put_off_torchao()
    # `check` raises the same error again, to a caller that is ready for it.
    with contextlib.suppress(UsageError):
        architecture_of(case)


def check(case: Case) -> None:
    architecture = architecture_of(case)
    sizes.check_accepted(case, architecture)
    weights.check(case, architecture)
    if case.keep_float and not case.peft:  # an adapter brings layers of its own
        layer_names.kept_in_float(case.keep_float, layer_names.modules_in(architecture.skeleton))


def outline(case: Case) -> tuple[Any, str]:
    """The model without its weights, and its task."""
    return architecture_of(case).skeleton, architecture_of(case).task


def download(case: Case, expect: Callable[[int], None]) -> None:
    files.fetch_weights(architecture_of(case).location, expect)


def load(case: Case) -> Loaded:
    architecture = architecture_of(case)
    if case.random_weights and weights.is_split(case):  # only a checkpoint can be loaded in shards
        with tempfile.TemporaryDirectory() as made:
            # `save_pretrained` would write on the first rank only.
            torch.save(weights.random(case, architecture).state_dict(), Path(made, "pytorch_model.bin"))
            architecture.config.to_json_file(Path(made, "config.json"))
            return Loaded(
                weights.pretrained(case, architecture, Path(made))[0], reason="random weights are made, not loaded"
            )
    if case.random_weights:
        return Loaded(weights.random(case, architecture), reason="random weights are made, not loaded")
    folder = files.fetch_weights(architecture.location)
    return Loaded(*weights.pretrained(case, architecture, folder))


def build(case: Case, loaded: Loaded) -> Program:
    architecture = architecture_of(case)
    used = sizes.resolve(case, architecture)
    tensors = inputs.make(case, architecture, used)
    options = inputs.options(architecture)
    whole = {"seq": tensors["input_ids"].shape[1]} if architecture.task == IMAGE_TEXT else {}  # with the image's tokens
    split = {"elements": sum(each.numel() for each in architecture.skeleton.parameters())} if case.ranks else {}
    quantization = quantized.facts(architecture.config, loaded.model)
    return Program(
        loaded.model,
        kwargs={**tensors, **options},
        facts={"task": architecture.task, **used.facts(), **whole, **split, **quantization},
        dynamic_axes={} if whole else inputs.dynamic_axes(tensors),
        identity=identity(architecture, loaded.model, options),
    )


def identity(architecture: Architecture, model: Any, options: dict[str, Any]) -> str:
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
