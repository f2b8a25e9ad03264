"""The value of `--input`: `[NAME=]SHAPE[:DTYPE]` for each argument, joined by `+`."""

from __future__ import annotations

import re
from typing import NamedTuple

_FLOATS = ("float32", "float16", "bfloat16", "float64")
_DTYPES = (*_FLOATS, "int64", "int32", "int16", "int8", "uint8", "bool")
_OTHER_NAMES = {
    "float": "float32", "fp32": "float32", "half": "float16", "fp16": "float16", "bf16": "bfloat16",
    "double": "float64", "fp64": "float64", "long": "int64", "int": "int64",
}  # fmt: skip
_ONE = re.compile(r"(?:([A-Za-z_]\w*)=)?([1-9]\d{0,9}(?:x[1-9]\d{0,9})*)(?::(\w+))?")


class Shape(NamedTuple):
    #: Empty for a positional argument.
    name: str
    sizes: tuple[int, ...]
    #: Empty for the model's own floating type.
    dtype: str

    @property
    def is_floating(self) -> bool:
        return self.dtype in ("", *_FLOATS)

    def __str__(self) -> str:
        return f"{self.name}{self.name and '='}{'x'.join(map(str, self.sizes))}{self.dtype and ':'}{self.dtype}"


def parse_shapes(text: str) -> list[Shape]:
    """It raises `ValueError` with what the text should have been."""
    shapes: list[Shape] = []
    for word in re.split(r"[+\s]+", text.strip()):
        if not (found := _ONE.fullmatch(word)):
            raise ValueError("[NAME=]SHAPE[:DTYPE], such as 1x3x224x224 or ids=1x128:int64")
        name, sizes, dtype = found.groups("")
        if (dtype := _OTHER_NAMES.get(dtype, dtype)) not in ("", *_DTYPES):
            raise ValueError(f"of one of the types {', '.join(_DTYPES)}")
        if name and any(name == other.name for other in shapes):
            raise ValueError("given once for each name")
        shapes.append(Shape(name, tuple(map(int, sizes.split("x"))), dtype))
    return shapes
