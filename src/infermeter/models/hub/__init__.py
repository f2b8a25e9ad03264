"""The model source for transformers models, by Hub id or folder."""

from __future__ import annotations

import contextlib
import hashlib
import json
from typing import Any

import transformers

from infermeter.case import Case
from infermeter.errors import UsageError
from infermeter.models import Loaded, Program
from infermeter.models.hub import files, inputs, sizes, weights
from infermeter.models.hub.architecture import Architecture, architecture_of


def preload(case: Case) -> None:
    # `check` raises the same error again, to a caller that is ready for it.
    with contextlib.suppress(UsageError):
        architecture_of(case)


def check(case: Case) -> None:
    architecture = architecture_of(case)
    sizes.check_accepted(case, architecture)
    weights.check(case, architecture)


def load(case: Case) -> Loaded:
    architecture = architecture_of(case)
    if case.random_weights:
        return Loaded(weights.random(case, architecture), reason="random weights are made, not loaded")
    folder = files.fetch_weights(architecture.location)
    return Loaded(*weights.pretrained(case, architecture, folder))


def build(case: Case, loaded: Loaded) -> Program:
    architecture = architecture_of(case)
    used = sizes.resolve(case, architecture)
    tensors = inputs.make(case, architecture, used)
    options = inputs.options(architecture)
    return Program(
        loaded.model,
        kwargs={**tensors, **options},
        facts={"task": architecture.task, **used.facts()},
        dynamic_axes=inputs.dynamic_axes(tensors),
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
