"""Imports the user's own code, named by its file or by its module, as its project would import it."""

from __future__ import annotations

import ast
import importlib
import importlib.util
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from infermeter.errors import UsageError

#: The errors of imports that were tried ahead of the user's code. They are kept because a second try meets the
#: half-imported modules that the first left behind, and blames those.
_early_import_errors: list[Exception] = []
_modules_by_file: dict[Path, Any] = {}


def split(model: str) -> tuple[Path, str]:
    """Split `file.py:name` into the file's absolute path and the name."""
    file, _, name = model.rpartition(":")
    return Path(file).absolute(), name


def project_roots(folder: Path) -> list[Path]:
    """Return the root of the git repository that holds a folder, and its `src` folder if it has one."""
    for ancestor in (folder, *folder.parents):
        if (ancestor / ".git").exists():
            return [root for root in (ancestor, ancestor / "src") if root.is_dir()]
    return []


def _search_roots() -> list[Path]:
    """Return the folders in which `package.module` is looked for, ahead of the installed packages."""
    return list(dict.fromkeys((Path.cwd(), Path.cwd() / "src", *project_roots(Path.cwd()))))


def find_module_file(module_name: str) -> Path | None:
    """Return the source file of a module, found without running any of its code, or None."""
    top_package, *submodules = module_name.split(".")
    spec = PathFinder.find_spec(top_package, [*map(str, _search_roots()), *sys.path])
    if spec is None:
        return None
    for folder in spec.submodule_search_locations or ():
        stem = Path(folder, *submodules)
        for file in (stem / "__init__.py", Path(f"{stem}.py")):
            if file.is_file():
                return file
    if spec.origin and not submodules:
        return Path(spec.origin)
    return None


def enclosing_packages(file: Path) -> list[Path]:
    """Return the folders of the packages that a file is in, the innermost first."""
    folders = []
    for folder in list(file.parents)[:-1]:
        if not (folder / "__init__.py").is_file():
            break
        folders.append(folder)
    return folders


def package_root(file: Path) -> Path | None:
    """Return the folder to import a file from if it can run only as part of a package, or None if it runs alone."""
    try:
        tree = ast.parse(file.read_bytes())
    except (OSError, SyntaxError, ValueError, RecursionError):
        return None  # Importing the file reports this.
    absolute_imports = []
    relative_level = 0
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            absolute_imports += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            relative_level = max(relative_level, node.level)
            if not node.level:
                absolute_imports.append(node.module or "")

    packages = enclosing_packages(file)
    imported_packages = {name.partition(".")[0] for name in absolute_imports}
    imports_own_package = bool(packages) and packages[-1].name in imported_packages
    if not relative_level and not imports_own_package:
        return None
    depth = max(relative_level, len(packages))
    return file.parents[min(depth, len(file.parents) - 1)]


def _extend_sys_path(front: list[Path], back: list[Path]) -> None:
    """Put some folders at the front of `sys.path` and others at its back, unless they are there already."""
    front_entries = list(map(str, front))
    if sys.path[: len(front_entries)] != front_entries:
        sys.path[:0] = front_entries
    sys.path += [entry for entry in map(str, back) if entry not in sys.path]


def put_on_path(location: Path | str) -> None:
    """Extend `sys.path` so that a file, or a module with this dotted name, can be imported along with its project."""
    if isinstance(location, str):
        _extend_sys_path(front=[root for root in _search_roots() if root.is_dir()], back=[])
    else:
        folder = location.parent
        _extend_sys_path(front=[package_root(location) or folder], back=[folder, *project_roots(folder)])


def _is_module_missing(error: Exception, name: str) -> bool:
    """Return whether an error says that this module or one of its packages is missing, and not one that it imports."""
    return isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}.")


def import_ahead(name: str) -> None:
    """Import a module, or an attribute of one, that the user's code will import. A failure is kept for later."""
    try:
        parent, _, attribute = name.rpartition(".")
        if parent and hasattr(importlib.import_module(parent), attribute):
            return
        importlib.import_module(name)
    except Exception as error:
        if not _is_module_missing(error, name):
            _early_import_errors.append(error)


@contextmanager
def first_failure() -> Iterator[None]:
    """Run the user's code. If it fails after an import that was tried ahead of it did, raise that import's error."""
    try:
        yield
    except UsageError:
        raise
    except Exception:
        if _early_import_errors:
            first_error = _early_import_errors[0]
            raise first_error from first_error.__cause__
        raise


def module_named(name: str) -> Any:
    """Import a module by its dotted name, looking in the current project before the installed packages."""
    put_on_path(name)
    try:
        with first_failure():
            return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if _is_module_missing(error, name):
            raise UsageError(
                f"There is no module {error.name} in this folder, its repository or {sys.executable}. "
                "Check the name, or give the file as path/to/file.py:NAME."
            ) from None
        raise


def _name_in_package(file: Path, root: Path) -> str:
    """Import the package of a file under `root`, and return the file's dotted module name."""
    *packages, stem = file.relative_to(root).with_suffix("").parts
    package_name = ".".join(packages)
    package_folders = []
    if not any("." in name for name in packages):
        package = importlib.import_module(package_name)
        package_folders = [Path(folder).resolve() for folder in getattr(package, "__path__", ())]
    if file.parent.resolve() not in package_folders:
        raise UsageError(
            f"{file.name} needs its package, and the name {package_name} does not lead to {file.parent}. "
            "Add an __init__.py there, or rename the folder."
        )
    return package_name if stem == "__init__" else f"{package_name}.{stem}"


def module_of(file: Path) -> Any:
    """Import a Python file once, as part of its package if it needs one, and return the module."""
    if file not in _modules_by_file:
        import_file(file, parse_file(file), {})
    return _modules_by_file[file]


def parse_file(file: Path) -> ast.Module:
    """Return the syntax tree of a Python file, or raise `UsageError` with the line of its syntax error."""
    with _reporting_syntax_errors(file):
        return ast.parse(file.read_bytes(), str(file))


@contextmanager
def _reporting_syntax_errors(file: Path) -> Iterator[None]:
    """Turn a syntax error in this block into a `UsageError` that names the file and the line."""
    try:
        yield
    except SyntaxError as error:
        raise UsageError(f"{file.name}, line {error.lineno}: {error.msg}. Fix the file and run again.") from None


def import_file(file: Path, tree: ast.Module, names: dict[str, Any]) -> None:
    """Run a file's syntax tree as the module that `module_of` then returns. It starts out with these global names."""
    _modules_by_file[file] = _run_as_module(file, tree, names)


def _run_as_module(file: Path, tree: ast.Module, names: dict[str, Any]) -> Any:
    """Run a file's syntax tree in a new module, and return that."""
    put_on_path(file)
    with _reporting_syntax_errors(file):
        # The loader is not used, because its bytecode cache misses an edit within the same second.
        code = compile(tree, str(file), "exec", dont_inherit=True)
    with first_failure():
        root = package_root(file)
        if root:
            name = _name_in_package(file, root)
            if name in sys.modules:  # Its package has imported it.
                return sys.modules[name]
        elif file.stem not in sys.modules and "." not in file.stem:
            name = file.stem  # Under its own name, pickling and its siblings' imports find it.
        else:
            name = "__factory__"
        spec = importlib.util.spec_from_file_location(name, file)
        assert spec
        module = importlib.util.module_from_spec(spec)
        sys.modules[name] = module
        vars(module).update(names)
        exec(code, vars(module))
    return module
