"""Model sources: each turns a case into something to call, with its inputs.

A source is a module with the functions of `Source`. It is imported in a worker, on first use.
"""

from __future__ import annotations

import importlib
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol, cast

from infermeter.errors import UsageError, install_line
from infermeter.spec.case import Case

GENAI_CONFIG = "genai_config.json"
PIPELINE_INDEX = "model_index.json"


@dataclass(frozen=True)
class Loaded:
    """The part of a model that all its shapes share."""

    model: Any
    #: How long a real, cold load took, download apart. Without one, `reason` says why.
    seconds: float | None = None
    reason: str = ""


@dataclass(frozen=True)
class Program:
    """`function(*args, **kwargs)` is one inference."""

    #: A `torch.nn.Module`, any other callable, or the `Path` of an ONNX file.
    function: Any
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)
    #: Case fields as really used, such as the task and the sizes.
    facts: dict[str, Any] = field(default_factory=dict)
    #: Keyword input to {axis: name}, for the axes that differ between the cases of one model.
    dynamic_axes: dict[str, dict[int, str]] = field(default_factory=dict)
    #: Everything but weights and inputs that decides what is computed, where the source can vouch
    #: for it. Without it, a cache key needs a trace of the function.
    identity: str | None = None
    #: Of a pipeline: a list to which each call adds the time at the end of each of its steps.
    marks: list[float] | None = None

    def bound(self) -> Callable[[], Any]:
        """As a call without arguments, with no Python frame between."""
        function: Callable[..., Any] = self.function
        return partial(function, *self.args, **self.kwargs) if self.args or self.kwargs else function


class Source(Protocol):
    def preload(self, case: Case) -> None:
        """Import what this case needs. The process forks afterwards: start no thread and touch no device."""

    def check(self, case: Case) -> None:
        """Raise `UsageError` if the case cannot be right. It loads no weights."""

    def load(self, case: Case) -> Loaded:
        """Do the work that all shapes share, on the host."""

    def build(self, case: Case, loaded: Loaded) -> Program:
        """Make the seeded inputs for this case, on the host."""


def source_name(model: str) -> str:
    if model.rpartition(":")[0].endswith(".py") or model.endswith(".py"):
        return "factory"
    if os.path.isfile(os.path.join(os.path.expanduser(model), GENAI_CONFIG)):
        return "genai_folder"
    return {".onnx": "onnx_file", ".gguf": "gguf"}.get(model[-5:].lower(), "hub")


def source_of(case: Case) -> str:
    if case.url or case.workload == "op":
        return "url" if case.url else "suite"
    is_pipeline = case.library == "diffusers" or os.path.isfile(
        os.path.join(os.path.expanduser(case.model), PIPELINE_INDEX)
    )
    return "pipeline" if is_pipeline and source_name(case.model) == "hub" else source_name(case.model)


def source(name: str) -> Source:
    try:
        return cast(Source, importlib.import_module(f"infermeter.models.{name}"))
    except ModuleNotFoundError as error:
        extra = {"hub": "torch", "pipeline": "torch,diffusers"}.get(name, "onnx")
        raise UsageError(f"This kind of model needs {error.name}: {install_line(extra)}") from None


def is_module(value: object) -> bool:
    """Whether this is a `torch.nn.Module`, asked without importing torch."""
    return any(base.__module__ == "torch.nn.modules.module" for base in type(value).__mro__)


def module_weights(module: Any) -> Iterable[Any]:
    """A module's parameters and buffers, tied ones once."""
    return [*module.parameters(), *module.buffers()]
