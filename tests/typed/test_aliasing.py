"""Typed code on arrays that share memory, or change after they were used."""

import numpy as np
import pytest
import scipy.linalg
import scipy.ndimage
from typed.paths import POINT, check, right, typed

import adcompiler as ad


@pytest.mark.parametrize("derived", [lambda c: -c, lambda c: 2.0 * c, lambda c: 1.0 / c])
def test_a_factor_outlives_the_array_that_it_was_made_from(derived):
    def f(x):
        c = np.cos(x)
        factor = derived(c)
        c[:] = 7.0
        return np.sum(x * factor) + c[0]

    check(f)


@typed
def test_a_negated_cotangent_is_added_to_in_place(x):
    y = x * x + np.sin(x) * np.ones(1)
    first = y[0] ** 2 + np.sum(y * x)
    return first + np.sum(np.cos(x - y))


def test_one_array_passed_twice_after_two_were():
    def f(x, source, target):
        target[0] = 5.0
        return x[0] * source[0]

    check(f, np.array(POINT), np.ones(2), np.ones(2))
    check(f, np.array(POINT), *[np.ones(2)] * 2, typed=False)


@right
def test_write_through_a_view_that_only_the_run_reveals(x):
    np.split(x, 2)[0][0] *= 3.0
    return np.sum(x * x)


@right
def test_view_whose_base_is_given_by_keyword(x):
    y = x * x
    np.flip(m=y)[0] = x[0]
    return np.sum(y * x)


@right
def test_copy_of_a_number_is_a_number(x):
    first = x[0].copy()
    second = first
    first += x[1]
    return first * second


@typed
def test_cotangents_without_axes_are_not_shared(x):
    a, b = x[0] * x[1], x[2] * x[3]
    product = a * a
    return np.where(x[0] > 0, a + b, 0.0) * 1.0 + np.reshape(np.array([a + b]), ()) * product * b


@typed
def test_function_that_only_passes_on_its_argument(x):
    for _ in range(3):
        pass
    return x[0]


def test_pullback_of_a_function_without_operations():
    _, back = ad.pullback(lambda x, y: x, np.ones(2), np.ones(3), backend="numpy")
    np.testing.assert_equal(back(np.array([2.0, 3.0])), ([2, 3], [0, 0, 0]))


def test_seed_that_two_outputs_share():
    def f(a, b):
        for _ in range(9):
            a = a + 0.1 * b
        return a, b * b

    def g(x):
        p, q = f(x[0], x[1])
        return sorted([p + q], key=id)[0]

    check(g)


@right
def test_median_that_may_overwrite_its_input(x):
    c = np.array([3.0, 1.0, 2.0, 0.5])
    early = x @ c
    return early * np.median(c, None, None, True) + x @ c


@right
def test_solver_that_may_overwrite_its_input(x):
    matrix, b = np.array([[2.0, 1.0], [0.5, 3.0]]).T, np.array([1.0, 2.0])
    early = x[:2] @ b
    return early * scipy.linalg.solve(matrix, b, False, True, True)[0] + x[2:] @ b


@right
def test_filter_that_writes_to_its_output(x):
    c = np.ones(4)
    early = x @ c
    scipy.ndimage.uniform_filter1d(np.arange(4.0), 3, -1, c)
    return early * (x @ c)


@right
def test_destination_given_by_position(x):
    y = np.ones(4)
    early = x @ y
    np.cumsum(x, 0, None, y)
    return early * (x @ y)


@right
def test_bound_of_a_slice_changes_after_use(x):
    start, total = np.array(0), 0.0
    for k in range(3):
        rest = x[start:]
        start += 1
        total += np.sum(rest * rest) * x[k]
    return total


@typed
def test_condition_changes_after_it_was_tested(x):
    flag = np.array(x[0])
    was_set = bool(flag)
    flag[...] = 0
    return x[1] if was_set else x[2]


@pytest.mark.parametrize(
    ("target", "source"),
    [
        (slice(None, None, 2), slice(1, 5)),
        (slice(2, 6), slice(None, None, 2)),
        (slice(0, 4), slice(None, None, 2)),
        (slice(None, None, -2), slice(6, 2, -1)),
        (np.arange(8) % 2 == 1, slice(0, 4)),
        (np.arange(8) < 4, slice(1, 5)),
        ([1, 3, 5, 7], slice(0, 4)),
    ],
)
def test_overlapping_assignment_is_right_or_refused_where_numpy_rereads(target, source):
    def f(x):
        a = np.concatenate([x, x * x])
        a[target] = a[source]
        return np.sum(a * a * np.arange(8))

    direct, by_copy = np.arange(8), np.arange(8)
    direct[target] = direct[source]
    by_copy[target] = by_copy[source].copy()
    if np.array_equal(direct, by_copy):
        check(f)
    else:
        with pytest.raises(ad.MutationError, match="copy"):
            ad.grad(f, backend="numpy")(np.array(POINT))


def test_outputs_that_overlap_one_another_and_an_input():
    def f(x):
        y = np.sin(x)
        x[0] = y[1]
        return y, y[1:], x[::-1], y

    x = np.array(POINT)
    outputs, back = ad.pullback(f, x, backend="numpy")
    assert outputs[0] is outputs[3] and np.shares_memory(outputs[0], outputs[1])
    (gradient,) = back(tuple(np.ones_like(y) for y in outputs))
    np.testing.assert_allclose(gradient, np.cos(POINT) * [2, 4, 3, 3] + [0, 1, 1, 1])


def test_result_that_is_the_argument_itself():
    gradient, aux = ad.grad(lambda p: p, has_aux=True, backend="numpy")([1.0, 2.0])
    assert (gradient, aux) == ([1.0, 0.0], 2.0)


def read_before_a_while_loop(rows, n):
    total = 0.0
    for row in rows:
        x, passes = row.copy(), 0
        t = x[1]
        while passes < n:
            passes += 1
            x += 0.1 * np.sin(t)
        total += np.sum(x)
    return total


def read_before_a_loop_that_breaks(rows, n):
    total = 0.0
    for row in rows:
        x = row.copy()
        t = x[1]
        if n > 0:
            for i in range(99):
                if i == n:
                    break
                x += 0.1 * np.sin(t)
        total += np.sum(x)
    return total


@pytest.mark.parametrize("backend", ["numpy", "native"])
@pytest.mark.parametrize("f", [read_before_a_while_loop, read_before_a_loop_that_breaks])
def test_an_element_that_an_inner_loop_overwrites_is_not_read_again(f, backend):
    rows = np.linspace(0.1, 1, 12).reshape(2, 6)
    wanted = np.ones((2, 6))
    wanted[:, 1] += 6 * np.cos(rows[:, 1])
    np.testing.assert_allclose(ad.grad(f, backend=backend)(rows, 10), wanted)
