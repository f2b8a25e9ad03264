"""What every runtime's quantiser shares: the inputs that calibrate it, and the report of how much it quantised."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from infermeter.core.exchange.tensors import as_tensor
from infermeter.core.spec.case import Case
from infermeter.core.spec.setup import Setup
from infermeter.core.text.digits import rough_percent
from infermeter.errors import Unsupported
from infermeter.runtimes.runner import on_inputs, tensor_inputs
from infermeter.sources.program import Program

#: A model with a smaller share of its weights quantised gets the `partly_quantized` finding.
_PARTLY_QUANTIZED_BELOW_SHARE = 0.5
#: Starts a pass over the calibration inputs, which yields each call's arrays in the order of the graph's inputs.
Calibration = Callable[[], Iterator[list[Any]]]


def calibration_of(program: Program) -> Calibration:
    """Return a function that iterates over the program's calibration inputs, or over its one example if it has none."""

    def iterate_calls() -> Iterator[list[Any]]:
        for inputs in program.calibration or [(program.args, program.kwargs)]:
            tensors = tensor_inputs(on_inputs(program, inputs))
            yield [as_tensor(tensor).numpy() for tensor in tensors.values()]

    return iterate_calls


def nothing_left_to_quantize(case: Case) -> Unsupported:
    """Return the error for a `--keep-float` that names every layer which could be quantised."""
    return Unsupported(f"--keep-float {case.keep_float} leaves no weight to quantise. Name fewer layers.")


def report_quantized_share(case: Case, share: float) -> Setup:
    """Report the share of the weights that were quantised, with a finding if that is less than half."""
    findings = {}
    if 0 < share < _PARTLY_QUANTIZED_BELOW_SHARE:
        rest = "embeddings, or layers of other types"
        if case.keep_float:
            rest = f"kept in float, {rest}"
        findings["partly_quantized"] = (
            f"Only {rough_percent(share)} of the weights were quantised. The rest are {rest}."
        )
    return Setup(readings={"quantized_share": share}, findings=findings)
