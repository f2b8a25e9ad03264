"""The value of `--input`: `[NAME=]SHAPE[:DTYPE]` for each argument, joined by `+`."""

from __future__ import annotations

import re
from typing import NamedTuple

_FLOAT_DTYPES = ("float32", "float16", "bfloat16", "float64")
_DTYPES = (*_FLOAT_DTYPES, "int64", "int32", "int16", "int8", "uint8", "bool")
_DTYPE_ALIASES = {
    "float": "float32",
    "fp32": "float32",
    "half": "float16",
    "fp16": "float16",
    "bf16": "bfloat16",
    "double": "float64",
    "fp64": "float64",
    "long": "int64",
    "int": "int64",
}
_SHAPE_PATTERN = re.compile(r"(?:([A-Za-z_]\w*)=)?([1-9]\d{0,9}(?:x[1-9]\d{0,9})*)(?::(\w+))?")


class Shape(NamedTuple):
    """The shape and the dtype of one of a model's arguments."""

    #: The argument's keyword. It is empty for a positional argument.
    name: str
    sizes: tuple[int, ...]
    #: It is empty for the model's own floating type.
    dtype: str

    @property
    def is_floating(self) -> bool:
        """Return whether the argument holds floating-point numbers."""
        return self.dtype in ("", *_FLOAT_DTYPES)

    def __str__(self) -> str:
        """Return the shape as `--input` takes it, such as `ids=1x128:int64`."""
        text = "x".join(map(str, self.sizes))
        if self.name:
            text = f"{self.name}={text}"
        if self.dtype:
            text = f"{text}:{self.dtype}"
        return text


def parse_shapes(text: str) -> list[Shape]:
    """Parse the value of `--input`. If it is invalid, raise a `ValueError` that says what it should have been."""
    shapes: list[Shape] = []
    for word in re.split(r"[+\s]+", text.strip()):
        match = _SHAPE_PATTERN.fullmatch(word)
        if not match:
            raise ValueError("[NAME=]SHAPE[:DTYPE], such as 1x3x224x224 or ids=1x128:int64")
        name, sizes, dtype = match.groups("")
        dtype = _DTYPE_ALIASES.get(dtype, dtype)
        if dtype and dtype not in _DTYPES:
            raise ValueError(f"of one of the types {', '.join(_DTYPES)}")
        if name and any(name == other.name for other in shapes):
            raise ValueError("given once for each name")
        shapes.append(Shape(name, tuple(map(int, sizes.split("x"))), dtype))
    return shapes
