"""Random arrays. Their numbers are not those that NumPy draws from the same seed."""

import numpy as np

from cupy import _array, _memory


def _drawn(values, dtype=float):
    _memory.count("launches")
    return _array.wrap(np.asarray(values, dtype))


def _source(seed):
    return np.random.default_rng(None if seed is None else [seed, 1])


class RandomState:
    def __init__(self, seed=None, method=None):
        self.seed(seed)

    def seed(self, seed=None):
        self._source = _source(seed)

    def rand(self, *size, **kwarg):
        return _drawn(self._source.random(size), **kwarg)

    def randn(self, *size, **kwarg):
        return _drawn(self._source.standard_normal(size), **kwarg)

    def normal(self, loc=0.0, scale=1.0, size=None, dtype=float):
        return _drawn(self._source.normal(_array.unwrap(loc), _array.unwrap(scale), size), dtype)

    def uniform(self, low=0.0, high=1.0, size=None, dtype=float):
        return _drawn(self._source.uniform(_array.unwrap(low), _array.unwrap(high), size), dtype)


class Generator:
    """CuPy's has no `normal`."""

    def __init__(self, source):
        self._source = source

    def random(self, size=None, dtype=np.float64):
        return _drawn(self._source.random(size), dtype)

    def standard_normal(self, size=None, dtype=np.float64):
        return _drawn(self._source.standard_normal(size), dtype)

    uniform = RandomState.uniform


_global = RandomState()


def default_rng(seed=None):
    return Generator(_source(seed))


def seed(seed=None):
    _global.seed(seed)


def rand(*size, **kwarg):
    return _global.rand(*size, **kwarg)


def randn(*size, **kwarg):
    return _global.randn(*size, **kwarg)


def normal(loc=0.0, scale=1.0, size=None, dtype=float):
    return _global.normal(loc, scale, size, dtype)


def uniform(low=0.0, high=1.0, size=None, dtype=float):
    return _global.uniform(low, high, size, dtype)
