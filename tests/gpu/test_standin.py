"""The stand-in is strict where CuPy is. All but the last tests hold of the real package too."""

import copy
import pickle
import weakref

import numpy as np
import pytest
from library import IS_REAL, counting, cupy, cupyx

from adcompiler.locations import is_library

only_standin = pytest.mark.skipif(IS_REAL, reason="CuPy leaves this undefined, or counts otherwise")


@pytest.fixture
def a():
    return cupy.arange(6.0)


@pytest.mark.parametrize(
    "call",
    [
        np.asarray,
        hash,
        lambda a: a + np.ones(6),
        lambda a: np.ones(6) * a,
        lambda a: a * ([1.0] * 6),
        lambda a: a @ np.ones(6),
        lambda a: cupy.concatenate([a, np.ones(6)]),
        lambda a: cupy.sum(1.0),
        lambda a: cupy.broadcast_to(1.0, (2,)),
        lambda a: cupy.reshape(1.0, (1,)),
        lambda a: cupy.where(True, a, a),
        lambda a: cupy.add(a, a, where=a > 0),
        lambda a: cupy.sum(a, initial=1.0),
        lambda a: cupy.maximum.reduce(a),
        lambda a: cupy.add.at(a * 1j, [0], 1.0),
        lambda a: a.__setitem__(slice(None), np.ones(6)),
        lambda a: a.flags.writeable,
        lambda a: a.astype(np.longdouble),
        lambda a: range(a.argmax()),
        lambda a: np.insert(a, 0, 1.0),
    ],
)
def test_refusal(a, call):
    with pytest.raises((TypeError, ValueError, AttributeError, NotImplementedError)):
        call(a)


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (lambda a: a[1], 1),
        (lambda a: np.sum(a), 15),
        (lambda a: cupy.cos(0.0), 1),
        (lambda a: np.float64(2) * a[:2], [0, 2]),
        (lambda a: a[[7, -1]], [1, 5]),
        (lambda a: a[np.arange(6) > 3], [4, 5]),
        (lambda a: a.reshape(2, 3).T.sum(1), [3, 5, 7]),
        (lambda a: cupy.hstack([a[:1], 2.0]), [0, 2]),
        (lambda a: cupy.array([a[1], a[2]]), [1, 2]),
        (lambda a: cupy.where(a > 4, a, 0.0)[4:], [0, 5]),
        (lambda a: cupy.einsum("i,i", a, a), 55),
        (lambda a: cupy.ndarray((2,), a.dtype, a.data + 8, (16,)), [1, 3]),
        (lambda a: cupyx.scipy.special.expit(a[0]), 0.5),
        (lambda a: pickle.loads(pickle.dumps(a))[:2] + copy.deepcopy(a)[1], [1, 2]),
    ],
)
def test_result_is_on_the_device(a, call, expected):
    result = call(a)
    assert type(result) is cupy.ndarray
    assert result.tolist() == expected


def test_views_share_one_allocation(a):
    element, windows = a[2:][1], cupy.lib.stride_tricks.sliding_window_view(a, 2)
    element += 10
    assert (element.base is a, windows.base, windows[3, 0].item()) == (True, None, 13)
    assert element.data.mem is windows.data.mem is a.data.mem
    assert element.data.ptr == a.data.ptr + 24
    assert weakref.ref(a)() is a
    assert cupy.asarray(a) is a


def test_it_counts_as_a_library():
    assert is_library(cupy.sum.__code__.co_filename)


def test_a_singular_matrix_raises_nothing():
    assert not cupy.isfinite(cupy.linalg.inv(cupy.zeros((2, 2)))).any()


@only_standin
def test_what_is_undefined_shows(a):
    assert cupy.isnan(cupy.empty(2)).all()
    a[[0, 0]] = [7.0, 8.0]
    assert a[0] == 7
    with pytest.raises(RuntimeError, match="memcpy"):
        a[1:] = a[:-1]
    with pytest.raises(RuntimeError, match="its own values"):
        a[[1, 0]] = a[:2]
    with pytest.raises(RuntimeError, match="race"):
        cupy.broadcast_to(a, (2, 6)).__iadd__(1)


@only_standin
@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (lambda a: a[1:].reshape(5, 1).T, (0, 0, 0)),
        (lambda a: float((a * 2.0).sum()), (1, 0, 2)),
        (lambda a: a[a > 0], (1, 0, 2)),
        (lambda a: a[[0, 1]], (0, 1, 1)),
        (lambda a: cupy.asarray(1.0), (0, 1, 0)),
        (lambda a: cupy.full(2, 1.0), (0, 0, 1)),
        (lambda a: cupy.nonzero(a), (1, 0, 1)),
    ],
)
def test_counts(a, call, expected):
    with counting() as counts:
        call(a)
    assert (counts.syncs, counts.uploads, counts.launches) == expected
