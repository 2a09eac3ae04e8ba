"""The common distributions' other methods as formulas: densities, tails and quantiles.

SciPy's own Python would give the same derivatives, but neither typed nor as machine code.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.special as sp
import scipy.stats as st

from adcompiler import composition_rule

from ..helpers import composition_of
from .densities import double, formula_rule, standard

Formula = Callable[..., Any]  # of a standard point or a probability, and then the shapes


def parameters_of(family: Any) -> tuple[str, ...]:
    """Their names, in the order in which its methods take them."""
    shapes = (family.shapes or "").replace(",", " ").split()
    return (*shapes, "loc", "scale") if isinstance(family, st.rv_continuous) else (*shapes, "loc")


def _given(names: tuple[str, ...], args: Any, kwds: Any) -> tuple[list[Any], Any, Any]:
    """The shapes, the location and the scale."""
    given = dict(zip(names, args, strict=False), **kwds)
    shapes = [double(given[name]) for name in names if name not in ("loc", "scale")]
    return shapes, given.get("loc", 0), given.get("scale", 1)


def _tail(method: Any, inside: Formula, before: float, after: float) -> None:
    """It is `before` up to the start of the support, and `after` from its end on."""
    family = method.__self__
    names, start, end = parameters_of(family), float(family.a), float(family.b)

    @formula_rule(method, *set(names) - {"loc"}, parameters=names)
    def _(x: Any, *args: Any, **kwds: Any) -> Any:
        shapes, loc, scale = _given(names, args, kwds)
        z = standard(x, loc, scale)
        is_before, is_after = z <= start, z >= end
        y = inside(np.where(is_before | is_after, 0.5, z), *shapes)
        return np.where(is_before, before, np.where(is_after, after, y))


def _quantile(method: Any, inside: Formula) -> None:
    names = parameters_of(method.__self__)

    @composition_rule(method)
    def _(q: Any, *args: Any, **kwds: Any) -> Any:
        shapes, loc, scale = _given(names, args, kwds)
        return np.add(loc, np.multiply(scale, inside(double(q), *shapes)))


def _logarithm(tail: Formula, other: Formula) -> Formula:
    def logarithm(z: Any, *shapes: Any) -> Any:
        y = tail(z, *shapes)
        return np.where(y < 0.5, np.log(y), np.log1p(-other(z, *shapes)))

    return logarithm


def _continuous(
    family: Any,
    cdf: Formula,
    sf: Formula,
    ppf: Formula,
    isf: Formula,
    logcdf: Formula | None = None,
    logsf: Formula | None = None,
) -> None:
    _tail(family.cdf, cdf, 0.0, 1.0)
    _tail(family.sf, sf, 1.0, 0.0)
    _tail(family.logcdf, logcdf or _logarithm(cdf, sf), -np.inf, 0.0)
    _tail(family.logsf, logsf or _logarithm(sf, cdf), 0.0, -np.inf)
    _quantile(family.ppf, ppf)
    _quantile(family.isf, isf)


_quantile(st.norm.ppf, lambda q: sp.ndtri(q))
_quantile(st.norm.isf, lambda q: -sp.ndtri(q))
_continuous(
    st.gamma,
    lambda z, a: sp.gammainc(a, z),
    lambda z, a: sp.gammaincc(a, z),
    lambda q, a: sp.gammaincinv(a, q),
    lambda q, a: sp.gammainccinv(a, q),
)
_continuous(
    st.chi2,
    lambda z, df: sp.chdtr(df, z),
    lambda z, df: sp.chdtrc(df, z),
    lambda q, df: 2 * sp.gammaincinv(df / 2, q),
    lambda q, df: 2 * sp.gammainccinv(df / 2, q),
)
_continuous(
    st.invgamma,
    lambda z, a: sp.gammaincc(a, 1 / z),
    lambda z, a: sp.gammainc(a, 1 / z),
    lambda q, a: 1 / sp.gammainccinv(a, q),
    lambda q, a: 1 / sp.gammaincinv(a, q),
)
_continuous(
    st.beta,
    lambda z, a, b: sp.betainc(a, b, z),
    lambda z, a, b: sp.betaincc(a, b, z),
    lambda q, a, b: sp.betaincinv(a, b, q),
    lambda q, a, b: sp.betainccinv(a, b, q),
)
_continuous(
    st.t,
    lambda z, df: sp.stdtr(df, z),
    lambda z, df: sp.stdtr(df, -z),
    lambda q, df: sp.stdtrit(df, q),
    lambda q, df: -sp.stdtrit(df, q),
)
_continuous(
    st.lognorm,
    lambda z, s: sp.ndtr(np.log(z) / s),
    lambda z, s: sp.ndtr(-np.log(z) / s),
    lambda q, s: np.exp(s * sp.ndtri(q)),
    lambda q, s: np.exp(-s * sp.ndtri(q)),
    lambda z, s: sp.log_ndtr(np.log(z) / s),
    lambda z, s: sp.log_ndtr(-np.log(z) / s),
)
_continuous(
    st.weibull_min,
    lambda z, c: -np.expm1(-(z**c)),
    lambda z, c: np.exp(-(z**c)),
    lambda q, c: (-np.log1p(-q)) ** (1 / c),
    lambda q, c: (-np.log(q)) ** (1 / c),
    logsf=lambda z, c: -(z**c),
)
_continuous(
    st.expon,
    lambda z: -np.expm1(-z),
    lambda z: np.exp(-z),
    lambda q: -np.log1p(-q),
    lambda q: -np.log(q),
    logsf=lambda z: -z,
)
_continuous(
    st.logistic,
    lambda z: sp.expit(z),
    lambda z: sp.expit(-z),
    lambda q: sp.logit(q),
    lambda q: -sp.logit(q),
    lambda z: sp.log_expit(z),
    lambda z: sp.log_expit(-z),
)


def _counted_tail(method: Any, inside: Formula, before: float, after: float) -> None:
    names = parameters_of(method.__self__)

    @composition_rule(method)
    def _(k: Any, *args: Any, **kwds: Any) -> Any:
        shapes, loc, _ = _given(names, args, kwds)
        count = np.floor(double(k) - loc)
        y = inside(np.where(count < np.inf, np.maximum(count, 0), 0), *shapes)
        return np.where(count < 0, before, np.where(count < np.inf, y, after))


def _discrete(family: Any, cdf: Formula, sf: Formula) -> None:
    """The formulas take a count from zero on."""
    _counted_tail(family.cdf, cdf, 0.0, 1.0)
    _counted_tail(family.sf, sf, 1.0, 0.0)
    _counted_tail(family.logcdf, _logarithm(cdf, sf), -np.inf, 0.0)
    _counted_tail(family.logsf, _logarithm(sf, cdf), 0.0, -np.inf)


_discrete(st.poisson, lambda k, mu: sp.pdtr(k, mu), lambda k, mu: sp.pdtrc(k, mu))
_discrete(
    st.nbinom, lambda k, n, p: sp.betainc(n, k + 1, p), lambda k, n, p: sp.betaincc(n, k + 1, p)
)
_discrete(
    st.binom,
    lambda k, n, p: sp.bdtr(np.minimum(k, n), np.int64(n), p),
    lambda k, n, p: sp.bdtrc(np.minimum(k, n), np.int64(n), p),
)


def _density(family: Any) -> None:
    names, logarithm = parameters_of(family), composition_of(family.logpdf)
    assert logarithm

    @formula_rule(family.pdf, *set(names) - {"loc"}, parameters=names)
    def _(x: Any, *args: Any, **kwds: Any) -> Any:
        return np.exp(logarithm(x, *args, **kwds))


def _mass(family: Any, at_ends: Formula, highest: float = 1.0) -> None:
    """At an end of the last shape's range a mass may be zero, and its logarithm hide its slope."""
    names, logarithm = parameters_of(family), composition_of(family.logpmf)
    assert logarithm

    @composition_rule(family.pmf)
    def _(k: Any, *args: Any, **kwds: Any) -> Any:
        shapes, loc, _ = _given(names, args, kwds)
        count = np.floor(given := double(k) - loc)
        is_end = ((shapes[-1] == 0) | (shapes[-1] == highest)) & (count >= 0) & (count == given)
        y = np.exp(logarithm(k, *args, **kwds))
        return np.where(is_end, at_ends(np.where(is_end, count, 0), *shapes), y)


_mass(st.poisson, lambda k, mu: mu**k * np.exp(-mu) * sp.rgamma(k + 1), np.inf)
_mass(st.binom, lambda k, n, p: sp.binom(np.floor(n), k) * p**k * (1 - p) ** (np.floor(n) - k))
_mass(st.nbinom, lambda k, n, p: sp.binom(n + k - 1, k) * p**n * (1 - p) ** k)
_mass(st.bernoulli, lambda k, p: (k == 0) * (1 - p) + (k == 1) * p)
_DENSITIES = "gamma chi2 invgamma beta t lognorm weibull_min expon logistic cauchy laplace"
for _name in _DENSITIES.split():
    _density(getattr(st, _name))
