"""Derivatives run on the current stream and device."""

import numpy as np
import pytest
from library import IS_REAL, cupy

import adcompiler as ad

X = np.linspace(0.1, 1, 5)


def typed(x):
    return np.sum(np.sin(x) * x)


def general(x):
    with np.errstate(all="ignore", call=None):
        return typed(x)


def switching(x, stream):
    y = x * 1.0
    with stream:
        return typed(y)


def on_device(x, device):
    with device:
        return typed(x)


def assert_right(gradient):
    np.testing.assert_allclose(gradient.get(), np.cos(X) * X + np.sin(X))


@pytest.mark.parametrize("f", [typed, general])
def test_all_work_goes_to_the_current_stream(f):
    outer = cupy.cuda.get_current_stream()
    for stream in (cupy.cuda.Stream(non_blocking=True) for _ in range(3)):
        before = IS_REAL or outer._work
        with stream:
            assert_right(ad.grad(f)(cupy.asarray(X)))
        assert IS_REAL or (outer._work == before and stream._work > 0)


def test_a_pullback_waits_for_a_stream_that_the_function_used():
    outer, inner = cupy.cuda.get_current_stream(), cupy.cuda.Stream(non_blocking=True)
    x = cupy.asarray(X)
    before = IS_REAL or outer._work
    assert_right(ad.grad(switching)(x, inner))
    assert IS_REAL or outer._awaited[inner] == inner._work > 0
    assert IS_REAL or inner._awaited[outer] > before


def test_a_block_may_be_on_the_current_device_only():
    x = cupy.asarray(X)
    assert_right(ad.grad(on_device)(x, x.device))
    with pytest.raises(ad.UnsupportedError, match=r"with cupy.cuda.Device\(1\)") as caught:
        ad.grad(on_device)(x, cupy.cuda.Device(1))
    assert caught.value.filename == __file__
