"""Products of CuPy arrays in which zero cancels infinity and NaN, without a look at any value."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from adcompiler.runtime.device import cupy, is_device, to_device
from adcompiler.runtime.device_launches import C_TYPES, elementwise_kernel

_SPOILT = 2.0**40  # more than any count of terms, and its square is a float32
_CHAIN = "p = chain(({T})a, ({T})b);"
# A term in which zero meets infinity or NaN makes its sum NaN, so no other sum needs a second look.
_MEND = """\
if (y != y) {{
    long long left = i / columns * inner;
    long long right = i / (rows * columns) * inner * columns + i % columns;
    {T} total = ({T})0;
    for (long long k = 0; k < inner; k += 1) {{
        total += chain(({T})a[left + k], ({T})b[right + k * columns]);
    }}
    y = total;
}}"""


def chain(a: Any, b: Any) -> Any:
    a, b = (x if is_device(x) or not isinstance(x, np.ndarray) else to_device(x) for x in (a, b))
    dtype = np.result_type(*(x.dtype if is_device(x) else x for x in (a, b)))
    if dtype.kind not in "fc":
        return a * b
    if dtype not in C_TYPES:
        product = a * b
        return cupy().where((product != product) & ((a == 0) | (b == 0)), 0, product)
    left, right = (x.dtype if is_device(x) else dtype for x in (a, b))
    return chain_kernel(left, right, dtype)(a, b)


@functools.cache
def chain_kernel(a: np.dtype[Any], b: np.dtype[Any], product: np.dtype[Any]) -> Any:
    operation = _CHAIN.format(T=C_TYPES[product])
    return elementwise_kernel(f"{a} a, {b} b", f"{product} p", operation, "chain_product")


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
    xp, a, b = cupy(), to_device(a), to_device(b)
    if (dtype := np.result_type(a.dtype, b.dtype)).kind == "f" and dtype not in C_TYPES:
        return cancelling(xp.matmul, a, b)
    y = xp.matmul(a, b)
    if dtype.kind not in "fc" or not (a.size and b.size):
        return y
    a, b = a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b
    if a.shape[:-2] != b.shape[:-2]:
        batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        a, b = (xp.broadcast_to(x, batch + x.shape[-2:]) for x in (a, b))
    mending_kernel(a.dtype, b.dtype, y.dtype)(a, b, *a.shape[-2:], b.shape[-1], y)
    return y


@functools.cache
def mending_kernel(a: np.dtype[Any], b: np.dtype[Any], product: np.dtype[Any]) -> Any:
    """Sums again, carefully, the elements of a matrix product that are NaN."""
    inputs = f"raw {a} a, raw {b} b, int64 rows, int64 inner, int64 columns"
    operation = _MEND.format(T=C_TYPES[product])
    return elementwise_kernel(inputs, f"{product} y", operation, "chain_matmul")
