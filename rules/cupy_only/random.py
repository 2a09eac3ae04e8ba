"""Random draws, as their parameters applied to the standard draw that the same bits give."""

from typing import Any

import cupy
import numpy as np

from adcompiler import composition_rule, stop_gradient

from ..helpers import holds_device, is_device
from ..numpy.operands import placed


def _drawn(draw: Any, a: Any, b: Any, size: Any, dtype: Any) -> tuple[Any, Any, Any]:
    """Both parameters in the shape and dtype of the result, and the standard draw."""
    a, b = placed(a, cupy), placed(b, cupy)
    z = draw(0.0, 1.0, np.broadcast_shapes(a.shape, b.shape) if size is None else size, dtype)
    a, b = [np.broadcast_to(parameter.astype(z.dtype), z.shape) for parameter in (a, b)]
    return a, b, z


def _shifted(
    draw: Any, loc: Any = 0.0, scale: Any = 1.0, size: Any = None, dtype: Any = float
) -> Any:
    loc, scale, z = _drawn(draw, loc, scale, size, dtype)
    return loc + scale * z


def _uniform(
    draw: Any, low: Any = 0.0, high: Any = 1.0, size: Any = None, dtype: Any = float
) -> Any:
    low, high, z = _drawn(draw, low, high, size, dtype)
    return low + (high - low) * z


def _lognormal(
    draw: Any, mean: Any = 0.0, sigma: Any = 1.0, size: Any = None, dtype: Any = float
) -> Any:
    is_by_normal = holds_device((mean, sigma))  # for numbers, CuPy calls another routine

    def standard(zero: float, *rest: Any) -> Any:
        return draw(cupy.zeros(()) if is_by_normal else zero, *rest)

    mean, sigma, z = _drawn(standard, mean, sigma, size, dtype)
    return np.exp(mean + sigma * np.log(z))


def _scaled(draw: Any, scale: Any = 1.0, *args: Any, **kwargs: Any) -> Any:
    scale = placed(scale, cupy)
    z = draw(np.where(scale < 0, stop_gradient(scale), 1.0), *args, **kwargs)  # may raise
    return z * scale.astype(z.dtype)


def _permutation(draw: Any, a: Any) -> Any:
    return a[draw(len(a))]


def _shuffle(draw: Any, a: Any) -> None:
    if not (is_device(a) and a.ndim):
        draw(stop_gradient(a))  # raises what the plain call does
    places = cupy.arange(len(a))
    draw(places)
    a[...] = a[places]


def _draw_rules(name: str, formula: Any, *classes: Any) -> None:
    function = getattr(cupy.random, name)

    @composition_rule(function, writes=True)
    def _(*args: Any, **kwargs: Any) -> Any:
        return formula(function, *args, **kwargs)

    @composition_rule(*[getattr(kind, name) for kind in classes], writes=True)
    def _(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        return formula(getattr(self, name), *args, **kwargs)


for _name in ("normal", "laplace", "logistic", "gumbel"):
    _draw_rules(_name, _shifted, cupy.random.RandomState)
_draw_rules("lognormal", _lognormal, cupy.random.RandomState)
_draw_rules("rayleigh", _scaled, cupy.random.RandomState)
_draw_rules("exponential", _scaled, cupy.random.RandomState, cupy.random.Generator)
_draw_rules("permutation", _permutation, cupy.random.RandomState)
_draw_rules("shuffle", _shuffle, cupy.random.RandomState)
_draw_rules("uniform", _uniform, cupy.random.RandomState, cupy.random.Generator)
