"""Runs a saved folder as its user will, and holds its outputs to those of the measured model."""

from __future__ import annotations

import os
import pickle
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy

from infermeter.core.spec.case import Case
from infermeter.errors import Unsupported
from infermeter.workloads.layers.worker.layer_errors import relative_error

# Kernels for any size may add in another order than those for one. Rounding to few bits magnifies that.
_TOLERANCES = {"float16": 1e-2, "bfloat16": 3e-2, "int8": 5e-2, "tf32": 1e-2}
_USUAL_TOLERANCE = 5e-4


@dataclass(frozen=True)
class Trial:
    """One call of `predict`, on no more inputs than make one batch."""

    inputs: list[Any]
    #: What the measured model gives for that batch, in the order of the script's outputs.
    expected: list[Any]


def tolerance_of(case: Case, dtype: str | None) -> float:
    used = (dtype, case.autocast, "int8" * case.is_quantized, "tf32" * (case.matmul_precision == "high"))
    return max(_TOLERANCES.get(str(each), _USUAL_TOLERANCE) for each in used)


def run(folder: Path, calls: list[list[Any]], timed: list[Any]) -> tuple[list[Any], float | None]:
    """What each call gives; and the seconds for an input, where `predict` is `timed` on some."""
    with tempfile.TemporaryDirectory() as empty:
        given, results = Path(empty, "calls"), Path(empty, "results")
        given.write_bytes(pickle.dumps((calls, timed)))
        command = [sys.executable, str(Path(__file__).with_name("trial.py")), str(folder), str(given), str(results)]
        # With no Hub and none of its cache, the folder must hold all that it needs.
        alone = {"HF_HUB_OFFLINE": "1", "HF_HOME": empty, "HF_HUB_CACHE": empty}
        done = subprocess.run(
            command, cwd=empty, env={**os.environ, **alone}, stdin=subprocess.DEVNULL, capture_output=True
        )
        for compiled in list(folder.rglob("__pycache__/*.pyc")):
            compiled.unlink()
        for emptied in list(folder.rglob("__pycache__")):
            emptied.rmdir()
        if done.returncode:
            sys.stderr.write(said := done.stderr.decode(errors="replace"))
            last = (said.strip().splitlines() or [f"status {done.returncode}"])[-1][:300].rstrip(". ")
            raise Unsupported(f"Its predict.py fails with {last}. --verbose shows more.")
        found: tuple[list[Any], float | None] = pickle.loads(results.read_bytes())
        return found


def _error(expected: Any, rows: list[Any]) -> float:
    """Of one output. One without a batch axis stands whole in each row."""
    expected = numpy.asarray(expected)
    got = numpy.stack(rows) if expected.shape[:1] == (len(rows),) else numpy.asarray(rows[0])
    if got.shape != expected.shape:
        raise Unsupported(f"Its predict.py gives the shape {got.shape}, and the measured model {expected.shape}.")
    if expected.dtype.kind in "iubOUS":
        return float(not numpy.array_equal(expected, got))
    if numpy.isnan(expected.astype("float64")).any():
        raise Unsupported(
            "The measured model's output holds NaN, so a copy of it cannot be checked. Try another dtype."
        )
    return relative_error(expected, got)


def largest_error(trials: list[Trial], results: list[Any], tolerance: float) -> float:
    errors = []
    for trial, rows in zip(trials, results):
        outputs = list(zip(*(row.values() if isinstance(row, dict) else [row] for row in rows)))
        if (len(rows), len(outputs)) != (len(trial.inputs), len(trial.expected)):
            raise Unsupported(
                f"Its predict.py gives {len(rows)} rows of {len(outputs)} outputs, "
                f"and the measured model {len(trial.inputs)} of {len(trial.expected)}."
            )
        errors += [_error(expected, list(got)) for expected, got in zip(trial.expected, outputs)]
    if not errors:
        raise Unsupported("The model gives no tensor, so a copy of it cannot be checked.")
    if max(errors) > tolerance:
        raise Unsupported(
            f"The outputs of its predict.py differ from the measured model's by a relative error of {max(errors):.2g}, "
            f"and {tolerance:g} is allowed. Does the model draw random numbers, or keep state between calls?"
        )
    return max(errors)
