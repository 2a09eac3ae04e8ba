"""Compiled code without a rule runs, and is refused only where a derivative needs it."""

import contextvars
import ctypes
import hashlib
import pickle
import struct
import zlib

import numpy as np
import pytest
import scipy.spatial
from numpy.testing import assert_allclose
from scipy.linalg import blas
from tape.verdicts import POINT, refused, right

import adcompiler as ad

X = np.array(POINT)
UNKNOWN = np.frompyfunc(lambda v: v * v, 1, 1)


def squares(x):
    return UNKNOWN(x).astype(float)


@right
def test_result_that_only_steers(x):
    return np.sum(x[squares(x) > 1] ** 3)


@right
def test_list_of_neighbours(x):
    pairs = scipy.spatial.cKDTree(x[:, None]).query_pairs(0.5)
    return sum((x[i] - x[j]) ** 2 for i, j in pairs)


@right
def test_reference_that_is_handed_back(x):
    (variable := contextvars.ContextVar("v")).set(x[0])
    return variable.get() ** 2


@right
def test_compiled_iterator_that_gives_views(x):
    return sum(item**2 for item in np.nditer(x))


def test_result_beside_the_value():
    gradient, aux = ad.grad(lambda x: (np.sum(x), squares(x)), has_aux=True)(X)
    assert_allclose([gradient, aux], [np.ones(4), X**2])
    assert ad.jvp(lambda x: (squares(x), x.sum())[1], (X,), (X,))[1] == pytest.approx(X.sum())


LEAKS = {
    "result": lambda x: squares(x)[0],
    "later call": lambda x: scipy.spatial.cKDTree(x[:, None]).query([0.0])[0],
    "attribute": lambda x: scipy.spatial.cKDTree(x[:, None]).maxes[0],
    "loop": lambda x: sum_of_maxes(scipy.spatial.cKDTree(x[:, None] * 1)),
    "bytes": lambda x: np.frombuffer(x.tobytes())[0],
    "part of bytes": lambda x: struct.unpack("d", (b"" + x.tobytes())[:8])[0],
    "pickle": lambda x: pickle.loads(pickle.dumps(x))[0],
    "buffer": lambda x: (struct.pack_into("d", b := bytearray(8), 0, x[0]), np.frombuffer(b)[0])[1],
    "foreign buffer": lambda x: (
        struct.pack_into("d", b := (ctypes.c_double * 1)(), 0, x[0]),
        np.frombuffer(b)[0],
    )[1],
    "view": lambda x: memoryview(x)[0],
    "output": lambda x: (UNKNOWN(x, out=(y := np.ones(4)), casting="unsafe"), y[0])[1],
    "write": lambda x: (UNKNOWN(y := x * 1, out=y, casting="unsafe"), x[0])[1],
}


def sum_of_maxes(tree):
    total = 0.0
    for _ in range(20):
        total += tree.maxes[0]
    return total


@pytest.mark.parametrize("leak", LEAKS.values(), ids=LEAKS)
def test_number_that_is_used(leak):
    with pytest.raises(ad.ADError) as caught:
        ad.grad(leak)(X)
    assert caught.value.filename == __file__
    with pytest.raises(ad.ADError):
        ad.jvp(leak, (X,), (X,))


@refused("dcopy")
def test_write_of_equal_numbers_to_a_stopped_copy(x):
    y = ad.stop_gradient(x)
    blas.dcopy(x, y)
    return y.sum() + x[0]


@refused("dcopy")
def test_write_of_equal_numbers_to_what_a_loop_has_stopped(x):
    y = np.zeros(len(x))
    for _ in range(20):
        y[:] = ad.stop_gradient(x) * 2
    blas.dcopy(2 * x, y)
    return y.sum() + x[0]


def test_write_of_equal_numbers():
    def f(x):
        np.frompyfunc(lambda v: 2 * v, 1, 1)(x, out=(y := np.zeros(4)), casting="unsafe")
        return np.sum(y)

    with pytest.raises(ad.MissingRuleError):
        ad.grad(f)(np.zeros(4))


KEYS = {
    "bytes": lambda x: x.tobytes(),
    "digest": lambda x: hashlib.sha256(x).hexdigest(),
    "checksum": zlib.crc32,
    "hash": lambda x: hash(tuple(x)),
}


@pytest.mark.parametrize("key_of", KEYS.values(), ids=KEYS)
def test_cache_keyed_by_a_hash(key_of):
    table, last = {}, [None, None]

    def by_table(x):
        if (key := key_of(x)) not in table:
            table[key] = np.sum(np.sin(x))
        return table[key]

    def by_last(x):
        if (key := key_of(x)) != last[0]:
            last[:] = key, np.sum(np.sin(x))
        return last[1]

    for f in (by_table, by_last):
        for _ in ("a miss", "a hit"):
            assert_allclose(ad.grad(f)(X), np.cos(X), 1e-6)


def test_refusal_names_the_variable():
    def f(rate, level, depth):
        return np.sum(squares(level * 2)) + rate * depth

    with pytest.raises(ad.MissingRuleError, match="first argument depends on `level`, which is"):
        ad.grad(f, (0, 1, 2))(1.0, X, 2.0)
    with pytest.raises(ad.MissingRuleError, match="on `a` and `b`, which are being"):
        ad.pullback(lambda a, b, c: c * squares(a * b), X, X, X)[1](X)


@refused("compiled code")
def test_function_made_from_a_closure(x):
    return np.frompyfunc(lambda t: t * x[0], 1, 1)(2.0)


@right
def test_methods_of_scalars_that_have_no_derivative(x):
    return x[0] ** 2 * (x[0] > 0).any() * (1 + x[1].argmax())
