"""The built-in suite."""

from __future__ import annotations

from typing import Any

from infermeter.operators import grids_of
from infermeter.operators.suite import elementwise, movement, normalization, products, quantization

OPERATORS: dict[str, Any] = {
    name: function
    for module in (quantization, products, normalization, elementwise, movement)
    for name, function in vars(module).items()
    if grids_of(function)
}
