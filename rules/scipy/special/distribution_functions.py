"""Distribution functions and their inverses, and the private ufuncs that `scipy.stats` ends in.

A function that drops the fraction of a count has slope zero in it.
"""

import numpy as np
import scipy.special as sp

from adcompiler import nondifferentiable

from ...helpers import chain
from ...partials import in_double
from .bessel import whole
from .declaring import Function, Numbers, inverse_rule, opposite, opposite_rule, slopes_rule, ufunc
from .gammas import digamma_fall
from .incomplete import beta_density, beta_in_shape, gamma_density, gamma_in_shape
from .stencil import difference, in_positive, in_real, searched

# Gamma, chi-square and Poisson

slopes_rule(
    sp.chdtr,
    lambda y, df, x: gamma_in_shape(df / 2, x / 2) / 2,
    lambda y, df, x: np.where(x < 0, 0, gamma_density(df / 2, x / 2) / 2),
)
slopes_rule(
    sp.gdtr,
    lambda y, rate, a, x: chain(x, gamma_density(a, in_double(rate) * x)),
    lambda y, rate, a, x: gamma_in_shape(a, in_double(rate) * x),
    lambda y, rate, a, x: rate * gamma_density(a, in_double(rate) * x),
)
slopes_rule(sp.pdtr, None, lambda y, k, mean: -gamma_density(whole(k) + 1, mean))
opposite_rule(sp.chdtrc, sp.chdtr)
opposite_rule(sp.gdtrc, sp.gdtr)
opposite_rule(sp.pdtrc, sp.pdtr)
inverse_rule(sp.chdtri, "df p", sp.chdtrc, "df y")
inverse_rule(sp.chdtriv, "p x", sp.chdtr, "y x")
inverse_rule(sp.gdtria, "p a x", sp.gdtr, "y a x")
inverse_rule(sp.gdtrib, "rate p x", sp.gdtr, "rate y x")
inverse_rule(sp.gdtrix, "rate a p", sp.gdtr, "rate a y")
inverse_rule(sp.pdtri, "k p", sp.pdtr, "k y")

# Student's and Fisher's


def _t_density(y: Numbers, df: Numbers, t: Numbers) -> Numbers:
    df, t = in_double(df), in_double(t)
    heavy = (
        sp.poch(df / 2, 0.5) * np.exp(-(df + 1) / 2 * np.log1p(t * t / df)) / np.sqrt(np.pi * df)
    )
    return np.where(df == np.inf, np.exp(-0.5 * t * t) / np.sqrt(2 * np.pi), heavy)


def _t_in_freedom(y: Numbers, df: Numbers, t: Numbers) -> Numbers:
    df, t = in_double(df), in_double(t)
    spread = np.minimum(t * t / df, 1e300)
    rate = (np.log1p(spread) - spread / (1 + spread)) / 2 + 2 / df
    side = np.where(t > 0, -1.0, 1.0)
    return np.where(df == np.inf, 0, side * difference(sp.stdtr, 0, 0.05 / rate, df, side * t))


def _f_density(y: Numbers, m: Numbers, n: Numbers, x: Numbers) -> Numbers:
    scaled = in_double(m) * x
    rest = n / (scaled + n)
    density = chain(beta_density(m / 2, n / 2, scaled / (scaled + n), rest), rest * rest)
    return density * m / n


def f_tail(m: Numbers, n: Numbers, low: Numbers, high: Numbers) -> Numbers:
    return sp.fdtr(m, n, low) - sp.fdtrc(m, n, high)


def _f_in_freedom(position: int) -> Function:
    def slope(y: Numbers, m: Numbers, n: Numbers, x: Numbers) -> Numbers:
        is_low = sp.fdtr(m, n, x) < 0.5
        low, high = np.where(is_low, x, 0.0), np.where(is_low, np.inf, x)
        return searched(f_tail, position, n if position else m, m, n, low, high)

    return slope


slopes_rule(sp.stdtr, _t_in_freedom, _t_density)
slopes_rule(sp.fdtr, _f_in_freedom(0), _f_in_freedom(1), _f_density)
opposite_rule(sp.fdtrc, sp.fdtr)
inverse_rule(sp.stdtrit, "df p", sp.stdtr, "df y")
inverse_rule(sp.stdtridf, "p t", sp.stdtr, "y t")
inverse_rule(sp.fdtri, "m n p", sp.fdtr, "m n y")
inverse_rule(sp.fdtridfd, "m p x", sp.fdtr, "m y x")

# Beta, binomial and negative binomial


def _density(a: Numbers, b: Numbers, x: Numbers) -> Numbers:
    return beta_density(a, b, x, 1 - in_double(x))


def _binomial_slope(y: Numbers, k: Numbers, n: Numbers, p: Numbers) -> Numbers:
    """That of the chance of at most `k` successes."""
    return np.where((k < 0) | (k >= n), 0, -_density(k + 1.0, 1.0 * n - k, p))


def _beta_pdf_slope(y: Numbers, x: Numbers, a: Numbers, b: Numbers) -> Numbers:
    """At an end where the density is zero, it is a power of the distance."""
    inside = y * (chain(a - 1.0, 1 / x) - chain(b - 1.0, 1 / (1 - x)))
    end = np.where(x == 0, (a - 1.0) * np.power(x, a - 2.0), (1.0 - b) * np.power(1 - x, b - 2.0))
    return np.where((y == 0) & ((x == 0) | (x == 1)), end / sp.beta(a, b), inside)


def _binomial_mass_slope(y: Numbers, k: Numbers, n: Numbers, p: Numbers) -> Numbers:
    ends = _binomial_slope(y, k, n, p) - _binomial_slope(y, k - 1.0, n, p)
    return np.where((p > 0) & (p < 1), y * (k - n * in_double(p)) / p / (1 - p), ends)


def _negative_mass_slope(y: Numbers, k: Numbers, n: Numbers, p: Numbers) -> Numbers:
    certain = n * (1.0 * (k == 0) - (k == 1))
    return np.where(p < 1, y * (n / p - k / (1 - p)), certain)


slopes_rule(sp.bdtr, None, None, lambda y, k, n, p: _binomial_slope(y, whole(k), whole(n), p))
slopes_rule(sp.nbdtr, None, None, lambda y, k, n, p: _density(whole(n), whole(k) + 1, p))
opposite_rule(sp.bdtrc, sp.bdtr)
opposite_rule(sp.nbdtrc, sp.nbdtr)
inverse_rule(sp.bdtri, "k n p", sp.bdtr, "k n y")
inverse_rule(sp.nbdtri, "k n p", sp.nbdtr, "k n y")
slopes_rule(
    ufunc("_beta_pdf"),
    _beta_pdf_slope,
    lambda y, x, a, b: chain(y, np.log(in_double(x)) - digamma_fall(a, b)),
    lambda y, x, a, b: chain(y, np.log1p(-in_double(x)) - digamma_fall(b, a)),
)
slopes_rule(ufunc("_binom_pmf"), None, None, _binomial_mass_slope)
slopes_rule(ufunc("_binom_cdf"), None, None, _binomial_slope)
opposite_rule(ufunc("_binom_sf"), ufunc("_binom_cdf"))
slopes_rule(
    ufunc("_nbinom_pmf"),
    None,
    lambda y, k, n, p: y * (np.log(in_double(p)) - digamma_fall(n, k)),
    _negative_mass_slope,
)
slopes_rule(
    ufunc("_nbinom_cdf"),
    None,
    lambda y, k, n, p: beta_in_shape(0, n, k + 1.0, p),
    lambda y, k, n, p: _density(n, k + 1.0, p),
)
opposite_rule(ufunc("_nbinom_sf"), ufunc("_nbinom_cdf"))
for _name in ("_binom_ppf", "_binom_isf", "_nbinom_ppf", "_nbinom_isf"):
    if ufunc(_name):
        nondifferentiable(ufunc(_name))  # a count

# These solve for a count as a real number, which stops at zero. Here are the slopes in all of the
# arguments of the functions that they invert.
_POISSON = (
    lambda y, k, mean: -gamma_in_shape(k + 1.0, mean),
    lambda y, k, mean: -gamma_density(k + 1.0, mean),
)
_BINOMIAL = (
    lambda y, k, n, p: beta_in_shape(1, k + 1.0, n - k, p) - beta_in_shape(0, k + 1.0, n - k, p),
    lambda y, k, n, p: -beta_in_shape(1, k + 1.0, n - k, p),
    _binomial_slope,
)
_NEGATIVE_BINOMIAL = (
    lambda y, k, n, p: beta_in_shape(1, n, k + 1.0, p),
    lambda y, k, n, p: beta_in_shape(0, n, k + 1.0, p),
    lambda y, k, n, p: _density(n, k + 1.0, p),
)


def _stopping(partials: tuple[Function, ...]) -> tuple[Function, ...]:
    return lambda y, k, *rest: np.where(k > 0, partials[0](y, k, *rest), np.inf), *partials[1:]


inverse_rule(sp.pdtrik, "p mean", _stopping(_POISSON), "y mean")
inverse_rule(sp.bdtrik, "p n q", _stopping(_BINOMIAL), "y n q")
inverse_rule(sp.bdtrin, "k p q", _BINOMIAL, "k y q")
inverse_rule(sp.nbdtrik, "p n q", _stopping(_NEGATIVE_BINOMIAL), "y n q")
inverse_rule(sp.nbdtrin, "k p q", _NEGATIVE_BINOMIAL, "k y q")

# Noncentral distributions. Each is a Poisson mixture, so its slope in the noncentrality is half
# the step to the next term.


def _chi2_density(x: Numbers, df: Numbers, nc: Numbers) -> Numbers:
    x, half, nc = in_double(x), in_double(df) / 2, in_double(nc)
    is_small = x * nc < 400 * (1 + half)
    series = sp.hyp0f1(half, np.where(is_small, x * nc / 4, 0))
    near = gamma_density(half, x / 2) * np.exp(-nc / 2) * series
    logarithm = (half - 1) / 2 * np.log(x / nc) - (np.sqrt(x) - np.sqrt(nc)) ** 2 / 2
    return np.where(is_small, near, np.exp(logarithm) * sp.ive(half - 1, np.sqrt(x * nc))) / 2


def _chi2_pdf_slope(y: Numbers, x: Numbers, df: Numbers, nc: Numbers) -> Numbers:
    return (chain(df - 2.0, y / x) - y + nc * _chi2_density(x, df + 2.0, nc) / x) / 2


def _f_in_noncentrality(y: Numbers, m: Numbers, n: Numbers, nc: Numbers, x: Numbers) -> Numbers:
    return (sp.ncfdtr(m + 2.0, n, nc, in_double(x) * m / (m + 2.0)) - y) / 2


def _by_differences(function: np.ufunc | None, kinds: str) -> None:
    """A letter for each argument: `r` for a real one, `p` for a positive one, `-` for a count."""
    makers: dict[str, Function] = {"r": in_real, "p": in_positive, "-": lambda *_: None}
    if function is not None:
        slopes_rule(function, *(makers[kind](function, k) for k, kind in enumerate(kinds)))


slopes_rule(
    sp.chndtr,
    lambda y, x, df, nc: _chi2_density(x, df, nc),
    in_positive(sp.chndtr, 1),
    lambda y, x, df, nc: -_chi2_density(x, df + 2.0, nc),
)
slopes_rule(
    ufunc("_ncx2_sf"),
    lambda y, x, df, nc: -_chi2_density(x, df, nc),
    in_positive(ufunc("_ncx2_sf"), 1),
    lambda y, x, df, nc: _chi2_density(x, df + 2.0, nc),
)
slopes_rule(
    ufunc("_ncx2_pdf"),
    _chi2_pdf_slope,
    in_positive(ufunc("_ncx2_pdf"), 1),
    lambda y, x, df, nc: (_chi2_density(x, df + 2.0, nc) - y) / 2,
)
slopes_rule(
    sp.ncfdtr,
    in_positive(sp.ncfdtr, 0),
    in_positive(sp.ncfdtr, 1),
    _f_in_noncentrality,
    in_positive(sp.ncfdtr, 3),
)
_by_differences(sp.nctdtr, "prr")
for _name in ("_ncf_pdf", "_ncf_sf"):
    _by_differences(ufunc(_name), "pppp")
for _name in ("_nct_pdf", "_nct_sf"):
    _by_differences(ufunc(_name), "rpr")
inverse_rule(sp.chndtrix, "p df nc", sp.chndtr, "y df nc")
inverse_rule(sp.chndtridf, "x p nc", sp.chndtr, "x y nc")
inverse_rule(sp.chndtrinc, "x df p", sp.chndtr, "x df y")
inverse_rule(sp.ncfdtri, "m n nc p", sp.ncfdtr, "m n nc y")
inverse_rule(sp.ncfdtridfn, "p n nc x", sp.ncfdtr, "y n nc x")
inverse_rule(sp.ncfdtridfd, "m p nc x", sp.ncfdtr, "m y nc x")
inverse_rule(sp.ncfdtrinc, "m n p x", sp.ncfdtr, "m n y x")
inverse_rule(sp.nctdtrit, "df nc p", sp.nctdtr, "df nc y")
inverse_rule(sp.nctdtridf, "p nc t", sp.nctdtr, "y nc t")
inverse_rule(sp.nctdtrinc, "df p t", sp.nctdtr, "df y t")
inverse_rule(ufunc("_ncx2_isf"), "p df nc", ufunc("_ncx2_sf"), "y df nc")
inverse_rule(ufunc("_ncf_isf"), "p m n nc", ufunc("_ncf_sf"), "y m n nc")
inverse_rule(ufunc("_nct_isf"), "p df nc", ufunc("_nct_sf"), "y df nc")
for _family, _kinds in {"nbinom": "pp", "ncf": "ppp", "nct": "pr"}.items():
    for _name in ("mean", "variance", "skewness", "kurtosis_excess"):
        _by_differences(ufunc(f"_{_family}_{_name}"), _kinds)

# Kolmogorov's and Smirnov's

_KOLMOGOROV, _SMIRNOV = ufunc("_kolmogp"), ufunc("_smirnovp")  # the derivatives

_by_differences(_KOLMOGOROV, "p")
_by_differences(_SMIRNOV, "-p")
slopes_rule(sp.kolmogorov, lambda y, x: _KOLMOGOROV(x))
slopes_rule(sp.smirnov, None, lambda y, n, x: _SMIRNOV(np.int64(whole(n)), x))
opposite_rule(ufunc("_kolmogc"), sp.kolmogorov)
opposite_rule(ufunc("_smirnovc"), sp.smirnov)
inverse_rule(sp.kolmogi, "p", sp.kolmogorov, "y")
inverse_rule(sp.smirnovi, "n p", sp.smirnov, "n y")
inverse_rule(ufunc("_kolmogci"), "p", ufunc("_kolmogc"), "y")
inverse_rule(ufunc("_smirnovci"), "n p", ufunc("_smirnovc"), "n y")

# Others of `scipy.stats`


def _located(density: Function, *shapes: Function) -> tuple[Function, ...]:
    """The slopes of a distribution function of `(x, loc, scale, ...)`, from the standard ones."""

    def in_x(y: Numbers, x: Numbers, loc: Numbers, scale: Numbers, *rest: Numbers) -> Numbers:
        return density((in_double(x) - loc) / scale, *rest) / scale

    def in_shape(slope: Function) -> Function:
        return lambda y, x, loc, scale, *rest: slope((in_double(x) - loc) / scale, *rest)

    return (
        in_x,
        lambda y, *args: -in_x(y, *args),
        lambda y, x, loc, scale, *rest: chain((loc - x) / scale, in_x(y, x, loc, scale, *rest)),
        *map(in_shape, shapes),
    )


def _wald_density(y: Numbers, x: Numbers, mean: Numbers, shape: Numbers) -> Numbers:
    x = in_double(x)
    return np.sqrt(shape / (2 * np.pi * x)) / x * np.exp(-shape * (x / mean - 1) ** 2 / (2 * x))


def _wald_in_mean(y: Numbers, x: Numbers, mean: Numbers, shape: Numbers) -> Numbers:
    reach = np.sqrt(shape / (2 * in_double(x)))
    mirrored = np.exp(-((reach * (x / mean - 1)) ** 2)) * sp.erfcx(reach * (x / mean + 1))
    return -shape * mirrored / mean / mean


def _wald_in_shape(y: Numbers, x: Numbers, mean: Numbers, shape: Numbers) -> Numbers:
    """All three scale together."""
    return -(x * _wald_density(y, x, mean, shape) + mean * _wald_in_mean(y, x, mean, shape)) / shape


_CAUCHY = _located(lambda z: 1 / (np.pi * (1 + z * z)))
_WALD = (_wald_density, _wald_in_mean, _wald_in_shape)
_SKEWED = _located(
    lambda z, a: np.sqrt(2 / np.pi) * np.exp(-0.5 * z * z) * sp.ndtr(a * z),
    lambda z, a: -np.exp(-0.5 * z * z * (1.0 + a * a)) / (np.pi * (1.0 + a * a)),
)
_LANDAU = ufunc("_landau_pdf")

slopes_rule(ufunc("_cosine_cdf"), lambda y, x: np.cos(x / 2) ** 2 / np.pi)
slopes_rule(ufunc("_skewnorm_cdf"), *_SKEWED)
inverse_rule(ufunc("_cosine_invcdf"), "p", ufunc("_cosine_cdf"), "y")
inverse_rule(ufunc("_cauchy_ppf"), "p loc scale", _CAUCHY, "y loc scale")
inverse_rule(ufunc("_cauchy_isf"), "p loc scale", opposite(_CAUCHY), "y loc scale")
inverse_rule(ufunc("_invgauss_ppf"), "p mean shape", _WALD, "y mean shape")
inverse_rule(ufunc("_invgauss_isf"), "p mean shape", opposite(_WALD), "y mean shape")
inverse_rule(ufunc("_skewnorm_ppf"), "p loc scale a", _SKEWED, "y loc scale a")
inverse_rule(ufunc("_skewnorm_isf"), "p loc scale a", opposite(_SKEWED), "y loc scale a")
_by_differences(_LANDAU, "rrp")
slopes_rule(
    ufunc("_landau_cdf"),
    lambda y, *args: _LANDAU(*args),
    lambda y, *args: -_LANDAU(*args),
    in_positive(ufunc("_landau_cdf"), 2),
)
opposite_rule(ufunc("_landau_sf"), ufunc("_landau_cdf"))
inverse_rule(ufunc("_landau_ppf"), "p loc scale", ufunc("_landau_cdf"), "y loc scale")
inverse_rule(ufunc("_landau_isf"), "p loc scale", ufunc("_landau_sf"), "y loc scale")
_by_differences(ufunc("_gen_harmonic"), "-r")
_by_differences(ufunc("_normalized_gen_harmonic"), "---r")
