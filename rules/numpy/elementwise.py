"""NumPy's ufuncs and other functions of each element. The operators' are in `operator.py`."""

import numpy as np

from adcompiler import elementwise_rule

elementwise_rule(np.sin, lambda y, x: np.cos(x))
elementwise_rule(np.cos, lambda y, x: -np.sin(x))
elementwise_rule(np.tanh, lambda y, x: 1 - y * y)
elementwise_rule(np.exp, lambda y, x: y)
elementwise_rule(np.log, lambda y, x: 1 / x)
elementwise_rule(np.sqrt, lambda y, x: 0.5 / y)
elementwise_rule(np.real, lambda y, x: 1)
elementwise_rule(np.imag, lambda y, x: -1j)
elementwise_rule(np.where, None, lambda y, c, a, b: c != 0, lambda y, c, a, b: c == 0)
