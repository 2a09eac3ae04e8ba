"""`scipy.stats`: frozen distributions, such as `norm(loc, scale)`, which use its densities.

Each holds a new instance of its family.
"""

from typing import Any

import scipy.stats as st

from adcompiler import composition_rule, stop_gradient

from ..helpers import PUBLIC_PATHS, beforehand, typed_form
from . import densities  # noqa: F401


def _kind(family: Any) -> Any:
    return type(family), family.a, family.b


_NAMES = """
    norm gamma beta t poisson expon uniform lognorm cauchy laplace logistic halfnorm halfcauchy chi2
    invgamma weibull_min binom bernoulli nbinom
"""
_FAMILIES = {_kind(getattr(st, name)): getattr(st, name) for name in _NAMES.split()}
for _name in (*_NAMES.split(), "multivariate_normal"):
    PUBLIC_PATHS[id(getattr(st, _name))] = "scipy.stats", _name


class Frozen:
    """What typed code has in place of a distribution that it freezes."""

    def __init__(self, family: Any, args: Any, kwds: Any) -> None:
        self.family, self.args, self.kwds = family, args, kwds


def _freezing(family: Any) -> None:
    # SciPy reads the parameters with code that has no source, and here only to find the support.
    @composition_rule(family.freeze, writes=True)
    def _(*args: Any, **kwds: Any) -> Any:
        frozen = family.freeze(*stop_gradient(args), **stop_gradient(kwds))
        frozen.args, frozen.kwds = args, kwds
        return frozen

    @typed_form(family)
    def _(*args: Any, **kwds: Any) -> Any:
        return Frozen(family, args, kwds)


def _family_of(frozen: Any) -> Any:
    return _FAMILIES.get(_kind(frozen.dist), frozen.dist)


def _unfrozen(frozen: Any, name: str, x: Any) -> Any:
    return getattr(_family_of(frozen), name)(x, *frozen.args, **frozen.kwds)


def _typed_method(cls: type, name: str) -> None:
    @typed_form(getattr(cls, name))
    def method(self: Any, x: Any, /) -> Any:
        family = self.family if isinstance(self, Frozen) else beforehand(_family_of, self)
        return getattr(family, name)(x, *self.args, **self.kwds)

    setattr(Frozen, name, getattr(cls, name))


def _frozen_method(name: str) -> None:
    @composition_rule(getattr(type(st.norm()), name))
    def _(self: Any, x: Any) -> Any:
        return _unfrozen(self, name, x)


@composition_rule(type(st.norm()).ppf)
def _(self: Any, q: Any) -> Any:
    return _unfrozen(self, "ppf", q)


@composition_rule(type(st.poisson(1)).logpmf)
def _(self: Any, k: Any) -> Any:
    return _unfrozen(self, "logpmf", k)


for _family in _FAMILIES.values():
    _freezing(_family)
for _name in ("logpdf", "pdf", "cdf", "sf", "logcdf", "logsf"):
    _frozen_method(_name)
    _typed_method(type(st.norm()), _name)
_typed_method(type(st.poisson(1)), "logpmf")
