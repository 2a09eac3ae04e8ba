"""`logsumexp`, `softmax` and `log_softmax`."""

from typing import Any

import numpy as np
import scipy.special as sp

from adcompiler import pullback_rule

from ...helpers import chain, is_device, loop_form, require, scipy_namespace, unbroadcast
from ...numpy.norms import kept
from ...numpy.products import conj
from ...numpy.reductions import summed


def shares(a: Any, b: Any, axis: Any) -> Any:
    """`exp(a) / sum(b * exp(a))`. Where the largest terms are infinite, they split evenly."""
    counted = np.real(a) if b is None else np.where(b == 0, -np.inf, np.real(a))
    top = np.max(counted, axis, keepdims=True) if counted.size else -np.inf
    is_finite = not is_device(top) and np.isfinite(top).all()
    terms = np.exp(a - top if is_finite else np.where(a == top, 0, a - top))
    return terms / summed(terms if b is None else chain(b, terms), axis)


@pullback_rule(sp.logsumexp)
def _(
    a: Any, axis: Any = None, b: Any = None, keepdims: bool = False, return_sign: bool = False
) -> Any:
    y = scipy_namespace(a).special.logsumexp(a, axis, b, keepdims, return_sign)

    def back(dy: Any) -> Any:
        d = dy[0] if return_sign else dy
        if return_sign and np.iscomplexobj(y[1]):
            d = np.real(d) + 1j * np.imag(np.conj(y[1]) * dy[1])
        d = kept(d, axis, keepdims)
        if b is None:
            slope = np.conj(shares(np.atleast_1d(a), None, axis))
            return (unbroadcast(chain(d, slope), np.shape(a)),)
        exponents, weights = np.broadcast_arrays(np.atleast_1d(a), b)
        d_b = chain(d, np.conj(shares(exponents, weights, axis)))
        d_a = chain(d_b, np.conj(weights))
        return unbroadcast(d_a, np.shape(a)), None, unbroadcast(d_b, np.shape(b))

    return y, back


def _balanced(d: Any, weights: Any, axis: Any) -> Any:
    """`d`, less its sum shared out by `weights`.

    That cancels where a weight is nearly one. The result sums to zero, so the others give it there.
    """
    rest = d - chain(summed(d, axis), conj(weights))
    if np.iscomplexobj(weights):
        return rest
    leads = weights > 0.75
    return np.where(leads, -summed(np.where(leads, 0, rest), axis), rest)


@pullback_rule(sp.softmax)
def _(x: Any, axis: Any = None) -> Any:
    y = scipy_namespace(x).special.softmax(x, axis)

    def back(dy: Any) -> Any:
        weighted = chain(dy, conj(y))
        return (_balanced(weighted, y, axis),)

    return y, back


@pullback_rule(sp.log_softmax)
def _(x: Any, axis: Any = None) -> Any:
    y = scipy_namespace(x).special.log_softmax(x, axis)
    return y, lambda dy: (_balanced(dy, np.exp(y), axis),)


def _are_doubles(x: Any) -> bool:
    return bool(np.ndim(x)) and np.asarray(x).dtype == np.float64


def _shifted(x: Any, axis: Any) -> tuple[Any, Any, Any]:
    """The terms less their largest; that; and the sum of their exponentials, less one.

    A term that leads alone is a constant zero, so its slope is the others' and does not cancel.
    """
    top = np.max(x, axis, keepdims=True)
    require(np.isfinite(top).all())
    leaders = np.sum(x == top, axis, keepdims=True)
    shifted = np.where((x == top) & (leaders == 1), 0.0, x - top)
    rest = np.sum(np.where(x == top, shifted, np.exp(shifted)), axis, keepdims=True)
    return shifted, top, rest + (leaders - 1)


@loop_form(sp.logsumexp, only_in_loops=True)
def _(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    if not _are_doubles(a):
        return NotImplemented
    _, top, rest = _shifted(np.asarray(a), axis)
    return np.log1p(rest) + top if keepdims else np.sum(np.log1p(rest) + top, axis)


@loop_form(sp.softmax)
def _(x: Any, axis: Any = None) -> Any:
    if not _are_doubles(x):
        return NotImplemented
    terms = np.exp(_shifted(np.asarray(x), axis)[0])
    return terms / np.sum(terms, axis, keepdims=True)


@loop_form(sp.log_softmax)
def _(x: Any, axis: Any = None) -> Any:
    if not _are_doubles(x):
        return NotImplemented
    shifted, _, rest = _shifted(np.asarray(x), axis)
    return shifted - np.log(1 + rest)
