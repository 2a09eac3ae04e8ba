"""What forward mode may use in place of transposing a rule's `back`, and the smooth squares."""

import math
import operator
from typing import Any

import numpy as np

from ..helpers import (
    Operation,
    at_least_double,
    chain,
    chain_matmul,
    declare,
    named,
    require,
    square_rule,
    tangent_rule,
)
from ..partials import ratio, share_of_larger
from .products import conj
from .reductions import kept, summed, terms

declare([summed], Operation(linear=[0]))


def _product(a: Any, b: Any) -> Any:
    return chain_matmul(a, b) if 0 < np.ndim(a) <= 2 and 0 < np.ndim(b) <= 2 else None


tangent_rule(
    [*named("matmul dot"), operator.matmul, chain_matmul],
    lambda t, y, a, b: _product(t, b),
    lambda t, y, a, b: _product(a, t),
)
tangent_rule([np.linalg.inv], lambda t, y, a: -chain_matmul(chain_matmul(y, t), y))
tangent_rule(
    [np.linalg.solve],
    lambda t, y, a, b: -np.linalg.solve(a, t @ y) if np.ndim(a) == 2 else None,
    lambda t, y, a, b: np.linalg.solve(a, t),
)


def _of_determinant(t: Any, y: Any, a: Any) -> Any:
    if np.ndim(a) != 2:
        return None
    require(y != 0)  # before `inv` raises
    return y * np.sum(np.linalg.inv(a).T * t)


tangent_rule([np.linalg.det], _of_determinant, off_zero=True)


def _of_product(t: Any, y: Any, a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return y * np.sum(t / a, axis, keepdims=keepdims)


def _of_extreme(t: Any, y: Any, a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    chosen = a == kept(y, np.shape(a), axis, keepdims)
    total = np.sum(
        np.where(chosen, t, 0.0), axis, at_least_double(np.result_type(t)), keepdims=keepdims
    )
    return total / np.sum(chosen, axis, keepdims=keepdims)


def _centred(a: Any, axis: Any) -> Any:
    return np.subtract(a, np.mean(a, axis, keepdims=True))


def _of_variance(t: Any, y: Any, a: Any, axis: Any = None, *, ddof: Any = 0, **kept: Any) -> Any:
    # With both sides centred, the rounding of either mean does no harm.
    deviations, moves = _centred(a, axis), _centred(t, axis)
    products = np.real(chain(conj(deviations), moves))
    total = np.sum(products, axis, at_least_double(np.result_type(products)), **kept)
    return 2 * total / (terms(np.shape(a), axis) - ddof)


def _of_deviation(t: Any, y: Any, *args: Any, **kwargs: Any) -> Any:
    return _of_variance(t, y, *args, **kwargs) / (2 * y)


def _is_euclidean(x: Any, ord: Any, axis: Any) -> bool:
    return ord is None or ord == "fro" or (ord == 2 and (np.ndim(x) == 1 or isinstance(axis, int)))


def _of_norm(
    t: Any, y: Any, x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False
) -> Any:
    if not _is_euclidean(x, ord, axis):
        return None
    return ratio(np.sum(np.real(chain(conj(x), t)), axis, keepdims=keepdims), y)


def _of_clipped(t: Any, y: Any, a: Any, low: Any = None, high: Any = None) -> Any:
    raised = a if low is None else np.maximum(a, low)
    t = t if low is None else chain(t, share_of_larger(a, low))
    return t if high is None else chain(t, share_of_larger(high, raised))


tangent_rule(named("prod"), _of_product, off_zero=True)
tangent_rule(named("max amax min amin"), _of_extreme)
tangent_rule(named("var"), _of_variance)
tangent_rule(named("std"), _of_deviation, off_zero=True)
tangent_rule([np.linalg.norm], _of_norm)
tangent_rule(named("clip"), _of_clipped)


@square_rule(abs, operator.abs, np.absolute, np.fabs, math.fabs)
def squared_size(x: Any, *_: Any, **__: Any) -> Any:
    return np.real(np.multiply(x, np.conj(x)))


@square_rule(np.hypot, math.hypot)
def _(*sides: Any, **_: Any) -> Any:
    return sum(map(squared_size, sides))


@square_rule(math.dist)
def _(p: Any, q: Any, /) -> Any:
    return np.sum(np.subtract(p, q) ** 2)


@square_rule(np.linalg.norm)
def squared_norm(x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Any:
    return np.sum(squared_size(x), axis, keepdims=keepdims) if _is_euclidean(x, ord, axis) else None


@square_rule(np.linalg.vector_norm)
def _(x: Any, /, *, axis: Any = None, keepdims: Any = False, ord: Any = 2) -> Any:
    return squared_norm(x, None, axis, keepdims) if ord == 2 else None


square_rule(np.std, np.ndarray.std)(np.var)
square_rule(np.nanstd)(np.nanvar)
