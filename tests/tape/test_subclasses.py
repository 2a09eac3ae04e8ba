"""Subclasses of `ndarray` that are written in Python, and arrays of objects."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from tape.verdicts import POINT, check, refused, right

import adcompiler as ad

MASK = [False, True, False, False]


class Tagged(np.ndarray):
    """The subclass of NumPy's manual: an attribute, and nothing else."""

    def __new__(cls, values, gain=1.0):
        made = np.asarray(values).view(cls)
        made.gain = gain
        return made

    def __array_finalize__(self, source):
        self.gain = getattr(source, "gain", 1.0)


class Length(np.ndarray):
    """Numbers in a unit, which every ufunc and function converts to metres."""

    def __new__(cls, values, metres=1.0):
        made = np.array(values, float).view(cls)
        made.metres = metres
        return made

    def __array_finalize__(self, source):
        self.metres = getattr(source, "metres", 1.0)

    def __array_ufunc__(self, ufunc, method, *inputs, out=(), **options):
        result = super().__array_ufunc__(ufunc, method, *map(in_metres, inputs), **options)
        if not out:
            return Length(result) if result.dtype.kind == "f" else result
        out[0].view(np.ndarray)[...] = result / out[0].metres
        return out[0]

    def __array_function__(self, function, types, args, kwargs):
        if function is np.concatenate:
            return Length(function._implementation([in_metres(part) for part in args[0]]))
        return super().__array_function__(function, types, args, kwargs)

    def __mul__(self, other):
        return super().__mul__(other)

    def __pow__(self, power, mod=None):
        return super().__pow__(power, mod)


def in_metres(x):
    return x.view(np.ndarray) * x.metres if isinstance(x, Length) else x


def accumulated(x):
    total = Length(np.ones(4), 0.5)
    total += Length(x, 2.0)
    total[1] = x[0] ** 2
    return total


def masked_write(x):
    a = np.ma.array(x * 1, mask=MASK)
    a[1], a[2] = x[0], np.ma.masked
    a *= a
    return a.filled(0)


PROGRAMS = {
    "attribute": lambda x: np.sin(Tagged(x, x[0]))[::2].gain * (Tagged(x) ** 2).sum(),
    "methods": lambda x: Tagged(x).copy().cumsum().take([1, 3]).astype(float).dot(x[:2]),
    "functions": lambda x: np.linalg.norm(np.where(x > 1, Tagged(x), np.mean(Tagged(x)))),
    "units": lambda x: -(Length(x, 3.0) * 2 + x) / Length(x[::-1], 0.1) ** 2,
    "units in functions": lambda x: np.concatenate([Length(x, 3.0), np.diff(Length(x, 2.0))]),
    "units in reductions": lambda x: np.max(Length(x, 3.0)) + np.add.reduce(Length(x, 2.0), 0),
    "units in place": lambda x: accumulated(x) * 1,
    "constant with units": lambda x: x[0] * Length([1.0, 2.0], 3.0),
    "masked": lambda x: (np.ma.array(x, mask=MASK) ** 2 / x[0]).mean(),
    "masked data": lambda x: np.sum((x[0] * np.ma.masked_invalid([1, np.nan, 2]) - x[1]) ** 2),
    "masked zero": lambda x: np.sum(np.ma.array(x - [0, POINT[1], 0, 0], mask=MASK)),
    "masked ufunc": lambda x: np.log(np.ma.array(x - 1)).compressed(),
    "masked statistics": lambda x: np.ma.array(x, mask=MASK).std() + np.ma.median(x[:3]),
    "masked write": masked_write,
    "matrix": lambda x: (np.matrix(x.reshape(2, 2)) ** 2 * np.matrix(x[:2]).T)[[1, 0], 0],
    "inverse matrix": lambda x: np.matrix(x.reshape(2, 2)).I.sum(0),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("program", PROGRAMS.values(), ids=PROGRAMS)
def test_subclass(program):
    check(lambda x: np.sum(np.asarray(program(x)) ** 2))


def test_forward_mode_and_second_order():
    ad.check(
        lambda x: float(PROGRAMS["units in reductions"](x)) * PROGRAMS["masked"](x),
        np.array(POINT),
        order=2,
    )


def test_subclass_as_the_argument():
    masked = np.ma.array(POINT, mask=MASK)
    found = ad.grad(lambda a: (a**2).sum())(masked)
    assert type(found) is np.ndarray
    assert_allclose(found, 2 * masked.filled(0))
    assert_allclose(ad.grad(lambda p: float(np.sum(p["x"])))({"x": Length(POINT, 3.0)})["x"], 3)


class Summed(np.ndarray):
    def __array_finalize__(self, source):
        self.total = np.asarray(source).sum()


@refused("__array_finalize__")
def test_number_computed_where_compiled_code_calls(x):
    return x.view(Summed).total


class Doubling(np.ndarray):
    def __array_wrap__(self, array, context=None, return_scalar=False):
        return 2 * array


@right
def test_wrap_that_computes(x):
    return np.sum(np.exp(x.view(Doubling)))


class Cell:
    def __init__(self, value):
        self.value = value


def filled(x):
    cells = np.empty((2, 2), object)
    cells[0, 0], cells[0, 1] = x, x[0]
    cells[1] = x[1:3]
    return cells[0, 0][3] * cells[0, 1] * cells.T.copy()[1, 1]


REFERENCES = {
    "elements": filled,
    "objects": lambda x: sum(c.value**2 for c in np.array([Cell(v) for v in x])[[3, 0]]),
    "ragged": lambda x: np.array([x[:1], x[1:]], dtype=object)[::-1][0].prod(),
    "to objects": lambda x: np.concatenate([x.astype(object), x**2])[5] * x.astype("O").item(0),
    "to floats": lambda x: np.sum(np.array([x[0], 2, x[1] * x[2]], object).astype(float) ** 2),
    "arithmetic": lambda x: np.sum(-(np.array([x[0], 2, x[1]], object) ** 2) * x[1:]),
    "function": lambda x: np.asarray(np.atleast_1d(lambda: x[0] ** 2))[0](),
    "full": lambda x: np.full(3, x[0], object)[1] * x[1],
}


@pytest.mark.parametrize("program", REFERENCES.values(), ids=REFERENCES)
def test_array_of_objects(program):
    check(program)


@refused("object")
def test_other_functions_of_objects(x):
    return np.cumsum(x.astype(object))[-1]
