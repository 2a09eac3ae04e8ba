"""Typed code on numbers whose type is narrow, complex, or known only when it runs."""

import math
import threading

import numpy as np
import pytest
from typed.paths import POINT, check, right, typed

import adcompiler as ad


def recurrence(x, count):
    y, total = np.zeros_like(x), 0
    for i in range(count):
        y[i % 4] = 0.5 * y[i % 4 - 1] + x[i % 4] * x[0]
        total += y[i % 4] ** 2
    return abs(total + np.sum(y * x) + x[1])


@pytest.mark.parametrize("count", [0, 1, 9])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex64, np.complex128])
def test_precisions_and_trip_counts(dtype, count):
    x = np.array(POINT) * (1 + 0.3j if np.dtype(dtype).kind == "c" else 1)
    check(recurrence, x.astype(dtype), count)


@pytest.mark.parametrize("count", [0, 1, 3])
def test_number_that_becomes_an_array(count):
    def f(x, count):
        total = 0.0
        for i in range(count):
            total = total + x * x[i]
        return np.sum(total) + x[0]

    check(f, np.array(POINT), count, typed=None)


@typed
def test_value_that_is_complex_on_another_path(x):
    return x[0] * x[1] if x[0] > 0 else 1j * x[1]


@right
def test_questions_about_a_number_that_may_be_complex(x):
    z = x[0] if x[0] > 0 else 1j * x[1]
    return x[1] * z * (3.0 if np.iscomplexobj(z) else 2.0)


@right
def test_array_filled_with_a_number_that_is_still_an_integer(x):
    y = np.full(2, max(x[2], 0))
    y[0] = 2.5 * x[1]
    return y[0] * x[0]


@right
def test_array_like_one_whose_numbers_are_still_integers(x):
    k = 1 if x[0] > 0 else x[1]
    return np.full_like(np.array([k, k]), 3 * x[1]) @ x[:2]


@right
def test_index_that_may_be_a_truth_value(x):
    k = True if x[0] > 0 else 2
    y = x * x
    y[k] = x[0]
    return np.sum(x[k] ** 2) + y @ y


@right
def test_array_added_to_a_list_in_place(x):
    items = [x[0]]
    items += x
    return items[2] ** 2 * len(items)


@right
def test_shape_that_is_an_array(x):
    y = np.zeros(np.array([2, 2, 4]))
    row = y[0, 1]
    row += x
    return np.sum(y * y)


@typed
def test_narrow_integers_in_powers(x):
    small = np.array([2, 3, 5, 7], np.int8)
    return np.sum(small**x) + (x[0] + 0.4) ** np.int8(-128)


@typed
def test_most_negative_exponent_in_an_array(x):
    return np.sum((x[:1] + 0.4) ** np.array([-128], np.int8))


@typed
def test_factor_that_is_a_negated_unsigned_integer(x):
    return np.sum(x * -np.arange(4, dtype=np.uint8))


@typed
def test_conjugate_of_a_python_float(x):
    return (float(x[0]) * float(x[1])).conjugate()


@right
def test_fractional_power_of_a_negative_float(x):
    return abs(float(x[2]) ** 0.5 + x[0])


@typed
def test_integer_that_is_raised_to_a_negative_power(x):
    total = 0
    for i in range(1, 4):
        total += 2.0**-i * x[i] * math.sqrt(i)
    return total


@typed
def test_constant_beyond_64_bits(x):
    return x[0] * 10**21 / 2**70


def test_zero_cancels_an_infinite_slope():
    def f(x):
        return np.sum(np.where(x > 0, np.sqrt(x), x)) + 0.0 * math.sqrt(x[0] - 0.6)

    check(f, gradient=[0.5 / 0.6**0.5, 0.5 / 1.7**0.5, 1, 0.5 / 1.3**0.5])


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_a_loop_that_waits_for_another_thread_waits(backend):
    flags = {"ready": False, "gain": 1.0}

    def f(x):
        turns = 0
        while not flags["ready"]:
            turns += 1
        return x * flags["gain"]

    threading.Timer(0.3, flags.update, kwargs={"gain": 3.0, "ready": True}).start()
    assert ad.value_and_grad(f, backend=backend)(2.0) == (6.0, 3.0)
