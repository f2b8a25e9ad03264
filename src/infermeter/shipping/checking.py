"""Runs a saved folder as its user will, and holds its answers and outputs to those of the measured model."""

from __future__ import annotations

import os
import pickle
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy

from infermeter.core.spec.case import Case
from infermeter.errors import Unsupported
from infermeter.workloads.layers.worker.layer_errors import relative_error

#: An answer that is written token by token is checked for this many tokens.
CHECKED_TOKENS = 24
#: Kernels for any size may add in another order than those for one. Rounding to few bits magnifies that.
_TOLERANCES = {"float16": 1e-2, "bfloat16": 3e-2, "int8": 5e-2, "tf32": 1e-2}
_USUAL_TOLERANCE = 5e-4
_MAX_MESSAGE_LENGTH = 300


@dataclass(frozen=True)
class Results:
    """What a model gave on each trial, which is a list of inputs."""

    answers: list[Any]
    #: Its own outputs. The list is empty for a model that was saved only to write texts.
    outputs: list[Any]
    #: The seconds that `predict` took for an input, if it was timed.
    seconds: float | None = None


def tolerance_of(case: Case, dtype: str | None) -> float:
    """Return the relative error that is allowed, by the coarsest arithmetic that a case uses."""
    arithmetics = [dtype, case.autocast]
    if case.is_quantized:
        arithmetics.append("int8")
    if case.matmul_precision == "high":
        arithmetics.append("tf32")
    return max(_TOLERANCES.get(str(arithmetic), _USUAL_TOLERANCE) for arithmetic in arithmetics)


def run(folder: Path, trials: list[list[Any]], timed: list[Any], wants_outputs: bool = True) -> Results:
    """Run a folder's `predict.py` in a new process on the trials, and time it on the inputs `timed`, if any."""
    with tempfile.TemporaryDirectory() as empty:
        request, results = Path(empty, "request"), Path(empty, "results")
        request.write_bytes(pickle.dumps((trials, timed, wants_outputs, CHECKED_TOKENS)))
        command = [sys.executable, str(Path(__file__).with_name("trial.py")), str(folder), str(request), str(results)]
        # With no Hub and none of its cache, the folder must hold all that it needs.
        environment = {**os.environ, "HF_HUB_OFFLINE": "1", "HF_HOME": empty, "HF_HUB_CACHE": empty}
        process = subprocess.run(command, cwd=empty, env=environment, stdin=subprocess.DEVNULL, capture_output=True)
        for compiled in list(folder.rglob("__pycache__")):
            shutil.rmtree(compiled)
        if process.returncode:
            stderr = process.stderr.decode(errors="replace")
            sys.stderr.write(stderr)
            last_line = (stderr.strip().splitlines() or [f"status {process.returncode}"])[-1]
            cause = last_line[:_MAX_MESSAGE_LENGTH].rstrip(". ")
            raise Unsupported(f"Its predict.py fails with {cause}. --verbose shows more.")
        return Results(*pickle.loads(results.read_bytes()))


def largest_error(expected: Results, found: Results, tolerance: float) -> float:
    """Return the largest relative error of a folder's results. Raise `Unsupported` if they are not the model's."""
    errors = [*_errors(expected.outputs, found.outputs), *_errors(expected.answers, found.answers)]
    if not errors:
        raise Unsupported("The model gives no tensor, so a copy of it cannot be checked.")
    if not max(errors) <= tolerance:
        raise Unsupported(
            f"The outputs of its predict.py differ from the measured model's by a relative error of {max(errors):.2g}, "
            f"and {tolerance:g} is allowed. Does the model draw random numbers, or keep state between calls?"
        )
    return max(errors)


def _errors(expected: Any, found: Any) -> Iterator[float]:
    """Yield the error of each number and array in two nested results. Anything else in them must be equal."""
    if isinstance(expected, (numpy.ndarray, numpy.generic)):
        yield _array_error(numpy.asarray(expected), numpy.asarray(found))
    elif isinstance(expected, float) and isinstance(found, float):
        yield abs(expected - found) / max(1.0, abs(expected))
    elif isinstance(expected, Mapping) and isinstance(found, Mapping) and len(expected) == len(found):
        yield from _errors(list(expected.values()), list(found.values()))
    elif isinstance(expected, (list, tuple)) and isinstance(found, (list, tuple)) and len(expected) == len(found):
        for expected_part, found_part in zip(expected, found):
            yield from _errors(expected_part, found_part)
    elif type(expected) is type(found) and not isinstance(expected, (Mapping, list, tuple)) and expected == found:
        yield 0.0
    else:
        raise Unsupported("Its predict.py gives other answers than the measured model does.")


def _array_error(expected: Any, found: Any) -> float:
    """Return the relative error of one array. Integers and texts are right or wrong."""
    if found.shape != expected.shape:
        raise Unsupported(f"Its predict.py gives the shape {found.shape}, and the measured model {expected.shape}.")
    if expected.dtype.kind in "iubOUS":
        return float(not numpy.array_equal(expected, found))
    if numpy.isnan(expected.astype("float64")).any():
        raise Unsupported(
            "The measured model's output holds NaN, so a copy of it cannot be checked. Try another dtype."
        )
    return relative_error(expected, found)
