"""Many calls, and many closures of one function, compile once and keep nothing."""

import gc
import sys

import numpy as np
import pytest

import adcompiler as ad

X = np.array([1.0, 2.0])


def growth(call, count):
    """The compilations, and the blocks of memory kept, in `count` calls after the first few."""
    for number in range(20):
        call(number)
    gc.collect()
    compiled, blocks = ad.cache_info().compiled, sys.getallocatedblocks()
    for number in range(count):
        call(number)
    gc.collect()
    return ad.cache_info().compiled - compiled, sys.getallocatedblocks() - blocks


@pytest.mark.parametrize(("general", "count"), [(False, 100_000), (True, 3_000)])
def test_many_calls(general, count):
    gradient = ad.grad(lambda x: x * (sorted([x], key=id)[0] if general else x), backend="numpy")

    def call(number):
        assert gradient(number + 0.5) == 2 * number + 1

    compiled, blocks = growth(call, count)
    assert compiled == 0 and blocks < 300


@pytest.mark.parametrize("general", [False, True])
def test_fresh_closures(general):
    def call(number):
        weights = np.full(2, float(number))

        def loss(x):
            return np.sum(weights * x) * (sorted({2})[0] if general else 2)

        assert ad.grad(loss, backend="numpy")(X)[0] == 2 * number

    before = ad.cache_info().compiled
    compiled, blocks = growth(call, 1_000)
    assert compiled == 0 and blocks < 300
    assert ad.cache_info().compiled == before + 1


def test_fresh_lambdas_that_bind_a_default():
    def call(number):
        assert ad.grad(lambda x, scale=number + 0.5: scale * x)(1.0) == number + 0.5

    before = ad.cache_info().compiled
    assert growth(call, 100)[1] < 300 and ad.cache_info().compiled == before + 1
