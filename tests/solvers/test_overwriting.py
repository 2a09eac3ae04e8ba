"""`overwrite_*` leaves the arguments as the plain call does."""

import numpy as np
import pytest
import scipy.fft as fft
import scipy.linalg as la
import scipy.signal as sg
from solvers.outcomes import assert_refused

import adcompiler as ad

X = np.random.default_rng(0).normal(size=(4, 4))
MATRIX = X @ X.T + 4 * np.eye(4)
WEIGHTS = np.arange(16.0).reshape(4, 4) / 7
LU, CHOLESKY = la.lu_factor(MATRIX), la.cho_factor(MATRIX)
BANDS = np.array([[0, 1, 1, 1], [4, 5, 6, 7], [1, 2, 1, 0.0]])
# Each works on a matrix in column-major order, and leaves nothing in it but its result.
IN_PLACE = {
    "lu_solve": lambda b: la.lu_solve(LU, b, overwrite_b=True),
    "a column, by position": lambda b: la.lu_solve(LU, b[:, 1], 0, True),
    "row-major": lambda b: la.lu_solve(LU, b.T, overwrite_b=True),
    "cho_solve": lambda b: la.cho_solve(CHOLESKY, b, overwrite_b=1),
    "solve": lambda b: la.solve(MATRIX, b, overwrite_b=True),
    "solve_triangular": lambda b: la.solve_triangular(MATRIX, b, overwrite_b=True),
    "solve_banded": lambda b: la.solve_banded((1, 1), BANDS, b, overwrite_b=True),
    "lu_factor": lambda a: la.lu_factor(a, overwrite_a=True)[0],
    "cholesky": lambda a: la.cholesky(a, overwrite_a=True),
    "inv": lambda a: la.inv(a, overwrite_a=True),
    "dct": lambda x: fft.dct(x, overwrite_x=True),
    "idstn": lambda x: fft.idstn(x, overwrite_x=True),
    "detrend": lambda x: sg.detrend(x, axis=0, overwrite_data=True),
    "median": lambda a: np.median(a, 0, overwrite_input=True),
    "median of all": lambda a: np.median(a.T, overwrite_input=True),
    "percentile": lambda a: np.percentile(a, 30, -1, None, True),
}


def differences(f, x, step=1e-6):
    units = np.eye(x.size).reshape(-1, *x.shape)
    return np.reshape([f(x + step * u) - f(x - step * u) for u in units], x.shape) / (2 * step)


@pytest.mark.parametrize("call", IN_PLACE.values(), ids=IN_PLACE)
def test_what_is_left_in_the_argument_is_differentiated(call):
    def f(x):
        a = np.asfortranarray(MATRIX + x / 3)
        before = np.sum(a * a)
        y = call(a)
        a[0, 1] *= 2  # the result may be a view of it
        return before + np.sum(np.sin(y)) + np.sum(WEIGHTS * a * a)

    value, gradient = ad.value_and_grad(f)(X)
    assert value == pytest.approx(f(X), 1e-14)
    np.testing.assert_allclose(gradient, differences(f, X), 1e-5, 1e-5)
    assert ad.jvp(f, (X,), (WEIGHTS,))[1] == pytest.approx(np.sum(gradient * WEIGHTS))


def test_steps_in_place_at_second_order():
    def f(state):
        state = state + 0j
        for _ in range(2):
            fft.fft(state, overwrite_x=True)
        return np.sum(np.abs(state) ** 2)

    np.testing.assert_allclose(ad.hessian(f)(X[0]), 32 * np.eye(4), atol=1e-12)


def test_the_caller_s_array_ends_as_in_the_plain_call():
    def f(b):
        return np.sum(la.lu_solve(LU, b, overwrite_b=True))

    plain, given = X[0].copy(), X[0].copy()
    f(plain)
    np.testing.assert_allclose(ad.grad(f)(given), la.solve(MATRIX, np.ones(4)))
    np.testing.assert_array_equal(given, plain)


def test_ties_stay_in_their_own_column():
    def f(a):
        a = a.copy()
        np.median(a, 0, overwrite_input=True)
        return np.sum(a[:, 0])

    tied = np.array([[3.0, 1.0], [2.0, 2.0], [1.0, 3.0]])
    np.testing.assert_array_equal(ad.grad(f)(tied), [[1, 0]] * 3)


def test_scratch_work_is_refused_only_if_it_is_used():
    def f(x, reads=True):
        a = np.asfortranarray(x + x.T)
        total = np.sum(la.eigvalsh(a, overwrite_a=True))
        return total + a[1, 0] if reads else total

    np.testing.assert_allclose(ad.grad(f)(X, False), 2 * np.eye(4), atol=1e-12)
    np.testing.assert_allclose(ad.hvp(f)(X, X, False), 0 * X, atol=1e-12)
    assert_refused(f, X, "computed inside scipy.linalg.eigvalsh", "overwrite_a")
