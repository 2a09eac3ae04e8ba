"""Rows for SciPy's special functions, densities, distances and quadrature."""

import numpy as np
import scipy.integrate as integrate
import scipy.spatial.distance as distance
import scipy.special as sp
import scipy.stats as st
from adcompiler.rules.scipy.spatial import euclidean_distances, euclidean_pairs
from rows_linalg import both, regular
from table import Row, given, normal, real, uniform

ANY, POSITIVE, UNIT = uniform(-2, 2, 3), uniform(0.5, 3, 3), uniform(0.1, 0.9, 3)
WEIGHTED = (
    "euclidean", "sqeuclidean", "cityblock", "minkowski", "chebyshev", "cosine", "correlation",
    "canberra", "braycurtis",
)  # fmt: skip


def each(function, *arguments, complex=False):
    return Row(function, *arguments, complex=complex, any_shape=True)


def increasing(*shape):
    return normal(*shape, then=lambda x: np.cumsum(1 + 0.2 * np.abs(x), axis=0))


def every_metric(a, b):
    metrics = (*WEIGHTED, "seuclidean", "mahalanobis", "jensenshannon")
    return np.stack([distance.cdist(a, b, metric) for metric in metrics])


def weighted_metrics(a):
    return np.stack([distance.pdist(a, metric, w=[0.5, 2, 0, 1]) for metric in WEIGHTED])


def metrics_with_parameters(a, v, inverse):
    return (
        distance.pdist(a, "minkowski", p=3, w=v)
        + distance.pdist(a, "se", V=v)
        + distance.pdist(a, "mahalanobis", VI=inverse)
    )


METHODS = ("logpdf", "pdf", "cdf", "sf", "logcdf", "logsf", "ppf")
FROZEN_METHODS = [*(getattr(st.norm(), name) for name in METHODS), st.poisson(1).logpmf]
FREEZING = [family.freeze for family in (st.norm, st.gamma, st.beta, st.t, st.poisson)]
LOCATED = (st.expon, st.uniform, st.laplace, st.logistic, st.halfnorm, st.cauchy, st.halfcauchy)
SHAPED = (st.lognorm, st.chi2, st.invgamma, st.weibull_min)
COUNTS = [[0], [1], [3], [-1], [1.5]]


def frozen_families(x, a):
    densities = [family(-0.5, 2 + a).logpdf(x) for family in LOCATED]
    densities += [family(a, scale=2 + a).logpdf(x) for family in SHAPED]
    masses = [st.binom(5, x).logpmf(2), st.bernoulli(x).logpmf(1), st.nbinom(a, x).logpmf(2)]
    return np.stack([*densities, *masses])


def frozen_distributions(x, a):
    bell = st.norm(a[0], scale=a)
    others = [st.gamma(a), st.beta(a, b=2), st.t(a, a[1])]
    methods = [getattr(bell, name) for name in METHODS]
    values = [method(x) for method in methods] + [other.logpdf(x) for other in others]
    return np.stack([*values, st.poisson(a).logpmf(2)])


def simpson_of_each_length(y, x):
    return np.stack([integrate.simpson(y[:n], x[:n], axis=0) for n in range(1, 7)])


ROWS = [
    *(each(f, ANY, complex=True) for f in (sp.erf, sp.erfc, sp.erfcx, sp.ndtr, sp.expm1)),
    each(sp.log_ndtr, ANY, complex=True),
    *(each(f, POSITIVE, complex=True) for f in (sp.gamma, sp.loggamma, sp.digamma, sp.log1p)),
    each(sp.exprel, ANY),
    *(each(f, ANY) for f in (sp.expit, sp.log_expit, sp.i0, sp.i0e, sp.i1, sp.i1e, sp.j0, sp.j1)),
    *(each(f, POSITIVE) for f in (sp.gammaln, sp.entr, sp.k0, sp.k1)),
    *(each(f, UNIT) for f in (sp.erfinv, sp.erfcinv, sp.ndtri, sp.logit)),
    *(each(f, POSITIVE, POSITIVE) for f in (sp.beta, sp.betaln, sp.rel_entr, sp.kl_div)),
    *(each(f, ANY, POSITIVE, complex=True) for f in (sp.xlogy, sp.xlog1py)),
    *(each(f, real(3), POSITIVE, complex=True) for f in (sp.iv, sp.jv, sp.kv)),
    Row(lambda a, x: sp.xlogy(a * 1j, -x) + sp.xlog1py(a * 1j, -1 - x), ANY, POSITIVE),
    Row(lambda x: sp.iv(0, x) + sp.jv(np.array([[1], [2]]), x), given([0, 1.5, -2])),
    Row(
        lambda x: sp.i1(x) + sp.j1(x) + sp.i1e(x) * 0.1 + sp.i0e(x),
        given([0.0]),
        slack=2,
        twice=False,
    ),
    Row(
        lambda x: sp.gamma(x) + sp.gammaln(x) * sp.gammasgn(x) + sp.digamma(x), given([-0.5, -1.6])
    ),
    Row(lambda x: sp.digamma(x + np.array([0.3j, -2j, 300j])), given([-2.4, -0.1, -3])),
    Row(lambda x: sp.polygamma([[0], [1], [3]], x), POSITIVE),
    Row(lambda x: sp.polygamma(1, x), POSITIVE, any_shape=True),
    both(sp.logsumexp, (2, 3)),
    Row(sp.logsumexp, ()),
    both(lambda a: sp.logsumexp(a, axis=(0, -1), keepdims=True), (2, 2, 2)),
    both(lambda a, b: sp.logsumexp(a, 1, b), (2, 3), POSITIVE),
    both(lambda a, b: sp.logsumexp(a, 0, b, return_sign=True), (3,), uniform(-3, -1, 2, 3)),
    Row(lambda a, b: sp.logsumexp(a, b=b), (3,), given([1, 0, 2])),
    Row(lambda a: sp.logsumexp(a + np.array([[0, -np.inf], [-np.inf, -np.inf]]), 1), (2, 2)),
    Row(lambda a: sp.logsumexp([a[0], 1.0, a[1]]), (2,)),
    both(sp.softmax, (2, 3)),
    Row(lambda x: sp.softmax(x + np.array([0, -np.inf, 0]), axis=1), (2, 3)),
    both(sp.log_softmax, (2, 3)),
    Row(lambda x: sp.log_softmax(x + np.array([0, -np.inf, 0]), -1), (2, 3)),
    # Densities
    *(each(f, ANY, ANY, POSITIVE) for f in (st.norm.logpdf, st.norm.pdf, st.norm.cdf)),
    *(Row(f, ANY, (2, 1), POSITIVE) for f in (st.norm.logcdf, st.norm.sf, st.norm.logsf)),
    Row(st.norm.ppf, UNIT, ANY, POSITIVE),
    Row(lambda s: st.norm.logpdf([0.5, 1, 2], scale=s), POSITIVE),
    each(st.gamma.logpdf, POSITIVE, POSITIVE, uniform(-1, 0, 3), POSITIVE),
    Row(st.gamma.logpdf, given([-1, 2, 0.5]), POSITIVE),
    each(st.beta.logpdf, UNIT, POSITIVE, POSITIVE),
    Row(
        lambda x, a, s: st.beta.logpdf(x, a, b=2, loc=-1, scale=2 + s),
        given([-2, 0.3, 9]),
        POSITIVE,
        UNIT,
    ),
    each(st.t.logpdf, ANY, POSITIVE, ANY, POSITIVE),
    Row(lambda x: st.t.logpdf(x, df=[np.inf, 1, 1e9]), ANY),
    Row(lambda mu: st.poisson.logpmf([[0], [3], [-1], [1.5]], mu), POSITIVE),
    Row(lambda mu: st.poisson.logpmf(4, mu=mu, loc=1), POSITIVE, any_shape=True),
    *(each(family.logpdf, UNIT, uniform(-1, 0, 3), uniform(2, 3, 3)) for family in LOCATED),
    *(each(family.logpdf, POSITIVE, POSITIVE, uniform(-1, 0, 3), POSITIVE) for family in SHAPED),
    *(Row(family.logpdf, given([-1, 9, 0.5])) for family in LOCATED),
    Row(lambda p: st.binom.logpmf(COUNTS, 2, p, loc=1), UNIT),
    Row(lambda p: st.bernoulli.logpmf(COUNTS, p), UNIT),
    Row(lambda n, p: st.nbinom.logpmf(COUNTS, n, p), POSITIVE, UNIT),
    Row(
        frozen_families,
        UNIT,
        POSITIVE,
        covers=[f.freeze for f in (*LOCATED, *SHAPED, st.binom, st.bernoulli, st.nbinom)],
    ),
    Row(st.multivariate_normal.logpdf, (2, 2, 3), (3,), regular(3, 3)),
    Row(st.multivariate_normal.logpdf, (3,), (3,), POSITIVE),
    Row(st.multivariate_normal.logpdf, (3,), (), uniform(1, 2)),
    Row(
        lambda x, c: st.multivariate_normal.logpdf(x, cov=c, allow_singular=True),
        (2,),
        given(np.eye(2)),
    ),
    Row(st.multivariate_normal.pdf, (1, 2), (2,), uniform(1, 2)),
    Row(frozen_distributions, UNIT, POSITIVE, covers=[*FROZEN_METHODS, *FREEZING]),
    # Distances
    Row(distance.cdist, (3, 2), (2, 2), covers=[euclidean_distances]),
    Row(distance.cdist, (0, 2), (2, 2)),
    Row(every_metric, uniform(0.2, 2, 3, 3), uniform(0.2, 2, 2, 3), slack=3),
    Row(
        lambda a: distance.pdist(a) + distance.pdist(a, metric="mahalanobis"),
        (4, 2),
        covers=[euclidean_pairs],
    ),
    Row(lambda a: distance.pdist(a, "sqeuclidean"), (4, 2)),
    Row(lambda a: distance.cdist(a, a) + distance.cdist(a, a, "minkowski", p=3), (3, 2)),
    Row(weighted_metrics, (3, 4)),
    Row(metrics_with_parameters, (3, 3), POSITIVE, regular(3, 3)),
    both(distance.squareform, (6,)),
    Row(distance.squareform, (0,)),
    Row(lambda a: distance.squareform(a, checks=False), (3, 3)),
    # Quadrature
    both(integrate.trapezoid, (2, 4), increasing(4)),
    both(lambda y, dx: integrate.trapezoid(y, dx=dx, axis=0), (3, 2), ()),
    Row(lambda y, x: integrate.trapezoid(y, x, axis=0), (3, 2), increasing(3, 1)),
    Row(integrate.trapezoid, (0,)),
    both(integrate.cumulative_trapezoid, (2, 4)),
    both(
        lambda y, x: integrate.cumulative_trapezoid(y, x, axis=0, initial=0),
        (3, 2),
        increasing(3, 2),
    ),
    Row(simpson_of_each_length, (6, 2), increasing(6)),
    Row(simpson_of_each_length, (6, 2), increasing(6, 2), single=False),
    both(lambda y, dx: integrate.simpson(y, dx=dx) + integrate.simpson(y[:, 1:]), (2, 6), real()),
]
