"""`scipy.stats`: densities, as their formulas. Outside its support a log density has slope zero."""

from typing import Any

import numpy as np
import scipy.special as sp
import scipy.stats as st

from adcompiler import NonFiniteError, composition_rule, stop_gradient

from ..numpy.matrices import hermitian_from

_LOG_2PI = float(np.log(2 * np.pi))


def _double(x: Any) -> Any:
    """SciPy computes in double precision, where a density underflows much later."""
    return np.asarray(x, np.float64)


def _standard(x: Any, loc: Any, scale: Any) -> Any:
    return np.divide(np.subtract(_double(x), loc), scale)


@composition_rule(st.norm.logpdf)
def _(x: Any, loc: Any = 0, scale: Any = 1) -> Any:
    return -0.5 * (_standard(x, loc, scale) ** 2 + _LOG_2PI) - np.log(scale)


@composition_rule(st.norm.pdf)
def _(x: Any, loc: Any = 0, scale: Any = 1) -> Any:
    return np.divide(np.exp(-0.5 * (_standard(x, loc, scale) ** 2 + _LOG_2PI)), scale)


@composition_rule(st.norm.cdf)
def _(x: Any, loc: Any = 0, scale: Any = 1) -> Any:
    return sp.ndtr(_standard(x, loc, scale))


@composition_rule(st.norm.sf)
def _(x: Any, loc: Any = 0, scale: Any = 1) -> Any:
    return sp.ndtr(-_standard(x, loc, scale))


@composition_rule(st.norm.logcdf)
def _(x: Any, loc: Any = 0, scale: Any = 1) -> Any:
    return sp.log_ndtr(_standard(x, loc, scale))


@composition_rule(st.norm.logsf)
def _(x: Any, loc: Any = 0, scale: Any = 1) -> Any:
    return sp.log_ndtr(-_standard(x, loc, scale))


@composition_rule(st.norm.ppf)
def _(q: Any, loc: Any = 0, scale: Any = 1) -> Any:
    return np.add(loc, np.multiply(scale, sp.ndtri(q)))


@composition_rule(st.gamma.logpdf)
def _(x: Any, a: Any, loc: Any = 0, scale: Any = 1) -> Any:
    z, a = _standard(x, loc, scale), _double(a)
    return np.where(z < 0, -np.inf, sp.xlogy(a - 1, z) - z - sp.gammaln(a) - np.log(scale))


@composition_rule(st.beta.logpdf)
def _(x: Any, a: Any, b: Any, loc: Any = 0, scale: Any = 1) -> Any:
    z, a, b = _standard(x, loc, scale), _double(a), _double(b)
    inside = sp.xlogy(a - 1, z) + sp.xlog1py(b - 1, -z) - sp.betaln(a, b) - np.log(scale)
    return np.where((z < 0) | (z > 1), -np.inf, inside)


@composition_rule(st.t.logpdf)
def _(x: Any, df: Any, loc: Any = 0, scale: Any = 1) -> Any:
    z, df = _standard(x, loc, scale), _double(df)
    heavy = -sp.betaln(df / 2, 0.5) - 0.5 * np.log(df) - (df + 1) / 2 * np.log1p(z * z / df)
    return np.where(df == np.inf, -0.5 * (z * z + _LOG_2PI), heavy) - np.log(scale)


@composition_rule(st.poisson.logpmf)
def _(k: Any, mu: Any, loc: Any = 0) -> Any:
    shifted, mu = np.subtract(k, loc), _double(mu)
    count = np.floor(shifted)  # a count cannot vary, so it has no slope
    inside = sp.xlogy(count, mu) - mu - sp.gammaln(count + 1)
    return np.where((count < 0) | (count < shifted), -np.inf, inside)


@composition_rule(st.multivariate_normal.logpdf)
def _(x: Any, mean: Any = None, cov: Any = 1, allow_singular: bool = False) -> Any:
    return _joint_log_density(x, mean, cov, allow_singular)


@composition_rule(st.multivariate_normal.pdf)
def _(x: Any, mean: Any = None, cov: Any = 1, allow_singular: bool = False) -> Any:
    return np.exp(_joint_log_density(x, mean, cov, allow_singular))


def _joint_log_density(x: Any, mean: Any, cov: Any, allow_singular: bool) -> Any:
    if isinstance(cov, st.Covariance):
        cov, allow_singular = cov.covariance, True
    cov = np.asarray(1.0 if cov is None else cov, float)
    size = (len(cov) if cov.ndim == 2 else 1) if mean is None else np.size(mean)
    matrix = hermitian_from(cov, True) if cov.ndim == 2 else cov * np.eye(size)
    # This is the cut-off below which SciPy counts an eigenvalue as zero.
    if allow_singular and np.linalg.matrix_rank(matrix, rtol=1e6 * np.finfo(float).eps) < size:
        cause = "a normal density with a singular covariance has no derivative"
        raise NonFiniteError(cause, "Work in the subspace that supports it, or regularise it.")
    x = np.asarray(x, float)
    offsets = (x.reshape(-1, 1) if size == 1 and x.ndim < 2 else np.atleast_2d(x)) - (
        np.zeros(size) if mean is None else np.ravel(mean)
    )
    factor = np.linalg.cholesky(matrix)
    white = np.linalg.solve(factor, offsets.reshape(-1, size).T)
    constant = 0.5 * size * _LOG_2PI + np.sum(np.log(np.diagonal(factor)))
    return np.squeeze((-0.5 * np.sum(white * white, axis=0) - constant).reshape(offsets.shape[:-1]))


# Frozen distributions, such as `norm(loc, scale)`. Each holds a new instance of its family.


def _kind(family: Any) -> Any:
    return type(family), family.a, family.b


_FAMILIES = {_kind(family): family for family in (st.norm, st.gamma, st.beta, st.t, st.poisson)}


def _freezing(family: Any) -> None:
    # SciPy reads the parameters with code that has no source, and here only to find the support.
    @composition_rule(family.freeze, writes=True)
    def _(*args: Any, **kwds: Any) -> Any:
        frozen = family.freeze(*stop_gradient(args), **stop_gradient(kwds))
        frozen.args, frozen.kwds = args, kwds
        return frozen


def _unfrozen(frozen: Any, name: str, x: Any) -> Any:
    family = _FAMILIES.get(_kind(frozen.dist), frozen.dist)
    return getattr(family, name)(x, *frozen.args, **frozen.kwds)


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
