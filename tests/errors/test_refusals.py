"""A refusal gives the user's line and expression, the callers, a cause and a remedy."""

import linecache
import pickle
import struct
import sys
import traceback

import numpy as np
import pytest

import adcompiler as ad

X = np.array([1.0, 2.0, 3.0])
MADE = eval("lambda v: v[0]")


def compiled(x):
    return len("größe") * struct.unpack("d", x[:1] ** 2)[0] * 2


def rejected(x):
    y = np.zeros(3)
    y[1:] = x[:2]
    return y[0]


def without_source(x):
    return 2 * MADE(x)


def printed(x):
    return 2 * float(str(x[0]))


def degenerate(x):
    return 2 * np.linalg.eigh(x[0] * np.eye(2))[1][0, 1]


REFUSALS = {
    compiled: (
        ad.MissingRuleError,
        'struct.unpack("d", x[:1] ** 2)',
        "struct.unpack",
        "ad.pullback_rule",
    ),
    rejected: (ad.MutationError, "y[1:] = x[:2]", "plain array", "ad.Buffer"),
    without_source: (ad.SourceError, "MADE(x)", "cannot be found", "in a file"),
    printed: (ad.UnsupportedError, "float(str(x[0]))", "from text", "Pass the number itself"),
    degenerate: (ad.NonFiniteError, "np.linalg.eigh(x[0] * np.eye(2))", "repeated", "perturb"),
}


def outer(x, function):
    return middle(x, function) + 1


def middle(x, function):
    return function(x)


def place(function, offset=1):
    return f"test_refusals.py:{function.__code__.co_firstlineno + offset} in {function.__name__}"


def marked(message):
    line, marks = message.splitlines()[2:4]
    return line[marks.index("^") : len(marks)]


@pytest.mark.parametrize("function", REFUSALS, ids=lambda function: function.__name__)
def test_the_form_of_a_refusal(function):
    kind, expression, cause, remedy = REFUSALS[function]
    with pytest.raises(kind) as caught:
        ad.grad(outer, mutation="reject")(X, function)
    error, offset = caught.value, 1 + (function is rejected)
    lines = str(error).splitlines()
    assert cause in lines[0] and remedy in lines[-1]
    assert lines[1] == f"  {place(function, offset)}" and marked(str(error)) == expression
    assert lines[4:6] == [f"  called from {place(middle)}", f"  called from {place(outer)}"]
    assert not lines[6].startswith(" ")
    assert (error.filename, error.lineno) == (__file__, function.__code__.co_firstlineno + offset)
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), str(copy), copy.lineno) == (kind, str(error), error.lineno)


def test_a_refusal_inside_a_library_points_at_the_users_call():
    vq = pytest.importorskip("scipy.cluster.vq").vq

    def distances(x):
        return np.sum(vq(x, x)[1])

    with pytest.raises(ad.MissingRuleError) as caught:
        ad.grad(distances)(X)
    assert marked(str(caught.value)) == "vq(x, x)" and caught.value.filename == __file__
    assert "That line leads into a library" in str(caught.value)
    with pytest.raises(ad.MissingRuleError) as caught:
        ad.pullback(vq, X, X)[1]((None, X))
    assert marked(str(caught.value)) == "ad.pullback(vq, X, X)"


def test_a_refusal_inside_an_inner_derivative():
    def curvature(x):
        return np.sum(ad.grad(middle)(x, compiled))

    with pytest.raises(ad.MissingRuleError) as caught:
        ad.grad(curvature)(X)
    assert [str(at) for at in caught.value.where] == [*map(place, (compiled, middle, curvature))]


def test_a_long_chain_of_calls_is_shortened():
    def descend(x, depth):
        return descend(x, depth - 1) if depth else compiled(x)

    with pytest.raises(ad.MissingRuleError) as caught:
        ad.grad(descend)(X, 300)
    assert f"called from {place(descend)} (300 times)" in str(caught.value)
    assert len(str(caught.value).splitlines()) < 10


def overrun(x):
    total = 0.0
    for i in range(40):
        total += x[i]
    return total


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_an_exception_has_the_traceback_of_the_plain_call(backend):
    with pytest.raises(IndexError) as plain:
        outer(X, overrun)
    with pytest.raises(IndexError) as caught:
        ad.pullback(outer, X, overrun, backend=backend)
    [_, entry_point, *frames] = traceback.extract_tb(caught.tb)
    assert frames == traceback.extract_tb(plain.tb)[1:] and entry_point.name == "pullback"
    assert str(caught.value) == str(plain.value)


@pytest.mark.parametrize("part", ["forward", "pullback"])
def test_an_interrupt_in_typed_code_shows_the_users_line(part):
    def f(x):
        y = np.exp(x)
        return np.sum(y)

    def interrupt(frame, event, _):
        if frame.f_code.co_name == f"f_{part}":
            line = linecache.getline(frame.f_code.co_filename, frame.f_lineno - 1)
            if event == "line" and line.endswith("  y = np.exp(x)\n"):
                raise KeyboardInterrupt
            return interrupt

    before = sys.gettrace()
    sys.settrace(interrupt)
    try:
        with pytest.raises(KeyboardInterrupt) as caught:
            ad.pullback(f, X, backend="numpy")[1](1.0)
    finally:
        sys.settrace(before)
    frames = traceback.extract_tb(caught.tb)[2:-1]
    assert [(frame.name, frame.line) for frame in frames] == [("f", "y = np.exp(x)")]
