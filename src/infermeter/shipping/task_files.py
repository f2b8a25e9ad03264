"""Copies a task into a saved folder: its settings, the model's small files, and its source as a package of its own."""

from __future__ import annotations

import ast
import inspect
import json
import shutil
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

from infermeter import tasks
from infermeter.tasks.common import predictor
from infermeter.tasks.interface import Task

SETTINGS_FILE = "task.json"
_ROOT = Path(tasks.__file__).parent


def write_task(task: Task, folder: Path) -> tuple[str, str]:
    """Write all that a task needs into a folder. Return the names of the package and of the task's module in it."""
    if task.settings.reads != "arrays":
        shutil.copytree(task.folder, folder, dirs_exist_ok=True)
    (folder / SETTINGS_FILE).write_text(json.dumps(asdict(task.settings), indent=2) + "\n")

    task_file = Path(inspect.getfile(type(task)))
    module = task_file.stem if task_file.parent == _ROOT else "plug_in"
    # Each task's package has a name of its own, so that one process can load folders with different tasks.
    package = f"{type(task).__module__.rpartition('.')[2]}_task"
    files = {Path(f"{module}.py"): task_file}
    pending = [task_file, Path(predictor.__file__), _ROOT / "__init__.py", _ROOT / "common" / "__init__.py"]
    while pending:
        file = pending.pop()
        if file.is_relative_to(_ROOT):
            files[file.relative_to(_ROOT)] = file
        pending += [imported for imported in _imported_files(file) if imported not in files.values()]
    for name, file in files.items():
        target = folder / package / name
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_text(file.read_text("utf-8").replace(tasks.__name__, package), "utf-8")
    return package, module


def _imported_files(file: Path) -> Iterator[Path]:
    """Yield the files under `infermeter/tasks` that a source file imports."""
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names = [str(node.module), *(f"{node.module}.{alias.name}" for alias in node.names)]
        else:
            continue
        for name in names:
            if name.startswith(f"{tasks.__name__}."):
                path = _ROOT.joinpath(*name.split(".")[2:]).with_suffix(".py")
                if path.is_file():
                    yield path
