"""Array functions on the device, beyond the rows: ties, wrapped indices, CuPy's own ways."""

import numpy as np
import pytest
from library import IS_REAL, counting, cupy, cupyx
from moving import to_device, to_host

import adcompiler as ad

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

X = np.array([[0.7, -1.3, 0.4], [1.9, 0.2, -0.8]])
WRAPPED, REPEATED = cupy.array([7, -8, 2]), cupy.array([2, 0, 2, 2])
MASK, COUNTS = cupy.array([[True, False, True], [False, True, True]]), cupy.array([2, 0, 3])
ZEROED = cupy.array(X * [[0, 1, 0], [1, 0, 1]])
STEP = 1e-5


def on_tape(function):
    def taped(x):
        with np.errstate(all="ignore", call=None):
            return function(x)

    return taped


def scored(function):
    """A loss that weighs each element of a result differently, and is not linear in it."""

    def loss(x):
        y = cupy.ravel(function(x))
        return cupy.sum(cupy.sin(y + cupy.arange(y.size)))

    return loss


def changed(write):
    def call(x):
        a = x * x
        write(a, x)
        return a

    return call


def drawn(draw):
    def call(x):
        cupy.random.seed(3)
        return draw(x) + cupy.random.normal()

    return call


def flat_writes(a, x):
    a.flat[4:0:-1] = x[0, :2]
    a.T.flat[-1] = x[0, 0]


def fit_and_samples(x):
    y = x[0] * x[1]
    return cupy.concatenate([cupy.polyfit(x[0], y, 1, w=2 + x[1]), y])


def fused(x):
    return SOFTPLUS(x, 2.0)


def softplus(x, scale):
    return cupy.log1p(cupy.exp(scale * x))


SOFTPLUS = cupy.fuse(softplus) if IS_REAL else None

HALF_NAN = np.array([[0, complex(np.nan, 0), 0], [complex(0, np.nan), 0, 0]])
CALLS = {
    "take wraps": lambda x: cupy.take(x, WRAPPED) * x.take(WRAPPED, 1) * cupy.take(x, 9),
    "put wraps": changed(lambda a, x: cupy.put(a, WRAPPED, x[0, :2])),
    "NumPy's put wraps": changed(lambda a, x: np.put(a.T, WRAPPED, x[0, :2])),
    "put clips": changed(lambda a, x: a.put(WRAPPED, x[1], "clip")),
    "putmask": changed(lambda a, x: cupy.putmask(a, MASK, x[0, :2])),
    "place": changed(lambda a, x: cupy.place(a, MASK, x[1])),
    "copyto": changed(lambda a, x: cupy.copyto(a, x[:1], where=MASK)),
    "scatter_add": changed(lambda a, x: cupyx.scatter_add(a, (0, REPEATED), x.ravel()[:4])),
    "add.at wraps": changed(lambda a, x: cupy.add.at(a.T, WRAPPED, x.T)),
    "add.at a slice": changed(lambda a, x: cupy.add.at(a, slice(1), x[1])),
    "flat reads": lambda x: x.T.flat[1::2] * x.flat[-2] + x.T.flat.copy()[:3],
    "flat writes": changed(flat_writes),
    "as_strided": lambda x: cupy.lib.stride_tricks.as_strided(x * x, (3, 2), (8, 16)),
    "roll by an array": lambda x: cupy.roll(x, COUNTS[:2], (1, 0)),
    "repeat by an array": lambda x: np.repeat(x, COUNTS, 1),
    "compress": lambda x: np.compress(MASK[0], x, 1),
    "trim_zeros": lambda x: cupy.trim_zeros(x[0] * MASK[1]),
    "reduceat": lambda x: cupy.add.reduceat(x, REPEATED, 1),
    "cumprod of zeros": lambda x: cupy.cumprod(x - ZEROED, 1),
    "prod of zeros": lambda x: cupy.prod(x - ZEROED, 1),
    "i0": lambda x: cupy.i0(30 * x) / cupy.cosh(30 * x),
    "weighted cov": lambda x: cupy.cov(x, aweights=2 + x[0]),
    "polymul": lambda x: cupy.polymul(x[0], x[1]),
    "wide wrap": lambda x: cupy.pad(x, ((0, 0), (1, 17)), "wrap"),
    "nearest quantiles": lambda x: cupy.quantile(x, COUNTS / 4, 1, method="nearest"),
    "normal": drawn(lambda x: cupy.random.normal(x[0], 2 + x)),
    "uniform": drawn(lambda x: cupy.random.uniform(x[0], 5.0, (2, 3))),
    "laplace": drawn(lambda x: cupy.random.laplace(x[0], 2 + x)),
    "logistic": drawn(lambda x: cupy.random.logistic(x, 2 + x[1])),
    "gumbel": drawn(lambda x: cupy.random.gumbel(x[0], 2 + x[1], (2, 3))),
    "lognormal": drawn(lambda x: cupy.random.lognormal(x[0], 0.5 + x / 9)),
    "rayleigh": drawn(lambda x: cupy.random.rayleigh(2 + x)),
    "exponential": drawn(lambda x: cupy.random.exponential(2 + x[0], 3)),
    "permutation": drawn(lambda x: cupy.random.permutation(x.ravel())),
    "shuffle": drawn(changed(lambda a, x: cupy.random.shuffle(a.T))),
    **{
        f"complex {f.__name__}": lambda x, f=f: abs(f(x * (1 + 0.5j) + cupy.asarray(HALF_NAN), 1))
        for f in (cupy.nansum, cupy.nanprod, cupy.nanmean, cupy.nanvar, cupy.nanstd)
    },
    "a generator's exponential": lambda x: cupy.random.default_rng(1).exponential(2 + x),
    "a generator": lambda x: cupy.random.default_rng(1).uniform(x[0], 4 + x[1]),
    "a random state": lambda x: cupy.random.RandomState(1).normal(scale=2 + x),
}
BEYOND_THE_STAND_IN = {
    "fuse": fused,
    "take_along_axis wraps": lambda x: cupy.take_along_axis(x, WRAPPED[None], 1),
    "logspace of many bases": lambda x: cupy.logspace(x[0, 0], 1.0, 3, base=2 + x[1]),
    "weighted polyfit": fit_and_samples,
    "wide odd reflection": lambda x: cupy.pad(x, ((0, 0), (1, 17)), "reflect", reflect_type="odd"),
    "rsqrt": lambda x: cupyx.rsqrt(2 + x),
    "flat steps": lambda x: sum([k * v for k, v in enumerate(x.T.flat)]),
    "r_ and c_": lambda x: cupy.c_[cupy.r_[x[0], x[1, 0]], cupy.r_[x[1, 1:], x[0, 1:]]],
    "piecewise": lambda x: cupy.piecewise(x, [MASK, x > 1], [x[0, 0], x[1, 1], x[0, 2]]),
    "lists": lambda x: cupy.vstack([[x[0, 0], x[1, 1]], cupy.tile([x[0, 1]], 2)]),
}
CALLS |= BEYOND_THE_STAND_IN if IS_REAL else {}


def slopes(function, x):
    """Central differences along each element, on the leading axes."""
    steps = STEP * np.eye(x.size).reshape(-1, *x.shape)
    rises = [to_host(function(to_device(x + h)) - function(to_device(x - h))) for h in steps]
    return np.reshape(rises, x.shape + np.shape(rises[0])) / (2 * STEP)


@pytest.mark.parametrize("name", CALLS)
def test_derivatives_match_finite_differences(name):
    loss, v = scored(CALLS[name]), np.cos(X)
    expected = slopes(loss, X)
    for function in (loss, on_tape(loss)):
        value, gradient = ad.value_and_grad(function)(to_device(X))
        np.testing.assert_allclose(to_host(value), to_host(loss(to_device(X))), 1e-12)
        np.testing.assert_allclose(gradient.get(), expected, 1e-5, 1e-6)
    _, slope = ad.jvp(loss, [to_device(X)], [to_device(v)])
    np.testing.assert_allclose(to_host(slope), np.sum(expected * v), 1e-5, 1e-6)
    gradient = ad.grad(on_tape(loss))
    rise = gradient(to_device(X + STEP * v)) - gradient(to_device(X - STEP * v))
    curvature = ad.hvp(on_tape(loss))(to_device(X), to_device(v))
    np.testing.assert_allclose(curvature.get(), rise.get() / (2 * STEP), 1e-4, 1e-5)


@pytest.mark.parametrize("name", [name for name in CALLS if "polyfit" not in name])
def test_gradient_makes_no_more_transfers(name):
    loss, x = scored(CALLS[name]), to_device(X)
    gradient = ad.grad(loss)
    gradient(x)
    with counting() as plain:
        loss(x)
    with counting() as ours:
        gradient(x)
    if plain.syncs is None:
        pytest.skip("this library does not count")
    assert ours.syncs <= plain.syncs
    assert ours.uploads <= plain.uploads


@pytest.mark.parametrize(
    ("loss", "expected"),
    [
        (cupy.max, [0.5, 0, 0.5, 0]),
        (cupy.nanmin, [0, 0.5, 0, 0.5]),
        (cupy.median, [0.25] * 4),
        (lambda x: cupy.sum(cupy.sort(x) * cupy.arange(4)), [2.5, 0.5, 2.5, 0.5]),
        (lambda x: cupy.sum(cupy.unique(x) * (1 + cupy.arange(2))), [1, 0.5, 1, 0.5]),
        (lambda x: cupy.sum(cupy.maximum(x, 3.0)), [0.5, 0, 0.5, 0]),
    ],
)
def test_ties_share_evenly(loss, expected):
    for function in (loss, on_tape(loss)):
        np.testing.assert_allclose(ad.grad(function)(cupy.array([3.0, 1, 3, 1])).get(), expected)


def test_maximum_at_credits_a_winner_that_cupy_rounds():
    def total(x):
        a = x * x
        cupy.maximum.at(a, REPEATED, x)
        return a.sum()

    gradient = ad.grad(total)(cupy.array([0.7, -1.3, 0.4, 1.9]))
    np.testing.assert_allclose(gradient.get(), [1.4, -2.6, 0, 4.8])


def test_put_at_repeated_indices_credits_the_value_that_was_kept():
    def kept(values):
        a = cupy.zeros(3)
        a.put(REPEATED, values)
        return a[2]

    values = np.array([1.0, 2, 3, 4])
    value, gradient = ad.value_and_grad(kept)(to_device(values))
    assert float(value) in (1, 3, 4)
    np.testing.assert_array_equal(gradient.get(), values == float(value))


@pytest.mark.parametrize(
    ("write", "error"),
    [
        (lambda a, x: a.put(WRAPPED, x, "raise"), IndexError),
        (lambda a, x: cupy.multiply.at(a[0], REPEATED, x[0, 0]), NotImplementedError),
        (lambda a, x: cupy.copyto(a, x.ravel()), ValueError),
        (lambda a, x: a.astype(float, casting="safe"), TypeError),
    ],
)
def test_call_that_cupy_refuses_still_raises(write, error):
    loss = scored(changed(write))
    for function in (loss, ad.grad(loss)):
        with pytest.raises(error):
            function(to_device(X))
