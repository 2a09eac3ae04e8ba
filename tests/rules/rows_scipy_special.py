"""Rows for the special functions of `special_points`, and for the distributions and their draws."""

import numpy as np
import scipy.special as sp
import scipy.stats as st
from adcompiler.rules.numpy.shaped_draws import gamma_draw
from adcompiler.rules.refusals import undefined_where
from scipy.stats._distr_params import distcont, distdiscrete
from special_points import SINCE, of_floats, points, roughness
from table import Draw, Row, given, real, uniform

SHAPE, SMALL, UNIT = uniform(1.2, 4, 3), uniform(0.3, 0.9, 3), uniform(0.1, 0.9, 3)


def near(x, is_complex):
    return Draw(
        lambda rng, size: x + rng.uniform(0, 0.01, size) * (x % 1 != 0), (2,), 0.3 * is_complex
    )


def special_row(name, function, args, turned):
    call, floats = of_floats(function, args)
    marks = [k == turned for k, arg in enumerate(args) if not isinstance(arg, int)]
    return Row(
        lambda *floats: call(floats),
        *map(near, floats, marks),
        covers=[function],
        complex=turned is not None,
        single=False,
        slack=max(1, roughness(name) * 1e7),
        since=SINCE.get(name, "2.0"),
        slow=True,
    )


def other_forms(x):
    branches = sp.lambertw(-x / 9, -1), sp.lambertw(x, k=[0, 1, 2])
    return *branches, sp.spherical_jn([[0], [2]], x, True), sp.spherical_kn(n=1, z=x), sp.zeta(x, x)


SPECIAL = [
    *(special_row(*point) for point in points()),
    Row(other_forms, SHAPE, covers=[sp._ufuncs._lambertw], single=False, slow=True),
]

# Distributions

OF_POINTS = ("logpdf", "pdf", "logpmf", "pmf", "cdf", "sf", "logcdf", "logsf", "ppf", "isf")
SUMMARIES = ("mean", "var", "std", "median", "entropy")
LEVELS = np.array([0.2, 0.55, 0.9])
FIXED = {"binom": 0, "betabinom": 0}  # these shapes are counts
# The families that have rules, and some that are only followed.
NAMES = """
    norm gamma beta t poisson expon uniform lognorm cauchy laplace logistic halfnorm halfcauchy chi2
    invgamma weibull_min binom bernoulli nbinom
    betabinom chi f fisk genextreme gennorm genpareto geom gompertz gumbel_l gumbel_r invgauss
    nakagami pareto rayleigh skewnorm triang truncnorm vonmises
    betaprime gengamma ncx2 rice skellam tukeylambda zipf
"""


def rules_of(family):
    return [getattr(family, name, len) for name in ("freeze", *OF_POINTS, *SUMMARIES)]


def family_row(name, shapes):
    family = getattr(st, name)
    is_continuous = isinstance(family, st.rv_continuous)
    start = [*(1.013 * shape for shape in shapes), *[0.1, 1.3] * is_continuous]
    names = [
        n for n in OF_POINTS if hasattr(family, n) and (is_continuous or n[1:3] not in "pf sf")
    ]

    def frozen(p):
        return family(*[shapes[k] if k == FIXED.get(name) else p[k] for k in range(len(start))])

    x = frozen(start).ppf(LEVELS)

    def call(p):
        one = frozen(p)
        return [getattr(one, n)(LEVELS if n in ("ppf", "isf") else x) for n in names]

    return Row(call, given(start), covers=rules_of(family), single=False, slack=30, slow=True)


def summaries(a):
    frozen = st.gamma(a[0], scale=a[1]), st.beta(a[0], a[1]), st.nbinom(a[0], 1 / a[1])
    moments = [getattr(one, name)() for one in frozen[:2] for name in SUMMARIES]
    ends = st.truncnorm(-a[0], a[1]).a, *st.t(a[2]).interval(0.9)
    return np.array([*moments, *ends, frozen[2].var(), frozen[2].pmf(k=2), frozen[0].isf(0.1)])


def outside_the_support(a):
    x = np.array([-1, 0, 0.4, 1, 2, np.inf])
    tails = st.gamma.cdf(x, a[0]), st.beta.sf(x, a[0], a[1]), st.weibull_min.sf(x, c=a[0])
    return *tails, st.poisson.cdf(x, a[0]), st.binom.sf(x, 1, 1 / a[0]), st.nbinom.sf(x, a[0], 0.3)


def within_a_subspace(root, z):
    return st.multivariate_normal.logpdf(root @ z, cov=root @ root.T, allow_singular=True)


def bivariate(x, root):
    lower = [x[0] - 1, -np.inf]
    return st.multivariate_normal.cdf(x, cov=root @ root.T, lower_limit=lower)


FROZEN = [getattr(one, n, len) for one in (st.norm(), st.poisson(1)) for n in OF_POINTS + SUMMARIES]
FAMILIES = {name: shapes for name, shapes in reversed(distcont + distdiscrete) if type(name) is str}
BY_FAMILY = {name: family_row(name, FAMILIES[name]) for name in NAMES.split()}
GENERAL = [
    Row(summaries, SHAPE, covers=FROZEN, single=False, since="scipy 1.14", slow=True),
    Row(outside_the_support, SHAPE, single=False, slow=True),
    Row(within_a_subspace, (3, 2), (2,), single=False, slow=True),
    Row(
        bivariate,
        *((2,), (2, 2)),
        covers=[getattr(st._qmvnt, "_bvnu", len)],
        single=False,
        since="scipy 1.17",
        slow=True,
    ),
    Row(st._stats.von_mises_cdf, SHAPE, real(3), slack=10, single=False, slow=True),
]
COMMON = [*GENERAL, *(BY_FAMILY[name] for name in ("gamma", "t", "nbinom"))]

# Draws


def drawing(make, name, *parameters, **options):
    method = getattr(type(make(0)), name)

    def call(*args):
        rng = make(1)
        return method(rng, *args, **options) + rng.random()

    covers = [method, gamma_draw, undefined_where]
    return Row(call, *parameters, covers=covers, single=False, slow=True)


def correlated(make, **options):
    def call(mean, root):
        return make(1).multivariate_normal(mean, root @ root.T, 2, **options)

    return Row(call, (3,), (3, 3), covers=[type(make(0)).multivariate_normal], slow=True)


def variates(a):
    rng = np.random.default_rng(1)
    draws = st.gamma.rvs(a[0], 1.0, a[1], 3, random_state=rng), st.norm(a, a).rvs(random_state=2)
    return *draws, st.t.rvs(a, scale=a[0], size=(2, 3), random_state=rng), st.norm.rvs(a, 0.0)


OF_ONE = ("standard_gamma", "chisquare", "standard_t", "dirichlet", "weibull", "pareto", "power")
MIXED = given([0.4, 0.7, 2.5])
DRAWS = [
    row
    for make in (np.random.default_rng, np.random.RandomState)
    for row in (
        *(drawing(make, name, MIXED, size=(2, 3)) for name in OF_ONE),
        *(drawing(make, name, SHAPE, real(2, 1, low=1)) for name in ("gamma", "f", "beta", "wald")),
        drawing(make, "beta", MIXED, SMALL),
        drawing(make, "triangular", real(3, high=0), UNIT, SHAPE),
        correlated(make),
    )
]
DRAWS += [correlated(np.random.default_rng, method=method) for method in ("eigh", "cholesky")]
DRAWS += [Row(variates, SHAPE, covers=[st.rv_continuous.rvs], single=False, slow=True)]

ROWS = [*SPECIAL, *BY_FAMILY.values(), *GENERAL, *DRAWS]
