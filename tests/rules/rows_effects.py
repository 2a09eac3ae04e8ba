"""Functions that write to an array, call back, or advance a random generator."""

import math

import numpy as np
from adcompiler.rules.numpy import writes
from adcompiler.rules.own import with_value
from table import Row, given, number, real, uniform

MATRIX, CUBE = (3, 4), (2, 3, 2)
MASK = np.arange(12).reshape(3, 4) % 3 == 1
REPEATS = np.array([2, 0, 2, -1, 0, 1])
AT = (
    np.add, np.subtract, np.multiply, np.divide, np.logaddexp, np.maximum, np.minimum, np.fmax,
    np.fmin,
)  # fmt: skip
GENERATORS = (np.random.default_rng, np.random.RandomState)


def writing(write, *arguments, covers=(), **options):
    """A row for `write(target, values)`, whose target is a strided part of the result."""

    def call(a, values):
        whole = np.stack([a * a, a], -1) + 0 * np.sum(values)
        write(whole[..., 0], values)
        return whole

    options.setdefault("complex", True)
    return Row(call, *arguments, covers=[*Row(write).covers, *covers], **options)


def at(ufunc, index):
    return lambda a, b: ufunc.at(a, index, b)


def drawing(make, name, *parameters, **options):
    method = getattr(type(make(0)), name)

    def of_one(a):
        rng = make(1)
        return method(rng, a, **options) + rng.random()

    def of_two(a, b):
        rng = make(1)
        return method(rng, a, b, **options) + rng.random()

    return Row([of_one, of_two][len(parameters) - 1], *parameters, covers=[with_value])


def shuffling(make, **options):
    def call(a):
        rng, array, items = make(1), a * a, list(a)
        rng.shuffle(array, **options)
        rng.shuffle(items)
        return array * np.array(items) + rng.random()

    return call


def from_the_global_generator(a):
    np.random.seed(2)
    return np.random.normal(a, a * a) * np.random.normal() * np.random.permutation(a)


def two_results(x, scale, *, power=2):
    return (math.sin(x) * scale if x > 0 else x**power), x * x


WRITES = [
    writing(lambda a, b: a.fill(b), MATRIX, number()),
    writing(lambda a, b: a.fill(b), (), ()),
    writing(lambda a, b: np.copyto(a, b), MATRIX, MATRIX, any_shape=True),
    writing(lambda a, b: np.copyto(a, b, "unsafe", where=MASK), MATRIX, (1, 1, 4)),
    writing(lambda a, b: np.copyto(a, [b, b, 1, 2], where=MASK[0]), MATRIX, number()),
    writing(lambda a, b: np.put(a, [1, -2, 1, 7, 3], b), MATRIX, (2,)),
    writing(lambda a, b: np.put(a, [[13, -14]], b, mode="wrap"), MATRIX, (3,)),
    writing(lambda a, b: a.put([13, -14], b, mode="clip"), MATRIX, number()),
    writing(lambda a, b: a.put(0, b), (), number()),
    writing(lambda a, b: np.putmask(a, MASK, b), MATRIX, (5,)),
    writing(lambda a, b: np.place(a, MASK, b), MATRIX, (3,)),
    writing(lambda a, b: np.put_along_axis(a, REPEATS.reshape(3, 2) // 2, b, 1), MATRIX, (2,)),
    writing(lambda a, b: np.put_along_axis(a, REPEATS[None, :4], b, axis=0), MATRIX, number()),
    Row(lambda a, b: (np.put_along_axis(a, REPEATS, b, None), a * a)[1], MATRIX, (6,)),
    *[
        writing(lambda a, b: np.fill_diagonal(a, b), shape, (2,))
        for shape in (MATRIX, (5, 2), (3, 3, 3), (0, 2))
    ],
    writing(lambda a, b: np.fill_diagonal(a, b, wrap=True), (7, 2), (3,)),
    writing(lambda a, b: a.sort(), MATRIX, ()),
    writing(lambda a, b: a.sort(axis=0, kind="stable"), MATRIX, ()),
    writing(lambda a, b: a.partition(2), MATRIX, ()),
    *[
        writing(
            at(ufunc, REPEATS),
            (4, 2),
            uniform(0.5, 2, 6, 2),
            covers=[ufunc.at, writes.added, writes.contested],
            complex=ufunc is not np.logaddexp,
        )
        for ufunc in AT
    ],
    *[
        writing(at(ufunc, index), MATRIX, number(), complex=False)
        for ufunc in (np.add, np.multiply, np.maximum)
        for index in [(REPEATS, REPEATS), (slice(1, None), [0, 0]), MASK, (1, 2), []]
    ],
    writing(at(np.multiply, [0, 0, 1, 1, 1]), (3,), given([0, 2, 0, 3, 0])),
    writing(lambda a, b: np.negative.at(a, REPEATS), MATRIX, ()),
    writing(lambda a, b: np.add.at(a, [1, 0, 1], a), MATRIX, ()),
]

CALLBACKS = [
    Row(
        lambda a, b: np.piecewise(a, [a < -0.3, a > 0.3], [np.sin, lambda v: v * b, b]),
        (8,),
        real(),
    ),
    Row(lambda a: np.piecewise(a, a > 0, [np.power, 1], 3), (3,)),
    Row(lambda a: np.piecewise(a, [a > 0], [np.sin, np.cos]), (3,), any_shape=True),
    Row(lambda a, b: np.apply_along_axis(lambda v: v @ v * b, 0, a), CUBE, (), complex=True),
    Row(lambda a, b: np.apply_along_axis(np.outer, -2, a, b=b), CUBE, (4,), complex=True),
    Row(lambda a: np.apply_along_axis(np.sum, 0, a), (3,)),
    Row(lambda a: np.apply_over_axes(np.prod, a, [0, -1]), CUBE, complex=True),
    Row(lambda a: np.apply_over_axes(np.cumsum, a, 1), CUBE),
    Row(np.vectorize(two_results), (2, 3), (3,), covers=[np.vectorize]),
    Row(lambda a, b: np.vectorize(lambda v: v * b, [float], cache=True)(a), (3,), number()),
    Row(np.vectorize(math.sin, otypes=[float]), (3,), any_shape=True),
    Row(lambda a, b: np.vectorize(two_results, cache=True)(a, scale=b, power=3), (3,), (2, 1)),
    Row(lambda a, b: np.vectorize(np.polyval, excluded={0})(a, b), (3,), (2,), complex=True),
    Row(np.vectorize(np.convolve, signature="(n),(m)->(k)"), (2, 3), (2, 1, 2), complex=True),
    Row(lambda a: np.vectorize(otypes=[float])(math.exp)(a), (2,)),
]

SCALE = uniform(0.5, 1, 3)
DRAWS = [
    *[
        drawing(make, name, real(2, 1, low=-1, high=0), SCALE)
        for make in GENERATORS
        for name in ("normal", "lognormal", "uniform", "laplace", "logistic", "gumbel")
    ],
    *[drawing(make, name, SCALE) for make in GENERATORS for name in ("exponential", "rayleigh")],
    *[drawing(make, name, (5,)) for make in GENERATORS for name in ("permutation", "choice")],
    *[drawing(make, "normal", number(), number(1, 2)) for make in GENERATORS],
    *[drawing(make, "normal", number(), SCALE, size=(3, 3)) for make in GENERATORS],
    *[Row(shuffling(make), s, complex=True) for make in GENERATORS for s in ((5,), MATRIX)],
    Row(shuffling(np.random.default_rng, axis=1), MATRIX),
    drawing(np.random.default_rng, "permutation", MATRIX, axis=1),
    drawing(np.random.default_rng, "choice", MATRIX, size=2, replace=False, axis=1),
    Row(lambda a: np.random.default_rng(0).normal(scale=a, size=0), number(1, 2)),
    Row(from_the_global_generator, (3,)),
]

ROWS = [*WRITES, *CALLBACKS, *DRAWS]
