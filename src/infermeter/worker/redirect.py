"""Make imports come from a checkout, wherever an editable install or a path entry points."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.machinery import EXTENSION_SUFFIXES, ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType

_LIBRARY = Path(os.__file__).parent


@dataclass(frozen=True)
class Redirect:
    """An import finder that turns modules of the working tree into those of the checkout."""

    tree: str
    checkout: str

    def install(self) -> None:
        sys.dont_write_bytecode = True  # the user's tree stays untouched
        sys.path[:] = [self._moved(entry) or entry for entry in sys.path]
        # Ahead of site-packages, where a plain install of the same project may lie.
        roots = [self.checkout, os.path.join(self.checkout, "src")]
        sys.path[:0] = [root for root in roots if os.path.isdir(root)]
        if self.tree != self.checkout:
            sys.meta_path.insert(0, self)

    def _moved(self, path: str) -> str | None:
        """The checkout's twin of a path in the working tree. Installed packages have none."""
        relative = os.path.relpath(os.path.realpath(path), self.tree)
        parts = relative.split(os.sep)
        if parts[0] == os.pardir or "site-packages" in parts or os.path.abspath(path).startswith(self.checkout):
            return None
        return os.path.normpath(os.path.join(self.checkout, relative))

    def in_checkout(self, line: str) -> str:
        """A command, with each absolute path into the working tree replaced by the revision's own file."""

        def twin(path: re.Match[str]) -> str:
            moved = self._moved(path[0])
            return moved if moved and os.path.exists(moved) else path[0]

        return re.sub(r"""(?<![\w.$}])/[^\s'";|&<>:,()]+""", twin, line)

    def installed_copies(self) -> list[str]:
        """The packages that the checkout has in a folder of its own, but that were imported from elsewhere."""
        tops = (each.parent for each in Path(self.checkout).glob("*/*/__init__.py"))
        own = (
            each.name for each in tops if not (each.parent / "__init__.py").exists() and not each.parent.is_symlink()
        )
        files = {name: str(getattr(sys.modules.get(name), "__file__", None) or self.checkout) for name in own}
        elsewhere = (name for name, file in files.items() if not os.path.abspath(file).startswith(self.checkout))
        return sorted(name for name in elsewhere if name != "infermeter" and Path(files[name]).parents[1] != _LIBRARY)

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        specs = (f.find_spec(name, path, target) for f in sys.meta_path if f is not self and hasattr(f, "find_spec"))
        spec = next(filter(None, specs), None)
        if spec is None or name.partition(".")[0] == "infermeter":
            return spec
        place = next(iter(spec.submodule_search_locations or ()), spec.origin if spec.has_location else None)
        moved = self._moved(place) if place else None
        if moved is None:
            return spec
        twin = PathFinder.find_spec(name, [os.path.dirname(moved)])
        if twin is None:
            raise ModuleNotFoundError(f"{name} is in the working tree, but not in this revision", name=name)
        return twin

    def shared_builds(self, programs: Sequence[str]) -> list[str]:
        """Those programs, and the compiled modules, that come from the working tree, as git holds no copy of them."""
        if self.tree == self.checkout:
            return []
        files = {
            name: vars(module).get("__file__")
            for name, module in list(sys.modules.items())
            if isinstance(module, ModuleType)
        }
        return [each for each in programs if self._moved(os.path.realpath(each))] or sorted(
            name
            for name, file in files.items()
            if isinstance(file, str)
            and file.endswith(tuple(EXTENSION_SUFFIXES))
            and self._moved(os.path.realpath(file))
        )
