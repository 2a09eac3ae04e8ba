"""Convolution and correlation of vectors. Each is a window on the full convolution."""

from typing import Any

import numpy as np

from adcompiler import pullback_rule

from ..helpers import cancelling, namespace
from .products import as_array, conj


def chain_convolve(a: Any, v: Any, start: int, length: int) -> Any:
    """`np.convolve(a, v)[start : start + length]`, in which zero cancels infinity and NaN.

    Only that window is computed, so a pullback does as much work as the call did.
    """
    long, short = (a, v) if len(a) >= len(v) else (v, a)
    first = start - len(short) + 1
    read = namespace(long).zeros(length + len(short) - 1, long.dtype)
    part = long[max(first, 0) : start + length]
    read[max(-first, 0) :][: len(part)] = part
    return cancelling(_valid, read, short)


def _valid(a: Any, v: Any) -> Any:
    return np.convolve(a, v, "valid")


def _cotangent(dy: Any, other: Any, start: int, length: int) -> Any:
    return chain_convolve(dy, conj(other[::-1]), len(other) - 1 - start, length)


def _back(a: Any, v: Any, start: int) -> Any:
    return lambda dy: (
        lambda: np.reshape(_cotangent(dy, np.ravel(v), start, np.size(a)), np.shape(a)),
        lambda: np.reshape(_cotangent(dy, np.ravel(a), start, np.size(v)), np.shape(v)),
    )


@pullback_rule(chain_convolve)
def _(a: Any, v: Any, start: int, length: int) -> Any:
    return chain_convolve(a, v, start, length), _back(a, v, start)


@pullback_rule(np.convolve)
def _(a: Any, v: Any, mode: Any = "full") -> Any:
    y = np.convolve(a, v, mode)
    return y, _back(a, v, (np.size(a) + np.size(v) - 1 - len(y)) // 2)


@pullback_rule(np.correlate)
def _(a: Any, v: Any, mode: Any = "valid") -> Any:
    y = np.correlate(a, v, mode)
    a, v = as_array(a), as_array(v)
    # A longer second operand is swapped with the first, so an odd margin falls on the other side.
    start = (len(a) + len(v) - 1 - len(y) + (len(v) > len(a))) // 2
    return y, lambda dy: (
        lambda: _cotangent(dy, conj(v[::-1]), start, len(a)),
        lambda: conj(_cotangent(dy, a, start, len(v))[::-1]),
    )
