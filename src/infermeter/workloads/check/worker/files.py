"""The files through which the reference's process hands a problem to its candidates' processes.

They lie in the run's private temporary folder, and only infermeter writes them.
"""

from __future__ import annotations

import pickle
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from infermeter.sources.program import Inputs
from infermeter.workloads.check.worker.arrays import HostArray, input_arrays
from infermeter.workloads.check.worker.outputs import result_parts
from infermeter.workloads.check.worker.tolerance import Expected

_BLUEPRINT = "blueprint"
_WEIGHTS = "weights"


@dataclass(frozen=True)
class Blueprint:
    """What a candidate needs in order to be built and called as the reference is."""

    #: The reference, as `file.py:NAME`.
    model: str
    #: The values that its file gave each constant before `--set` replaced them.
    original_constants: dict[str, list[Any]]
    #: Its class's arguments, if it is in KernelBench's layout.
    init_inputs: list[Any] | None
    #: The library of its inputs, their device and their main dtype.
    library: str
    place: str
    dtype: str
    #: Whether modules are put into evaluation mode.
    evaluates: bool
    #: The names of the weights that a checkpoint would hold.
    learnt_weights: list[str]


@dataclass(frozen=True)
class AnsweredInput:
    """One input, with what the reference made of it."""

    #: The arguments of the call, with a `HostArray` for each array.
    inputs: Inputs
    outputs: list[Expected]
    #: The positions of the input arrays that the reference itself writes into.
    written: list[int]
    #: Those of them that count as outputs, because it does not return their values too.
    updated: list[int]
    returns_nothing: bool
    #: The torch operators that it ran.
    operators: list[str]
    #: The names of the types of its outputs.
    output_types: list[str]
    #: Whether a second call gave another output.
    is_random: bool
    #: Other values for some weights, by name.
    weights: dict[str, HostArray] = field(default_factory=dict)

    def parts_of(self, result: Any, arguments: Inputs) -> dict[str, Any]:
        """Return what a candidate's call has to show: its result, and the arguments that it should have updated."""
        arrays = input_arrays(arguments)
        updated = {position: arrays[position] for position in self.updated}
        return result_parts(None if self.returns_nothing else result, updated)


def _write(file: Path, value: object) -> int:
    """Write a value to a file, and return the file's size."""
    with file.open("wb") as stream:
        pickle.dump(value, stream, protocol=5)
        return stream.tell()


def _read(file: Path) -> Any:
    """Return the value that `_write` put into a file."""
    with file.open("rb") as stream:
        return pickle.load(stream)


class ProblemFolder:
    """The folder of one reference at one set of sizes."""

    def __init__(self, path: str | Path) -> None:
        self._path = Path(path)

    def write_problem(self, blueprint: Blueprint, weights: dict[str, HostArray]) -> None:
        """Write how the reference was built, and its weights."""
        _write(self._path / _BLUEPRINT, blueprint)
        _write(self._path / _WEIGHTS, weights)

    def blueprint(self) -> Blueprint:
        """Return how the reference was built."""
        blueprint: Blueprint = _read(self._path / _BLUEPRINT)
        return blueprint

    def weights(self) -> dict[str, HostArray]:
        """Return the reference's weights by name."""
        weights: dict[str, HostArray] = _read(self._path / _WEIGHTS)
        return weights

    def write_answer(self, values: str, answered: AnsweredInput) -> int:
        """Write the input with this kind of values and its answer, and return the file's size."""
        return _write(self._path / values, answered)

    def has_answer(self, values: str) -> bool:
        """Return whether the reference has answered the input with this kind of values."""
        return (self._path / values).exists()

    def answer(self, values: str) -> AnsweredInput:
        """Return the input with this kind of values, and its answer."""
        answered: AnsweredInput = _read(self._path / values)
        return answered
