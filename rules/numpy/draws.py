"""NumPy's generators in typed code, with the plain call's stream.

A draw with a location or a scale is the library's own formula in a standard one. Any other is the
library's call, which must be given constants.
"""

import math
from typing import Any

import numpy as np
from numpy.random import Generator, RandomState

from ..helpers import (
    by_lengths,
    drawn,
    draws_by,
    in_range,
    made,
    once,
    positive,
    require,
    typed_form,
)

_OF_BOTH = """
    beta binomial chisquare dirichlet f geometric gumbel hypergeometric laplace logistic
    multinomial multivariate_normal negative_binomial pareto poisson power rayleigh random
    standard_cauchy standard_exponential standard_gamma standard_normal standard_t triangular
    vonmises wald weibull zipf choice permutation
"""
_OWN = {Generator: "integers", RandomState: "rand randn randint random_sample"}
_GLOBAL = vars(np.random.mtrand)["_rand"]


@typed_form(np.random.default_rng)
def _(seed: Any = None) -> Any:
    if seed is None:
        return once(Generator, np.random.default_rng)
    return seed if isinstance(seed, Generator) else made(Generator, np.random.default_rng, seed)


@typed_form(RandomState)
def _(seed: Any = None) -> Any:
    return NotImplemented if seed is None else made(RandomState, RandomState, seed)


@typed_form(RandomState.seed)
def _(self: Any, seed: Any = None) -> Any:
    is_number = isinstance(seed, (int, np.integer))
    return drawn(RandomState.seed, self, seed) if is_number else NotImplemented


@typed_form(np.random.seed)
def _(seed: Any = None) -> Any:
    is_number = isinstance(seed, (int, np.integer))
    return drawn(RandomState.seed, _GLOBAL, seed) if is_number else NotImplemented


def _constant_form(method: Any) -> None:
    @typed_form(method)
    def _(self: Any, *args: Any, **options: Any) -> Any:
        return NotImplemented if "out" in options else drawn(method, self, *args, **options)


def _double(x: Any) -> Any:
    return float(x) if np.ndim(x) == 0 else np.asarray(x, np.float64)


def _standard(draw: Any, size: Any, first: Any, second: Any) -> Any:
    """Standard draws, as many as `size` or else the parameters ask for."""
    if np.ndim(first) == 0 and np.ndim(second) == 0:
        return draw() if size is None else draw(size)
    standard = draw(np.shape(first + second) if size is None else size)
    require(np.size(standard + first + second) == standard.size)
    return standard


def _holds(condition: Any) -> None:
    require(condition if np.ndim(condition) == 0 else condition.all())


def _forms(cls: Any) -> None:
    for name in (*_OF_BOTH.split(), *_OWN[cls].split()):
        _constant_form(getattr(cls, name))

    @typed_form(cls.normal)
    def _(self: Any, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        loc, scale = _double(loc), _double(scale)
        _holds(scale >= 0)
        return loc + scale * _standard(self.standard_normal, size, loc, scale)

    @typed_form(cls.lognormal)
    def _(self: Any, mean: Any = 0.0, sigma: Any = 1.0, size: Any = None) -> Any:
        logarithm = self.normal(mean, sigma, size)
        return np.exp(logarithm) if np.ndim(logarithm) else math.exp(logarithm)

    @typed_form(cls.uniform)
    def _(self: Any, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
        low = _double(low)
        width = _double(high) - low
        _holds((width >= 0) & (width < math.inf))
        return low + width * _standard(self.random, size, low, width)

    @typed_form(cls.exponential)
    def _(self: Any, scale: Any = 1.0, size: Any = None) -> Any:
        scale = _double(scale)
        _holds(scale >= 0)
        return scale * _standard(self.standard_exponential, size, scale, 0.0)

    @typed_form(cls.gamma)
    def _(self: Any, shape: Any, scale: Any = 1.0, size: Any = None) -> Any:
        shape, scale = _double(shape), _double(scale)
        _holds(scale >= 0)
        return scale * _standard(
            lambda n=None: self.standard_gamma(shape, size=n), size, shape, scale
        )

    @typed_form(cls.shuffle)
    def _(self: Any, x: Any) -> Any:
        if not isinstance(x, np.ndarray):
            return NotImplemented
        x[...] = x[self.permutation(len(x))]
        return None


for _cls in _OWN:
    _forms(_cls)

draws_by("random_standard_normal", Generator.standard_normal)
draws_by("random_standard_exponential", Generator.standard_exponential)
draws_by("random_standard_uniform", Generator.random, RandomState.random, RandomState.random_sample)
draws_by("random_standard_uniform", RandomState.rand, given=by_lengths)
draws_by("random_bounded_uint64", Generator.integers, given=in_range)
for _name in ("poisson", "standard_gamma", "standard_t", "chisquare", "weibull", "pareto"):
    draws_by(f"random_{_name}", getattr(Generator, _name), given=positive(1))
draws_by("random_beta", Generator.beta, given=positive(2))
