"""`predict.py` and `requirements.txt`, put together from pieces.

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
from infermeter.sources.program import Inputs, Program

_WIDTH = 110
_STANDARD = ("collections.abc", "concurrent.futures", "itertools", "os", "pathlib", "queue", "wave")
_HEAD = '''"""Runs the model in this folder. It needs only what requirements.txt lists.

    predict = load()
    rows = predict(inputs)  # a list of {takes}
"""'''
_TAIL = '''
def in_batches(places):
    """A model that takes only full batches gets its last input again."""
    for start in range(0, len(places), BATCH):
        batch = places[start : start + BATCH]
        yield batch + batch[-1:] * (BATCH - len(batch) if FIXED_BATCH else 0)


def stacked(rows):
    """Rows of different lengths are filled up with zeros at their ends."""
    shape = np.max([row.shape for row in rows], axis=0)
    if all(row.shape == rows[0].shape for row in rows):
        return np.stack(rows)
    return np.stack([np.pad(row, [(0, full - own) for full, own in zip(shape, row.shape)]) for row in rows])


def load():
    """Gives a function from a list of inputs to a row for each: an array, or dicts if there are several outputs."""
    prepare, answers = load_preparation(), load_answering()

    def predict(inputs):
        if isinstance(inputs, (str, Path, dict)):
            raise TypeError("predict takes a list of inputs. Put this one in a list.")
        inputs = list(inputs)
        rows = [None] * len(inputs)
        groups = list(batches(inputs))
        for places, outputs in zip(groups, answers(prepare([inputs[place] for place in own]) for own in groups)):
            for row, place in enumerate(places):
                rows[place] = {
                    name: value[row] if value.shape[:1] == (len(places),) else value for name, value in outputs.items()
                }
        if not rows:
            return np.empty(0)
        return rows if len(rows[0]) > 1 else stacked([value for row in rows for value in row.values()])

    return predict
'''


@dataclass(frozen=True)
class Piece:
    source: str = ""
    imports: tuple[str, ...] = ()
    #: Plain data, by the names that the source uses.
    constants: dict[str, Any] = field(default_factory=dict)
    #: The distributions that it needs. Those that are not installed are left out.
    packages: tuple[str, ...] = ()
    #: What the user should know of it.
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Front:
    """The part of the script before and after the model: `batches`, `load_preparation` and `answer`."""

    #: What its inputs are, in words.
    takes: str
    pieces: list[Piece]
    #: The program to save.
    program: Program
    #: For the check: the inputs of one batch as a user gives them, and as the measured program takes them.
    trials: list[tuple[list[Any], Inputs]]
    #: More inputs as a user gives them, to time the script on.
    timed: list[Any] = field(default_factory=list)


OUTPUTS_AS_THEY_ARE = Piece("def answer(run, arrays):\n    return run(arrays)")


_ONE_INSTANCE = """
def load_answering():
    run = load_model()
    return lambda prepared: (answer(run, arrays) for arrays in prepared)
"""
_INSTANCES = '''
def load_answering():
    """Each batch goes to the next instance that is free."""
    free, threads = SimpleQueue(), ThreadPoolExecutor(INSTANCES)
    for _ in range(INSTANCES):
        free.put(load_model())

    def one(arrays):
        run = free.get()
        try:
            return answer(run, arrays)
        finally:
            free.put(run)

    return lambda prepared: threads.map(one, prepared)
'''


def in_turn(instances: int) -> Piece:
    """What takes the prepared batches through the model."""
    if instances == 1:
        return Piece(_ONE_INSTANCE)
    imports = ("from concurrent.futures import ThreadPoolExecutor", "from queue import SimpleQueue")
    return Piece(_INSTANCES, imports, {"INSTANCES": instances})


def literal(value: Any, indent: int = 0) -> str:
    """Through JSON, so that no object's own `repr` gets into the script."""
    plain = json.loads(json.dumps(value, allow_nan=False))
    return pprint.pformat(plain, width=_WIDTH - indent, compact=True, sort_dicts=False).replace(
        "\n", "\n" + " " * indent
    )


def write(folder: Path, takes: str, pieces: list[Piece], tail: str = _TAIL) -> None:
    """`takes` are our own words. Together the pieces define what the script's tail calls."""
    imports = {"from pathlib import Path", "import numpy as np", *(line for each in pieces for line in each.imports)}
    standard = {line for line in imports if line.split()[1] in _STANDARD}
    constants = {name: value for each in pieces for name, value in each.constants.items()}
    constants.update({"FIXED_BATCH": False} if "BATCH" in constants and "FIXED_BATCH" not in constants else {})
    # Before the imports that read them.
    quiet = [f'os.environ.setdefault("{name}", "1")' for name in constants.pop("QUIET", ())]
    top = [
        _HEAD.format(takes=takes),
        *("\n".join(lines) for lines in (_in_order(standard), quiet, _in_order(imports - standard)) if lines),
        "\n".join(
            ["HERE = Path(__file__).resolve().parent"]
            + [f"{name} = {literal(value, len(name) + 3)}" for name, value in constants.items()]
        ),
    ]
    bodies = [source.strip("\n") for source in (*(each.source for each in pieces), tail) if source]
    (folder / SCRIPT).write_text("\n\n\n".join(["\n\n".join(top), *bodies]) + "\n", encoding="utf-8")
    (folder / "requirements.txt").write_text(_requirements({"numpy", *(p for each in pieces for p in each.packages)}))


def _in_order(imports: set[str]) -> list[str]:
    return sorted(imports, key=lambda line: (line.startswith("from"), line.lower()))


def _requirements(packages: set[str]) -> str:
    """PyPI has no builds such as `2.6.0+cpu`, and a pin without that part accepts them too."""
    lines = [f"# Checked with Python {platform.python_version()} on {sys.platform}, {platform.machine()}."]
    for name, version in versions(*sorted(packages)).items():
        public, _, build = (version or "").partition("+")
        lines += [f"{name}=={public}" + f"  # the {build} build" * bool(build)] if version else []
    return "\n".join(lines) + "\n"
