"""What the code of a model source provides. `declarations.py` names each source's module."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol, cast, runtime_checkable

from infermeter.core.spec import registry
from infermeter.core.spec.case import Case
from infermeter.core.spec.parts import import_named
from infermeter.errors import UsageError, install_line
from infermeter.sources.program import Loaded, Program


class Source(Protocol):
    """The functions that every source's module has."""

    def preload(self, case: Case) -> None:
        """Import what this case needs. The process forks afterwards: start no thread and touch no device."""

    def check(self, case: Case) -> None:
        """Raise `UsageError` if the case cannot be right. It loads no weights."""

    def load(self, case: Case) -> Loaded:
        """Do the work that all shapes share, on the host."""

    def build(self, case: Case, loaded: Loaded) -> Program:
        """Make the seeded inputs for this case, on the host."""


@runtime_checkable
class Downloads(Protocol):
    """A source whose weights may have to be downloaded first."""

    def download(self, case: Case, expect: Callable[[int], None]) -> None:
        """Download the weights, and call `expect` with the size of each file as it becomes known."""


@runtime_checkable
class Outlines(Protocol):
    """A source that can show a model's structure without loading its weights."""

    def outline(self, case: Case) -> tuple[Any, str]:
        """Return the model without weights, and the name of its task."""


@runtime_checkable
class MakesSyntheticInputs(Protocol):
    """A source that works out a model's inputs from the model itself, and fills them with synthetic values."""

    def why_values_matter(self, model: Any) -> str | None:
        """Return how the inputs' values change the amount of work that this model does, or None if they do not."""


@runtime_checkable
class ResizesImages(Protocol):
    """A source whose own preprocessing decides the size at which real images reach the model."""

    def image_size_of(self, kwargs: dict[str, Any]) -> int | str | None:
        """Return the `image_size` to record for these keyword inputs, or None if they hold no image."""


@runtime_checkable
class HostsWorker(Protocol):
    """A source whose models exist only inside a program that must keep running, as pytest's tests do."""

    def within(self, serve: Callable[[], None]) -> None:
        """Start that program, and call `serve` from inside it."""


def load_source(name: str) -> Source:
    """Import the code of the source with this name."""
    declaration = registry.source(name)
    try:
        return cast(Source, import_named(declaration.module))
    except ModuleNotFoundError as error:
        raise UsageError(f"This kind of model needs {error.name}: {install_line(declaration.extra)}") from None
