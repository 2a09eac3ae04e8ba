"""Python's operators and conversions, `math` and `cmath`."""

import cmath
import math
import operator as op
import statistics

import numpy as np
from adcompiler.rules.math import exact_sum
from table import Row, number, uniform

from adcompiler.runtime.support import chain, chain_divide

ANY, POSITIVE, UNIT, REAL = number(), number(0.5, 3), number(-0.9, 0.9), number(real=True)
WIDE, ROW = uniform(0.5, 2, 2, 3), uniform(0.5, 2, 3)

ROWS = [
    *[
        Row(f, WIDE, ROW, complex=True, any_shape=True)
        for f in (op.add, op.sub, op.mul, op.truediv, op.pow, chain, chain_divide)
    ],
    *[Row(f, (3,), complex=True, any_shape=True) for f in (op.neg, op.pos, op.abs, abs)],
    Row(op.mod, uniform(-9, 9, 2, 3), ROW, any_shape=True),
    Row(divmod, uniform(-9, 9, 2, 3), ROW, any_shape=True),
    Row(op.matmul, (2, 3), (3, 2), complex=True),
    Row(lambda a, b: (a + b) * (a - b) / b**a - (-a) + (+b), POSITIVE, POSITIVE, complex=True),
    Row(lambda a, b: a**b, number(-3, -1), number(0.2, 0.4, real=True), complex=True),
    Row(lambda a: a**2 + a**-1 + a**0 + 2**a + (-2.0) ** (1j * a), (3,), complex=True),
    Row(lambda b: np.array([2, 3], np.int8) ** b, (2,)),
    Row(lambda a: a / np.float32(3) + np.float32(3) ** a, (2,)),
    Row(lambda a: a / np.float32(3), ()),
    Row(float, ANY),
    Row(lambda a: float(a), ()),
    Row(complex, ANY, ANY, complex=True),
    Row(lambda a: complex(a), ANY, complex=True),
    Row(lambda a: complex(imag=a), ANY, complex=True),
    Row(lambda a: a.conjugate(), ANY, complex=True),
    *[Row(f, ANY) for f in (math.sin, math.cos, math.tan, math.atan, math.degrees, math.radians)],
    *[Row(f, ANY) for f in (math.sinh, math.cosh, math.tanh, math.asinh, math.erf, math.erfc)],
    *[Row(f, ANY) for f in (math.exp, math.exp2, math.expm1, math.cbrt, math.fabs)],
    *[Row(f, UNIT) for f in (math.asin, math.acos, math.atanh, math.log1p)],
    *[Row(f, POSITIVE) for f in (math.log, math.log2, math.log10, math.sqrt)],
    *[Row(f, number(-9, -2)) for f in (math.frexp, math.modf, math.cbrt, math.fabs)],
    *[
        Row(f, x)
        for f in (math.gamma, math.lgamma)
        for x in (POSITIVE, number(-2.9, -2.1), number(12, 14))
    ],
    *[Row(f, ANY, ANY) for f in (math.atan2, math.hypot, math.copysign, math.nextafter)],
    *[Row(f, number(-9, -5), POSITIVE) for f in (math.fmod, math.remainder, math.copysign)],
    Row(math.acosh, number(1.5, 3)),
    Row(math.pow, POSITIVE, ANY),
    Row(lambda a: math.pow(a, 3), number(-2, -1)),
    Row(math.log, POSITIVE, number(2, 4)),
    Row(math.hypot, ANY),
    Row(math.hypot, ANY, ANY, ANY),
    Row(lambda a: math.ldexp(a, -3), ANY),
    Row(math.dist, (3,), (3,)),
    Row(lambda a, b: math.dist((a, 1.0), [2, b]), ANY, ANY),
    Row(math.fsum, (4,), covers=[exact_sum]),
    Row(lambda a: math.fsum(v * v for v in a), (4,)),
    Row(lambda a: statistics.mean(a.tolist()), (4,)),
    Row(lambda a: statistics.harmonic_mean((1 + a * a).tolist()), (4,)),
    Row(lambda a: statistics.harmonic_mean((1 + a * a).tolist(), [1, 3, 2, 1]), (4,)),
    Row(lambda a: statistics.variance(a.tolist()), (4,)),
    Row(lambda a: statistics.variance(a[1:].tolist(), float(a[0])), (4,)),
    Row(lambda a: statistics.pvariance(a.tolist()), (4,)),
    Row(lambda a: statistics.stdev(a.tolist()), (4,)),
    Row(lambda a: statistics.pstdev(a.tolist()), (4,)),
    Row(lambda a: statistics.pstdev(a[1:].tolist(), float(a[0])), (4,)),
    *([Row(math.sumprod, (3,), (3,))] if hasattr(math, "sumprod") else []),
    *([Row(math.fma, ANY, ANY, ANY)] if hasattr(math, "fma") else []),
    Row(math.prod, (4,), complex=True),
    Row(lambda a, b: math.prod((v + 1 for v in a), start=b), (3,), ANY),
    *[
        Row(getattr(cmath, name), UNIT, complex=True)
        for name in [
            "sin",
            "cos",
            "tan",
            "sinh",
            "cosh",
            "tanh",
            "asin",
            "acos",
            "atan",
            "asinh",
            "atanh",
            "exp",
        ]
    ],
    *[
        Row(f, x, complex=True)
        for f in (cmath.log, cmath.log10, cmath.sqrt, cmath.phase, cmath.polar, cmath.acosh)
        for x in (number(1.5, 3), number(-3, -1.5))
    ],
    Row(cmath.log, POSITIVE, number(2, 4), complex=True),
    Row(cmath.rect, REAL, REAL),
]
