"""The idioms by which libraries take numbers and arrays alike stay in typed code."""

import harness
import numpy as np
import pytest

import adcompiler as ad


def named(x):
    y = np.sin(x)
    try:
        y.name = "sine"
    except AttributeError:
        y = y * x
    else:
        y = y * 5
    finally:
        y = y + x**2
    return np.sum(y)


def length(value):
    try:
        value = value * 2
        return len(value) * np.sum(value)
    except KeyError:
        return 0.0
    except (TypeError, ValueError):
        return value**2


def lengths(x):
    return length(x) * length(x[0])


def options(x, **kwargs):
    scale, shift = kwargs.pop("scale", 1.0), kwargs.pop("shift", 0.5)
    return scale * np.sum((x - shift) ** (2 + len(kwargs)))


def keywords(x):
    return options(x, scale=x[0], other=1)


def flags(x):
    is_large = bool(x[0] > 1)
    return (x[1] if is_large is True else x[2] ** 2) * (x[0] if is_large is False else 1.0)


def conversions(x):
    a, b, c = np.broadcast_arrays(np.asarray(x, float, order=None).squeeze(), x[0], 2)
    return a if a.shape == 1 else np.sum(a * b**c)


def roots(x):
    return np.sum(np.emath.sqrt(x) + abs(np.emath.arcsin(x * (2 + 1j))))


@pytest.mark.parametrize("function", [named, lengths, keywords, flags, conversions, roots])
def test_idiom(function):
    case = harness.Case(function, lambda r: (r.uniform(0.5, 1.5, 3),), function, None, False, 1e-6)
    assert ad.source(function, *case.args()).dynamic_lines == []
    for draw in case.draws():
        args = draw.args()
        assert harness.fault(draw, *ad.value_and_grad(function)(*args), args) is None


def test_what_the_idioms_assume_is_checked():
    assert ad.grad(lambda x: np.sum(abs(np.emath.sqrt(x))))(np.array([-4.0])).tolist() == [-0.25]
    assert ad.grad(lambda x: np.sum(x) * x.squeeze().ndim)(np.ones(1)).tolist() == [0]


def test_handler_that_reads_or_raises_its_exception():
    def message(x):
        try:
            return len(x)
        except TypeError as error:
            return x * len(error.args[0])

    def unhandled(x):
        try:
            return len(x)
        except KeyError:
            return x

    assert ad.grad(message)(1.0) == message(1.0)
    with pytest.raises(TypeError, match="has no len"):
        ad.grad(unhandled)(1.0)
