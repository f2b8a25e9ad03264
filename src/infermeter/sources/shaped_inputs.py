"""Seeded inputs of the shapes that `--input` gives."""

from __future__ import annotations

import inspect
import re
import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from infermeter.core.spec.case import DEFAULT_SEED, Case
from infermeter.core.spec.shapes import Shape, parse_shapes
from infermeter.errors import UsageError, needed
from infermeter.sources.methods import called
from infermeter.sources.program import Program, is_module


def _signature(function: Callable[..., Any]) -> inspect.Signature | None:
    try:
        return inspect.signature(function)
    except (TypeError, ValueError):  # compiled code has none
        return None


def _title(program: Program) -> str:
    own = getattr(program.function, "__name__", type(program.function).__name__)
    return f"{own}.{program.method}" if program.method else own


def require_inputs(case: Case, program: Program) -> None:
    """Refuse a call that lacks an argument, or has too many."""
    if signature := _signature(called(program)):
        try:
            signature.bind_partial(*program.args, **program.kwargs)
        except TypeError as error:
            raise UsageError(
                f"{_title(program)}{signature} does not take these inputs: {error}. Check --input."
            ) from None
        given = {*list(signature.parameters)[: len(program.args)], *program.kwargs, *case.call_arg}
        for name, each in signature.parameters.items():
            if (
                each.default is each.empty
                and name not in given
                and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
            ):
                raise UsageError(
                    f"{_title(program)} needs a value for {name}. For a tensor add --input SHAPE[:DTYPE], such as "
                    f"--input 1x3x224x224; for anything else --call-arg {name}=VALUE."
                )


def with_inputs(case: Case, program: Program) -> Program:
    """They take the place of its tensors. `--batch` takes the place of each first size."""
    shapes = parse_shapes(str(case.input))
    if case.batch:
        shapes = [each._replace(sizes=(case.batch, *each.sizes[1:])) for each in shapes]
    signature = _signature(called(program))
    positions = iter(signature.parameters if signature else ())
    random = needed("numpy", "").random.default_rng(case.seed or DEFAULT_SEED)
    rows, length = _shortest_table(program.function), next((each.sizes[-1] for each in shapes if each.sizes[1:]), 1)
    args, kwargs = [], {name: each for name, each in program.kwargs.items() if not hasattr(each, "shape")}
    for shape in shapes:
        values = _values(shape, (shape.name or next(positions, "")).lower(), random, rows, length)
        made = _typed(values, shape.dtype or _float_type(case, program.function))
        kwargs.update({shape.name: made}) if shape.name else args.append(made)
    facts = {name: fact for name, fact in program.facts.items() if name not in ("batch", "seq")}
    # The first axis may be time. It counts as the batch only where that cannot inflate the throughput.
    facts.update({"batch": shapes[0].sizes[0]} if case.batch or shapes[0].sizes[0] == 1 else {})
    if not is_module(program.function) and any(not each.dtype for each in shapes):
        facts["dtype"] = _float_type(case, None)
    return replace(program, args=tuple(args), kwargs=kwargs, facts=facts)


def _values(shape: Shape, name: str, random: Any, rows: int, length: int) -> Any:
    import numpy

    if "mask" in name and not shape.is_floating:  # of padding: the other tokens are kept, and these are not
        return numpy.full(shape.sizes, "padding" not in name)
    if shape.is_floating:
        return random.standard_normal(shape.sizes, numpy.float32)
    if re.search("token_type|segment", name):
        return numpy.zeros(shape.sizes)
    if "position" in name:
        return numpy.broadcast_to(numpy.arange(shape.sizes[-1]), shape.sizes)
    if re.search("len(gth)?s?$", name):
        return numpy.full(shape.sizes, length)
    return random.integers(
        {"bool": 2, "uint8": 256, "int8": 128, "int16": min(rows, 2**15)}.get(shape.dtype, rows), size=shape.sizes
    )


def _shortest_table(model: Any) -> int:
    """Whole numbers below this are valid in each embedding. Without one, 0 and 1 are the safest."""
    layers = model.modules() if is_module(model) else ()
    return min((each.num_embeddings for each in layers if hasattr(each, "num_embeddings")), default=2)


def _float_type(case: Case, model: Any) -> str:
    """A module is cast later, together with its inputs."""
    if not is_module(model):
        return case.dtype or "float32"
    own = (str(each.dtype) for each in model.parameters() if each.is_floating_point())
    return next(own, "float32").removeprefix("torch.")


def _typed(values: Any, dtype: str) -> Any:
    """Tensors for code that has imported torch, and NumPy's arrays for any other."""
    if torch := sys.modules.get("torch"):
        return torch.from_numpy(values.copy()).to(getattr(torch, dtype))
    if dtype == "bfloat16":
        needed("ml_dtypes", "")  # it teaches NumPy the name
    return values.astype(dtype)
