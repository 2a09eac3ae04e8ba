"""Hypergeometric functions, and Wright's."""

import numpy as np
import scipy.special as sp

from adcompiler import elementwise_rule

from ...helpers import chain
from .declaring import slopes_rule, ufunc
from .stencil import in_positive, in_real

# A series that ends after its first term has no slope, whatever the next function's value is.
elementwise_rule(sp.hyp0f1, in_real(sp.hyp0f1, 0), lambda y, b, x: sp.hyp0f1(b + 1.0, x) / b)
elementwise_rule(
    sp.hyp1f1,
    in_real(sp.hyp1f1, 0),
    in_real(sp.hyp1f1, 1),
    lambda y, a, b, x: chain(a, sp.hyp1f1(a + 1.0, b + 1.0, x) / b),
)
elementwise_rule(
    sp.hyp2f1,
    in_real(sp.hyp2f1, 0),
    in_real(sp.hyp2f1, 1),
    in_real(sp.hyp2f1, 2),
    lambda y, a, b, c, x: chain(1.0 * a * b, sp.hyp2f1(a + 1.0, b + 1.0, c + 1.0, x) / c),
)
elementwise_rule(
    sp.hyperu,
    in_real(sp.hyperu, 0),
    in_real(sp.hyperu, 1),
    lambda y, a, b, x: -chain(a, sp.hyperu(a + 1.0, b + 1.0, x)),
)
elementwise_rule(
    sp.wright_bessel,
    in_positive(sp.wright_bessel, 0),
    in_positive(sp.wright_bessel, 1),
    lambda y, a, b, x: sp.wright_bessel(a, 1.0 * a + b, x),
)
_LOG_WRIGHT = ufunc("log_wright_bessel")
slopes_rule(
    _LOG_WRIGHT,
    in_positive(_LOG_WRIGHT, 0),
    in_positive(_LOG_WRIGHT, 1),
    lambda y, a, b, x: np.exp(_LOG_WRIGHT(a, 1.0 * a + b, x) - y),
)
