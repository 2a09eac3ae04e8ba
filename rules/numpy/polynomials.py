"""Polynomials as arrays of coefficients, the highest power first."""

from typing import Any

import numpy as np

from adcompiler import composition_rule, pullback_rule, stop_gradient

from ..helpers import chain, namespace
from .operands import placed
from .products import chain_matmul, conj


@composition_rule(np.vander)
def _(x: Any, N: Any = None, increasing: bool = False) -> Any:
    xp = namespace(x)
    powers = xp.arange(len(x) if N is None else N)
    return np.expand_dims(placed(x, xp), 1) ** (powers if increasing else powers[::-1])


@composition_rule(np.polyval)
def _(p: Any, x: Any) -> Any:
    xp = namespace(p, x)
    x = xp.asarray(placed(x, xp))
    y = np.zeros_like(x)
    for coefficient in xp.asarray(p):
        y = y * x + coefficient
    return y


def _aligned(a: Any, b: Any) -> tuple[Any, Any]:
    xp = namespace(a, b)
    a, b = np.atleast_1d(placed(a, xp), placed(b, xp))
    length = max(len(a), len(b))
    return np.pad(a, (length - len(a), 0)), np.pad(b, (length - len(b), 0))


@composition_rule(np.polyadd)
def _(a1: Any, a2: Any) -> Any:
    return np.add(*_aligned(a1, a2))


@composition_rule(np.polysub)
def _(a1: Any, a2: Any) -> Any:
    return np.subtract(*_aligned(a1, a2))


@composition_rule(np.polymul)
def _(a1: Any, a2: Any) -> Any:
    length = len(np.polymul(*stop_gradient((a1, a2))))  # leading zeros are dropped
    return np.convolve(a1, a2)[-length:] if np.size(a1) and np.size(a2) else np.zeros(length)


@composition_rule(np.polyder)
def _derivative(p: Any, m: int = 1) -> Any:
    xp = namespace(p)
    y = xp.asarray(p)
    for _order in range(int(m)):
        y = y[:-1] * xp.arange(len(y) - 1, 0, -1)
    return y


@composition_rule(np.polyint)
def _(p: Any, m: int = 1, k: Any = None) -> Any:
    y, constants = np.asarray(p), np.atleast_1d(0.0 if k is None else k)
    for order in range(int(m)):
        y = np.append(y / np.arange(len(y), 0, -1), constants[min(order, len(constants) - 1)])
    return y


@composition_rule(np.poly)
def _(seq_of_zeros: Any) -> Any:
    zeros = np.atleast_1d(seq_of_zeros)
    y, pad = namespace(zeros).ones(1), namespace(zeros).zeros(1)
    for zero in np.linalg.eigvals(zeros) if zeros.ndim == 2 else zeros:
        y = np.concatenate([y, pad]) - zero * np.concatenate([pad, y])
    return y if len(zeros) else 1.0


@pullback_rule(np.roots)
def _(p: Any) -> Any:
    y = np.roots(p)

    def back(dy: Any) -> Any:
        coefficients = np.atleast_1d(p)
        slopes = np.polyval(_derivative(coefficients), y)
        d = chain_matmul(chain(-dy, conj(1 / slopes)), conj(np.vander(y, len(coefficients))))
        return (np.reshape(d, np.shape(p)),)

    return y, back


@composition_rule(np.polyfit)
def fitted(
    x: Any, y: Any, deg: int, rcond: Any = None, full: bool = False, w: Any = None, cov: Any = False
) -> Any:
    xp = namespace(x)
    x, count = xp.asarray(x) * 1.0, int(deg) + 1
    rcond = len(x) * np.finfo(x.dtype).eps if rcond is None else stop_gradient(rcond)
    weights = xp.ones(len(x), np.real(x).dtype) if w is None else xp.asarray(w)
    design = np.vander(x, count).astype(x.dtype) * weights[:, None]
    scales = np.sqrt(np.sum(design * design, 0))
    design = design / scales
    fit, residuals, rank, singular = np.linalg.lstsq(design, (np.transpose(y) * weights).T, rcond)
    fit = (fit.T / scales).T
    if full:
        return fit, residuals, rank, singular, rcond
    if not cov:
        return fit
    unscaled = np.linalg.inv(design.T @ design) / np.outer(scales, scales)
    factor = 1 if cov == "unscaled" else residuals / (len(x) - count)
    return fit, (unscaled if np.ndim(y) == 1 else unscaled[..., None]) * factor
