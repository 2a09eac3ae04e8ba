"""Products of CuPy arrays in which zero cancels infinity and NaN, without a look at any value."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from adcompiler.runtime.device import cupy, is_device, to_device

_SPOILT = 2.0**40  # more than any count of terms, and its square is a float32


def chain(a: Any, b: Any) -> Any:
    a, b = (x if is_device(x) or not isinstance(x, np.ndarray) else to_device(x) for x in (a, b))
    product = a * b
    return cupy().where((product != product) & ((a == 0) | (b == 0)), 0, product)


def cancelling(product: Callable[..., Any], *factors: Any) -> Any:
    """`product(*factors)`, a sum of products. A sum that is truly not finite becomes NaN."""
    xp, factors = cupy(), tuple(map(to_device, factors))
    finite = [xp.isfinite(factor) for factor in factors]
    y = product(*[xp.where(ok, factor, 0) for ok, factor in zip(finite, factors, strict=True)])
    # The same product on weights is large just where a term has such a factor, and no zero.
    large = np.promote_types(y.real.dtype, np.float32).type(_SPOILT)
    weights = [xp.where(ok, factor != 0, large) for ok, factor in zip(finite, factors, strict=True)]
    return xp.where(product(*weights) < large / 2, y, np.nan)


def chain_matmul(a: Any, b: Any) -> Any:
    return cancelling(cupy().matmul, a, b)
