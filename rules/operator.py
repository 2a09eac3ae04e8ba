"""Python's operators, on numbers and arrays alike. That of `@` is in `numpy/products.py`."""

import operator as op

import numpy as np

from adcompiler import elementwise_rule, nondifferentiable

from .partials import divide_denominator, divide_numerator, power_base, power_exponent

for add in (op.add, np.add):
    elementwise_rule(add, lambda y, a, b: 1, lambda y, a, b: 1)
for subtract in (op.sub, np.subtract):
    elementwise_rule(subtract, lambda y, a, b: 1, lambda y, a, b: -1)
for multiply in (op.mul, np.multiply):
    elementwise_rule(multiply, lambda y, a, b: b, lambda y, a, b: a)
for divide in (op.truediv, np.divide):
    elementwise_rule(divide, divide_numerator, divide_denominator)
for remainder in (op.mod, np.remainder):
    elementwise_rule(remainder, lambda y, a, b: 1, lambda y, a, b: -(a // b))
for power in (op.pow, np.power, np.float_power):
    elementwise_rule(power, power_base, power_exponent)
for negative in (op.neg, np.negative):
    elementwise_rule(negative, lambda y, x: -1)
for positive in (op.pos, np.positive):
    elementwise_rule(positive, lambda y, x: 1)
for absolute in (abs, op.abs, np.absolute):
    elementwise_rule(absolute, lambda y, x: np.conj(np.sign(x)))

nondifferentiable(op.floordiv, op.eq, op.ne, op.lt, op.le, op.gt, op.ge, op.index)
nondifferentiable(op.and_, op.or_, op.xor, op.invert, op.lshift, op.rshift)
