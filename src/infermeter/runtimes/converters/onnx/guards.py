"""The shapes for which a trace holds.

Tracing follows one side of each branch on a size, and notes the condition as a guard. ONNX keeps no
guards, so an export accepts any shape and may then compute something else than the module does. Here
they are kept as plain data: a term is a number, a symbol's name, or `[operator, term, ...]`.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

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


def record(exported: Any) -> dict[str, Any]:
    """What a `torch.export.ExportedProgram` assumes about the shapes of its inputs."""
    names = set(exported.graph_signature.user_inputs)
    values = [node.meta["val"] for node in exported.graph.find_nodes(op="placeholder") if node.name in names]
    symbolic = [size.node for value in values for size in value.shape if not isinstance(size, int)]
    guards = []
    if symbolic:
        environment = symbolic[0].shape_env
        symbols = set().union(*(size.expr.free_symbols for size in symbolic))
        deferred = (check for checks in environment.deferred_runtime_asserts.values() for check in checks)
        conditions = {environment.replace(guard.expr) for guard in (*environment.guards, *deferred)}
        # The others are on sizes that depend on the data, which the graph itself computes.
        guards = [_term(condition) for condition in conditions if condition.free_symbols <= symbols]
    shapes = [[n if isinstance(n, int) else _term(n.node.expr) for n in value.shape] for value in values]
    return {"shapes": shapes, "guards": guards}


def hold(assumed: dict[str, Any], shapes: Sequence[Sequence[int]]) -> bool:
    """Whether these input shapes meet what `record` gave. What cannot be worked out does not hold."""
    if [len(shape) for shape in shapes] != [len(terms) for terms in assumed["shapes"]]:
        return False
    axes = [axis for terms, shape in zip(assumed["shapes"], shapes) for axis in zip(terms, shape)]
    sizes = {term: size for term, size in axes if isinstance(term, str)}
    try:
        fit = all(_value(term, sizes) == size for term, size in axes)
        return fit and all(_value(guard, sizes) for guard in assumed["guards"])
    except (KeyError, ArithmeticError):
        return False


def _term(expression: Any) -> Any:
    if expression.is_Symbol:
        return expression.name
    if expression.is_Integer:
        return int(expression)
    if expression.is_Float or expression.is_Rational:
        return float(expression)
    return [type(expression).__name__, *map(_term, expression.args)]


def _value(term: Any, sizes: dict[str, int]) -> Any:
    if isinstance(term, list):
        return _OPERATORS[term[0]](*(_value(part, sizes) for part in term[1:]))
    return sizes[term] if isinstance(term, str) else term
