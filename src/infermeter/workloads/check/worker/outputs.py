"""Takes a call's result apart into the arrays that are compared."""

from __future__ import annotations

from typing import Any

import numpy

from infermeter.core.exchange.tensors import is_tensor, leaves
from infermeter.workloads.check.worker.arrays import HostArray, to_host

#: Maps the path of each of a result's arrays to its values.
Outputs = dict[str, HostArray]


def result_parts(result: Any, written_inputs: dict[int, Any]) -> dict[str, Any]:
    """Return the parts of a result by path, followed by the inputs that a call should write into."""
    return {**dict(leaves(result)), **{f"in input {position}": array for position, array in written_inputs.items()}}


def is_comparable(part: Any) -> bool:
    """Return whether a part of a result is an array or a number."""
    return is_tensor(part) or isinstance(part, (bool, int, float))


def on_host(parts: dict[str, Any]) -> Outputs:
    """Return the arrays and numbers among a result's parts, on the host. A complex number becomes a pair of reals."""
    outputs = {}
    for path, part in parts.items():
        if is_comparable(part):
            array = to_host(part)
            if numpy.iscomplexobj(array.values):
                pairs = numpy.stack([array.values.real, array.values.imag], axis=-1)
                array = HostArray(pairs, pairs.dtype.name)
            outputs[path] = array
    return outputs


def output_name(path: str) -> str:
    """Return what a sentence calls the output at this path."""
    return f"its output {path}".rstrip()
