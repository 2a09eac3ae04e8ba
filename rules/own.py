"""adcompiler's own functions."""

from adcompiler import Buffer, elementwise_rule, nondifferentiable, stop_gradient
from adcompiler.runtime.support import chain, has_nan

nondifferentiable(stop_gradient, Buffer, has_nan)
elementwise_rule(chain, lambda y, a, b: b, lambda y, a, b: a)
