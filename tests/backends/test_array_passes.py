"""What kernels do to passes over arrays changes no derivative: gathers, first additions and copies.

Each program is compared with the NumPy back end, at lengths around every limit that those have.
"""

import random
from unittest import mock

import numpy as np
import pytest
from fuzz.judge import everything_fused, imported, in_small_pieces, watched
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal

import adcompiler as ad
from adcompiler.driver import kernels

STENCIL = """
import numpy as np

def f(u, c, steps):
    u, v = u.copy(), np.sin(u)
    for _ in range(steps):
        {update}
    return np.sum(u * np.cos(v)) + np.sum({last})
"""
UPDATES = (
    "u[{0}] += 0.1 * ({1})",
    "v[{0}] = {1}",
    "u[{0}] = 0.5 * v[{0}] + 0.1 * ({1}); u, v = v, u",
    "w = np.zeros_like(u); w[{0}] = 0.2 * ({1}); u, v = w + 0.5 * u, u",
    "flux = {1}; u[{0}] -= 0.1 * flux * c",
)
TERMS = ("{0}", "c * {0}", "{0} * {1}", "{0} / (2 + {1} ** 2)", "np.tanh({0} - {1})", "0.3 * {0}")


def stencil(seed):
    """Its source, and how many elements on each axis its slices leave out."""
    rng = random.Random(seed)
    reaches = [rng.choice([0, 1, 1, 2, 2, 4, 18]) for _ in range(rng.choice([1, 1, 2, 2, 3]))]
    steps = [rng.choice([1, 1, 1, 1, -1]) for _ in reaches]

    def part(reach, step):
        start = rng.randint(0, reach)
        if step < 0:
            return f"{start - reach - 1}:{start - 1 if start else ''}:-1"
        return f"{start}:{start - reach or ''}"

    def index():
        return ", ".join(map(part, reaches, steps))

    def expression():
        terms = (rng.choice(TERMS) for _ in range(rng.randint(2, 5)))
        return " + ".join(
            t.format(*(f"{rng.choice('uuv')}[{index()}]" for _ in "ab")) for t in terms
        )

    update = rng.choice(UPDATES).format(index(), expression())
    return STENCIL.format(update=update, last=expression()), reaches


def natively(f, *args, argnums=0):
    with everything_fused(), watched() as (runs, crashes):
        found = ad.value_and_grad(f, argnums, backend="native")(*args)
    assert runs[-1].code.kernels and not crashes
    return found


def check(f, *args, argnums=0, rtol=1e-11):
    found = natively(f, *args, argnums=argnums)
    wanted = ad.value_and_grad(f, argnums, backend="numpy")(*args)
    for ours, theirs in zip(*(ad.flatten(x)[:1] for x in (found, wanted)), strict=True):
        assert_allclose(ours, theirs, rtol, rtol * np.max(abs(theirs)))


def check_stencil(seed):
    (source, reaches), rng = stencil(seed), np.random.default_rng(seed)
    only_open = mock.patch.object(kernels, "_COMPILED_IN", ((0, np.inf),))
    with imported(source) as f, in_small_pieces(seed % 3 == 0):
        check(
            f, rng.normal(size=[n + rng.integers(1, 12) for n in reaches]), 0.7, 2, argnums=(0, 1)
        )
        with only_open, imported(source + "#" * (len(source) % 2)) as again:
            for length in (0, 1, 2, 3, 5, 19, 256, 257, 600):
                shape = [n + 2 for n in reaches[:-1]] + [reaches[-1] + length]
                check(again, rng.normal(size=shape), 0.7, 2, argnums=(0, 1))


@pytest.mark.parametrize("seed", range(4))
def test_stencils(seed):
    check_stencil(seed)


def weights(y):
    return np.sum(y * np.cos(np.arange(y.size).reshape(y.shape)))


FIRST_TOUCHES = {
    "all": lambda y: y * y,
    "transposed": lambda y: y.T * 2,
    "all but a row": lambda y: y[1:],
    "all but a column": lambda y: y[:, :-1],
    "every other": lambda y: y[:, ::2],
    "reversed": lambda y: y[::-1, ::-1],
    "one row for all": lambda y: y[:1] + np.ones(y.shape),
    "twice, and shifted": lambda y: y[:, 1:] * y[:, :-1],
    "summed": lambda y: y.sum(axis=0) ** 2,
    "a product": lambda y: y.T @ y,
    "a product of a part": lambda y: y[1:] @ y[:-1].T,
    "a mask": lambda y: y[y > 0.2],
}


@pytest.mark.parametrize("use", FIRST_TOUCHES.values(), ids=FIRST_TOUCHES)
def test_a_cotangent_is_set_only_where_all_of_it_is(use):
    """New memory holds NaN here, so an element that was neither cleared nor set would show."""

    def f(x):
        return weights(use(np.cumsum(np.tanh(x), axis=1)))

    for shape in (40, 35), (40, 3):
        check(f, np.random.default_rng(0).normal(size=shape))


@pytest.mark.parametrize(
    "subscripts",
    [
        "bij,bjk->bik",
        "bqhd,bkhd->bhqk",
        "ibj,jbk->kbi",
        "bij,j->ib",
        "j,jbi->bi",
        "bjd,jdk->kb",
        "bij,ij->b",
    ],
)
def test_a_stack_of_products_gives_the_same_bits_in_pieces(subscripts):
    def f(a, b):
        return weights(np.tanh(np.einsum(subscripts, np.sin(a), np.cos(b))))

    lengths, rng = (
        dict(zip("bijkqhd", (9, 7, 35, 6, 8, 3, 34), strict=True)),
        np.random.default_rng(0),
    )
    a, b = (
        rng.normal(size=[lengths[x] for x in own]) for own in subscripts.split("->")[0].split(",")
    )
    with in_small_pieces():
        check(f, a, b, argnums=(0, 1))
        assert_array_equal(*(natively(f, a, b)[1] for _ in range(2)))


def scatter_rows(x, count):
    rows, total = np.arange(len(x)) * 7 % 11 - 3, np.ones((count, *x.shape[1:]))
    np.add.at(total, rows, np.sin(x))
    np.subtract.at(total, rows[::2], x[0])
    return total * total


def stack_of(x):
    return x[:, :9].reshape(-1, 3, 3) + 2 * np.eye(3)


WHOLE_ARRAYS = {
    "rows of a short array": lambda x: scatter_rows(x, 12),
    "rows of a long array": lambda x: scatter_rows(x, 500),
    "some windows": lambda x: sliding_window_view(np.cos(x), 4, axis=0)[1::3, :, ::2] ** 2,
    "determinants": lambda x: np.linalg.det(stack_of(x)) + np.linalg.slogdet(stack_of(x))[1],
    "inverses": lambda x: np.linalg.inv(stack_of(x)) @ np.linalg.solve(stack_of(x), stack_of(-x)),
    "large determinants": lambda x: np.linalg.det(np.tanh(x[:39, :13].reshape(3, 13, 13))),
    "one pass": lambda x: np.einsum("ij,ij,j->i", x, np.sin(x), x[0]),
    "ragged rows": lambda x: np.exp(x - x.max(axis=1, keepdims=True)).sum(axis=0),
}


@pytest.mark.parametrize("part", WHOLE_ARRAYS.values(), ids=WHOLE_ARRAYS)
def test_whole_arrays_against_differences(part):
    def f(x):
        return weights(part(x))

    x, step = np.random.default_rng(0).uniform(-0.5, 0.5, (2, 40, 14))
    value, gradient = natively(f, x)
    assert value == pytest.approx(f(x), rel=1e-12)
    slope = (f(x + 1e-6 * step) - f(x - 1e-6 * step)) / 2e-6
    assert np.sum(gradient * step) == pytest.approx(slope, rel=1e-6)
    check(f, x)


def test_a_reciprocal_that_overflows():
    def f(x, divisors):
        return np.sum(1e-300 * (x / divisors) + x * 0.0)

    divisors = np.array([1e-310, 5e-324, 1.0, 1e308, -3e-309])
    assert_allclose(natively(f, divisors, divisors)[1], 1e-300 / divisors, 1e-14)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("exponent", [1.7, 1.0, 0.0, 0.3, -1.2, 2.0])
def test_the_slope_of_a_power_keeps_its_digits(dtype, exponent):
    source = "import numpy as np\ndef f(x, p):\n    return np.sum(2 * x**p + x * 0)\n"
    info = np.finfo(dtype)
    for base in (0.4, info.tiny**0.6, info.max**0.4, *[0] * (exponent >= 1)):
        x = np.full(5, base, dtype)
        wanted = exponent and 2 * exponent * np.longdouble(x[0]) ** (exponent - 1)
        if wanted == 0 or info.tiny < abs(wanted) < info.max:
            with imported(source) as f, np.errstate(all="ignore"):  # anew, so not yet careful
                found = natively(f, x, exponent)[1]
            assert_allclose(found, np.full(5, wanted, dtype), 500 * info.eps)


def test_what_is_hoisted_from_a_loop_that_does_not_run_has_no_slope():
    def f(scale, data):
        total = scale
        for x in data:
            total += x * np.sqrt(scale - 1) + np.log(scale - 1)
        return total

    assert natively(f, 0.5, np.zeros(0)) == (0.5, 1.0)
    assert natively(f, 5.0, np.ones(40))[1] == pytest.approx(1 + 40 * (0.25 + 0.25))


def test_the_slope_of_a_sine_at_a_huge_angle():
    def f(x):
        total = 0.0
        for angle in x:
            total += np.sin(angle)
        return total

    x = np.array([0.3, 1e13, 1e15, -1e300, 2.0])
    assert_allclose(natively(f, x)[1], np.cos(x), 1e-14)


@pytest.mark.parametrize("place", [0, 70_001, -1])
def test_a_large_gradient_is_cleared_and_searched_by_the_threads(place):
    def f(x):
        return np.sum(np.where(x[1:] > 0, np.sqrt(x[1:]), 0.0))

    x = np.full(300_007, 4.0)
    x[1:][place] = -1.0
    for _ in range(3):
        with np.errstate(invalid="ignore"):
            assert_array_equal(natively(f, x)[1], np.r_[0, np.where(x[1:] > 0, 0.25, 0)])
