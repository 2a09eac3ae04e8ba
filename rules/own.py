"""adcompiler's own functions."""

from typing import Any

from adcompiler import Buffer, elementwise_rule, nondifferentiable, pullback_rule, stop_gradient
from adcompiler.runtime.support import chain, has_nan
from adcompiler.runtime.trees import fresh

nondifferentiable(stop_gradient, Buffer, has_nan)
elementwise_rule(chain, lambda y, a, b: b, lambda y, a, b: a)


def with_value(value: Any, followed: Any) -> Any:
    """A copy of the constant `value`, with the derivative of the equal value `followed`."""
    return fresh(value)


@pullback_rule(with_value)
def _(value: Any, followed: Any) -> Any:
    return fresh(value), lambda dy: (None, dy)
