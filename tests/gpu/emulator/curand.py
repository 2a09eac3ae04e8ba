"""cuRAND's distributions, from NumPy's streams. `vendor` explains the signatures."""

from ctypes import c_double, c_float

import numpy as np

from .views import vector

_generators = []


def CreateGenerator(OUT):
    vector(OUT, "l")[0] = len(_generators)
    _generators.append(np.random.default_rng(0))


def SetPseudoRandomGeneratorSeed(G, SEED):
    _generators[G] = np.random.default_rng(SEED % 2**64)


def Generate(G, OUT, N):
    vector(OUT, "I", N)[:] = _generators[G].integers(2**32, size=N)


def _uniform(dtype):
    def generate(G, OUT, N):
        vector(OUT, dtype, N)[:] = 1 - _generators[G].random(N, dtype)

    return generate


def _normal(name, real):
    def generate(G, OUT, N, mean: real, deviation: real):
        vector(OUT, real, N)[:] = getattr(_generators[G], name)(mean, deviation, N)

    return generate


GenerateUniform, GenerateUniformDouble = _uniform("f"), _uniform("d")
GenerateNormal, GenerateNormalDouble = _normal("normal", c_float), _normal("normal", c_double)
GenerateLogNormal = _normal("lognormal", c_float)
GenerateLogNormalDouble = _normal("lognormal", c_double)
