"""Ranges and grids."""

from typing import Any

import numpy as np

from adcompiler import composition_rule, stop_gradient

from ..helpers import holds_device, namespace, to_host


@composition_rule(np.arange)
def _(
    start: Any = None,
    stop: Any = None,
    step: Any = None,
    dtype: Any = None,
    *,
    device: Any = None,
    like: Any = None,
) -> Any:
    start, stop = (0, start) if stop is None else (0 if start is None else start, stop)
    step = 1 if step is None else step
    bounds = stop_gradient((start, stop, step))
    xp = namespace(bounds)
    bounds = [to_host(bound) for bound in bounds] if holds_device(bounds) else bounds
    return start + step * xp.arange(len(np.arange(*bounds, dtype=dtype)))


def _fractions(num: int, endpoint: bool, *ends: Any) -> Any:
    """How far along each sample is, on a first axis that broadcasts against the ends."""
    ndim = max([np.ndim(end) for end in ends])
    return np.reshape(namespace(*ends).linspace(0.0, 1.0, num, endpoint), (num,) + (1,) * ndim)


@composition_rule(np.linspace)
def evenly_spaced(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
    *,
    device: Any = None,
) -> Any:
    span = np.subtract(stop, start)
    y = np.moveaxis(np.add(start, _fractions(num, endpoint, span) * span), 0, axis)
    steps = num - 1 if endpoint else num
    return (y, span / steps if steps > 0 else np.nan) if retstep else y


@composition_rule(np.logspace)
def _(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    base: Any = 10.0,
    dtype: Any = None,
    axis: int = 0,
) -> Any:
    span = np.subtract(stop, np.multiply(start, 1.0))  # both may be unsigned
    exponents = np.add(start, _fractions(num, endpoint, span, base) * span)
    return np.moveaxis(np.power(base, exponents), 0, axis)


@composition_rule(np.geomspace)
def _(
    start: Any, stop: Any, num: int = 50, endpoint: bool = True, dtype: Any = None, axis: int = 0
) -> Any:
    growth = np.divide(stop, start)
    if dtype is not None and np.dtype(dtype).kind == "c":
        growth = growth + 0j
    return np.moveaxis(np.multiply(start, growth ** _fractions(num, endpoint, growth)), 0, axis)


@composition_rule(np.meshgrid)
def _(*xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> Any:
    axes = list(range(len(xi)))
    if indexing == "xy" and len(xi) > 1:
        axes[:2] = 1, 0
    lines = [
        np.reshape(x, [np.size(x) if i == axis else 1 for i in range(len(xi))])
        for x, axis in zip(xi, axes, strict=True)
    ]
    return lines if sparse else np.broadcast_arrays(*lines)
