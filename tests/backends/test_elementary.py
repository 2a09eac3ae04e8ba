"""The elementary functions of kernels, beside NumPy's in extended precision."""

import mpmath
import numpy as np
import pytest
from scipy import special

import adcompiler as ad
from adcompiler.driver.kernels import COUNTS

FUNCTIONS = (np.exp, np.expm1, np.tanh, np.log, np.log1p, np.sin, np.cos, np.logaddexp)
SPECIAL = [0.0, -0.0, 1.0, -1.0, np.inf, -np.inf, np.nan, 88.7, 88.8, -103.9, 709.7, 709.8, -745.1]


def every_function(unused, x, y, angles):
    waves = np.sin(angles), np.cos(angles)
    ys = np.exp(x), np.expm1(x), np.tanh(x), np.log(x), np.log1p(x), *waves, np.logaddexp(x, y)
    return unused, (*ys, np.maximum(x, y), np.minimum(x, y))


def samples(dtype):
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    exponents = rng.uniform(info.minexp - info.nmant, info.maxexp - 1, 4000)
    spans = [rng.uniform(-width, width, 4000) for width in (1e-3, 1, 20, 800)]
    poles = np.pi / 2 * np.round(10 ** rng.uniform(0, 13.5, 4000))
    signed = rng.choice([-1, 1], 4000) * 2.0**exponents
    return np.concatenate([SPECIAL, signed, *spans, 1 + spans[0], poles]).astype(dtype)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_each_is_within_four_units_in_the_last_place(dtype):
    x = samples(dtype)
    y, angles = np.abs(np.roll(x, 1)), np.where(np.abs(x) > 1e14, dtype(3), x)
    y[: len(SPECIAL)] = np.where(np.isfinite(SPECIAL), y[: len(SPECIAL)], SPECIAL)
    before = COUNTS.runs
    with np.errstate(all="ignore"):
        _, found = ad.grad(every_function, has_aux=True, backend="native")(1.0, x, y, angles)
        _, exact = every_function(1.0, *(a.astype(np.longdouble) for a in (x, y, angles)))
        assert COUNTS.runs == before + 1
        for function, ours, theirs in zip(FUNCTIONS, found, exact, strict=False):
            wanted = theirs.astype(dtype)
            finite = np.isfinite(wanted)
            assert ours.dtype == dtype
            np.testing.assert_array_equal(ours[~finite], wanted[~finite], function.__name__)
            # An error in the gap of `logaddexp` is one in its result, however small that is.
            scale = np.maximum(abs(wanted), function is np.logaddexp)
            errors = abs(ours - theirs)[finite] / np.spacing(scale[finite])
            assert errors.max() <= 4, function.__name__
    np.testing.assert_array_equal(found[-2:], np.array(exact[-2:], dtype))


EXACT = {
    special.expit: lambda x: 1 / (1 + mpmath.exp(-x)),
    special.log_expit: lambda x: -mpmath.log1p(mpmath.exp(-x)),
    special.erf: mpmath.erf,
    special.erfc: mpmath.erfc,
    special.ndtr: lambda x: mpmath.erfc(float(x) * -(0.5**0.5)) / 2,  # it is rounded there too
    special.xlogy: lambda x, y: x * mpmath.log(y),
    special.xlog1py: lambda x, y: x * mpmath.log1p(y),
}


def scipys_functions(unused, x, y):
    ys = special.expit(x), special.log_expit(x), special.erf(x), special.erfc(x), special.ndtr(x)
    return unused, (*ys, special.xlogy(x, y), special.xlog1py(x, y))


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_scipys_are_within_four_units_too(dtype):
    """Where SciPy's own result is zero or not finite, ours is the same."""
    rng, before = np.random.default_rng(0), COUNTS.runs
    spans = [rng.uniform(-width, width, 400) for width in (1e-3, 1.2, 6, 40, 800)]
    x = np.concatenate([np.repeat(SPECIAL, 7), *spans]).astype(dtype)
    y = np.r_[np.tile(SPECIAL[:7], len(SPECIAL)), abs(rng.permutation(np.ravel(spans)))].astype(
        dtype
    )
    with np.errstate(all="ignore"), mpmath.workdps(30):
        _, found = ad.grad(scipys_functions, has_aux=True, backend="native")(1.0, x, y)
        assert COUNTS.runs == before + 1
        for (function, exact), ours in zip(EXACT.items(), found, strict=True):
            args = (x, y)[: function.nin]
            theirs = function(*args)
            is_usual = np.isfinite(theirs) & (theirs != 0) & np.isfinite(args).all(axis=0)
            assert ours.dtype == dtype
            np.testing.assert_array_equal(ours[~is_usual], theirs[~is_usual], function.__name__)
            for value, *point in zip(*(a[is_usual].tolist() for a in (ours, *args)), strict=True):
                error = abs(value - exact(*map(mpmath.mpf, point)))
                assert error <= 4 * float(np.spacing(dtype(abs(value)))), (function.__name__, point)


def test_the_sine_of_a_huge_angle_is_left_to_numpy():
    def f(x):
        return np.sum(np.sin(x) * x + x)

    x = np.linspace(1, 2, 300)
    gradient = ad.grad(f, backend="native")
    for x[7] in (1.5, 1e13, 1e15, 1e22):
        np.testing.assert_allclose(gradient(x), np.cos(x) * x + np.sin(x) + 1, rtol=1e-12)


def on_complex(unused, z, w):
    return unused, (np.exp(z), z * w, w[3] * z, z * w.real, w**2, np.square(w))


@pytest.mark.parametrize("dtype", [np.complex128, np.complex64])
def test_complex_exponentials_keep_their_digits_and_products_their_bits(dtype):
    rng, before = np.random.default_rng(0), COUNTS.runs
    angles = rng.normal(size=3000) * 10 ** rng.uniform(-20, 13, 3000)
    z = (rng.uniform(-70, 70, 3000) + 1j * angles).astype(dtype)
    z[:4] = 0, complex(1, -0.0), complex(-np.inf, 2), -1e4 + 3j
    w = (rng.normal(size=3000) + 1j * rng.normal(size=3000)).astype(dtype)
    with np.errstate(all="ignore"):
        _, found = ad.grad(on_complex, has_aux=True, backend="native")(1.0, z, w)
        np.testing.assert_array_equal(found[1:], on_complex(1.0, z, w)[1][1:])
    assert COUNTS.runs == before + 1
    exact = np.exp(z.astype(np.clongdouble))
    for ours, theirs in ((found[0].real, exact.real), (found[0].imag, exact.imag)):
        assert np.all(abs(ours - theirs) <= 4 * np.spacing(abs(theirs).astype(ours.dtype)))
        np.testing.assert_array_equal(np.signbit(ours), np.signbit(theirs))


@pytest.mark.parametrize("odd", [710 + 1.5j, 800, np.nan, complex(-np.inf, np.inf), 1e20j])
def test_a_complex_exponential_that_is_out_of_range_is_left_to_numpy(odd):
    z = np.linspace(0, 1 + 1j, 300)
    z[7] = odd
    with np.errstate(all="ignore"):
        _, found = ad.grad(on_complex, has_aux=True, backend="native")(1.0, z, z + 1)
        np.testing.assert_array_equal(found[0].view(float), np.exp(z).view(float))
