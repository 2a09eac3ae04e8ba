"""Python's built-in conversions between numbers."""

from adcompiler import elementwise_rule, nondifferentiable

elementwise_rule(float, lambda y, x: 1)
nondifferentiable(int, round)
