"""`scipy.sparse.linalg.expm_multiply`, as steps of Taylor's series."""

import math
from typing import Any

import numpy as np
import scipy.sparse as sparse
import scipy.sparse.linalg as sla

from adcompiler import MissingRuleError, composition_rule, nondifferentiable

_LONGEST = 4  # the norm of one step; the terms of a longer one cancel too much
_SPARE = 3  # terms, since a derivative of the series has one less


@nondifferentiable
def _plan(a: Any, time: Any) -> tuple[Any, int, int]:
    """A shift that makes the matrix small, the number of steps, and that of each one's terms."""
    a = sparse.csr_array(a)
    shift = a.diagonal().mean()
    norm = abs(time) * abs(a - shift * sparse.eye_array(a.shape[0])).sum(axis=0).max()
    steps, terms = max(math.ceil(norm / _LONGEST), 1), 1
    while (norm / steps) ** terms / math.factorial(terms) > 1e-15:
        terms += 1
    return shift, steps, terms + _SPARE


def _propagated(a: Any, b: Any, time: Any) -> Any:
    shift, steps, terms = _plan(a, time)
    for _ in range(steps):
        term = b = b * np.exp(shift * time / steps)
        for k in range(1, terms):
            term = (a @ term - shift * term) * (time / (steps * k))
            b = b + term
    return b


@composition_rule(sla.expm_multiply)
def _(
    A: Any,
    B: Any,
    start: Any = None,
    stop: Any = None,
    num: Any = None,
    endpoint: Any = None,
    traceA: Any = None,
) -> Any:
    if isinstance(A, sla.LinearOperator) or sparse.issparse(B):
        cause = "the rule for expm_multiply covers neither a LinearOperator nor a sparse B"
        raise MissingRuleError(cause, "Pass a sparse or dense matrix, and a dense B.")
    if all(option is None for option in (start, stop, num, endpoint)):
        return _propagated(A, B, 1.0)
    times = np.linspace(start, stop, 50 if num is None else num, endpoint is None or endpoint)
    states = [_propagated(A, B, times[0])]
    for step in np.diff(times):
        states.append(_propagated(A, states[-1], step))
    return np.stack(states)
