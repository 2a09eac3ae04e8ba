"""Densities of `scipy.stats` as formulas. Outside its support a log density has slope zero."""

from typing import Any

import numpy as np
import scipy.special as sp
import scipy.stats as st

from adcompiler import NonFiniteError, composition_rule, nondifferentiable

from ..helpers import loop_form, require
from ..numpy.matrices import hermitian_from
from ..numpy.small_matrices import LARGEST, cholesky_factor, substitute

_LOG_2PI = float(np.log(2 * np.pi))


def double(x: Any) -> Any:
    """SciPy computes in double precision, where a density underflows much later."""
    return np.asarray(x, np.float64)


def _is_double(x: Any) -> bool:
    return np.asarray(x).dtype in (np.float64, np.int64, np.bool_)


def formula_rule(method: Any, *positive: str, parameters: tuple[str, ...] = ()) -> Any:
    """The decorated function is the method's rule. In a kernel it gives the value too, as long as
    the parameters named `positive` are so: elsewhere SciPy gives NaN.

    `parameters` names those that it takes as `*args`.
    """

    def decorate(formula: Any) -> Any:
        names = formula.__code__.co_varnames[: formula.__code__.co_argcount] + parameters

        @loop_form(method)
        def _(*args: Any, **options: Any) -> Any:
            given = dict(zip(names, args, strict=False), **options)
            if not all([_is_double(value) for value in given.values()]):
                return NotImplemented
            for name, value in given.items():
                if name in positive:
                    require(np.all((np.asarray(value) > 0) & (np.asarray(value) < np.inf)))
            y = formula(*args, **options)
            require(not np.isnan(np.sum(y)))
            return y[()] if isinstance(y, np.ndarray) and y.ndim == 0 else y

        return composition_rule(method)(formula)

    return decorate


def standard(x: Any, loc: Any, scale: Any) -> Any:
    return np.divide(np.subtract(double(x), loc), scale)


@formula_rule(st.norm.logpdf, "scale")
def _(x: Any, loc: Any = 0, scale: Any = 1) -> Any:
    return -0.5 * (standard(x, loc, scale) ** 2 + _LOG_2PI) - np.log(scale)


@formula_rule(st.norm.pdf, "scale")
def _(x: Any, loc: Any = 0, scale: Any = 1) -> Any:
    return np.divide(np.exp(-0.5 * (standard(x, loc, scale) ** 2 + _LOG_2PI)), scale)


@formula_rule(st.norm.cdf, "scale")
def _(x: Any, loc: Any = 0, scale: Any = 1) -> Any:
    return sp.ndtr(standard(x, loc, scale))


@formula_rule(st.norm.sf, "scale")
def _(x: Any, loc: Any = 0, scale: Any = 1) -> Any:
    return sp.ndtr(-standard(x, loc, scale))


@formula_rule(st.norm.logcdf, "scale")
def _(x: Any, loc: Any = 0, scale: Any = 1) -> Any:
    return sp.log_ndtr(standard(x, loc, scale))


@formula_rule(st.norm.logsf, "scale")
def _(x: Any, loc: Any = 0, scale: Any = 1) -> Any:
    return sp.log_ndtr(-standard(x, loc, scale))


@formula_rule(st.gamma.logpdf, "a", "scale")
def _(x: Any, a: Any, loc: Any = 0, scale: Any = 1) -> Any:
    z, a = standard(x, loc, scale), double(a)
    return np.where(z < 0, -np.inf, sp.xlogy(a - 1, z) - z - sp.gammaln(a) - np.log(scale))


@formula_rule(st.beta.logpdf, "a", "b", "scale")
def _(x: Any, a: Any, b: Any, loc: Any = 0, scale: Any = 1) -> Any:
    z, a, b = standard(x, loc, scale), double(a), double(b)
    inside = sp.xlogy(a - 1, z) + sp.xlog1py(b - 1, -z) - sp.betaln(a, b) - np.log(scale)
    return np.where((z < 0) | (z > 1), -np.inf, inside)


@formula_rule(st.t.logpdf, "df", "scale")
def _(x: Any, df: Any, loc: Any = 0, scale: Any = 1) -> Any:
    z, df = standard(x, loc, scale), double(df)
    heavy = -sp.betaln(df / 2, 0.5) - 0.5 * np.log(df) - (df + 1) / 2 * np.log1p(z * z / df)
    return np.where(df == np.inf, -0.5 * (z * z + _LOG_2PI), heavy) - np.log(scale)


@formula_rule(st.poisson.logpmf, "mu")
def _(k: Any, mu: Any, loc: Any = 0) -> Any:
    shifted, mu = np.subtract(k, loc), double(mu)
    count = np.floor(shifted)  # a count cannot vary, so it has no slope
    inside = sp.xlogy(count, mu) - mu - sp.gammaln(count + 1)
    return np.where((count < 0) | (count < shifted), -np.inf, inside)


@formula_rule(st.binom.logpmf, "p")
def _(k: Any, n: Any, p: Any, loc: Any = 0) -> Any:
    k, n, p = np.floor(given := double(k) - loc), np.floor(trials := double(n)), double(p)
    ways = sp.gammaln(n + 1) - (sp.gammaln(k + 1) + sp.gammaln(n - k + 1))
    y = np.where(
        (k < 0) | (k > n) | (k < given), -np.inf, ways + sp.xlogy(k, p) + sp.xlog1py(n - k, -p)
    )
    return np.where((n < trials) | (n < 0) | (p > 1), np.nan, y)


@formula_rule(st.bernoulli.logpmf, "p")
def _(k: Any, p: Any, loc: Any = 0) -> Any:
    k, p = np.floor(given := double(k) - loc), double(p)
    y = np.where((k < 0) | (k > 1) | (k < given), -np.inf, sp.xlogy(k, p) + sp.xlog1py(1 - k, -p))
    return np.where(p > 1, np.nan, y)


@formula_rule(st.nbinom.logpmf, "n", "p")
def _(k: Any, n: Any, p: Any, loc: Any = 0) -> Any:
    k, n, p = np.floor(given := double(k) - loc), double(n), double(p)
    ways = sp.gammaln(n + k) - sp.gammaln(k + 1) - sp.gammaln(n)
    y = np.where((k < 0) | (k < given), -np.inf, ways + n * np.log(p) + sp.xlog1py(k, -p))
    return np.where(p > 1, np.nan, y)


def _located(family: Any, density: Any, lowest: float = -np.inf, highest: float = np.inf) -> None:
    @formula_rule(family.logpdf, "scale")
    def _(x: Any, loc: Any = 0, scale: Any = 1) -> Any:
        z = standard(x, loc, scale)
        return np.where((z < lowest) | (z > highest), -np.inf, density(z) - np.log(scale))


def _cauchy(z: Any) -> Any:
    """Far out the square would overflow."""
    return -np.log(np.pi) - np.where(abs(z) < 1, np.log1p(z * z), 2 * np.log(np.hypot(1.0, z)))


_located(st.expon, lambda z: -z, 0.0)
_located(st.uniform, lambda z: 0.0 * z, 0.0, 1.0)
_located(st.laplace, lambda z: np.log(0.5 * np.exp(-abs(z))))
_located(st.logistic, lambda z: sp.log_expit(z) + sp.log_expit(-z))
_located(st.halfnorm, lambda z: 0.5 * np.log(2 / np.pi) - z * z / 2, 0.0)
_located(st.cauchy, _cauchy)
_located(st.halfcauchy, lambda z: np.log(2 / np.pi) - np.log1p(z * z), 0.0)


@formula_rule(st.lognorm.logpdf, "s", "scale")
def _(x: Any, s: Any, loc: Any = 0, scale: Any = 1) -> Any:
    z, s = standard(x, loc, scale), double(s)
    inside = -(np.log(z) ** 2) / (2 * s**2) - np.log(s * z * np.sqrt(2 * np.pi)) - np.log(scale)
    return np.where(z <= 0, -np.inf, inside)


@formula_rule(st.chi2.logpdf, "df", "scale")
def _(x: Any, df: Any, loc: Any = 0, scale: Any = 1) -> Any:
    z, half = standard(x, loc, scale), double(df) / 2
    inside = sp.xlogy(half - 1, z) - z / 2 - sp.gammaln(half) - np.log(2) * half - np.log(scale)
    return np.where(z < 0, -np.inf, inside)


@formula_rule(st.invgamma.logpdf, "a", "scale")
def _(x: Any, a: Any, loc: Any = 0, scale: Any = 1) -> Any:
    z, a = standard(x, loc, scale), double(a)
    return np.where(z <= 0, -np.inf, -(a + 1) * np.log(z) - sp.gammaln(a) - 1 / z - np.log(scale))


@formula_rule(st.weibull_min.logpdf, "c", "scale")
def _(x: Any, c: Any, loc: Any = 0, scale: Any = 1) -> Any:
    z, c = standard(x, loc, scale), double(c)
    return np.where(z < 0, -np.inf, np.log(c) + sp.xlogy(c - 1, z) - z**c - np.log(scale))


@loop_form(st.multivariate_normal.logpdf, only_in_loops=True)
def _(x: Any, mean: Any = None, cov: Any = 1) -> Any:
    if np.ndim(cov) != 2 or np.ndim(x) not in (1, 2) or not (mean is None or np.ndim(mean) == 1):
        return NotImplemented
    if len(cov) > LARGEST:
        return st.multivariate_normal.logpdf(x, mean, cov)
    x, factor, inverse = double(x), cholesky_factor(double(cov)), np.eye(len(cov))
    substitute(factor, inverse, True)
    # SciPy refuses a covariance that is nearly singular, and drops axes of length one.
    require(np.sum(factor * factor) * np.sum(inverse * inverse) < 1e9)
    require(
        len(x) > 1 and x.shape[-1] == len(factor) and (mean is None or len(mean) == len(factor))
    )
    white = (x if mean is None else x - double(mean)) @ inverse.T
    steps = np.arange(len(factor))
    constant = len(factor) * _LOG_2PI + 2 * np.sum(np.log(factor[steps, steps]))
    return -0.5 * (constant + np.sum(white * white, -1))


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
    x = np.asarray(x, float)
    offsets = (x.reshape(-1, 1) if size == 1 and x.ndim < 2 else np.atleast_2d(x)) - (
        np.zeros(size) if mean is None else np.ravel(mean)
    )
    columns = offsets.reshape(-1, size).T
    if allow_singular and (basis := _support(matrix, columns)).shape[1] < size:
        # At constant rank, the pseudo-determinant is det(B'CCB) / det(B'CB).
        images = matrix @ basis
        factor, columns = np.linalg.cholesky(basis.T @ images), basis.T @ columns
        diagonal = np.diagonal(np.linalg.cholesky(images.T @ images)) / np.diagonal(factor)
    else:
        factor = np.linalg.cholesky(matrix)
        diagonal = np.diagonal(factor)
    white = np.linalg.solve(factor, columns)
    constant = 0.5 * len(factor) * _LOG_2PI + np.sum(np.log(diagonal))
    return np.squeeze((-0.5 * np.sum(white * white, axis=0) - constant).reshape(offsets.shape[:-1]))


def _support(covariance: Any, columns: Any) -> Any:
    """An orthonormal basis of the subspace in which a normal distribution lies."""
    values, vectors = np.linalg.eigh(covariance)
    cut = 1e6 * np.finfo(float).eps * np.max(np.abs(values))  # below it, SciPy counts a zero
    if np.any(np.linalg.norm(vectors[:, values <= cut].T @ columns, axis=0) >= 1e3 * cut):
        cause = "a normal density with a singular covariance has no derivative outside its support"
        raise NonFiniteError(cause, "Work in the subspace that supports it, or regularise it.")
    return vectors[:, values > cut]


nondifferentiable(_support)
