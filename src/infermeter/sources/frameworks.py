"""Finds which frameworks a factory will import, by reading its source without running it.

Those are imported once, before workers are forked. The user's own code is not, because it may start threads.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

from infermeter.sources.declarations import is_dotted
from infermeter.sources.importing import enclosing_packages, find_module_file, package_root, project_roots

#: These are slow to import, and a process can safely fork after importing them.
_FRAMEWORKS = {"torch", "torchvision", "transformers", "jax", "flax", "scipy", "triton"}
#: Matches code that changes the environment or the import path, which may have to run before a framework's import.
_STEERS_IMPORTS = re.compile(r"environ\[[^\]]*\]\s*=[^=]|environ\.(setdefault|update|pop)|putenv|dotenv|sys\.path\b")
_MAX_SCANNED_FILES = 200
_FindFiles = Callable[[Path, tuple[str, ...]], list[Path]]


class _Imports(NamedTuple):
    """What a file imports, itself or through other files of its project."""

    frameworks: tuple[str, ...]
    local_files: list[Path]


@lru_cache(maxsize=64)
def frameworks(model: str) -> tuple[str, ...]:
    """Return the dotted names of the framework modules and attributes that a model's code is certain to import.

    The result is empty if importing them ahead of that code could change anything.
    """
    module_name, _, factory_name = model.rpartition(":")
    if is_dotted(model) and module_name.partition(".")[0] in _FRAMEWORKS:
        return (module_name,)
    file = _source_file(model)
    if file is None:
        return ()
    return _scan_imports(file, factory_name, only_certain=True, is_module_name=is_dotted(model)).frameworks


def local_files(model: str) -> list[Path]:
    """Return a model's source file and the files of its project that it may import. An installed package has none."""
    file = _source_file(model)
    if file is None or (is_dotted(model) and "site-packages" in file.parts):
        return []
    return _scan_imports(file, "", only_certain=False, is_module_name=is_dotted(model)).local_files


def _source_file(model: str) -> Path | None:
    """Return the file that `file.py:name` or `package.module:name` refers to, or None if the module is not found."""
    location = model.rpartition(":")[0]
    if is_dotted(model):
        return find_module_file(location)
    return Path(location).expanduser().absolute()


def _scan_imports(file: Path, factory_name: str, only_certain: bool, is_module_name: bool) -> _Imports:
    """Follow a file's imports through its project, and collect the frameworks and the local files that they reach.

    With `only_certain`, only imports that are sure to run count, and code that steers imports leaves no frameworks.
    """
    packages = enclosing_packages(file) if is_module_name or package_root(file) else []
    files = list(dict.fromkeys([file, *(package / "__init__.py" for package in packages)]))
    search_roots = [file.parent, file.parent / "src"]
    if packages:
        search_roots.append(packages[-1].parent)
    search_roots += project_roots(file.parent)

    framework_names: set[str] = set()
    # The files of a project import the same modules again and again, and each look costs a system call.
    files_of_module = cache(_files_of_module)
    for current in files:  # The list grows as local imports turn up.
        try:
            source = current.read_bytes()
            tree = ast.parse(source)
        except (OSError, SyntaxError, ValueError, RecursionError):
            continue  # The worker reports this when it imports the file.
        nodes: Iterable[ast.AST] = ast.walk(tree)
        if only_certain:
            if _STEERS_IMPORTS.search(source.decode(errors="replace")):
                return _Imports((), files)
            nodes = _certain_statements(tree, factory_name if current == file else "")
        for level, name in _imported_names(nodes):
            if not level and name.partition(".")[0] in _FRAMEWORKS:
                framework_names.add(name)
                continue
            roots = list(current.parents)[level - 1 : level] if level else search_roots
            for local_file in _files_of_import(name, roots, files_of_module):
                if len(files) < _MAX_SCANNED_FILES and local_file not in files:
                    files.append(local_file)
    return _Imports(tuple(sorted(framework_names)), files)


def _certain_statements(tree: ast.Module, factory_name: str) -> list[ast.stmt]:
    """Return the statements that are certain to run: those at the top level of the module and of the factory."""
    statements = list(tree.body)
    for node in tree.body:
        if isinstance(node, ast.FunctionDef) and node.name == factory_name:
            statements += node.body
    return statements


def _imported_names(nodes: Iterable[ast.AST]) -> Iterator[tuple[int, str]]:
    """Yield the level and the dotted name of each import among these nodes. An absolute import has level 0."""
    for node in nodes:
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield 0, alias.name
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:
                yield node.level, f"{node.module or ''}.{alias.name}".strip(".*")


def _files_of_import(name: str, roots: Sequence[Path], files_of_module: _FindFiles) -> Iterator[Path]:
    """Yield the files under these roots that importing a dotted name would run, its packages' included."""
    parts = tuple(name.split("."))
    for root in roots:
        for depth in range(1, len(parts) + 1):
            yield from files_of_module(root, parts[:depth])


def _files_of_module(root: Path, parts: tuple[str, ...]) -> list[Path]:
    """Return the files under a root that can be the module whose dotted name has these parts."""
    stem = root.joinpath(*parts)
    return [path for path in (stem / "__init__.py", Path(f"{stem}.py")) if path.is_file()]
