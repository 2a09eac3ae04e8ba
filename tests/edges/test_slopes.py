"""Smooth functions at points where the steps that ran hide the slope, in each mode and tier."""

import math

import numpy as np
import pytest
import scipy.spatial.distance
from fuzz.judge import everything_fused

import adcompiler as ad

FEATURES = np.random.default_rng(0).normal(size=(7, 3))
POINT, TARGET = np.array([0.3, -1.0, 2.0]), np.array([1.0, 0.5, -0.2])
SPREAD = FEATURES * np.geomspace(1, 1e-3, 7)[:, None]
SIGMOID_SLOPE = FEATURES.sum(axis=0) / 4
ZEROS, ONES = np.zeros(3), np.ones(3)


def sigmoid(scores):
    small = np.exp(-np.abs(scores))
    return np.where(scores >= 0, 1 / (1 + small), small / (1 + small))


def probabilities(w):
    return np.sum(sigmoid(FEATURES.astype(w.dtype) @ w))


def probabilities_in_a_loop(w):
    total = 0.0
    for row in FEATURES:
        score = row @ w
        small = math.exp(-abs(score))
        total += 1 / (1 + small) if score >= 0 else small / (1 + small)
    return total


def turned(rotation, least=1e-12):
    angle = np.linalg.norm(rotation)
    if angle < least:
        return TARGET @ POINT
    axis = rotation / angle
    along = axis * (axis @ POINT) * (1 - np.cos(angle))
    return TARGET @ (POINT * np.cos(angle) + np.cross(axis, POINT) * np.sin(angle) + along)


def cancelling(x):
    safe = np.where(np.abs(x) < 1e-8, 1.0, x)
    return np.sum(np.where(np.abs(x) < 1e-8, 0.5, (np.expm1(safe) - safe) / safe**2))


def skipping_zeros(w):
    total = 0.0
    for i in range(len(w)):
        if w[i]:
            total += w[i] * POINT[i]
    return total


def catching(x):
    total = 0.0
    for item in x.tolist():
        try:
            total += math.expm1(item) / item
        except ZeroDivisionError:
            total += 1.0
    return total


def warm_start(a):
    y = np.array([0.7390851332151607] * 3)  # the cosine's fixed point
    for _ in range(200):
        following = np.cos(y) * a
        if np.allclose(following, y, 0, 1e-12):
            break
        y = following
    return np.sum(y)


def newton(square):
    y = 1.0
    while abs(y * y - square) > 1e-13:
        y -= (y * y - square) / (2 * y)
    return y


def extremes(x):
    return x[:2][np.argmax(x[:2])] + x[:2][np.argmin(x[:2])]


def in_nanometres(x):
    return probabilities(x * 1e9) * 1e-9


def gaussian_of_distance(x):
    distance = scipy.spatial.distance.cdist(x[None], np.zeros((1, 3)))[0, 0]
    return x @ POINT / (distance + 1e-300) * np.sin(distance)


def angle_from_cosine(x, least=1e-12):
    direction = np.array([1.0, x[0], x[1]]) / np.sqrt(1 + x[0] ** 2 + x[1] ** 2)
    if direction[0] > 1 - least:
        return 0.0
    angle = np.arccos(direction[0])
    return angle / np.sin(angle) * (direction[1:] @ POINT[:2])


def remembered_by_list(x):
    return 3 * math.sin(1.0) if x.round(9).tolist() == [1.0, 1.0, 1.0] else np.sum(np.sin(x))


def remembered_by_number(x):
    return math.sin(1.0) if round(x[0], 9) == 1.0 else math.sin(x[0])


FIXED = 0.7390851332151607
HIDDEN = {
    "stable sigmoid": (probabilities, ZEROS, SIGMOID_SLOPE),
    "in a loop": (probabilities_in_a_loop, ZEROS, SIGMOID_SLOPE),
    "a small scale": (in_nanometres, ZEROS, SIGMOID_SLOPE),
    "rotation": (turned, ZEROS, np.cross(POINT, TARGET)),
    "a wide guard": (lambda r: turned(r, 1e-4), ZEROS, np.cross(POINT, TARGET)),
    "a formula that cancels": (cancelling, ZEROS, ONES / 6),
    "a truth test": (skipping_zeros, ZEROS, POINT),
    "an exception": (catching, ZEROS, ONES / 2),
    "roots, on one side": (lambda x: np.sum(np.cos(np.sqrt(x))), ZEROS, -ONES / 2),
    "a warm start": (warm_start, ONES, ONES * FIXED / (1 + np.sin(FIXED))),
    "among cold starts": (lambda x: newton(3 + x[0]) + newton(x[1]), ONES, [0.25, 0.5, 0]),
    "entries that leave a zone late": (
        lambda x: np.sum(np.where(np.abs(SPREAD @ x) < 1e-8, 0, np.sin(SPREAD @ x))),
        ZEROS,
        SPREAD.sum(axis=0),
    ),
    "equal extremes": (extremes, ONES, [1, 1, 0]),
    "a guard beside one": (angle_from_cosine, ZEROS, [*POINT[:2], 0]),
    "a list of rounded numbers": (remembered_by_list, ONES, np.cos(ONES)),
    "a rounded number": (remembered_by_number, ONES, [np.cos(1), 0, 0]),
    "a distance": (gaussian_of_distance, ZEROS, POINT),
    "NaN, replaced": (
        lambda x: np.sum(np.nan_to_num(np.sin(x) / x, nan=1) * np.exp(x)),
        ZEROS,
        ONES,
    ),
}


def on_the_tape(f):
    def untyped(x):
        return f(x) * len(frozenset([1]))

    return untyped


def by_jvp(f, x, **options):
    return [ad.jvp(f, (x,), (unit,), **options)[1] for unit in np.eye(3, dtype=x.dtype)]


WAYS = {
    "grad": lambda f, x: ad.grad(f, backend="numpy")(x),
    "native": lambda f, x: ad.grad(f, backend="native")(x),
    "tape": lambda f, x: ad.grad(on_the_tape(f), backend="numpy")(x),
    "pullback": lambda f, x: ad.pullback(f, x)[1](2.0)[0] / 2,
    "jvp": lambda f, x: by_jvp(f, x, backend="numpy"),
    "jvp on the tape": lambda f, x: by_jvp(on_the_tape(f), x, backend="numpy"),
    "columns": lambda f, x: ad.jacobian(f, mode="forward")(x),
}
pytestmark = pytest.mark.filterwarnings("ignore:invalid value")


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", HIDDEN)
def test_a_hidden_slope_is_found(name, way):
    f, x, wanted = HIDDEN[name]
    with everything_fused():
        np.testing.assert_allclose(WAYS[way](f, x), wanted, 2e-6, 1e-9)


def test_forward_mode_in_machine_code():
    found = by_jvp(probabilities_in_a_loop, ZEROS, backend="native")
    np.testing.assert_allclose(found, SIGMOID_SLOPE, 1e-6)


@pytest.mark.parametrize("way", ["grad", "native", "tape", "pullback", "jvp"])
def test_single_precision(way):
    with everything_fused():
        found = np.array(WAYS[way](probabilities, ZEROS.astype(np.float32)))
    assert found.dtype == np.float32
    np.testing.assert_allclose(found, SIGMOID_SLOPE, 1e-4)


def test_complex_numbers():
    def direction_times_length(z):
        return (z / (abs(z) + 1e-300) * np.sin(abs(z)) * (2 - 1j)).real

    assert ad.grad(direction_times_length)(0j) == pytest.approx(2 + 1j)


def test_a_gradient_that_has_been_called_elsewhere_still_notices():
    gradient = ad.grad(probabilities)
    for _ in range(5):
        gradient(ONES)
    first = gradient(ZEROS)
    np.testing.assert_allclose(first, SIGMOID_SLOPE, 1e-6)
    assert gradient(ZEROS).tolist() == first.tolist()


def test_usual_edges_do_not_cover_for_zero_parameters():
    gradient = ad.grad(lambda w, features: np.sum(sigmoid(features @ w)))
    for _ in range(4):
        gradient(ONES, np.zeros((7, 3)))
    np.testing.assert_allclose(gradient(ZEROS, FEATURES), SIGMOID_SLOPE, 1e-6)


def matern(x, y):
    r = np.sqrt(5) * np.linalg.norm(x - y)
    return (1 + r + r * r / 3) * np.exp(-r)


def logistic_loss(scores):
    return np.sum(np.maximum(scores, 0) + np.log1p(np.exp(-np.abs(scores))))


CURVED = {
    "a norm through an index": (lambda x: np.linalg.norm(x[None], axis=1)[0] ** 2, ZEROS, 2),
    "logistic loss": (logistic_loss, ZEROS, 0.25),
    "beside a true kink": (lambda x: logistic_loss(x) + np.sum(np.abs(x)), ZEROS, 0.25),
    "a sort of equal numbers": (lambda x: np.sum(np.sort(x) ** 2), ONES, 2),
    "a kernel": (lambda x: matern(x, POINT), POINT, -5 / 3),
}


@pytest.mark.parametrize("backend", ["numpy", "native"])
@pytest.mark.parametrize("name", CURVED)
def test_a_hidden_curvature_is_found(name, backend):
    f, x, diagonal = CURVED[name]
    np.testing.assert_allclose(ad.hessian(f, backend=backend)(x), diagonal * np.eye(3), 0, 2e-6)
    np.testing.assert_allclose(ad.hvp(f, backend=backend)(x, TARGET), diagonal * TARGET, 0, 2e-6)


def test_an_inner_derivative_on_an_edge_that_the_outer_one_does_not_move():
    def one_step(features):
        gradient = ad.grad(lambda w: np.sum(sigmoid(features @ w)))(ZEROS)
        return gradient @ POINT

    value, slope = ad.value_and_grad(one_step)(FEATURES)
    assert value == pytest.approx(SIGMOID_SLOPE @ POINT)
    np.testing.assert_allclose(slope, np.tile(POINT / 4, (7, 1)), 1e-6)


def test_a_prior_variance_of_slopes_in_its_length_scale():
    def variance(length):
        return -ad.hessian(lambda x: matern(x / length, ZEROS))(ZEROS)[0, 0]

    assert ad.value_and_grad(variance)(2.0) == pytest.approx((5 / 12, -5 / 12), 1e-5)


# True kinks


KINKED = {
    "abs": (lambda x: np.sum(POINT * np.abs(x)), ZEROS, ZEROS),
    "maximum": (lambda x: np.sum(POINT * np.maximum(x, 0)), ZEROS, POINT / 2),
    "where": (lambda x: np.sum(POINT * np.where(x > 0, x, 0)), ZEROS, ZEROS),
    "a norm": (lambda x: np.linalg.norm(x) + x @ POINT, ZEROS, POINT),
    "three that tie": (lambda x: np.max(x), ONES, ONES / 3),
    "many that tie": (lambda x: np.max(x), np.ones(500), np.ones(500) / 500),
    "a median": (lambda x: np.median(x), ONES, ONES / 3),
    "the first of equals": (lambda x: max(x[0], x[1], x[2]), ONES, [1, 0, 0]),
    "a jump": (lambda x: (x[0] == 0) * x[1], np.array([0, 2.0, 1]), [0, 1, 0]),
    "a dead zone": (lambda x: np.sum(np.where(np.abs(x) < 0.01, 0, x)), ZEROS, ZEROS),
    "a low power": (lambda x: np.sum(x**1.2), ZEROS, ZEROS),
    "an infinite slope": (lambda x: np.sum(np.sqrt(x)), np.array([0, 1.0, 4]), [np.inf, 0.5, 0.25]),
    "a floor": (lambda x: np.sum(np.floor(np.abs(x) * 3)), ZEROS, ZEROS),
}


@pytest.mark.parametrize("way", ["grad", "native", "tape", "pullback"])
@pytest.mark.parametrize("name", KINKED)
def test_a_true_kink_keeps_its_convention(name, way):
    f, x, wanted = KINKED[name]
    with everything_fused():
        np.testing.assert_allclose(WAYS[way](f, x), wanted, 1e-15)


def test_a_tie_keeps_its_convention_in_forward_mode():
    unit = np.eye(50)[7]
    assert ad.jvp(lambda x: np.max(x), (np.ones(50),), (unit,))[1] == pytest.approx(1 / 50)


@pytest.mark.parametrize("penalty", [np.abs, np.linalg.norm])
def test_a_lasso_reports_zero_only_at_a_minimum(penalty):
    gradient = ad.grad(lambda w, weight: probabilities(w) + weight * np.sum(penalty(w)))
    weight = 0.9 * np.median(np.abs(SIGMOID_SLOPE))
    np.testing.assert_allclose(gradient(ZEROS, weight), SIGMOID_SLOPE, 1e-6)
    assert np.all(np.abs(gradient(ZEROS, 10.0) - SIGMOID_SLOPE) <= 10)


def test_kinks_keep_their_conventions_beside_a_hidden_slope():
    def f(x):
        return probabilities(x[:3]) + np.where(x[3] > 0, x[3], 0) + np.max(x[4:])

    np.testing.assert_allclose(ad.grad(f)(np.zeros(7)), [*SIGMOID_SLOPE, 0, *ONES / 3], 1e-6)


def test_a_network_with_zero_biases_and_padding_keeps_its_conventions():
    rng = np.random.default_rng(1)
    inputs, first, second = np.vstack([FEATURES, ZEROS]), *rng.normal(size=(2, 40, 40))

    def network(biases, relu):
        return np.sum(np.tanh(relu(relu(inputs @ first[:3] + biases[0]) @ second + biases[1]) - 1))

    def smooth(a):
        return a * np.heaviside(ad.stop_gradient(a), 0.5)

    found = ad.grad(network)(np.zeros((2, 40)), lambda a: np.maximum(a, 0))
    np.testing.assert_allclose(found, ad.grad(network)(np.zeros((2, 40)), smooth), 1e-12, 1e-14)


def test_slopes_without_a_limit_are_refused_at_the_edge():
    def entropy(p):
        if p == 0:
            return 0.0
        return -p * math.log(p)

    with pytest.raises(ad.NonFiniteError, match="if p == 0"):
        ad.grad(entropy)(0.0)


def relative_growth(t, guard):
    return 1.0 if abs(t) < guard else math.expm1(t) / t


@pytest.mark.parametrize(("guard", "fastest"), [(1e-8, 8000), (1e-5, 300)])
def test_a_guard_beside_a_fast_oscillation(guard, fastest):
    def f(x, rate, phase):
        return np.sin(rate * (x[0] + x[1] / 2) + phase) + rate * relative_growth(x[1], guard)

    gradient, rng = ad.grad(f), np.random.default_rng(0)
    for rate in np.geomspace(20, fastest, 80).tolist():
        phase = rng.uniform(0, 6)
        wanted = rate * np.array([np.cos(phase), (np.cos(phase) + 1) / 2])
        np.testing.assert_allclose(gradient(np.zeros(2), rate, phase), wanted, 0, 1e-4 * rate)


@pytest.mark.parametrize("rate", [1e6, 1e7])
def test_a_guard_beside_an_oscillation_too_fast_for_a_limit_is_refused(rate):
    def f(x):
        return np.sin(rate * x[0] + 1) * relative_growth(x[1], 1e-8)

    with pytest.raises(ad.NonFiniteError, match="abs\\(t\\) < guard"):
        ad.grad(f)(np.zeros(2))
    with pytest.raises(ad.NonFiniteError, match="guard"):
        ad.jvp(f, (np.zeros(2),), (np.array([1 / rate, 1]),))


@pytest.mark.parametrize(
    ("f", "slope"),
    [
        (lambda x: 0.0 if abs(x) < 1e-10 else 1 / x, 0.0),
        (lambda x: 0.0 if abs(x) < 1e-10 else x / abs(x), 0.0),
        (lambda x: x / max(abs(x), 1e-10), 1e10),
    ],
)
def test_a_guard_against_a_pole_or_a_jump_keeps_its_own_slope(f, slope):
    assert ad.grad(f)(0.0) == slope


@pytest.mark.parametrize("factor", np.geomspace(0.3, 30, 9).tolist())
def test_a_guard_on_a_product_is_left_although_another_slope_shows_inside_it(factor):
    def f(x):
        return np.cos(np.sqrt(x @ x)) + relative_growth(factor * x[0] * x[1], 1e-8)

    wanted = [[-1, factor / 2], [factor / 2, -1]]
    np.testing.assert_allclose(ad.hessian(f)(np.zeros(2)), wanted, 1e-4)
