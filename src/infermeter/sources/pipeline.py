"""The model source for diffusers pipelines, by Hub id or folder."""

from __future__ import annotations

import functools
import inspect
import json
import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import diffusers
import torch
import transformers

from infermeter.core.spec.case import DEFAULT_BATCH, DEFAULT_SEED, Case
from infermeter.errors import UsageError, suggestion
from infermeter.sources.declarations import PIPELINE_INDEX
from infermeter.sources.hub.draws import seeded_draws
from infermeter.sources.hub.quiet import quietly, short_message
from infermeter.sources.hub.retries import with_retries
from infermeter.sources.program import Loaded, Program

_DEFAULT_PROMPT = "a lighthouse on a cliff at dusk, in oils"
_DEFAULT_STEPS = 30
_LIBRARIES = {"diffusers": diffusers, "transformers": transformers}
#: This component is left out under random weights. It has no useful random form, and would black out the images.
_SAFETY_CHECKER = "safety_checker"


def preload(case: Case) -> None:
    """Import the class of the case's pipeline."""
    with suppress(UsageError):  # `check` raises it again.
        _pipeline_class(case)


def check(case: Case) -> None:
    """Raise `UsageError` if the pipeline is unknown, or does not take the case's arguments."""
    _call_arguments(case)


def download(case: Case, expect: Callable[[int], None]) -> None:
    """Download the weights of a pipeline on the Hub. Their size is not known ahead, so `expect` is not called."""
    if not _is_folder(case.model):
        with quietly(xet=True):
            with_retries(functools.partial(_pipeline_class(case).download, case.model, revision=case.revision))


def load(case: Case) -> Loaded:
    """Load the case's pipeline, with its own weights or with seeded random ones."""
    folder, _ = _folder_and_index(case.model, case.revision)
    dtype = getattr(torch, case.dtype or "float32")
    pipeline_class = _pipeline_class(case)
    if case.random_weights:
        return Loaded(_random_pipeline(case).to(dtype=dtype), reason="random weights are made, not loaded")
    if not _is_folder(case.model):
        folder = Path(pipeline_class.download(case.model, revision=case.revision))
    start = time.perf_counter()
    pipeline = pipeline_class.from_pretrained(folder, torch_dtype=dtype)
    return Loaded(pipeline, time.perf_counter() - start)


def build(case: Case, loaded: Loaded) -> Program:
    """Return a program that runs the loaded pipeline on a fixed prompt, and notes when each of its steps ends."""
    step_end_times: list[float] = []
    arguments = _call_arguments(case)
    facts = {
        "batch": case.batch or DEFAULT_BATCH,
        "library": "diffusers",
        "dtype": case.dtype or "float32",
        "steps": case.call_arg.get("num_inference_steps", arguments.get("num_inference_steps")),
    }
    module = _AsModule(loaded.model, case.seed or DEFAULT_SEED, step_end_times)
    return Program(module, kwargs=arguments, facts=facts, marks=step_end_times)


def _is_folder(model: str) -> bool:
    """Return whether a model's name is a local folder, and not a Hub id."""
    return os.path.isdir(os.path.expanduser(model))


@functools.cache
def _folder_and_index(model: str, revision: str | None) -> tuple[Path, dict[str, Any]]:
    """Return a folder that has every file of a pipeline but its weights, and the contents of its index file."""
    folder = Path(os.path.expanduser(model))
    try:
        if not folder.is_dir():
            from huggingface_hub import snapshot_download

            with quietly():
                snapshot = snapshot_download(model, revision=revision, allow_patterns=["*.json", "*.txt", "*.model"])
            folder = Path(snapshot)
        index = dict(json.loads((folder / PIPELINE_INDEX).read_bytes()))
    except Exception as error:  # The Hub client's errors differ between its versions.
        raise UsageError(
            f"{model} gives no {PIPELINE_INDEX}: {short_message(error)} Check the name, and --library."
        ) from None
    return folder, index


def _pipeline_class(case: Case) -> Any:
    """Return the diffusers class that the index file of the case's pipeline names."""
    _, index = _folder_and_index(case.model, case.revision)
    name = str(index.get("_class_name"))
    if not name.endswith("Pipeline") or not hasattr(diffusers, name):
        raise UsageError(f"diffusers {diffusers.__version__} has no {name}. Upgrade it, or use a factory.")
    return getattr(diffusers, name)


def _call_arguments(case: Case) -> dict[str, Any]:
    """Return the keyword arguments to call the case's pipeline with. Refuse options that it has no parameter for."""
    pipeline_class = _pipeline_class(case)
    parameters = inspect.signature(pipeline_class.__call__).parameters
    requested = list(case.call_arg)
    if case.image_size:
        requested.append("height")
    for name in requested:
        if name not in parameters:
            raise UsageError(f"{pipeline_class.__name__} takes no {name}. {suggestion(name, parameters)}")
    if "prompt" not in parameters and "batch_size" not in parameters:
        raise UsageError(f"{pipeline_class.__name__} takes no prompt. Make its inputs in a factory (file.py:function).")
    batch = case.batch or DEFAULT_BATCH
    arguments = {
        "prompt": [_DEFAULT_PROMPT] * batch,
        "batch_size": batch,
        "height": case.image_size,
        "width": case.image_size,
        "num_inference_steps": _DEFAULT_STEPS,
        "output_type": "np",
    }
    return {name: value for name, value in arguments.items() if name in parameters and value is not None}


def _random_pipeline(case: Case) -> Any:
    """Build the case's pipeline from its configs, with seeded random weights."""
    folder, index = _folder_and_index(case.model, case.revision)
    pipeline_class = _pipeline_class(case)
    parameters = inspect.signature(pipeline_class.__init__).parameters
    arguments: dict[str, Any] = {}
    with quietly(), seeded_draws(case.seed or DEFAULT_SEED):
        for name, entry in index.items():
            if name not in parameters:
                continue
            # The index lists a component as [library, class], and an absent one as [null, null].
            if not isinstance(entry, list):
                arguments[name] = entry
            elif all(entry) and name != _SAFETY_CHECKER:
                arguments[name] = _random_component(folder / name, *entry)
            else:
                arguments[name] = None
    return pipeline_class(**arguments)


def _random_component(folder: Path, library: str, class_name: str) -> Any:
    """Build one component of a pipeline: a model with random weights, or a tokenizer or scheduler as it is stored."""
    if library not in _LIBRARIES:
        raise UsageError(f"{class_name} is neither of diffusers nor of transformers. Leave --random-weights out.")
    component_class = getattr(_LIBRARIES[library], class_name)
    if not issubclass(component_class, torch.nn.Module):
        return component_class.from_pretrained(folder)
    if library == "diffusers":
        return component_class.from_config(component_class.load_config(folder))
    return component_class._from_config(component_class.config_class.from_pretrained(folder))


class _AsModule(torch.nn.Module):  # type: ignore[misc]
    """A pipeline as a torch module.

    Its children are the pipeline's models, so it is moved, weighed and taken apart as any module is.
    """

    def __init__(self, pipeline: Any, seed: int, step_end_times: list[float]) -> None:
        super().__init__()
        self._pipeline = pipeline
        self._seed = seed
        for name, component in pipeline.components.items():
            if isinstance(component, torch.nn.Module):
                self.add_module(name, component)
        step = pipeline.scheduler.step

        @functools.wraps(step)  # Pipelines read its signature.
        def timed_step(*args: Any, **kwargs: Any) -> Any:
            """Take the scheduler's step, wait for the device, and note the time."""
            result = step(*args, **kwargs)
            if pipeline.device.type != "cpu":
                torch.accelerator.synchronize()
            step_end_times.append(time.perf_counter())
            return result

        pipeline.scheduler.step = timed_step
        pipeline.set_progress_bar_config(disable=True)

    def repeated(self) -> list[Any]:
        """Return the pipeline's models that run at each denoising step, and so are worth compiling."""
        return [child for name, child in self.named_children() if name in ("unet", "transformer")]

    def forward(self, **arguments: Any) -> Any:
        """Run the pipeline from the same seed each time, and return its main output, such as the images."""
        return self._pipeline(**arguments, generator=torch.Generator().manual_seed(self._seed))[0]
