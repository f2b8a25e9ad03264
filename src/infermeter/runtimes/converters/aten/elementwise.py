"""Arithmetic, comparisons and activations."""

from __future__ import annotations

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from infermeter.runtimes.converters.aten.operators import Family, Mapping, Target, cast, common_type, is_float

FAMILY = Family()


def _promoting(function: Mapping) -> Mapping:
    """For an operator that computes in the type of its result."""
    return lambda out, *values: function(*map(out.operand, values))


def _comparing(function: Mapping) -> Mapping:
    """For an operator whose result says nothing of the type that it computes in."""

    def mapping(out: Target, *values: Any) -> Any:
        dtype = common_type(*values)
        return function(*(cast(value, dtype) for value in values))

    return mapping


_SAME_NAME = "abs ceil cos cosh exp expm1 floor log log10 log1p log2 reciprocal round sign sin sinh sqrt tan"
for _name in [*_SAME_NAME.split(), "tanh", "trunc", "acos", "asin", "atan", "atan2", "maximum", "minimum"]:
    FAMILY[f"{_name}.default"] = _promoting(getattr(jnp, _name))

for _name, _function in {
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
    "bitwise_not.default": jnp.bitwise_not,
}.items():
    FAMILY[_name] = _promoting(_function)

for _name in ("and", "or", "xor"):
    FAMILY.maps(f"bitwise_{_name}.Tensor", f"bitwise_{_name}.Scalar")(_promoting(getattr(jnp, f"bitwise_{_name}")))
    FAMILY[f"logical_{_name}.default"] = _promoting(getattr(jnp, f"logical_{_name}"))

for _name, _function in {
    "eq": jnp.equal,
    "ne": jnp.not_equal,
    "lt": jnp.less,
    "le": jnp.less_equal,
    "gt": jnp.greater,
    "ge": jnp.greater_equal,
}.items():
    FAMILY.maps(f"{_name}.Tensor", f"{_name}.Scalar")(_comparing(_function))

for _name in ("isnan", "isinf", "logical_not"):
    FAMILY[f"{_name}.default"] = _comparing(getattr(jnp, _name))


@FAMILY.maps("add.Tensor", "add.Scalar")
def _add(out: Target, a: Any, b: Any, alpha: Any) -> Any:
    return out.operand(a) + (out.operand(b) if alpha == 1 else out.operand(b) * out.operand(alpha))


@FAMILY.maps("sub.Tensor", "sub.Scalar")
def _subtract(out: Target, a: Any, b: Any, alpha: Any) -> Any:
    return out.operand(a) - (out.operand(b) if alpha == 1 else out.operand(b) * out.operand(alpha))


@FAMILY.maps("div.Tensor_mode")
def _divide_and_round(out: Target, a: Any, b: Any, rounding_mode: str | None) -> Any:
    a, b = jnp.broadcast_arrays(out.operand(a), out.operand(b))
    if rounding_mode == "floor":
        return jnp.floor_divide(a, b)
    quotient = lax.div(a, b)
    return jnp.trunc(quotient) if rounding_mode == "trunc" and is_float(out.dtype) else quotient


@FAMILY.maps("pow.Tensor_Scalar")
def _power(out: Target, base: Any, exponent: Any) -> Any:
    # Models write x ** 2.0 and x ** 3.0, and a general power is far slower than the products.
    if abs(exponent) <= 4 and exponent == int(exponent):
        return lax.integer_pow(out.operand(base), int(exponent))
    return jnp.power(out.operand(base), out.operand(exponent))


@FAMILY.maps("clamp.default", "clamp.Tensor")
def _clamp(out: Target, x: Any, low: Any, high: Any) -> Any:
    x = out.operand(x)
    x = x if low is None else jnp.maximum(x, out.operand(low))
    return x if high is None else jnp.minimum(x, out.operand(high))


@FAMILY.maps("where.self")
def _where(out: Target, condition: Any, a: Any, b: Any) -> Any:
    return jnp.where(condition, cast(a, out.dtype), cast(b, out.dtype))


@FAMILY.maps("gelu.default")
def _gelu(out: Target, x: Any, approximate: str) -> Any:
    x = out.operand(x)
    if approximate == "tanh":
        return jax.nn.gelu(x, approximate=True)
    return 0.5 * x * (1 + lax.erf(x * math.sqrt(0.5)))


@FAMILY.maps("elu.default")
def _elu(out: Target, x: Any, alpha: float, scale: float, input_scale: float) -> Any:
    x = out.operand(x)
    return scale * jnp.where(x > 0, x, alpha * jnp.expm1(x * input_scale))
