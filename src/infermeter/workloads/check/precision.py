"""The floating-point precisions, and how much error a kernel may have in each."""

from __future__ import annotations

from collections.abc import Iterable

#: The distance from 1 to the next number, from the finest precision to the coarsest.
EPSILON = {
    "float64": 2.0**-52,
    "float32": 2.0**-23,
    "tf32": 2.0**-10,
    "float16": 2.0**-10,
    "bfloat16": 2.0**-7,
}
#: A candidate's error may be this multiple of the reference's own. In float32, summing in another order can cost a
#: factor of tens, and the nearest lower precision costs thousands. In 16 bits, the rounding of the output hides most
#: differences of order, and mistakes lie much closer.
ALLOWED_MULTIPLE = {"float64": 1000.0, "float32": 200.0, "tf32": 4.0, "float16": 3.0, "bfloat16": 3.0}
#: A candidate has a lower precision if its error is within this multiple of what rounding to that one costs.
LOWER_PRECISION_MULTIPLE = 4.0
#: The largest error of many is less steady than their root mean square, so it may be this many times further out.
LARGEST_ERROR_ALLOWANCE = 2.0
FLOAT16_MAX = 65504.0


def coarsest(precisions: Iterable[str]) -> str:
    """Return the least precise of these, or float32 if none of them is a floating-point precision."""
    known = [name for name in precisions if name in EPSILON]
    return max(known, key=EPSILON.__getitem__, default="float32")


def coarser_than(precision: str) -> list[str]:
    """Return the precisions that a less precise candidate may have, the finest first. float16 stands for TF32 too."""
    return [name for name in ("float32", "float16", "bfloat16") if EPSILON[name] > EPSILON[precision]]
