"""adcompiler's own functions."""

from typing import Any

from adcompiler import Buffer, elementwise_rule, nondifferentiable, pullback_rule, stop_gradient

from .helpers import (
    chain,
    chain_divide,
    cupy,
    fresh,
    holds_device,
    is_array,
    is_device,
    kept_sources,
    may_have_nan,
    namespace,
    to_device,
    to_host,
)
from .partials import divide_denominator, divide_numerator

nondifferentiable(stop_gradient, Buffer, may_have_nan)
nondifferentiable(cupy, holds_device, is_array, is_device, kept_sources, namespace)
elementwise_rule(chain, lambda y, a, b: b, lambda y, a, b: a)
elementwise_rule(chain_divide, divide_numerator, divide_denominator)
# A derivative is moved to its value's library as it is added up.
elementwise_rule(to_host, lambda y, x: 1)
elementwise_rule(to_device, lambda y, x: 1)


def with_value(value: Any, followed: Any) -> Any:
    """A copy of the constant `value`, with the derivative of the equal value `followed`."""
    return fresh(value)


@pullback_rule(with_value)
def _(value: Any, followed: Any) -> Any:
    return fresh(value), lambda dy: (None, dy)
