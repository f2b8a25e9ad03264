"""Arithmetic, comparisons and activations."""

from __future__ import annotations

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from infermeter.runtimes.converters.aten.operators import Family, Implementation, Target, cast, common_type, is_float

FAMILY = Family()

#: A whole exponent up to this size is computed by multiplying.
_MAX_MULTIPLIED_EXPONENT = 4

#: The operators that `jax.numpy` has under the same name, and which compute in the type of their result.
_SAME_NAME_IN_JAX = (
    *("abs", "sign", "ceil", "floor", "round", "trunc", "reciprocal", "sqrt", "maximum", "minimum"),
    *("exp", "expm1", "log", "log10", "log1p", "log2"),
    *("sin", "cos", "tan", "sinh", "cosh", "tanh", "asin", "acos", "atan", "atan2"),
    *("logical_and", "logical_or", "logical_xor", "bitwise_not"),
)
#: The other overloads that compute in the type of their result.
_ARITHMETIC: dict[str, Implementation] = {
    "neg.default": jnp.negative,
    "rsqrt.default": lax.rsqrt,
    "erf.default": lax.erf,
    "sigmoid.default": jax.nn.sigmoid,
    "silu.default": jax.nn.silu,
    "relu.default": lambda x: jnp.maximum(x, 0),
    "hardtanh.default": jnp.clip,
    "leaky_relu.default": jax.nn.leaky_relu,
    "mul.Tensor": jnp.multiply,
    "mul.Scalar": jnp.multiply,
    "div.Tensor": jnp.divide,
    "div.Scalar": jnp.divide,
    "pow.Tensor_Tensor": jnp.power,
    "pow.Scalar": jnp.power,
    "remainder.Tensor": jnp.remainder,
    "remainder.Scalar": jnp.remainder,
    "fmod.Tensor": jnp.fmod,
    "fmod.Scalar": jnp.fmod,
    "bitwise_and.Tensor": jnp.bitwise_and,
    "bitwise_and.Scalar": jnp.bitwise_and,
    "bitwise_or.Tensor": jnp.bitwise_or,
    "bitwise_or.Scalar": jnp.bitwise_or,
    "bitwise_xor.Tensor": jnp.bitwise_xor,
    "bitwise_xor.Scalar": jnp.bitwise_xor,
}
#: The overloads whose boolean result says nothing of the type that they compute in.
_PREDICATES: dict[str, Implementation] = {
    "eq.Tensor": jnp.equal,
    "eq.Scalar": jnp.equal,
    "ne.Tensor": jnp.not_equal,
    "ne.Scalar": jnp.not_equal,
    "lt.Tensor": jnp.less,
    "lt.Scalar": jnp.less,
    "le.Tensor": jnp.less_equal,
    "le.Scalar": jnp.less_equal,
    "gt.Tensor": jnp.greater,
    "gt.Scalar": jnp.greater,
    "ge.Tensor": jnp.greater_equal,
    "ge.Scalar": jnp.greater_equal,
    "isnan.default": jnp.isnan,
    "isinf.default": jnp.isinf,
    "logical_not.default": jnp.logical_not,
}


def _in_result_type(function: Implementation) -> Implementation:
    """Wrap a JAX function as an operator that first converts its operands to the type of its result."""

    def implementation(out: Target, *values: Any) -> Any:
        return function(*map(out.operand, values))

    return implementation


def _in_common_type(function: Implementation) -> Implementation:
    """Wrap a JAX function as an operator that first promotes its operands to their common type, as torch does."""

    def implementation(out: Target, *values: Any) -> Any:
        dtype = common_type(*values)
        return function(*(cast(value, dtype) for value in values))

    return implementation


FAMILY.update({f"{name}.default": _in_result_type(getattr(jnp, name)) for name in _SAME_NAME_IN_JAX})
FAMILY.update({name: _in_result_type(function) for name, function in _ARITHMETIC.items()})
FAMILY.update({name: _in_common_type(function) for name, function in _PREDICATES.items()})


def _scaled_operand(out: Target, value: Any, alpha: Any) -> Any:
    """Return `alpha * value` in the type that the operator computes in, with no multiplication if `alpha` is 1."""
    if alpha == 1:
        return out.operand(value)
    return out.operand(value) * out.operand(alpha)


@FAMILY.implements("add.Tensor", "add.Scalar")
def _add(out: Target, a: Any, b: Any, alpha: Any) -> Any:
    """Return `a + alpha * b`."""
    return out.operand(a) + _scaled_operand(out, b, alpha)


@FAMILY.implements("sub.Tensor", "sub.Scalar")
def _subtract(out: Target, a: Any, b: Any, alpha: Any) -> Any:
    """Return `a - alpha * b`."""
    return out.operand(a) - _scaled_operand(out, b, alpha)


@FAMILY.implements("div.Tensor_mode")
def _divide_and_round(out: Target, a: Any, b: Any, rounding_mode: str | None) -> Any:
    """Return `a / b`, rounded down for the mode `floor` and towards zero for `trunc`."""
    a, b = jnp.broadcast_arrays(out.operand(a), out.operand(b))
    if rounding_mode == "floor":
        return jnp.floor_divide(a, b)
    quotient = lax.div(a, b)  # for integers, this truncates already
    if rounding_mode == "trunc" and is_float(out.dtype):
        return jnp.trunc(quotient)
    return quotient


@FAMILY.implements("pow.Tensor_Scalar")
def _power(out: Target, base: Any, exponent: Any) -> Any:
    """Raise a tensor to the power of a number."""
    # Models write x ** 2.0 and x ** 3.0, and a general power is far slower than the products.
    if abs(exponent) <= _MAX_MULTIPLIED_EXPONENT and exponent == int(exponent):
        return lax.integer_pow(out.operand(base), int(exponent))
    return jnp.power(out.operand(base), out.operand(exponent))


@FAMILY.implements("clamp.default", "clamp.Tensor")
def _clamp(out: Target, x: Any, low: Any, high: Any) -> Any:
    """Limit each element to lie between `low` and `high`, either of which may be None."""
    x = out.operand(x)
    if low is not None:
        x = jnp.maximum(x, out.operand(low))
    if high is not None:
        x = jnp.minimum(x, out.operand(high))
    return x


@FAMILY.implements("where.self")
def _where(out: Target, condition: Any, a: Any, b: Any) -> Any:
    """Return `a` where the condition is true, and `b` elsewhere."""
    return jnp.where(condition, cast(a, out.dtype), cast(b, out.dtype))


@FAMILY.implements("gelu.default")
def _gelu(out: Target, x: Any, approximate: str) -> Any:
    """Apply the GELU activation, exactly or by its tanh approximation."""
    x = out.operand(x)
    if approximate == "tanh":
        return jax.nn.gelu(x, approximate=True)
    return 0.5 * x * (1 + lax.erf(x * math.sqrt(0.5)))


@FAMILY.implements("elu.default")
def _elu(out: Target, x: Any, alpha: float, scale: float, input_scale: float) -> Any:
    """Apply the ELU activation, with the two scales by which torch also expresses SELU and CELU."""
    x = out.operand(x)
    return scale * jnp.where(x > 0, x, alpha * jnp.expm1(x * input_scale))
