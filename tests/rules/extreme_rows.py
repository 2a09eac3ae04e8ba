"""The elementwise rules at extreme arguments, each beside its function in mpmath."""

import cmath
import itertools
import math
import operator

import mpmath as mp
import numpy as np
import scipy.special as sp
import scipy.stats as st
from extremes import Extreme, far, line


def up_to(largest, smallest=0.0):
    """The real grid, as far as a function is well conditioned, and mpmath is quick."""
    return lambda info: [x for x in line(info) if smallest <= abs(x) <= largest]


def fixed(*points):
    return lambda info: points


def cbrt(x):
    return mp.sign(x) * mp.cbrt(abs(x))


def expit(x):
    return 1 / (1 + mp.exp(-x))


def erfcx(x):
    if abs(x) > 1e6 and mp.re(x) >= 0:  # mpmath cannot hold the exponents
        return (1 - 1 / (2 * x * x) + 3 / (4 * x**4)) / (x * mp.sqrt(mp.pi))
    return mp.exp(x * x) * mp.erfc(x)


def erfcinv(x):
    return mp.findroot(lambda y: mp.log(mp.erfc(y) / x), sp.erfcinv(float(x)))


def log_ndtr(x):
    return mp.log1p(-mp.ncdf(-x)) if x > 0 else mp.log(erfcx(-x / mp.sqrt(2)) / 2) - x * x / 2


def betaln(a, b):
    return mp.loggamma(a) + mp.loggamma(b) - mp.loggamma(a + b)


def t_logpdf(x, df):
    return -betaln(df / 2, 0.5) - mp.log(df) / 2 - (df + 1) / 2 * mp.log1p(x * x / df)


def powers(info):
    bases = [1 / far(info), 0.75, 1 + 2 * float(info.eps), far(info), 0.3 - 1j]
    return list(itertools.product(bases, (-40, -1.5, -1, 1e-4, 0.75, 2, 1 - 0.5j)))


def power_of(exponent):
    def power(x):
        return x**exponent

    return Extreme(power, power, complex=True, name=f"x**{exponent}")


def of_order(bessel, exact, order, points):
    name = f"{bessel.__name__}({order}, x)"
    return Extreme(lambda x: bessel(order, x), lambda x: exact(order, x), points=points, name=name)


# In NumPy, `math` and `cmath` alike: the names in NumPy and in the other two, and the function.
ANALYTIC = [
    ("sin", "sin", mp.sin), ("cos", "cos", mp.cos), ("tan", "tan", mp.tan),
    ("sinh", "sinh", mp.sinh), ("cosh", "cosh", mp.cosh), ("tanh", "tanh", mp.tanh),
    ("arcsin", "asin", mp.asin), ("arccos", "acos", mp.acos), ("arcsinh", "asinh", mp.asinh),
    ("arccosh", "acosh", mp.acosh), ("arctanh", "atanh", mp.atanh),
    ("exp", "exp", mp.exp), ("log", "log", mp.log), ("log10", "log10", mp.log10),
    ("sqrt", "sqrt", mp.sqrt),
]  # fmt: skip
OF_ONE = {
    "exp2": lambda x: 2**x,
    "expm1": mp.expm1,
    "log2": lambda x: mp.log(x, 2),
    "log1p": mp.log1p,
}
OF_REALS = {"cbrt": cbrt, "degrees": mp.degrees, "radians": mp.radians, "fabs": abs}
ARITHMETIC = (operator.add, operator.sub, operator.mul, operator.truediv)
GAMMAS = fixed(1e-30, -1e-30, 1e-3, -2.99, 5.3, 33.9, 170.9, 1e30, -20.5, 1e-9j - 3, -2.5 + 40j)
SHAPES = fixed((1e-20, 2), (0.5, 1e-9), (900, 2), (1e7, 0.5), (1e12, 1.5), (20, 30))
BESSELS = fixed(1e-200, 1e-25, 1e-4, 5.3, 80.1)
TAILS = fixed(1e-300, 1e-35, 1e-9, 0.3, 1 - 2**-20)

ROWS = [
    *[Extreme(getattr(np, name), exact, complex=True) for name, _, exact in ANALYTIC],
    *[Extreme(getattr(math, name), exact, numbers=True) for _, name, exact in ANALYTIC],
    *[
        Extreme(getattr(cmath, name), exact, complex=True, real=False, numbers=True)
        for _, name, exact in ANALYTIC
    ],
    *[Extreme(getattr(np, name), exact, complex=True) for name, exact in OF_ONE.items()],
    *[Extreme(getattr(np, name), exact) for name, exact in OF_REALS.items()],
    *[Extreme(getattr(math, name), f, numbers=True) for name, f in (OF_ONE | OF_REALS).items()],
    *[Extreme(f, f, 2, complex=True) for f in ARITHMETIC],
    Extreme(operator.pow, operator.pow, 2, points=powers, complex=True),
    *map(power_of, (2, 3, -1, -2, 0.5, -1.5, 0.125)),
    Extreme(np.arctan, mp.atan, points=up_to(1e18)),
    Extreme(math.atan, mp.atan, points=up_to(1e18), numbers=True),
    Extreme(np.arctan, mp.atan, complex=True, real=False),
    Extreme(cmath.atan, mp.atan, complex=True, real=False, numbers=True),
    Extreme(np.square, lambda x: x * x, complex=True),
    Extreme(np.reciprocal, lambda x: 1 / x, complex=True),
    Extreme(np.absolute, abs, complex=True),
    Extreme(np.angle, mp.arg, complex=True, real=False),
    Extreme(cmath.phase, mp.arg, complex=True, real=False, numbers=True),
    Extreme(np.sinc, mp.sincpi, points=up_to(6)),
    Extreme(np.i0, lambda x: mp.besseli(0, x), points=up_to(700)),
    Extreme(np.hypot, mp.hypot, 2),
    Extreme(np.arctan2, mp.atan2, 2),
    Extreme(np.logaddexp, lambda a, b: mp.log(mp.exp(a) + mp.exp(b)), 2),
    Extreme(np.logaddexp2, lambda a, b: mp.log(2**a + 2**b, 2), 2),
    Extreme(math.pow, operator.pow, 2, points=powers, numbers=True),
    Extreme(math.hypot, mp.hypot, 2, numbers=True),
    Extreme(math.atan2, mp.atan2, 2, numbers=True),
    Extreme(
        lambda x: np.ldexp(x, 1030), lambda x: mp.ldexp(x, 1030), points=fixed(1e-300), name="ldexp"
    ),
    Extreme(math.erf, mp.erf, points=up_to(30), numbers=True),
    Extreme(math.erfc, mp.erfc, points=up_to(30), numbers=True),
    Extreme(math.gamma, mp.gamma, points=GAMMAS, numbers=True),
    Extreme(math.lgamma, lambda x: mp.re(mp.loggamma(x)), points=GAMMAS, numbers=True),
    # scipy.special
    Extreme(sp.gamma, mp.gamma, points=GAMMAS, complex=True),
    Extreme(sp.gammaln, lambda x: mp.re(mp.loggamma(x)), points=GAMMAS),
    Extreme(sp.loggamma, mp.loggamma, points=GAMMAS, complex=True),
    Extreme(sp.digamma, mp.digamma, points=GAMMAS, complex=True, scaled=False),
    Extreme(sp.betaln, betaln, 2, points=SHAPES),
    Extreme(sp.beta, lambda a, b: mp.exp(betaln(a, b)), 2, points=SHAPES),
    Extreme(sp.erf, mp.erf, points=up_to(30)),
    Extreme(sp.erfc, mp.erfc, points=up_to(30)),
    Extreme(sp.erfcx, erfcx, complex=True),
    Extreme(sp.erfinv, mp.erfinv, points=TAILS),
    Extreme(sp.erfcinv, erfcinv, points=TAILS),
    Extreme(sp.ndtr, mp.ncdf, points=up_to(40)),
    Extreme(sp.log_ndtr, log_ndtr, points=fixed(-1e150, -1e15, -40, 1e-9, 5.3, 12, 37)),
    Extreme(sp.ndtri, lambda x: -mp.sqrt(2) * erfcinv(2 * x), points=TAILS),
    Extreme(sp.expit, expit),
    Extreme(sp.log_expit, lambda x: -mp.log1p(mp.exp(-x))),
    Extreme(sp.logit, lambda x: mp.log(x / (1 - x))),
    Extreme(sp.exprel, lambda x: mp.expm1(x) / x),
    Extreme(sp.expm1, mp.expm1),
    Extreme(sp.log1p, mp.log1p),
    Extreme(sp.entr, lambda x: -x * mp.log(x)),
    Extreme(sp.rel_entr, lambda p, q: p * mp.log(p / q), 2),
    Extreme(sp.kl_div, lambda p, q: p * mp.log(p / q) - p + q, 2),
    Extreme(sp.xlogy, lambda a, x: a * mp.log(x), 2, complex=True),
    Extreme(sp.xlog1py, lambda a, x: a * mp.log1p(x), 2, complex=True),
    Extreme(sp.i0, lambda x: mp.besseli(0, x), points=up_to(700)),
    Extreme(sp.i1, lambda x: mp.besseli(1, x), points=up_to(700)),
    Extreme(sp.i0e, lambda x: mp.besseli(0, x) * mp.exp(-abs(x)), points=up_to(1e200)),
    Extreme(sp.i1e, lambda x: mp.besseli(1, x) * mp.exp(-abs(x)), points=up_to(1e200)),
    Extreme(sp.j0, mp.j0, points=BESSELS),
    Extreme(sp.j1, mp.j1, points=BESSELS),
    Extreme(sp.k0, lambda x: mp.besselk(0, x), points=fixed(1e-200, 1e-25, 600)),
    Extreme(sp.k1, lambda x: mp.besselk(1, x), points=fixed(1e-200, 1e-25, 600)),
    of_order(sp.iv, mp.besseli, 1.25, BESSELS),
    of_order(sp.jv, mp.besselj, 1.25, BESSELS),
    of_order(sp.kv, mp.besselk, -1.25, BESSELS),
    # scipy.stats
    Extreme(st.norm.pdf, mp.npdf, points=up_to(40)),
    Extreme(st.norm.logpdf, lambda x: mp.log(mp.npdf(x)), points=up_to(1e9)),
    Extreme(st.norm.sf, lambda x: mp.ncdf(-x), points=up_to(40)),
    Extreme(st.norm.logcdf, log_ndtr, points=fixed(-1e15, -40, 1e-9, 12, 37)),
    Extreme(
        lambda x, df: st.t.logpdf(x, df),
        t_logpdf,
        2,
        points=fixed((1e15, 3), (1e-9, 0.01), (3, 4000)),
        name="t.logpdf",
    ),
    Extreme(
        lambda x, a: st.gamma.logpdf(x, a),
        lambda x, a: (a - 1) * mp.log(x) - x - mp.loggamma(a),
        2,
        points=fixed((1e-30, 3), (1e9, 1e-9), (2, 1e9)),
        name="gamma.logpdf",
    ),
    Extreme(
        lambda x, a: st.beta.logpdf(x, a, 2.5),
        lambda x, a: (a - 1) * mp.log(x) + 1.5 * mp.log1p(-x) - betaln(a, 2.5),
        2,
        points=fixed((1e-30, 3), (1 - 2**-20, 1e9), (0.5, 1e-9)),
        name="beta.logpdf",
    ),
    Extreme(
        lambda mu: st.poisson.logpmf(3, mu),
        lambda mu: 3 * mp.log(mu) - mu - mp.log(6),
        name="poisson.logpmf",
    ),
]
