"""Typed code warns as the plain call does: as often, in the same words, and at the user's line."""

import runpy
import warnings

import numpy as np
import pytest

import adcompiler as ad

X = np.array([0.0, 1.0, 0.0])


def entropy(x):
    y = np.zeros(len(x))
    for i in range(len(x)):
        y[i] = np.log(x[i])
    y /= x
    return np.sum(np.exp(1000 * x)) + y[1]


def shown_by(function, *args, action="always"):
    with warnings.catch_warnings(record=True, action=action) as shown:
        function(*args)
    return sorted((w.filename, w.lineno, w.category.__name__, str(w.message)) for w in shown)


@pytest.mark.parametrize("backend", ["numpy", "auto"])
@pytest.mark.parametrize("action", ["always", "default"])
def test_warnings_are_those_of_the_plain_call(backend, action):
    expected = shown_by(entropy, X, action=action)
    assert ad.source(entropy, X).dynamic_lines == [] and len(expected) >= 2
    assert shown_by(ad.grad(entropy, backend=backend), X, action=action) == expected
    assert shown_by(ad.pullback, entropy, X, action=action) == expected


def test_a_gradient_that_is_called_again_and_again_warns_each_time():
    def f(x):
        return np.sum(np.log(x))

    gradient = ad.grad(f, backend="numpy")
    for _ in range(4):
        assert shown_by(gradient, X + 1) == []
    assert shown_by(gradient, X) == shown_by(f, X) != []


def test_an_inlined_helper_warns_in_its_own_file(tmp_path):
    (path := tmp_path / "helper.py").write_text("def ratio(v):\n    return 1 / v\n")
    ratio = runpy.run_path(str(path))["ratio"]
    [(filename, lineno, *_)] = shown_by(ad.grad(lambda x: ratio(x)[1]), X)
    assert (filename, lineno) == (str(path), 2)


def test_the_users_settings_hold():
    gradient, calls = ad.grad(entropy, backend="numpy"), []
    with np.errstate(all="ignore"):
        assert shown_by(gradient, X) == []
    with np.errstate(all="ignore", over="call", call=lambda kind, _: calls.append(kind)):
        assert shown_by(gradient, X) == [] and calls == ["overflow"]
    with warnings.catch_warnings(action="error"):
        with pytest.raises(RuntimeWarning, match="divide by zero") as caught:
            gradient(X)
        assert "np.log(x[i])" in str(caught.traceback[-1].statement)
        warnings.filterwarnings("ignore", module=__name__)
        gradient(X)


def test_an_abandoned_pass_does_not_warn():
    def failing(x):
        return np.sum(np.log(x)) + x[7]

    def attempt():
        with pytest.raises(IndexError):
            ad.grad(failing)(X)

    assert len(shown_by(attempt)) == 1
