"""Reads a kernel's file without running it: its definitions, its constants, and what each definition uses."""

from __future__ import annotations

import ast
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from infermeter.devices.cuda import visibility
from infermeter.sources.declarations import is_dotted
from infermeter.sources.frameworks import frameworks
from infermeter.sources.importing import parse_file

if TYPE_CHECKING:
    from infermeter.core.spec.case import Case

# The names of KernelBench's layout.
REFERENCE_CLASS = "Model"
CANDIDATE_CLASS = "ModelNew"
GET_INPUTS = "get_inputs"
GET_INIT_INPUTS = "get_init_inputs"
#: Stands among a fork server's imports where Triton is to run through its interpreter.
TRITON_INTERPRETER = "triton's interpreter"

#: Code that calls one of these takes torch's tensors, even if it never names torch.
_METHODS_OF_TORCH = ("numpy", "detach", "cpu", "contiguous", "data_ptr", "numel")
_DEFINITIONS = (ast.FunctionDef, ast.ClassDef)
_ASSIGNMENTS = (ast.Assign, ast.AnnAssign, ast.AugAssign)


class SourceCode:
    """The top level of one Python file."""

    def __init__(self, tree: ast.Module) -> None:
        #: The functions and classes, by name.
        self.definitions = {node.name: node for node in tree.body if isinstance(node, _DEFINITIONS)}
        #: Each name that is assigned at the top level, with the statements that assign it.
        self.constants: dict[str, list[ast.stmt]] = {}
        #: Each imported name, with the package that it comes from.
        self.packages: dict[str, str] = {}
        for statement in tree.body:
            for name in assigned_names(statement):
                self.constants.setdefault(name, []).append(statement)
        for node in ast.walk(tree):
            if isinstance(node, (ast.Import, ast.ImportFrom)):
                self._note_import(node)

    def _note_import(self, statement: ast.Import | ast.ImportFrom) -> None:
        """Note the names that an import binds."""
        for alias in statement.names:
            module = statement.module if isinstance(statement, ast.ImportFrom) else alias.name
            name = alias.asname or alias.name.partition(".")[0]
            self.packages[name] = (module or "").partition(".")[0]

    def has(self, name: str) -> bool:
        """Return whether the file defines, assigns or imports this name."""
        return name in self.definitions or name in self.constants or name in self.packages

    def names_used_by(self, *starts: str) -> list[str]:
        """Return the names that these definitions use, directly or through the file's functions and constants."""
        names = list(starts)
        for name in names:  # the list grows as names turn up
            statements = list(self.constants.get(name, ()))
            if name in self.definitions:
                statements.append(self.definitions[name])
            names += [used for used in _names_read_in(statements) if used not in names]
        return names

    def packages_used_by(self, name: str) -> set[str]:
        """Return the packages that a definition uses, such as `torch` or `jax`."""
        names = self.names_used_by(name)
        packages = {self.packages[used] for used in names if used in self.packages}
        nodes = (node for used in names if used in self.definitions for node in ast.walk(self.definitions[used]))
        called = {getattr(node.func, "attr", None) for node in nodes if isinstance(node, ast.Call)}
        if called.intersection(_METHODS_OF_TORCH):
            packages.add("torch")
        return packages

    def parameters_of(self, name: str) -> list[str] | None:
        """Return the parameters of a function or of a class's constructor, or None if it may take any keyword."""
        definition: ast.AST | None = self.definitions.get(name)
        if isinstance(definition, ast.ClassDef):
            constructors = (node for node in definition.body if getattr(node, "name", "") == "__init__")
            definition = next(constructors, None)
        if not isinstance(definition, ast.FunctionDef) or definition.args.kwarg:
            return None
        parameters = (*definition.args.args, *definition.args.kwonlyargs)
        return [parameter.arg for parameter in parameters if parameter.arg != "self"]


def assigned_names(statement: ast.stmt) -> list[str]:
    """Return the plain names that a statement assigns, as in `a = b = 1` or `a, b = 1, 2`."""
    if not isinstance(statement, _ASSIGNMENTS) or statement.value is None:
        return []
    targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
    nodes = [node for target in targets for node in ast.walk(target)]
    return [node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]


def _names_read_in(statements: Iterable[ast.stmt]) -> list[str]:
    """Return each name that these statements read, once."""
    nodes = [node for statement in statements for node in ast.walk(statement)]
    names = [node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)]
    return list(dict.fromkeys(names))


def source_code_of(model: str) -> SourceCode | None:
    """Return the file of `file.py:NAME`, or None for a module's name or a file that cannot be read as Python."""
    if is_dotted(model):
        return None
    file = Path(model.rpartition(":")[0]).expanduser().absolute()
    try:
        return _read_source_code(file, file.stat().st_mtime_ns)
    except (OSError, ValueError, RecursionError):  # a `UsageError` is a `ValueError`. The worker reports each.
        return None


@lru_cache(maxsize=64)
def _read_source_code(file: Path, modified: int) -> SourceCode:
    """Read a file. The time of its last change is a part of the cache's key."""
    return SourceCode(parse_file(file))


def name_in(model: str) -> str:
    """Return the top-level name in `file.py:NAME`."""
    return model.rpartition(":")[2].partition(".")[0]


def interprets_triton(case: Case) -> bool:
    """Return whether Triton's kernels must run through its interpreter, as they must without a GPU."""
    return case.device == "cpu" or (case.device is None and not visibility.has_driver())


def preloaded_frameworks(case: Case) -> tuple[str, ...]:
    """Return the frameworks to import once for all of a kernel's processes."""
    names = {name.partition(".")[0] for name in frameworks(case.model)}
    code = source_code_of(case.model)
    # Kernels often set a variable for their compiler, which keeps `frameworks` from naming any.
    if code and "torch" in code.packages.values():
        names.add("torch")
    if "triton" in names and interprets_triton(case):
        names.add(TRITON_INTERPRETER)
    return tuple(sorted(names))
