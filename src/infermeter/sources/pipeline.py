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
from infermeter.sources.hub.quiet import gist, quietly
from infermeter.sources.hub.retries import patiently
from infermeter.sources.program import Loaded, Program

_PROMPT = "a lighthouse on a cliff at dusk, in oils"
_STEPS = 30
_LIBRARIES = {"diffusers": diffusers, "transformers": transformers}
# It has no random weights worth the name, and would black out what those make.
_LEFT_OUT = "safety_checker"


@functools.cache
def _index(model: str, revision: str | None) -> tuple[Path, dict[str, Any]]:
    """The folder with every file but the weights, and what its index says."""
    folder = Path(os.path.expanduser(model))
    try:
        if not folder.is_dir():
            from huggingface_hub import snapshot_download

            with quietly():
                folder = Path(
                    snapshot_download(model, revision=revision, allow_patterns=["*.json", "*.txt", "*.model"])
                )
        index = dict(json.loads((folder / PIPELINE_INDEX).read_bytes()))
    except Exception as error:  # the Hub client's errors differ between its versions
        raise UsageError(f"{model} gives no {PIPELINE_INDEX}: {gist(error)} Check the name, and --library.") from None
    return folder, index


def _class(case: Case) -> Any:
    name = str(_index(case.model, case.revision)[1].get("_class_name"))
    if not name.endswith("Pipeline") or not hasattr(diffusers, name):
        raise UsageError(f"diffusers {diffusers.__version__} has no {name}. Upgrade it, or use a factory.")
    return getattr(diffusers, name)


def preload(case: Case) -> None:
    with suppress(UsageError):  # `check` raises it again
        _class(case)


def _arguments(case: Case) -> dict[str, Any]:
    taken, batch = inspect.signature(_class(case).__call__).parameters, case.batch or DEFAULT_BATCH
    for name in (*case.call_arg, *(("height",) if case.image_size else ())):
        if name not in taken:
            raise UsageError(f"{_class(case).__name__} takes no {name}. {suggestion(name, taken)}")
    offered = {
        "prompt": [_PROMPT] * batch,
        "batch_size": batch,
        "height": case.image_size,
        "width": case.image_size,
        "num_inference_steps": _STEPS,
        "output_type": "np",
    }
    if not {"prompt", "batch_size"} & taken.keys():
        raise UsageError(f"{_class(case).__name__} takes no prompt. Make its inputs in a factory (file.py:function).")
    return {name: value for name, value in offered.items() if name in taken and value is not None}


def check(case: Case) -> None:
    _arguments(case)


def _random_part(folder: Path, library: str, name: str) -> Any:
    if library not in _LIBRARIES:
        raise UsageError(f"{name} is neither of diffusers nor of transformers. Leave --random-weights out.")
    kind = getattr(_LIBRARIES[library], name)
    if not issubclass(kind, torch.nn.Module):
        return kind.from_pretrained(folder)
    if library == "diffusers":
        return kind.from_config(kind.load_config(folder))
    return kind._from_config(kind.config_class.from_pretrained(folder))


def download(case: Case, expect: Callable[[int], None]) -> None:
    if not os.path.isdir(os.path.expanduser(case.model)):
        with quietly(xet=True):
            patiently(functools.partial(_class(case).download, case.model, revision=case.revision))


def load(case: Case) -> Loaded:
    (folder, index), dtype = _index(case.model, case.revision), getattr(torch, case.dtype or "float32")
    taken = inspect.signature(_class(case).__init__).parameters
    if case.random_weights:
        listed = {name: each for name, each in index.items() if name in taken}
        with quietly(), seeded_draws(case.seed or DEFAULT_SEED):
            parts = {
                name: _random_part(folder / name, *each) if all(each) and name != _LEFT_OUT else None
                for name, each in listed.items()
                if isinstance(each, list)
            }
        return Loaded(_class(case)(**{**listed, **parts}).to(dtype=dtype), reason="random weights are made, not loaded")
    if not os.path.isdir(os.path.expanduser(case.model)):
        folder = Path(_class(case).download(case.model, revision=case.revision))
    start = time.perf_counter()
    pipeline = _class(case).from_pretrained(folder, torch_dtype=dtype)
    return Loaded(pipeline, time.perf_counter() - start)


class _AsModule(torch.nn.Module):  # type: ignore[misc]
    """Its children are the pipeline's models, so it is moved, weighed and taken apart as any module is."""

    def __init__(self, pipeline: Any, seed: int, marks: list[float]) -> None:
        super().__init__()
        self._pipeline, self._seed = pipeline, seed
        for name, part in pipeline.components.items():
            if isinstance(part, torch.nn.Module):
                self.add_module(name, part)
        step = pipeline.scheduler.step

        @functools.wraps(step)  # pipelines read its signature
        def marked(*args: Any, **kwargs: Any) -> Any:
            result = step(*args, **kwargs)
            if pipeline.device.type != "cpu":
                torch.accelerator.synchronize()
            marks.append(time.perf_counter())
            return result

        pipeline.scheduler.step = marked
        pipeline.set_progress_bar_config(disable=True)

    def repeated(self) -> list[Any]:
        """What runs at each step, and so is worth compiling."""
        return [part for name, part in self.named_children() if name in ("unet", "transformer")]

    def forward(self, **arguments: Any) -> Any:
        return self._pipeline(**arguments, generator=torch.Generator().manual_seed(self._seed))[0]


def build(case: Case, loaded: Loaded) -> Program:
    marks: list[float] = []
    arguments = _arguments(case)
    steps = case.call_arg.get("num_inference_steps", arguments.get("num_inference_steps"))
    facts = {
        "batch": case.batch or DEFAULT_BATCH,
        "library": "diffusers",
        "dtype": case.dtype or "float32",
        "steps": steps,
    }
    return Program(
        _AsModule(loaded.model, case.seed or DEFAULT_SEED, marks), kwargs=arguments, facts=facts, marks=marks
    )
