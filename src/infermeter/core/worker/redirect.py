"""Makes imports come from a checkout, wherever an editable install or a path entry points."""

from __future__ import annotations

import importlib.util
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType

from infermeter.core.exchange.build_products import BuildProducts

_STANDARD_LIBRARY = Path(os.__file__).parent


@dataclass(frozen=True)
class Redirect:
    """An import finder that turns modules of the working tree into those of the checkout."""

    #: The paths of the user's working tree, and of the checkout of the revision to measure.
    tree: str
    checkout: str

    def install(self) -> None:
        """Make this process, and any Python that it starts, import from the checkout."""
        sys.dont_write_bytecode = True  # the user's tree stays untouched
        sys.path[:] = [self._path_in_checkout(entry) or entry for entry in sys.path]
        # Ahead of site-packages, where a plain install of the same project may lie.
        roots = [self.checkout, os.path.join(self.checkout, "src")]
        sys.path[:0] = [root for root in roots if os.path.isdir(root)]
        sys.meta_path.insert(0, self)
        self._redirect_child_processes()

    def _redirect_child_processes(self) -> None:
        """Put the checkout on PYTHONPATH, or a Python that the measured code starts would import the working tree."""
        folders = [entry for entry in sys.path if self._is_in_checkout(entry)]
        for package in self._nested_packages():
            with suppress(ImportError, ValueError):
                spec = importlib.util.find_spec(package.name)
                if spec and spec.origin == str(package / "__init__.py"):
                    folders.append(str(package.parent))
        inherited = os.environ.get("PYTHONPATH", "").split(os.pathsep)
        os.environ["PYTHONPATH"] = os.pathsep.join(dict.fromkeys(filter(None, [*folders, *inherited])))

    def _is_in_checkout(self, path: str) -> bool:
        """Return whether a path lies in the checkout, once its links are followed."""
        return Path(os.path.realpath(path)).is_relative_to(self.checkout)

    def _nested_packages(self) -> list[Path]:
        """Return the checkout's top-level packages that lie one folder down, as `python/package` does."""
        packages = (file.parent for file in Path(self.checkout).glob("*/*/__init__.py"))
        return [
            package
            for package in packages
            if package.name.isidentifier()
            and not (package.parent / "__init__.py").exists()
            and not package.parent.is_symlink()
        ]

    def _path_in_checkout(self, path: str) -> str | None:
        """Return the checkout's counterpart of a path in the working tree, or None. Installed packages have none."""
        relative = os.path.relpath(os.path.realpath(path), self.tree)
        parts = relative.split(os.sep)
        if parts[0] == os.pardir or "site-packages" in parts or os.path.abspath(path).startswith(self.checkout):
            return None
        return os.path.normpath(os.path.join(self.checkout, relative))

    def installed_copies(self) -> list[str]:
        """Return the checkout's packages that were imported from another version, which is installed elsewhere."""
        names = []
        for package in self._nested_packages():
            file = getattr(sys.modules.get(package.name), "__file__", None)
            if not file or self._is_in_checkout(file) or package.name == "infermeter":
                continue
            installed = Path(file).parent
            if installed.parent != _STANDARD_LIBRARY and _is_other_version(package, installed):
                names.append(package.name)
        return sorted(names)

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        """Find a module as the other finders do. If it lies in the working tree, return the checkout's instead."""
        finders = (finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)
        if spec is None or name.partition(".")[0] == "infermeter":
            return spec
        location = _location_of(spec)
        checkout_path = self._path_in_checkout(location) if location else None
        if checkout_path is None:
            return spec
        checkout_spec = PathFinder.find_spec(name, [os.path.dirname(checkout_path)])
        if checkout_spec is None:
            raise ModuleNotFoundError(f"{name} is in the working tree, but not in this revision", name=name)
        return checkout_spec

    def shared_builds(self, programs: Sequence[str]) -> list[str]:
        """Return the working tree's build products that have run in place of the revision's own."""
        modules = [module for module in list(sys.modules.values()) if isinstance(module, ModuleType)]
        files = (vars(module).get("__file__") for module in modules)
        loaded = {file for file in files if isinstance(file, str) and not file.endswith(".py")}
        loaded.update(map(os.path.realpath, programs))
        used = BuildProducts.load(Path(self.checkout)).used(loaded)
        return [os.path.relpath(path, self.checkout) for path in used]


def _location_of(spec: ModuleSpec) -> str | None:
    """Return the folder of a package or the file of a module, or None if it has neither."""
    if spec.submodule_search_locations:
        return next(iter(spec.submodule_search_locations))
    return spec.origin if spec.has_location else None


def _is_other_version(package: Path, installed: Path) -> bool:
    """Return whether two folders hold the same package with other code, and not two packages of one name."""
    checkout_files = {file.relative_to(package) for file in package.rglob("*.py")}
    installed_files = {file.relative_to(installed) for file in installed.rglob("*.py")}
    shared = checkout_files & installed_files
    if 2 * len(shared) < len(checkout_files | installed_files):
        return False
    return any((package / name).read_bytes() != (installed / name).read_bytes() for name in shared)
