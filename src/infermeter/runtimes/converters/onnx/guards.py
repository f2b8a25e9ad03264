"""Records the input shapes for which a trace holds, and checks other shapes against them.

Tracing follows one side of each branch on a size, and notes the condition as a guard. ONNX keeps no
guards, so an export accepts any shape and may then compute something else than the module does. Here
they are kept as plain data: a term is a number, a symbol's name, or `[operator, term, ...]`.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

#: The Python function for each operator of SymPy's and torch's symbolic expressions, by class name.
_OPERATORS: dict[str, Callable[..., Any]] = {
    "Add": lambda *terms: sum(terms),
    "Mul": lambda *terms: math.prod(terms),
    "Pow": operator.pow,
    "PowByNatural": operator.pow,
    "FloorDiv": operator.floordiv,
    "CleanDiv": operator.floordiv,
    "Mod": operator.mod,
    "PythonMod": operator.mod,
    "IntTrueDiv": operator.truediv,
    "FloatTrueDiv": operator.truediv,
    "ToFloat": float,
    "TruncToInt": math.trunc,
    "FloorToInt": math.floor,
    "CeilToInt": math.ceil,
    "Max": max,
    "Min": min,
    "Equality": operator.eq,
    "Unequality": operator.ne,
    "LessThan": operator.le,
    "StrictLessThan": operator.lt,
    "GreaterThan": operator.ge,
    "StrictGreaterThan": operator.gt,
    "And": lambda *terms: all(terms),
    "Or": lambda *terms: any(terms),
    "Not": operator.not_,
    "BooleanTrue": lambda: True,
}


def shape_assumptions(exported: Any) -> dict[str, Any]:
    """Return what a `torch.export.ExportedProgram` assumes about its inputs: their `shapes`, and `guards` on those."""
    input_names = set(exported.graph_signature.user_inputs)
    placeholders = exported.graph.find_nodes(op="placeholder")
    inputs = [node.meta["val"] for node in placeholders if node.name in input_names]
    symbolic_sizes = [size.node for tensor in inputs for size in tensor.shape if not isinstance(size, int)]
    guards = _guards_on(symbolic_sizes) if symbolic_sizes else []
    shapes = []
    for tensor in inputs:
        shapes.append([size if isinstance(size, int) else _as_term(size.node.expr) for size in tensor.shape])
    return {"shapes": shapes, "guards": guards}


def _guards_on(symbolic_sizes: list[Any]) -> list[Any]:
    """Return, as terms, the conditions that tracing has assumed about these symbolic input sizes."""
    shape_env = symbolic_sizes[0].shape_env
    input_symbols = set().union(*(size.expr.free_symbols for size in symbolic_sizes))
    deferred_checks = (check for checks in shape_env.deferred_runtime_asserts.values() for check in checks)
    conditions = {shape_env.replace(guard.expr) for guard in (*shape_env.guards, *deferred_checks)}
    # The other conditions are on sizes that depend on the data, which the graph itself computes.
    return [_as_term(condition) for condition in conditions if condition.free_symbols <= input_symbols]


def assumptions_hold(assumed: dict[str, Any], shapes: Sequence[Sequence[int]]) -> bool:
    """Return whether these input shapes meet a trace's `shape_assumptions`. What cannot be worked out does not hold."""
    if [len(shape) for shape in shapes] != [len(terms) for terms in assumed["shapes"]]:
        return False
    terms_and_sizes: list[tuple[Any, int]] = []
    for terms, shape in zip(assumed["shapes"], shapes):
        terms_and_sizes.extend(zip(terms, shape))
    symbol_sizes = {term: size for term, size in terms_and_sizes if isinstance(term, str)}
    try:
        if any(_evaluate(term, symbol_sizes) != size for term, size in terms_and_sizes):
            return False
        return all(_evaluate(guard, symbol_sizes) for guard in assumed["guards"])
    except (KeyError, ArithmeticError):
        return False


def _as_term(expression: Any) -> Any:
    """Convert a SymPy expression to plain data: a number, a symbol's name, or `[operator, term, ...]`."""
    if expression.is_Symbol:
        return expression.name
    if expression.is_Integer:
        return int(expression)
    if expression.is_Float or expression.is_Rational:
        return float(expression)
    return [type(expression).__name__, *map(_as_term, expression.args)]


def _evaluate(term: Any, symbol_sizes: dict[str, int]) -> Any:
    """Return the value of a term, which is a number, a symbol's name or `[operator, term, ...]`, for these sizes."""
    if isinstance(term, list):
        operator_name, *operands = term
        return _OPERATORS[operator_name](*(_evaluate(operand, symbol_sizes) for operand in operands))
    if isinstance(term, str):
        return symbol_sizes[term]
    return term
