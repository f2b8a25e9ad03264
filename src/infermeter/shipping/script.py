"""Writes `predict.py` and `requirements.txt`. The script loads the model on its runtime, and hands it to the task.

Whatever comes from a user or a model enters the script as a literal, and never as code or a comment.
"""

from __future__ import annotations

import json
import platform
import pprint
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from infermeter.core.exchange.cache import versions
from infermeter.core.spec.saving import SCRIPT
from infermeter.shipping.task_files import SETTINGS_FILE, write_task
from infermeter.tasks.common.predictor import Batching
from infermeter.tasks.interface import Task

_WIDTH = 110
_STANDARD_MODULES = ("json", "os", "pathlib", "sys")
_DOCSTRING = '''"""Runs the model in this folder. It needs only what requirements.txt lists.

    predict = load()
    rows = predict(inputs)  # a list of {takes}

The package {package} prepares the inputs and turns the outputs into answers.
"""'''
_LOADERS = '''
def load_predictor():
    """Load the model with its task."""
    if str(HERE) not in sys.path:
        sys.path.append(str(HERE))
    from {package}.common.predictor import Backend, Batching, Predictor
    from {package}.common.types import Settings
    from {package}.{module} import {task_class}

    settings = Settings(**json.loads((HERE / "{settings_file}").read_bytes()))
    backends = [{backend} for _ in range(INSTANCES)]
    batching = Batching(DTYPES, BATCH, FIXED_BATCH, SORT_BY_LENGTH, PAD_TO)
    return Predictor({task_class}(HERE, settings), backends, batching)


def load():
    """Return a function that takes a list of inputs, and gives {gives}."""
    return load_predictor().predict


def load_answers():
    """Return a function that gives a list with the task's answer to each input, such as a label with its score."""
    return load_predictor().answers


def load_outputs():
    """Return a function that gives the model's own outputs, such as logits."""
    return load_predictor().outputs
'''


@dataclass(frozen=True)
class Snippet:
    """A part of the script, with what it needs. Together, a runtime's snippets define `load_model`."""

    source: str = ""
    imports: tuple[str, ...] = ()
    #: Plain data, by the names that the source uses.
    constants: dict[str, Any] = field(default_factory=dict)
    #: The distributions that it needs. Those that are not installed are left out.
    packages: tuple[str, ...] = ()
    #: What the user should know of it.
    notes: tuple[str, ...] = ()
    #: The expression that makes a `Backend`, where `load_model` returns more than a forward pass.
    backend: str = ""


def literal(value: Any, indent: int = 0) -> str:
    """Return plain data as Python source. It goes through JSON, so that no object's own `repr` gets into the script."""
    plain = json.loads(json.dumps(value, allow_nan=False))
    text = pprint.pformat(plain, width=_WIDTH - indent, compact=True, sort_dicts=False)
    return text.replace("\n", "\n" + " " * indent)


def write(folder: Path, task: Task, takes: str, batching: Batching, instances: int, snippets: list[Snippet]) -> None:
    """Write the script, its task and its requirements. `takes` holds our own words for the inputs."""
    package, module = write_task(task, folder)
    constants: dict[str, Any] = {
        "BATCH": batching.size,
        "FIXED_BATCH": False,
        "SORT_BY_LENGTH": batching.sorts_by_length,
        "PAD_TO": batching.multiple,
        "INSTANCES": instances,
        "DTYPES": batching.dtypes,
    }
    imports = {"import json", "import sys", "from pathlib import Path"}
    for snippet in snippets:
        constants.update(snippet.constants)
        imports.update(snippet.imports)
    # A library reads its switch for telemetry when it is imported.
    switches = [f'os.environ.setdefault("{name}", "1")' for name in constants.pop("QUIET", ())]
    standard_imports = {line for line in imports if line.split()[1] in _STANDARD_MODULES}
    assignments = [f"{name} = {literal(value, len(name) + 3)}" for name, value in constants.items()]
    blocks = [
        [_DOCSTRING.format(takes=takes, package=package)],
        _sorted_imports(standard_imports),
        switches,
        _sorted_imports(imports - standard_imports),
        ["HERE = Path(__file__).resolve().parent", *assignments],
    ]
    loaders = _LOADERS.format(
        package=package,
        module=module,
        task_class=type(task).__name__,
        settings_file=SETTINGS_FILE,
        backend=next((snippet.backend for snippet in snippets if snippet.backend), "Backend(run=load_model())"),
        gives="an answer for each" if task.predicts_answers() else "the model's outputs for each",
    )
    top = "\n\n".join("\n".join(lines) for lines in blocks if lines)
    sources = [snippet.source for snippet in snippets if snippet.source]
    bodies = [source.strip("\n") for source in (*sources, loaders)]
    (folder / SCRIPT).write_text("\n\n\n".join([top, *bodies]) + "\n", encoding="utf-8")
    packages = {"numpy", *task.packages(), *(package for snippet in snippets for package in snippet.packages)}
    (folder / "requirements.txt").write_text(_requirements(packages))


def _sorted_imports(imports: set[str]) -> list[str]:
    """Return import statements in the usual order."""
    return sorted(imports, key=lambda line: (line.startswith("from"), line.lower()))


def _requirements(packages: set[str]) -> str:
    """Return the pins of the installed packages. PyPI has no builds such as `2.6.0+cpu`, so that part is a comment."""
    lines = [f"# Checked with Python {platform.python_version()} on {sys.platform}, {platform.machine()}."]
    for name, version in versions(*sorted(packages)).items():
        if version:
            public_version, _, build = version.partition("+")
            lines.append(f"{name}=={public_version}  # the {build} build" if build else f"{name}=={public_version}")
    return "\n".join(lines) + "\n"
