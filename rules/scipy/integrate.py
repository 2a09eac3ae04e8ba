"""`scipy.integrate`: quadrature of sampled functions. Its siblings have the solvers."""

from typing import Any

import numpy as np
import scipy.integrate

from adcompiler import composition_rule

from . import initial_values, quadrature  # noqa: F401


def _samples_and_steps(y: Any, x: Any, dx: Any, axis: int) -> tuple[Any, Any]:
    """The samples along the last axis, and the steps between them."""
    samples = np.moveaxis(y, axis, -1)
    if x is None:
        steps = dx * np.ones(np.shape(np.moveaxis(samples[..., 1:], -1, axis)), samples.real.dtype)
        return samples, np.moveaxis(steps, axis, -1)
    x = np.asarray(x)
    return samples, np.diff(
        x if x.ndim == 1 else np.moveaxis(np.broadcast_to(x, np.shape(y)), axis, -1)
    )


def _trapezoids(samples: Any, steps: Any) -> Any:
    return steps * (samples[..., 1:] + samples[..., :-1]) / 2


@composition_rule(scipy.integrate.trapezoid)
def _(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    return np.sum(_trapezoids(*_samples_and_steps(y, x, dx, axis)), axis=-1)


@composition_rule(scipy.integrate.cumulative_trapezoid)
def _(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1, initial: Any = None) -> Any:
    sums = np.cumsum(_trapezoids(*_samples_and_steps(y, x, dx, axis)), axis=-1)
    if initial is not None:  # before SciPy 1.15, any number: it is not added to the rest
        sums = np.concatenate([np.full((*sums.shape[:-1], 1), initial, sums.dtype), sums], axis=-1)
    return np.moveaxis(sums, -1, axis)


def _ratio(top: Any, bottom: Any) -> Any:
    """SciPy leaves out a term whose step is zero."""
    return np.where(bottom != 0, top / np.where(bottom != 0, bottom, 1), 0)


@composition_rule(scipy.integrate.simpson)
def _(y: Any, x: Any = None, *, dx: Any = 1.0, axis: int = -1) -> Any:
    if x is None:
        # The result is proportional to the step, even where that is zero.
        return _simpson(*_samples_and_steps(y, None, 1.0, axis)) * dx
    return _simpson(*_samples_and_steps(y, x, dx, axis))


def _simpson(f: Any, steps: Any) -> Any:
    n = f.shape[-1]
    if n < 3:
        return np.sum(_trapezoids(f, steps), axis=-1)
    # A parabola goes through each three samples. The last three cover an interval left over.
    end = n - 1 - (n % 2 == 0)
    h0, h1 = steps[..., 0:end:2], steps[..., 1:end:2]
    span = h0 + h1
    left, middle, right = f[..., 0:end:2], f[..., 1:end:2], f[..., 2 : end + 1 : 2]
    heights = (
        left * (2 - _ratio(h1, h0))
        + middle * _ratio(span * span, h0 * h1)
        + right * (2 - _ratio(h0, h1))
    )
    total = np.sum(span / 6 * heights, axis=-1)
    if n % 2:
        return total
    h0, h1 = steps[..., -2], steps[..., -1]
    last = f[..., -1] * _ratio(2 * h1 + 3 * h0, h0 + h1) + f[..., -2] * _ratio(h1 + 3 * h0, h0)
    return total + h1 / 6 * (last - f[..., -3] * _ratio(h1 * h1, h0 * (h0 + h1)))
