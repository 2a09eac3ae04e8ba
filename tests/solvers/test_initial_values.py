import numpy as np
import pytest
import scipy.sparse as sparse
from scipy.integrate import odeint, solve_ivp
from scipy.linalg import expm
from solvers.outcomes import NESTINGS, assert_gradient, assert_refused

import adcompiler as ad

TIGHT = {"rtol": 1e-8, "atol": 1e-10}
TIMES = np.array([0.0, 0.4, 1.0])


def decay(t, y, rate):
    return -rate * y


@pytest.mark.parametrize("method", ["RK23", "RK45", "DOP853", "Radau", "BDF", "LSODA"])
def test_each_method(method):
    def f(p):
        return np.sum(solve_ivp(decay, (0, 1), p[1:], method, TIMES, args=(p[0],), **TIGHT).y)

    shares = np.exp(-0.5 * TIMES)
    assert_gradient(f, np.array([0.5, 2.0]), [-2 * TIMES @ shares, shares.sum()], 1e-6)


@pytest.mark.parametrize("rtol", [1e-3, 1e-7])
def test_the_tolerance_bounds_the_error_even_at_rest(rtol):
    def f(force):
        def rate(t, y):
            return [y[1], force - 4 * y[0]]

        return solve_ivp(rate, (0, 10), [0, 0], rtol=rtol, atol=rtol / 1000).y[0, -1]

    assert_gradient(f, 0.0, (1 - np.cos(20)) / 4, 50 * rtol)


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_units_do_not_matter(unit):
    def f(p):
        options = {"args": (p[0] / unit,), "rtol": 1e-7, "atol": 1e-9 * unit}
        return solve_ivp(decay, (0, 1), p[1:], **options).y[0, -1] / unit**2

    assert_gradient(f, np.array([unit, unit]), np.array([-1, 1]) / np.e / unit**2, 1e-6)


def test_a_state_that_decays_by_many_orders():
    def f(p):
        return np.log(solve_ivp(decay, (0, 50), p[1:], args=p[:1], rtol=1e-4, atol=1e-40).y[0, -1])

    assert_gradient(f, np.array([1.0, 0.1]), [-50, 10], 3e-3)


@pytest.mark.slow
def test_a_state_that_cannot_be_integrated_backwards():
    def f(p):
        return odeint(lambda y, t: 1e4 * (p[0] * np.sin(t) - y), p[1], [0, 1])[1, 0]

    assert_gradient(f, np.array([2.0, 1.0]), [(np.sin(1) - np.cos(1) / 1e4) / (1 + 1e-8), 0], 1e-6)


def test_a_stiff_system_at_rest():
    def f(force):
        return odeint(lambda y, t: 1e7 * (force - y), 0, [0, 1], rtol=1e-5)[1, 0]

    assert ad.grad(f)(0.0) == pytest.approx(1, 1e-5)


def test_a_large_stiff_system_with_its_jacobian():
    n = 120
    matrix = sparse.diags_array([900.0, -2000.0, 1000.0], offsets=[-1, 0, 1], shape=(n, n))
    dense = matrix.toarray()

    def f(y0):
        found = solve_ivp(lambda t, y: dense @ y, (0, 0.02), y0, "BDF", jac=matrix, rtol=1e-6)
        return found.y[0, -1]

    assert_gradient(f, np.ones(n), expm(0.02 * dense)[0], 1e-4)


@pytest.mark.parametrize("atol", [1e-10, 1e-30])
def test_controls_that_are_constant_in_pieces_and_zero(atol):
    def f(u):
        def rate(t, y):
            return (u[int(t) - 1] if 1 <= t < 3 else 0.0) - y

        return solve_ivp(rate, (0, 4), [0], rtol=1e-7, atol=atol).y[0, -1]

    assert_gradient(f, np.zeros(2), (1 - 1 / np.e) * np.exp([-2, -1]), 1e-4)


def test_a_short_pulse_that_the_first_steps_resolve():
    def f(height):
        return solve_ivp(
            lambda t, y: [height * (t < 1e-3)], (0, 100), [1], first_step=1e-4, **TIGHT
        ).y[0, -1]

    assert_gradient(f, 1.0, 1e-3, 1e-4)


def test_times_backwards_and_repeated():
    def f(t):
        times = [t[0], t[1], t[1], t[2]]
        return np.sum(odeint(decay, [1.0], times, (1.0,), tfirst=True, full_output=True)[0])

    later = np.exp([0.5, 1.0]) * [2, 1]
    assert_gradient(f, np.array([1.0, 0.5, 0.0]), [later.sum(), *-later], 1e-6)


def test_complex_and_vectorized():
    def f(w):
        found = solve_ivp(lambda t, y: 1j * w * y, (0, 1), [1 + 0j], vectorized=True, **TIGHT)
        return found.y[0, -1].imag

    assert_gradient(f, 2.0, np.cos(2), 1e-6)


def test_events_and_dense_output():
    def ground(t, y, gravity):
        return y[0]

    ground.terminal = True

    def f(p):
        def halfway(t, y, gravity):
            return y[0] - p[2]

        options = {"events": [ground, halfway], "dense_output": True, "args": (p[1],), **TIGHT}
        fall = solve_ivp(lambda t, y, gravity: [y[1], -gravity], (0, 9), [p[0], 0], **options)
        at_end = fall.t[-1] + fall.y[1, -1] + fall.sol(fall.sol.t_max / 2)[0]
        return at_end + fall.t_events[1][0] * fall.y_events[1][0, 1] + fall.sol([0.1, 0.2])[1, 1]

    def formula(p):
        time = np.sqrt(2 * p[0] / p[1])
        return time * (1 - p[1]) + 0.75 * p[0] - 2 * (p[0] - p[2]) - 0.2 * p[1]

    p = np.array([2.0, 3.0, 0.5])
    assert_gradient(f, p, ad.grad(formula)(p), 1e-6)


def test_the_result_is_the_library_s_own():
    def f(rate):
        found = solve_ivp(decay, (0, 1), [1], args=(rate,))
        return found.y[0, -1], found

    found, plain = ad.grad(f, has_aux=True)(0.5)[1], f(0.5)[1]
    assert type(found) is type(plain)
    np.testing.assert_equal(dict(found), dict(plain))


REFUSED = {
    "jumps near": [
        lambda p: solve_ivp(lambda t, y: [1.0 * (t < p)], (0, 2), [0]).y[0, -1],
        lambda p: odeint(lambda y, t: 1 + (y[0] > 1.5), p, [0, 2])[1, 0],
    ],
    "did not converge": [
        lambda p: solve_ivp(lambda t, y: y * y, (0, 2), [p]).y[0, -1],
        lambda p: odeint(lambda y, t: np.sin(1e4 * t), p, [0, 2], mxstep=5)[1, 0],
        lambda p: solve_ivp(lambda t, y: np.sqrt(y), (0, 1), [p - 1]).y[0, -1],
    ],
    "outside the span": [
        lambda p: solve_ivp(decay, (0, 1), [p], args=(1,), dense_output=True).sol(2)[0]
    ],
}


@pytest.mark.parametrize(("words", "f"), [(words, f) for words in REFUSED for f in REFUSED[words]])
def test_refusals(words, f):
    assert_refused(f, 1.0, words, "lambda p")


@pytest.mark.parametrize(("inner", "outer"), NESTINGS)
def test_second_derivatives(inner, outer):
    """In the rate, the first state and both ends of the span."""

    def f(p):
        return solve_ivp(decay, p[2:], p[1:2], args=(p[0],), rtol=1e-5).y[0, -1] ** 2

    p = np.array([0.7, 1.5, 0.1, 0.4])
    wanted = ad.hessian(lambda p: (p[1] * np.exp(-p[0] * (p[3] - p[2]))) ** 2)(p)
    found = ad.jacobian(ad.jacobian(f, mode=inner), mode=outer)(p)
    np.testing.assert_allclose(found, wanted, atol=1e-3)


def test_curvature_through_odeint():
    def logistic(rate):
        return odeint(lambda y, t: rate * y * (1 - y), [0.5], [0, 0.5, 1])[1:].sum()

    wanted = ad.hessian(lambda rate: np.sum(1 / (1 + np.exp(-rate * np.array([0.5, 1])))))(0.7)
    assert np.isclose(ad.hessian(logistic)(0.7), wanted, 1e-6)


def test_second_derivatives_of_an_event_are_refused():
    def f(p):
        return solve_ivp(decay, (0, 2), [2], args=(1,), events=lambda t, y, r: y[0] - p).t_events

    for derivative in (ad.hessian, lambda f: ad.grad(ad.grad(f))):
        assert_refused(lambda p: f(p)[0][0], 1.0, "first derivatives only", "solve_ivp", derivative)


@pytest.mark.slow
def test_a_kink_that_moves_has_no_second_derivative():
    def f(p):
        return solve_ivp(lambda t, y: [max(t - p, 0.0)], (0, 1), [0], rtol=1e-6).y[0, -1]

    assert_refused(f, 0.4, "jumps", "", lambda f: ad.grad(ad.grad(f)))
