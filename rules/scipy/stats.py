"""`scipy.stats`: what lets SciPy's own Python be followed, and frozen distributions.

A frozen one, such as `norm(loc, scale)`, holds a new instance of its family.
"""

from typing import Any

import numpy as np
import scipy.special as sp
import scipy.stats as st
from scipy._lib._util import check_random_state
from scipy.stats import _qmvnt, _stats

from adcompiler import UnsupportedError, composition_rule, elementwise_rule, stop_gradient

from ..helpers import PUBLIC_PATHS, beforehand, chain, composition_of, typed_form
from . import densities, kernel_densities, multivariate, tails  # noqa: F401
from .special.stencil import in_positive

# Typed code knows these families. A function that uses another takes the general path.
_NAMES = """
    norm gamma beta t poisson expon uniform lognorm cauchy laplace logistic halfnorm halfcauchy chi2
    invgamma weibull_min binom bernoulli nbinom
    betabinom chi f fisk genextreme gennorm genpareto geom gompertz gumbel_l gumbel_r invgauss
    nakagami pareto rayleigh skewnorm triang truncnorm vonmises
"""
_NAMED = {name: getattr(st, name) for name in _NAMES.split()}
for _name in (*_NAMED, "multivariate_normal"):
    PUBLIC_PATHS[id(getattr(st, _name))] = "scipy.stats", _name

_OF_POINTS = ("logpdf", "pdf", "logpmf", "pmf", "cdf", "sf", "logcdf", "logsf", "ppf", "isf")
_SUMMARIES = ("mean", "var", "std", "median", "entropy")


def _kind(family: Any) -> Any:
    return type(family), family.a, family.b


_FAMILIES = {_kind(family): family for family in _NAMED.values()}


def _as_one_step(method: Any) -> None:
    """The rule is the method's own code. Having one, a call leaves the code around it typed."""
    family, code = method.__self__, method.__func__

    @composition_rule(method)
    def _(*args: Any, **kwds: Any) -> Any:
        return code(family, *args, **kwds)


class Frozen:
    """What typed code has in place of a distribution that it freezes."""

    def __init__(self, family: Any, args: Any, kwds: Any) -> None:
        self.family, self.args, self.kwds = family, args, kwds


def _freezing(family: Any) -> None:
    # Making the instance takes long, and reads the parameters only to find the support.
    @composition_rule(family.freeze, writes=True)
    def _(*args: Any, **kwds: Any) -> Any:
        frozen = family.freeze(*stop_gradient(args), **stop_gradient(kwds))
        frozen.args, frozen.kwds = args, kwds
        frozen.a, frozen.b = family._get_support(*family._parse_args(*args, **kwds)[0])
        return frozen

    @typed_form(family)
    def _(*args: Any, **kwds: Any) -> Any:
        return Frozen(family, args, kwds)


def _family_of(frozen: Any) -> Any:
    return _FAMILIES.get(_kind(frozen.dist), frozen.dist)


def _frozen_method(function: Any, name: str) -> None:
    def call(self: Any, family: Any, points: Any, named: Any) -> Any:
        return getattr(family, name)(*points, *named.values(), *self.args, **self.kwds)

    @composition_rule(function)
    def _(self: Any, *points: Any, **named: Any) -> Any:
        return call(self, _family_of(self), points, named)

    @typed_form(function)
    def _(self: Any, /, *points: Any) -> Any:
        if len(points) != (name in _OF_POINTS):
            return NotImplemented
        family = self.family if isinstance(self, Frozen) else beforehand(_family_of, self)
        return call(self, family, points, {})

    setattr(Frozen, name, function)


for _family in _NAMED.values():
    _freezing(_family)
    for _name in (*_OF_POINTS, *_SUMMARIES):
        if hasattr(_family, _name) and not composition_of(getattr(_family, _name)):
            _as_one_step(getattr(_family, _name))
for _name in (*_OF_POINTS, *_SUMMARIES):
    _frozen = st.poisson(1) if _name.endswith("pmf") else st.norm()
    _frozen_method(getattr(type(_frozen), _name), _name)


@composition_rule(st.rv_continuous.rvs, writes=True)
def _(self: Any, *args: Any, **kwds: Any) -> Any:
    """SciPy takes these arguments apart with code that has no source."""
    generator = kwds.pop("random_state", None)
    if kwds.pop("discrete", None):
        cause = "a count that is drawn has no slope in its parameters, though its mean has one"
        raise UnsupportedError(cause, "Use the mean, or wrap the parameters in ad.stop_gradient.")
    count = len(tails.parameters_of(self))
    size = args[count] if len(args) > count else kwds.pop("size", None)
    shapes, loc, scale = self._parse_args(*args[:count], **kwds)
    shapes, loc, scale, size = self._argcheck_rvs(*shapes, loc, scale, size=size)
    if not np.all(self._argcheck(*shapes) & (scale >= 0)) or not np.any(scale):
        # That is an error, or takes nothing from the generator.
        constants, options = stop_gradient((args[:count], kwds))
        st.rv_continuous.rvs(self, *constants, **options, size=size, random_state=generator)
        return loc * np.ones(size)
    generator = self.random_state if generator is None else check_random_state(generator)
    return self._rvs(*shapes, size=size, random_state=generator) * scale + loc


elementwise_rule(
    _stats.von_mises_cdf,
    in_positive(_stats.von_mises_cdf, 0),
    lambda y, kappa, x: np.exp(kappa * sp.cosm1(x)) / (2 * np.pi * sp.i0e(kappa)),
)


def _orthant_slope(y: Any, h: Any, k: Any, r: Any) -> Any:
    """That in `h` of the chance that two standard normal variables are above `h` and `k`."""
    rest = sp.ndtr((chain(r, h) - k) / np.sqrt((1 - r) * (1 + r)))
    return -chain(np.exp(-0.5 * h * h) / np.sqrt(2 * np.pi), rest)


def _orthant_in_correlation(y: Any, h: Any, k: Any, r: Any) -> Any:
    rest = (1 - r) * (1 + r)
    density = np.exp(-0.5 * (h * h + (k - r * h) ** 2 / rest)) / (2 * np.pi * np.sqrt(rest))
    return np.where(np.isinf(h) | np.isinf(k), 0, density)


if hasattr(_qmvnt, "_bvnu"):  # where `multivariate_normal.cdf` ends for two dimensions
    elementwise_rule(
        _qmvnt._bvnu,
        _orthant_slope,
        lambda y, h, k, r: _orthant_slope(y, k, h, r),
        _orthant_in_correlation,
    )
