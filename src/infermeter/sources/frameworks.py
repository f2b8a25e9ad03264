"""Which frameworks a factory will import, read from its source without running it.

Those are imported once, before workers are forked. The user's own code is not: it may start threads.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path

from infermeter.sources.declarations import is_dotted
from infermeter.sources.importing import file_of, package_root, packages_of, project_roots

# Slow to import, and safe to fork afterwards.
_FRAMEWORKS = {"torch", "torchvision", "transformers", "jax", "flax", "scipy"}
# Code that does this may mean it to happen before a framework is imported.
_STEERS_IMPORTS = re.compile(r"environ\[[^\]]*\]\s*=[^=]|environ\.(setdefault|update|pop)|putenv|dotenv|sys\.path\b")
_MOST_FILES = 200


@lru_cache(maxsize=64)
def frameworks(model: str) -> tuple[str, ...]:
    """Dotted names of modules and of their attributes. None, where importing ahead could change anything."""
    place, _, name = model.rpartition(":")
    if is_dotted(model) and place.partition(".")[0] in _FRAMEWORKS:
        return (place,)
    return _scan(file, name, False, is_dotted(model))[0] if (file := _file(model)) else ()


def local_files(model: str) -> list[Path]:
    """The file, and those of its project that it may import."""
    file = _file(model)
    return (
        _scan(file, "", True, is_dotted(model))[1]
        if file and not (is_dotted(model) and "site-packages" in file.parts)
        else []
    )


def _file(model: str) -> Path | None:
    place = model.rpartition(":")[0]
    return file_of(place) if is_dotted(model) else Path(place).expanduser().absolute()


def _scan(file: Path, factory: str, everywhere: bool, by_name: bool) -> tuple[tuple[str, ...], list[Path]]:
    found: set[str] = set()
    packages = packages_of(file) if by_name or package_root(file) else []
    files = list(dict.fromkeys([file, *(each / "__init__.py" for each in packages)]))
    places = (file.parent, file.parent / "src", *(each.parent for each in packages[-1:]), *project_roots(file.parent))
    for current in files:  # grows as local imports turn up
        try:
            text = current.read_bytes()
            tree = ast.parse(text)
        except (OSError, SyntaxError, ValueError, RecursionError):
            continue  # the worker will say so
        if _STEERS_IMPORTS.search(text.decode(errors="replace")) and not everywhere:
            return (), files
        for level, name in _imports(
            ast.walk(tree) if everywhere else _certain(tree, factory if current == file else "")
        ):
            if not level and name.partition(".")[0] in _FRAMEWORKS:
                found.add(name)
                continue
            roots = list(current.parents)[level - 1 : level] if level else places
            for local in _files_of(name, roots):
                if local not in files and len(files) < _MOST_FILES:
                    files.append(local)
    return tuple(sorted(found)), files


def _certain(tree: ast.Module, factory: str) -> list[ast.stmt]:
    """What the module runs for certain: at its top level, and at the top level of the factory."""
    statements = list(tree.body)
    for node in tree.body:
        if isinstance(node, ast.FunctionDef) and node.name == factory:
            statements += node.body
    return statements


def _imports(statements: Iterable[ast.AST]) -> Iterator[tuple[int, str]]:
    for node in statements:
        if isinstance(node, ast.Import):
            yield from ((0, alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ((node.level, f"{node.module or ''}.{alias.name}".strip(".*")) for alias in node.names)


def _files_of(name: str, roots: Sequence[Path]) -> Iterator[Path]:
    parts = name.split(".")
    for root in roots:
        for depth in range(1, len(parts) + 1):
            stem = root.joinpath(*parts[:depth])
            yield from (path for path in (stem / "__init__.py", Path(f"{stem}.py")) if path.is_file())
