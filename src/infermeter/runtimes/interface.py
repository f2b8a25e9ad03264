"""What the code of a runtime provides. It is a module that implements `Starts`, or `Exports`, or both.

A module that implements both has its `start` called with the cache as a third argument. `case.threads` is always set.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

from infermeter.core.spec import registry
from infermeter.core.spec.case import Case
from infermeter.core.spec.messages import Artifact
from infermeter.core.spec.parts import import_named
from infermeter.errors import UsageError, install_line
from infermeter.sources.program import Program

if TYPE_CHECKING:
    from infermeter.core.exchange.cache import Cache
    from infermeter.runtimes.runner import Runner


@runtime_checkable
class Starts(Protocol):
    """A runtime, or a decoder, that runs a program in the process that built it."""

    def start(self, case: Case, program: Program, *cache: Cache) -> Any:
        """Return the `Runner` of the program, or its `Decoder`."""


@runtime_checkable
class Exports(Protocol):
    """A runtime, or a decoder, that runs an export. Its timed workers never import torch or the exporter."""

    def convert(self, case: Case, program: Program, cache: Cache) -> Artifact | None:
        """Export a program that is on the host and has the case's dtype. This runs once, in a process of its own.

        Return None for a program that the runtime can `start` as it is.
        """

    def load(self, case: Case, artifact: Artifact, inputs: dict[str, Any]) -> Any:
        """Return the `Runner` or `Decoder` of an export. `inputs` are NumPy arrays, named as by `tensor_inputs`."""


@runtime_checkable
class Checks(Protocol):
    """A runtime that can refuse a case before anything is measured."""

    def check(self, case: Case) -> None:
        """Raise `UsageError` if the case cannot be right."""


@runtime_checkable
class ConfiguresProcess(Protocol):
    """A runtime with settings that must be made before a factory's code runs."""

    def prepare(self, case: Case) -> None:
        """Apply the case's process-wide settings, such as its device and threads, before a factory runs."""


@runtime_checkable
class NamesImports(Protocol):
    """A runtime whose timed workers need further modules."""

    #: The names of the modules. They are imported before a fork, so importing them must start no thread.
    IMPORTS: tuple[str, ...]


class CompilesInTorch(Protocol):
    """A compiler of single functions inside torch, whose results autograd can differentiate.

    A runtime's declaration names such a module as `function_compiler`.
    """

    def compiler(self, case: Case) -> Callable[[Any], Any]:
        """Return a function that takes a callable, and returns it compiled with the case's options."""

    def with_compile_review(self, case: Case, runner: Runner) -> Runner:
        """Return the runner of compiled code with a `review` that reports what the compiler did."""


def is_native(case: Case) -> bool:
    """Return whether the case calls the user's object as it is: it names no runtime, or a native one."""
    return case.runtime is None or registry.runtime(case.runtime).native


def runtime_of(case: Case) -> Any:
    """Import and return the module of the case's runtime. If a package is missing, say how to install it."""
    runtime = registry.runtime(str(case.runtime))
    try:
        module = import_named(runtime.module)
        if isinstance(module, NamesImports):
            for dependency in module.IMPORTS:
                import_named(dependency)
    except ModuleNotFoundError as error:
        remedy = install_line(runtime.extra) if runtime.extra else "install it"
        raise UsageError(f"The {runtime.name} runtime needs {error.name}: {remedy}") from None
    return module
