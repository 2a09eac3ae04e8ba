"""Typed and machine code give the plain call's bits, types and layouts."""

import cmath
import math

import numpy as np
import pytest
import scipy.special
from fuzz.judge import everything_fused, watched

import adcompiler as ad

RNG = np.random.default_rng(0)


def described(value):
    array = np.asarray(value)
    layout = array.flags.c_contiguous, array.flags.f_contiguous
    return type(value), array.dtype, layout, repr(array.tolist())


def assert_exact(f, *args, compiles=True):
    """`f` returns a value and a tuple."""
    with np.errstate(all="ignore"):
        value, rest = f(*args)
        for backend in ("numpy", "native"):
            with everything_fused(), watched() as (runs, _):
                (found, aux), _ = ad.value_and_grad(f, has_aux=True, backend=backend)(*args)
            assert [*map(described, (found, *aux))] == [*map(described, (value, *rest))]
    assert any(run.code.kernels for run in runs) == compiles


def test_a_product_is_rounded_before_it_is_added():
    def f(s, x):
        count = 0
        for i in range(len(x)):
            for j in range(len(x)):
                count += x[i] * s - x[j] * s != 0
        return s * count, (count, x * s - x * s)

    assert_exact(f, 2.1, RNG.random(40))


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_sum_is_taken_in_the_order_written(dtype):
    def f(s, x):
        total, product = 0.0, 1
        for v in x:
            total += v
            product *= 1 + v / 100
        return s * total, (total, product)

    assert_exact(f, 1.0, np.full(1000, 0.1, dtype))


@pytest.mark.parametrize("limit", [-5.0, 0.3, 5.0])
def test_a_variable_has_the_type_of_the_path_that_ran(limit):
    def f(x, limit, single):
        excess, gain, count = 0, 0.1, 0
        for i in range(len(x)):
            if x[i] > limit:
                excess = excess + x[i]
                gain = single[i]
            count += 1 if x[i] < limit else 0.5
            gain = gain * gain + 0.3
        return x[0] + excess, (excess, -excess, excess // 2, np.abs(excess), gain, count)

    assert_exact(f, RNG.normal(size=9), limit, RNG.random(9, np.float32))


def test_small_integers_wrap_and_pythons_do_not():
    def f(s, pixels):
        found = np.zeros(len(pixels))
        for i in range(len(pixels)):
            found[i] = max(pixels[i], 150) + 100
        return s, (found, pixels * pixels)

    assert_exact(f, 1.0, np.array([200, 100, 3, 255, 156], np.uint8))


def test_a_python_integer_out_of_a_small_types_range_raises():
    def f(s, pixels, step):
        for i in range(len(pixels)):
            s *= pixels[i] + step * i
        return s

    with pytest.raises(OverflowError):
        ad.grad(f, backend="native")(1.0, np.ones(6, np.uint8), 100)


def test_large_integers_are_compared_and_divided_exactly():
    def f(s, big):
        count = 0.0
        for i in range(9):
            count += (big + i > float(big)) + (big + i) / 3 % 2
        return s * count, ()

    assert_exact(f, 1.0, 2**53, compiles=False)


INTEGERS = np.array([-7, -6, -1, 0, 5, 7, 11])
COMPLEX = np.array([0.3 + 400j, 800 + 0.1j, -2 + 0j, -2 - 0j, 1e-9 + 1e-9j, 1 + 1j, 0.5 - 3j])
REALS = np.array([-2.5, -0.0, 0.0, 0.1, 0.3, 7.0, 1e22])
UNARY = [np.tanh, np.sqrt, np.exp, np.log, np.arcsin, np.tan, np.sinh, np.sign, np.reciprocal]
BINARY = [np.fmod, np.remainder, np.floor_divide, np.fmax, np.hypot, np.copysign]


@pytest.mark.parametrize("count", [0, 2])
def test_subtracting_in_place_keeps_the_signs_of_zeros(count):
    def f(s, count):
        real, imaginary, term = REALS * s, np.conj(REALS + 0j), 0
        for _ in range(count):
            term += s
        real[-1] = imaginary[-1] = s
        before = real[1] ** 2 * np.sum(real * real + (imaginary * imaginary).real)
        real -= term
        imaginary -= s
        return before + real[0] + imaginary[0].real, (real, imaginary)

    assert_exact(f, 1.0, count)
    assert ad.grad(f, has_aux=True)(1.0, count)[0] == -3.5 - count


@pytest.mark.parametrize("values", [COMPLEX, REALS, REALS.astype(np.float32)], ids="cds")
def test_a_function_of_one_number_is_the_librarys_own(values):
    def f(s, z):
        found = np.zeros((len(z), 11), z.dtype)
        for i in range(len(z)):
            for k, function in enumerate(UNARY):
                found[i, k] = function(z[i])
            found[i, 9], found[i, 10] = scipy.special.erf(z[i]), (z[i] + 3) / (z[i - 1] - 9)
        return s, (found,)

    assert_exact(f, 1.0, values)


@pytest.mark.parametrize("values", [INTEGERS, INTEGERS.astype(np.int16), REALS], ids="lhd")
def test_a_function_of_two_is_too(values):
    def f(s, a):
        found = np.zeros((len(a), 6))
        for i in range(len(a)):
            for k, function in enumerate(BINARY):
                found[i, k] = function(a[i], 5) + 100 * function(a[i], -3)
        return s, (found, np.fmod(a, -3) * s)

    assert_exact(f, 1.0, values)


def test_a_ufunc_on_an_array_runs_in_strips_with_numpys_values():
    def f(x):
        y = np.arctan(x * 3) * x + np.hypot(scipy.special.j0(x), 2.0)
        return np.max(y * np.arcsinh(x)), (y,)

    assert_exact(f, RNG.normal(size=700))


def test_what_has_no_machine_code_is_called_in_python():
    def f(x):
        total = 0.0
        for i in range(len(x)):
            total += x[i] * round(float(x[i]), 2) + math.comb(9, i) + cmath.phase(complex(i, 1))
        return total, ()

    assert_exact(f, RNG.normal(size=8))


def test_an_exception_from_such_a_call_is_raised_at_its_line():
    def f(s):
        for i in range(9):
            s *= math.factorial(5 - i)
        return s

    with pytest.raises(ValueError, match="negative") as caught:
        ad.grad(f, backend="native")(1.0)
    assert caught.traceback[-1].lineno + 1 == f.__code__.co_firstlineno + 2


@pytest.mark.parametrize("size", [5, 500])
def test_one_argument_gives_one_result_wherever_it_is_computed(size):
    def f(x):
        y, count = np.tanh(x) * 1.0, 0
        for i in range(len(x)):
            count += np.tanh(x[i]) == y[i]
        return x[0] * count

    x = RNG.normal(size=size)
    assert ad.grad(f, backend="native")(x)[0] == size


@pytest.mark.parametrize("exponent", [3, 4, -4, 6, 12, -13, 1.5, -2.5])
def test_a_constant_power_is_within_four_units(exponent):
    def f(s, x, exponent=exponent):
        return s, x**exponent * s + 0.0

    x = np.concatenate([RNG.uniform(0.5, 4, 20_000), [0.0, np.inf, 1e200, 1e-200]])
    with np.errstate(all="ignore"):
        found = ad.grad(f, has_aux=True, backend="native")(1.0, x)[1]
        wanted = (x.astype(np.longdouble) ** exponent).astype(float)
    np.testing.assert_array_max_ulp(found, wanted, 4)


@pytest.mark.parametrize("order", ["C", "F"])
def test_results_lie_in_memory_as_numpys_do(order):
    def f(s, a, b):
        total = a * s
        for _ in range(9):
            total = np.abs(total) + a
        total.ravel()[0] = 5.0
        mixed = (a + b, np.copy(a), a.copy(), a[:, [0, 2]], b.T * 2, a[:, :1] * b, np.roll(a, 1, 0))
        return total[0, 0], (total, *mixed)

    assert_exact(f, 0.5, np.array(RNG.normal(size=(6, 5)), order=order), RNG.normal(size=(6, 5)))


@pytest.mark.parametrize("switch", [0, 7, 50])
def test_the_built_in_sum_rounds_as_this_python_does(switch):
    def f(s, x, switch):
        tenths = sum(0.1 * s for _ in range(len(x)))
        mixed = sum(0.1 if i < switch else x[i] for i in range(len(x)))
        return tenths, (mixed, sum([1e16, s, -1e16, 3, 0.1]), sum(math.sqrt(v) for v in x))

    assert_exact(f, 1.0, RNG.random(30), switch)


def a_number(gain, count):
    total = 0.0
    for i in range(count):
        if i >= 0:
            total += float(gain[0] * np.float32(0.1))
    return total


def a_number_read_before(gain, count):
    total, first = 0.0, gain[0]
    for _ in range(count):
        total += float(first * np.float32(0.1))
    return total


def a_row(gain, count):
    total = 0.0
    for _ in range(count):
        total += float(np.sum(gain[:6] * np.float32(0.1)))
    return total


def an_array_that_was_written(gain, count):
    own, total = gain.copy(), 0.0
    own[1] = 3.0
    for _ in range(count):
        total += float(own[0] * np.float32(0.1))
    return total


def a_gather(gain, count):
    return np.sum(np.abs(gain[np.zeros(count, int)] * np.float32(0.1)), dtype=float)


def a_broadcast(gain, count):
    return np.sum(np.abs(np.full((count, 1), np.float32(0.1)) * gain), dtype=float)


@pytest.mark.parametrize("backend", ["numpy", "native"])
@pytest.mark.parametrize(
    "f", [a_number, a_number_read_before, a_row, an_array_that_was_written, a_gather, a_broadcast]
)
def test_a_long_sum_of_cotangents_in_single_precision_keeps_its_digits(f, backend):
    with everything_fused(), watched() as (runs, _):
        found = ad.grad(f, backend=backend)(np.ones(7, np.float32), 30_000)
    assert found.dtype == np.float32 and found[0] == pytest.approx(3000, rel=3e-7)
    assert bool(runs[0].code.kernels) == (backend == "native")


def test_a_sum_that_meets_no_narrow_term_stays_wide():
    def f(s, x):
        first = 0
        for item in x.astype(np.float32):
            if item > 1:
                first = item
                break
        return 0.1 * sum([0.1, s, first]) + s, (x * x + x * 2,)

    assert_exact(f, 0.1, RNG.random(9))


def test_a_bound_applied_twice_treats_nan_and_negative_zero_as_python_does():
    def f(s, x):
        out = np.ones((len(x), 4))
        for i, v in enumerate(x):
            out[i, 0] = max(0.0, max(v, 0.0))
            out[i, 1] = min(1.0, min(v, 1.0))
            out[i, 2] = max(0.0, max(v, np.maximum(0.0, 0.0)))
            low = np.where(v < 1, 1.0, v)
            out[i, 3] = np.where(low > 1, low, 1.0)
        return 2 * s, (out,)

    assert_exact(f, 0.1, np.array([-0.0, 0.0, np.nan, 2.0, -1.0]))


def test_a_bound_on_a_narrow_product_with_zero_keeps_its_sign():
    def f(s, x, n):
        out, tripled = np.ones((2, 3), order="F"), x * 3
        zeros = tripled[1::2] * 0
        for i in range(n):
            out.T[:, i % 2][:] = min(zeros[0], 0)
        return 2 * s, (out,)

    assert_exact(f, 0.1, -np.ones(6, np.float32), 4)


def test_a_slice_of_one_element_broadcasts_in_a_kernel():
    def f(s, a):
        return 2 * s, (a * a[:, :1] * s + a[-1:] - a[2:3, 1:2],)

    assert_exact(f, 0.1, RNG.random((6, 7)))


@pytest.mark.parametrize("truth", [True, np.True_])
@pytest.mark.parametrize("function", [abs, math.fabs, math.erf, scipy.special.expit])
def test_a_number_that_is_still_a_truth_value_has_slopes(function, truth):
    def f(x, r):
        if x > 5:
            r = x * 2
        return x * function(r)

    with watched() as (runs, crashes):
        assert ad.grad(f, backend="numpy")(1.0, truth) == pytest.approx(float(function(truth)))
    assert runs and not crashes
