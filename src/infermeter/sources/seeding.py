"""Seed the global random generators, also those of libraries that are imported later."""

from __future__ import annotations

import importlib.util
import random
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_SEEDERS = {"numpy.random": "seed", "torch": "manual_seed"}


class _SeedOnImport:
    """An import finder that finds nothing itself, and seeds a library once it has loaded."""

    def __init__(self) -> None:
        self.seed = 0
        self._finding = False

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _SEEDERS or self._finding:
            return None
        self._finding = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._finding = False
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
    if seeder := getattr(sys.modules.get(name), _SEEDERS[name], None):
        seeder(seed % 2**32)


def seed_everything(seed: int) -> None:
    random.seed(seed)
    for name in _SEEDERS:
        _seed_library(name, seed)
    _finder.seed = seed
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)
