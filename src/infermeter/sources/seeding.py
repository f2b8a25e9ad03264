"""Seeds the global random generators, including those of libraries that are imported later."""

from __future__ import annotations

import importlib.util
import random
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

#: Maps a library's module to the name of its function that sets the seed.
_SEED_FUNCTIONS = {"numpy.random": "seed", "torch": "manual_seed"}


class _SeedOnImport:
    """An import finder that finds nothing itself, and seeds a library once it has loaded."""

    def __init__(self) -> None:
        self.seed = 0
        self._is_finding = False

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        """Return the usual spec of a library with a random generator, changed to seed it after its import."""
        if name not in _SEED_FUNCTIONS or self._is_finding:
            return None
        self._is_finding = True  # The search below asks every finder, this one included.
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._is_finding = False
        if spec and spec.loader:
            loader: Any = spec.loader
            execute = loader.exec_module

            def execute_and_seed(module: ModuleType) -> None:
                execute(module)
                _seed_library(name, self.seed)

            loader.exec_module = execute_and_seed
        return spec


_finder = _SeedOnImport()


def _seed_library(name: str, seed: int) -> None:
    """Seed the global generator of the library with this module name, if it has been imported."""
    set_seed = getattr(sys.modules.get(name), _SEED_FUNCTIONS[name], None)
    if set_seed:
        set_seed(seed % 2**32)


def seed_everything(seed: int) -> None:
    """Seed Python's, NumPy's and torch's generators. A library that is not imported yet is seeded when it is."""
    random.seed(seed)
    for name in _SEED_FUNCTIONS:
        _seed_library(name, seed)
    _finder.seed = seed
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)
