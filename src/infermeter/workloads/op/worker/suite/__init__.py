"""The built-in suite of operators. Each is a factory that returns the function to time, with its inputs."""

from __future__ import annotations

from typing import Any

from infermeter.workloads.op.decorator import grids_of
from infermeter.workloads.op.worker.suite import elementwise, movement, normalization, products, quantization

#: The factories by name, in the order in which they are listed and measured.
OPERATORS: dict[str, Any] = {
    name: function
    for module in (quantization, products, normalization, elementwise, movement)
    for name, function in vars(module).items()
    if grids_of(function)
}
