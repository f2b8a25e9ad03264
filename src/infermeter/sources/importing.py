"""The user's own code, named by its file or by its module, and imported as its project would import it."""

from __future__ import annotations

import ast
import importlib
import importlib.util
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from infermeter.errors import UsageError

#: Imports that failed ahead of the user's own. A second try meets what the first left behind, and blames that.
_failed_ahead: list[Exception] = []


def split(model: str) -> tuple[Path, str]:
    file, _, name = model.rpartition(":")
    return Path(file).absolute(), name


def project_roots(folder: Path) -> list[Path]:
    """The root of the repository that the folder is in, and its `src`."""
    root = next((each for each in (folder, *folder.parents) if (each / ".git").exists()), None)
    return [each for each in (root, root / "src") if each.is_dir()] if root else []


def _search_roots() -> list[Path]:
    """Where `package.module` is looked for, ahead of what is installed."""
    return list(dict.fromkeys((Path.cwd(), Path.cwd() / "src", *project_roots(Path.cwd()))))


def file_of(module: str) -> Path | None:
    """Found without running any of its code."""
    top, *rest = module.split(".")
    spec = PathFinder.find_spec(top, [*map(str, _search_roots()), *sys.path])
    for folder in map(Path, (spec and spec.submodule_search_locations) or ()):
        for file in (folder.joinpath(*rest, "__init__.py"), Path(f"{folder.joinpath(*rest)}.py")):
            if file.is_file():
                return file
    return Path(spec.origin) if spec and spec.origin and not rest else None


def packages_of(file: Path) -> list[Path]:
    """The folders of the packages that it is in, the innermost first."""
    folders = []
    for folder in list(file.parents)[:-1]:
        if not (folder / "__init__.py").is_file():
            break
        folders.append(folder)
    return folders


def package_root(file: Path) -> Path | None:
    """The folder to import it from, if it can only run as a part of a package."""
    try:
        nodes = list(ast.walk(ast.parse(file.read_bytes())))
    except (OSError, SyntaxError, ValueError, RecursionError):
        return None  # importing it will say so
    froms = [node for node in nodes if isinstance(node, ast.ImportFrom)]
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    tops = {name.partition(".")[0] for name in (*names, *(node.module or "" for node in froms if not node.level))}
    packages, level = packages_of(file), max((node.level for node in froms), default=0)
    if not level and not (packages and packages[-1].name in tops):
        return None
    return file.parents[min(max(level, len(packages)), len(file.parents) - 1)]


def _extend_path(first: list[Path], last: list[Path]) -> None:
    ahead = list(map(str, first))
    if sys.path[: len(ahead)] != ahead:
        sys.path[:0] = ahead
    sys.path += [each for each in map(str, last) if each not in sys.path]


def put_on_path(place: Path | str) -> None:
    """For a file, or for the name of a module."""
    if isinstance(place, str):
        _extend_path([root for root in _search_roots() if root.is_dir()], [])
    else:
        _extend_path([package_root(place) or place.parent], [place.parent, *project_roots(place.parent)])


def import_ahead(name: str) -> None:
    """A module, or an attribute of one, that the user's code will import."""
    try:
        parent, _, last = name.rpartition(".")
        if not (parent and hasattr(importlib.import_module(parent), last)):
            importlib.import_module(name)
    except Exception as error:
        if not (isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}.")):
            _failed_ahead.append(error)


@contextmanager
def first_failure() -> Iterator[None]:
    """Where the user's code fails after one of its imports did, that import is the cause."""
    try:
        yield
    except UsageError:
        raise
    except Exception:
        if _failed_ahead:
            raise _failed_ahead[0] from _failed_ahead[0].__cause__
        raise


def module_named(name: str) -> Any:
    put_on_path(name)
    try:
        with first_failure():
            return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if f"{name}.".startswith(f"{error.name}."):
            raise UsageError(
                f"There is no module {error.name} in this folder, its repository or {sys.executable}. "
                "Check the name, or give the file as path/to/file.py:NAME."
            ) from None
        raise


def _name_in_package(file: Path, root: Path) -> str:
    *packages, last = file.relative_to(root).with_suffix("").parts
    package = importlib.import_module(".".join(packages)) if not any("." in each for each in packages) else None
    if file.parent.resolve() not in [Path(each).resolve() for each in getattr(package, "__path__", ())]:
        raise UsageError(
            f"{file.name} needs its package, and the name {'.'.join(packages)} does not lead to {file.parent}. "
            "Add an __init__.py there, or rename the folder."
        )
    return ".".join(packages if last == "__init__" else (*packages, last))


@cache
def module_of(file: Path) -> Any:
    put_on_path(file)
    try:
        # Not through the loader: its bytecode cache misses an edit within the same second.
        code = compile(file.read_bytes(), str(file), "exec", dont_inherit=True)
    except SyntaxError as error:
        raise UsageError(f"{file.name}, line {error.lineno}: {error.msg}. Fix the file and run again.") from None
    with first_failure():
        if root := package_root(file):
            name = _name_in_package(file, root)
            with suppress(KeyError):
                return sys.modules[name]  # its package has imported it
        else:  # under its own name where that is free, so that pickling and sibling imports find it
            name = file.stem if file.stem not in sys.modules and "." not in file.stem else "__factory__"
        spec = importlib.util.spec_from_file_location(name, file)
        assert spec
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        exec(code, vars(module))
    return module
