"""Makes seeded synthetic inputs of the shapes that `--input` gives."""

from __future__ import annotations

import inspect
import re
import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from infermeter.core.spec.case import DEFAULT_SEED, Case
from infermeter.core.spec.shapes import Shape, parse_shapes
from infermeter.errors import UsageError, import_optional
from infermeter.sources.methods import entry_point
from infermeter.sources.program import Program, is_module


def _signature(function: Callable[..., Any]) -> inspect.Signature | None:
    """Return a function's signature, or None for compiled code, which has none."""
    try:
        return inspect.signature(function)
    except (TypeError, ValueError):
        return None


def _display_name(program: Program) -> str:
    """Return the name of what a program calls, for a message: a function's, a class's, or `Class.method`."""
    name = getattr(program.function, "__name__", type(program.function).__name__)
    return f"{name}.{program.method}" if program.method else name


def require_inputs(case: Case, program: Program) -> None:
    """Raise `UsageError` if a program's call lacks a required argument, or has one that its function does not take."""
    signature = _signature(entry_point(program))
    if signature is None:
        return
    try:
        signature.bind_partial(*program.args, **program.kwargs)
    except TypeError as error:
        raise UsageError(
            f"{_display_name(program)}{signature} does not take these inputs: {error}. Check --input."
        ) from None
    supplied = {*list(signature.parameters)[: len(program.args)], *program.kwargs, *case.call_arg}
    for name, parameter in signature.parameters.items():
        is_variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        if parameter.default is parameter.empty and not is_variadic and name not in supplied:
            raise UsageError(
                f"{_display_name(program)} needs a value for {name}. For a tensor add --input SHAPE[:DTYPE], such as "
                f"--input 1x3x224x224; for anything else --call-arg {name}=VALUE."
            )


def with_inputs(case: Case, program: Program) -> Program:
    """Return the program with its tensors replaced by seeded ones of the shapes in `--input`.

    `--batch` replaces the first size of each shape.
    """
    shapes = parse_shapes(str(case.input))
    if case.batch:
        shapes = [shape._replace(sizes=(case.batch, *shape.sizes[1:])) for shape in shapes]
    signature = _signature(entry_point(program))
    parameter_names = iter(signature.parameters if signature else ())
    generator = import_optional("numpy", "").random.default_rng(case.seed or DEFAULT_SEED)
    id_limit = _smallest_embedding_size(program.function)
    sequence_length = next((shape.sizes[-1] for shape in shapes if len(shape.sizes) > 1), 1)

    args = []
    kwargs = {name: value for name, value in program.kwargs.items() if not hasattr(value, "shape")}
    for shape in shapes:
        parameter_name = shape.name or next(parameter_names, "")
        values = _synthetic_values(shape, parameter_name.lower(), generator, id_limit, sequence_length)
        tensor = _as_tensor(values, shape.dtype or _float_type(case, program.function))
        if shape.name:
            kwargs[shape.name] = tensor
        else:
            args.append(tensor)
    return replace(program, args=tuple(args), kwargs=kwargs, facts=_facts_for_shapes(case, program, shapes))


def _facts_for_shapes(case: Case, program: Program, shapes: list[Shape]) -> dict[str, Any]:
    """Return the program's facts, with the batch, length and dtype corrected for inputs of these shapes."""
    facts = {name: fact for name, fact in program.facts.items() if name not in ("batch", "seq")}
    # The first axis may be time. It counts as the batch only where that cannot inflate the throughput.
    first_size = shapes[0].sizes[0]
    if case.batch or first_size == 1:
        facts["batch"] = first_size
    if not is_module(program.function) and any(not shape.dtype for shape in shapes):
        facts["dtype"] = _float_type(case, program.function)
    return facts


def _synthetic_values(shape: Shape, name: str, generator: Any, id_limit: int, sequence_length: int) -> Any:
    """Return a NumPy array of valid values for an input, guessing from its name what an integer one means."""
    import numpy

    if shape.is_floating:
        return generator.standard_normal(shape.sizes, numpy.float32)
    if "mask" in name:
        # A padding mask marks the tokens to ignore, and any other mask the tokens to keep.
        return numpy.full(shape.sizes, "padding" not in name)
    if re.search("token_type|segment", name):
        return numpy.zeros(shape.sizes)
    if "position" in name:
        return numpy.broadcast_to(numpy.arange(shape.sizes[-1]), shape.sizes)
    if re.search("len(gth)?s?$", name):
        return numpy.full(shape.sizes, sequence_length)
    limits_by_dtype = {"bool": 2, "uint8": 256, "int8": 128, "int16": min(id_limit, 2**15)}
    return generator.integers(limits_by_dtype.get(shape.dtype, id_limit), size=shape.sizes)


def _smallest_embedding_size(model: Any) -> int:
    """Return the rows in a model's smallest embedding table, so that lower ids are valid in all of them.

    For a model without one it returns 2, because 0 and 1 are the safest integers.
    """
    layers = model.modules() if is_module(model) else ()
    return min((layer.num_embeddings for layer in layers if hasattr(layer, "num_embeddings")), default=2)


def _float_type(case: Case, model: Any) -> str:
    """Return the dtype for floating-point inputs: that of a torch module's weights, or else the case's.

    A module is cast to the case's dtype later, together with its inputs.
    """
    if not is_module(model):
        return case.dtype or "float32"
    weight_dtypes = (str(weight.dtype) for weight in model.parameters() if weight.is_floating_point())
    return next(weight_dtypes, "float32").removeprefix("torch.")


def _as_tensor(values: Any, dtype: str) -> Any:
    """Cast a NumPy array to a dtype. The result is a torch tensor if the user's code has imported torch."""
    torch = sys.modules.get("torch")
    if torch:
        return torch.from_numpy(values.copy()).to(getattr(torch, dtype))
    if dtype == "bfloat16":
        import_optional("ml_dtypes", "")  # Importing it teaches NumPy the name.
    return values.astype(dtype)
