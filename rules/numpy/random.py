"""Random draws, as functions of their parameters for a fixed state of the generator.

A draw advances the generator, so each rule runs in place of the library's function.
"""

from typing import Any

import numpy as np

from adcompiler import composition_rule, stop_gradient

from ..helpers import cupy, is_device
from ..own import with_value
from . import draws, shaped_draws  # noqa: F401
from .replaying import both, set_state, state_of


def _drawn(rng: Any, name: str, parameters: Any, size: Any) -> tuple[Any, Any]:
    """The library's draw, and the one that the same bits give for the default parameters."""
    state = state_of(rng)
    y = getattr(rng, name)(*parameters, size)
    set_state(rng, state)
    return y, getattr(rng, name)(size=np.shape(y))


def _location_and_scale_rule(name: str) -> None:
    @composition_rule(*both(name), writes=True)
    def _(self: Any, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        y, standard = _drawn(self, name, stop_gradient((loc, scale)), size)
        return with_value(y, np.add(loc, np.multiply(scale, standard)))


def _scale_rule(name: str) -> None:
    @composition_rule(*both(name), writes=True)
    def _(self: Any, scale: Any = 1.0, size: Any = None) -> Any:
        y, standard = _drawn(self, name, stop_gradient((scale,)), size)
        return with_value(y, np.multiply(scale, standard))


for _name in ("normal", "laplace", "logistic", "gumbel"):
    _location_and_scale_rule(_name)
for _name in ("exponential", "rayleigh"):
    _scale_rule(_name)


@composition_rule(*both("lognormal"), writes=True)
def _(self: Any, mean: Any = 0.0, sigma: Any = 1.0, size: Any = None) -> Any:
    y, standard = _drawn(self, "lognormal", stop_gradient((mean, sigma)), size)
    return with_value(y, np.exp(np.add(mean, np.multiply(sigma, np.log(standard)))))


@composition_rule(*both("uniform"), writes=True)
def _(self: Any, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
    y, standard = _drawn(self, "uniform", stop_gradient((low, high)), size)
    return with_value(y, np.add(low, np.subtract(high, low) * standard))


@composition_rule(*both("permutation"), writes=True)
def _(self: Any, x: Any, axis: int = 0) -> Any:
    x = np.asarray(x)
    length = np.moveaxis(x, axis, 0).shape[0]
    return np.take(x, self.permutation(length), axis)


@composition_rule(*both("shuffle"), writes=True)
def _(self: Any, x: Any, axis: int = 0) -> None:
    if is_device(x):  # NumPy swaps its items, which are views, and so repeats some
        places = cupy().arange(len(x))
        self.shuffle(places, *[axis] * (axis != 0))
        x[...] = x[places]
        return
    if isinstance(x, np.ndarray):
        if x.size:
            x[...] = self.permutation(x, *[axis] * (axis != 0))
        return
    order = list(range(len(x)))
    self.shuffle(order, *[axis] * (axis != 0))
    for place, item in enumerate([x[i] for i in order]):
        x[place] = item


@composition_rule(*both("choice"), writes=True)
def _(
    self: Any,
    a: Any,
    size: Any = None,
    replace: bool = True,
    p: Any = None,
    axis: int = 0,
    shuffle: bool = True,
) -> Any:
    options = {} if shuffle else {"shuffle": False}  # `RandomState` has no such keyword
    if np.ndim(a) == 0:
        return self.choice(stop_gradient(a), size, replace, stop_gradient(p), **options)
    places = self.choice(np.shape(a)[axis], size, replace, stop_gradient(p), **options)
    return np.take(a, places, axis)
