"""Kernels keep small arrays as scalars, which must not show where memory is shared."""

import numpy as np
import pytest
from fuzz.judge import watched
from typed.paths import POINT, differences

import adcompiler as ad


def check(function, kernels=True):
    x = np.array(POINT)
    with watched() as (runs, crashes):
        value, gradient = ad.value_and_grad(function, backend="native")(x.copy())
    np.testing.assert_allclose(value, function(x.copy()), 1e-12)
    np.testing.assert_allclose(gradient, differences(function, x), 1e-6, 1e-6)
    assert not crashes
    assert any(run.code.kernels for run in runs) or not kernels


def test_view_that_a_loop_took_sees_a_later_write():
    def f(x):
        a, part = np.sin(x), x[:2] * 1.0
        for i in range(9):
            part = a[i % 2 :][:2]
        a[0] = sorted([x[1], x[2]])[0]
        return part @ part

    check(f)


def test_arrays_that_a_loop_swapped_are_still_the_callers():
    def f(x):
        first, second = a, b = x * x, np.cos(x)
        for _ in range(9):
            a, b = b, a
        a[0] = sorted([x[1], x[2]])[0]
        return first @ second + b[0]

    check(f)


def test_two_results_of_a_loop_that_are_one_array():
    def f(x):
        a, b = x * x, np.cos(x)
        for _ in range(9):
            b = np.sin(a)
            a = b[::-1]
        a[0] = sorted([x[1], x[2]])[0]
        return b @ x

    check(f)


def test_array_that_a_loop_binds_first():
    def f(x):
        for i in range(3):
            for j in range(3):
                if x[j] > 1:
                    y = x[i] * x
        return np.sum(y)

    check(f)


@pytest.mark.parametrize("write_the_part", [True, False])
def test_imaginary_part_is_a_view(write_the_part):
    def f(x):
        total = 0.0
        for i in range(2):
            z = x * (1 + 2j)
            part = z.imag
            (part if write_the_part else z)[i] = x[3]
            total += np.sum(abs(z)) + part @ part
        return total

    check(f, kernels=False)


@pytest.mark.parametrize("index", [slice(None, None, 2), np.arange(8) % 2 == 0])
def test_assignment_that_rereads_its_source_is_refused(index):
    def f(x):
        a = np.concatenate([x, x * x])
        for _ in range(2):
            a[index] = a[1:5]
        return a @ a

    with pytest.raises(ad.MutationError, match="copy"):
        ad.grad(f, backend="native")(np.array(POINT))


def test_column_assigned_to_the_row_that_it_crosses():
    def f(x):
        a = np.outer(x, x * x)
        for i in range(4):
            a[i, i:] = a[i:, i]
        return np.sum(a * a)

    check(f)
