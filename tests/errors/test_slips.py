"""Each common slip has a message of its own, with the cause and a remedy, at the user's line."""

import traceback

import numpy as np
import pytest

import adcompiler as ad
from adcompiler.locations import is_library

X = np.array([1.0, 2.0, 3.0])


def back_of(function):
    return ad.pullback(function, X)[1]


def users_line(error):
    frames = traceback.extract_tb(error.__traceback__)
    return [frame for frame in frames if not is_library(frame.filename)][-1]


SLIPS = [
    (lambda: ad.grad(lambda x: x)(X), TypeError, "with shape (3,)", "np.sum"),
    (lambda: ad.grad(lambda x: (x, x))(1.0), TypeError, "type tuple", "has_aux=True"),
    (lambda: ad.grad(lambda x: 1j * x)(1.0), TypeError, "type complex", "real part"),
    (lambda: ad.grad(lambda x: None)(1.0), TypeError, "not None", "`return`"),
    (lambda: ad.grad(lambda x: {"a": x})(1.0), TypeError, "type dict", "for a structure"),
    (lambda: ad.grad(np.sum, 1)(X), TypeError, "argument 1, but the call has 1", "from 0"),
    (lambda: back_of(lambda x: (x, x))(X, X), TypeError, "was given 2", "not back(*dy)"),
    (lambda: back_of(lambda x: (x, x))((X, 1.0)), ValueError, "y[1] has shape ()", "the same"),
    (lambda: back_of(lambda x: {"a": x})({"b": X}), ValueError, "the parts ['a']", "Use None"),
]


@pytest.mark.parametrize(("slip", "kind", "cause", "remedy"), SLIPS)
def test_slips_in_the_call(slip, kind, cause, remedy):
    with pytest.raises(kind) as caught:
        slip()
    before, _, after = str(caught.value).partition(". ")
    assert cause in before and remedy in after
    assert users_line(caught.value).lineno == slip.__code__.co_firstlineno


def filled(x, count, general):
    y = ad.Buffer(x, sorted({2})[0] if general else 2)
    for i in range(count):
        y[i] = x[i]
    y[:] = x
    return np.sum(y)


@pytest.mark.parametrize("backend", ["numpy", "native"])
@pytest.mark.parametrize("general", [False, True])
@pytest.mark.parametrize(
    ("count", "kind", "line"), [(3, IndexError, "y[i] = x[i]"), (2, ValueError, "y[:] = x")]
)
def test_a_buffer_write_that_does_not_fit(count, kind, line, general, backend):
    with pytest.raises(kind) as caught:
        ad.grad(filled, backend=backend)(X, count, general)
    [note] = caught.value.__notes__
    assert "not fit a Buffer of shape (2,)" in note and "ad.Buffer(like, shape)" in note
    assert users_line(caught.value).line == line


WRONG_RULES = [
    (lambda x: x, "returned ndarray", "Return (y, back)"),
    (lambda x: (x, lambda d: d), "back, in the rule", "Return a tuple"),
    (lambda x: (x, lambda d: (d[:2],)), "shape (2,)", "the shape of its argument"),
    (lambda x: (x, lambda d: (None,)), "no cotangent", "Extend the rule"),
    (lambda y, x: None, "returned None", "a number or an array"),
    (lambda y, x: x[:, None], "shape (3, 1)", "broadcasts to the result"),
]


@pytest.mark.parametrize(("rule", "cause", "remedy"), WRONG_RULES)
def test_a_rule_with_the_wrong_return(rule, cause, remedy):
    def same(x):
        return 1.0 * x

    if rule.__code__.co_argcount == 1:
        ad.pullback_rule(same)(rule)
    else:
        ad.elementwise_rule(same, rule)
    with pytest.raises(ad.MissingRuleError) as caught:
        ad.grad(lambda x: np.sum(same(x)))(X)
    assert cause in caught.value.cause and remedy in caught.value.remedy
    assert (caught.value.filename, caught.value.lineno) == (__file__, rule.__code__.co_firstlineno)


def test_an_async_function():
    async def loss(x):
        return x * x

    with pytest.raises(ad.UnsupportedError) as caught:
        ad.grad(loss)(1.0)
    assert "`async`" in caught.value.cause and "plain function" in caught.value.remedy
    assert caught.value.lineno == loss.__code__.co_firstlineno


def test_a_misspelt_keyword_is_the_plain_calls_error():
    def loss(x):
        return np.sum(x, axes=0)

    with pytest.raises(TypeError) as plain:
        loss(X)
    with pytest.raises(TypeError) as caught:
        ad.grad(loss)(X)
    assert str(caught.value) == str(plain.value)
    assert users_line(caught.value).line == "return np.sum(x, axes=0)"
