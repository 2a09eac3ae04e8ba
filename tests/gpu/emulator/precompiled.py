"""What the wheel holds as GPU code, by NumPy: Thrust's sorts and the draws of a `Generator`."""

import functools
import inspect
import math

import numpy as np

from . import device
from .views import array, vector


def sort(dtype, data, keys, shape):
    device.count(device.LAUNCHES)
    vector(data, dtype, math.prod(shape)).reshape(shape).sort(kind="stable")


def argsort(dtype, order, data, keys, shape):
    values = vector(data, dtype, math.prod(shape)).reshape(shape)
    vector(order, np.intp, values.size)[:] = values.argsort(kind="stable").ravel()
    sort(dtype, data, keys, shape)


def lexsort(dtype, order, keys, k, n):
    device.count(device.LAUNCHES)
    vector(order, np.intp, n)[:] = np.lexsort(vector(keys, dtype, k * n).reshape(k, n))


def _drawn_by_numpy(method):
    """CuPy's method still checks the arguments and makes the array, but its kernel does nothing."""

    def to_host(x):
        return array(x) if hasattr(x, "__cuda_array_interface__") else x

    @functools.wraps(method)
    def draw(self, *args, **options):
        result = method(self, *args, **options)
        device.count(device.LAUNCHES)
        bits = self.bit_generator
        numpy = vars(bits).setdefault("numpy", np.random.default_rng(bits._seed))
        given = inspect.signature(method).bind(self, *args, **options).arguments
        given = {key: to_host(x) for key, x in given.items() if key not in ("self", "dtype", "out")}
        if method.__name__ != "dirichlet":
            given["size"] = result.shape
        array(result)[...] = getattr(numpy, method.__name__)(**given)
        return result

    return draw


def install():
    from cupy.cuda import thrust
    from cupy.random._generator_api import Generator

    for name, method in list(vars(Generator).items()):
        if not name.startswith("_"):
            setattr(Generator, name, _drawn_by_numpy(method))
    thrust.sort, thrust.argsort, thrust.lexsort = sort, argsort, lexsort
