"""Random arrays. Their numbers are not those that NumPy draws from the same seed."""

import inspect

import numpy as np

from cupy import _array, _memory


def _drawn(values, dtype=float):
    _memory.count("launches")
    return _array.wrap(np.asarray(values, dtype))


def _source(seed):
    return np.random.default_rng(None if seed is None else [seed, 1])


def _shifted(name):
    def draw(self, loc=0.0, scale=1.0, size=None, dtype=float):
        return _drawn(getattr(self._source, name)(*map(_array.unwrap, (loc, scale)), size), dtype)

    return draw


def _scaled(name):
    def draw(self, scale=1.0, size=None, dtype=float):
        _memory.count("syncs")  # it looks for a negative scale
        return _drawn(getattr(self._source, name)(_array.unwrap(scale), size), dtype)

    return draw


class RandomState:
    def __init__(self, seed=None, method=None):
        self.seed(seed)

    def seed(self, seed=None):
        self._source = _source(seed)

    def rand(self, *size, **kwarg):
        return _drawn(self._source.random(size), **kwarg)

    def randn(self, *size, **kwarg):
        return _drawn(self._source.standard_normal(size), **kwarg)

    normal, laplace, logistic, gumbel = map(_shifted, ("normal", "laplace", "logistic", "gumbel"))
    exponential, rayleigh = map(_scaled, ("exponential", "rayleigh"))

    def lognormal(self, mean=0.0, sigma=1.0, size=None, dtype=float):
        return _drawn(self._source.lognormal(*map(_array.unwrap, (mean, sigma)), size), dtype)

    def permutation(self, a):
        return (
            _drawn(self._source.permutation(a), int)
            if isinstance(a, int)
            else a[self.permutation(len(a))]
        )

    def shuffle(self, a):
        if not isinstance(a, _array.ndarray):
            raise TypeError("only an array of CuPy's can be shuffled")
        a[:] = self.permutation(a)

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

    uniform, exponential = RandomState.uniform, RandomState.exponential


_global = RandomState()


def default_rng(seed=None):
    return Generator(_source(seed))


def _on_global_state(name):
    def call(*args, **kwargs):
        return getattr(_global, name)(*args, **kwargs)

    call.__signature__ = inspect.signature(getattr(_global, name))
    return call


globals().update({name: _on_global_state(name) for name in vars(RandomState) if name[0] != "_"})
