"""The `math` module. A partial that can leave `math`'s domain uses NumPy, which does not raise."""

import math

from adcompiler import elementwise_rule, nondifferentiable

elementwise_rule(math.sin, lambda y, x: math.cos(x))
elementwise_rule(math.cos, lambda y, x: -math.sin(x))
elementwise_rule(math.exp, lambda y, x: y)
elementwise_rule(math.log, lambda y, x: 1 / x)
elementwise_rule(math.sqrt, lambda y, x: 0.5 / y)
elementwise_rule(math.tanh, lambda y, x: 1 - y * y)

nondifferentiable(math.floor, math.ceil, math.trunc, math.isnan, math.isinf, math.isfinite)
