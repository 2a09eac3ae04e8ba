"""The `cmath` module. Its arguments may be real, so partials go by the complex result."""

import cmath
import math
from typing import Any

import numpy as np

from adcompiler import composition_rule, elementwise_rule, nondifferentiable

from . import partials
from .helpers import Quotient, other_forms

elementwise_rule(cmath.sin, lambda y, z: np.cos(z))
elementwise_rule(cmath.cos, lambda y, z: -np.sin(z))
elementwise_rule(cmath.tan, partials.tan_slope)
elementwise_rule(cmath.sinh, lambda y, z: np.cosh(z))
elementwise_rule(cmath.cosh, lambda y, z: np.sinh(z))
elementwise_rule(cmath.tanh, partials.tanh_slope)
elementwise_rule(cmath.asin, partials.arcsin_slope)
elementwise_rule(cmath.acos, partials.arccos_slope)
elementwise_rule(cmath.atan, partials.arctan_slope)
elementwise_rule(cmath.asinh, partials.arcsinh_slope)
elementwise_rule(cmath.acosh, partials.arccosh_slope)
elementwise_rule(cmath.atanh, partials.arctanh_slope)
elementwise_rule(cmath.exp, lambda y, z: y)
elementwise_rule(cmath.log, lambda y, z: Quotient(1, z))
elementwise_rule(cmath.log10, lambda y, z: Quotient(1 / math.log(10), z))
elementwise_rule(cmath.sqrt, lambda y, z: 0.5 / y)
elementwise_rule(cmath.phase, partials.angle_slope)
elementwise_rule(cmath.rect, lambda y, r, phi: np.exp(1j * phi), lambda y, r, phi: 1j * y)

nondifferentiable(cmath.isnan, cmath.isinf, cmath.isfinite, cmath.isclose)


@other_forms(cmath.log)
def _(z: Any, base: Any, /) -> Any:
    return cmath.log(z) / cmath.log(base)


@composition_rule(cmath.polar)
def _(z: Any, /) -> Any:
    return abs(z), cmath.phase(z)
