"""cuFFT's plans and transforms. `vendor` explains the signatures."""

import itertools
import math

import numpy as np

from .views import vector

_plans = {}
_handles = itertools.count(1)
# By cufftType, the dtypes of the input and the output.
_TYPES = {0x2A: "fF", 0x2C: "Ff", 0x29: "FF", 0x6A: "dD", 0x6C: "Dd", 0x69: "DD"}


def GetVersion(OUT):
    vector(OUT, "i")[0] = 11401


def Create(OUT):
    vector(OUT, "i")[0] = next(_handles)


def MakePlanMany(plan, rank, N, IN, istride, idist, OUT, ostride, odist, kind, batch, SIZE):
    shape = vector(N, "i", rank).tolist()
    layouts = [
        (vector(at, "i", rank).tolist(), stride, distance) if at else None
        for at, stride, distance in [(IN, istride, idist), (OUT, ostride, odist)]
    ]
    _plans[plan] = shape, _TYPES[kind], batch, layouts
    vector(SIZE, "L")[0] = 1


def MakePlan1d(plan, n, kind, batch, SIZE):
    _plans[plan] = [n], _TYPES[kind], batch, [None, None]
    vector(SIZE, "L")[0] = 1


def _view(at, dtype, batch, shape, layout):
    room, stride, distance = layout or (shape, 1, math.prod(shape))
    steps = [distance, *(stride * math.prod(room[i + 1 :]) for i in range(len(shape)))]
    strides = np.multiply(steps, np.dtype(dtype).itemsize)
    return np.lib.stride_tricks.as_strided(vector(at, dtype), (batch, *shape), strides)


def ExecC2C(plan, IN, OUT, sign):
    shape, (source, target), batch, layouts = _plans[plan]
    half, axes = [*shape[:-1], shape[-1] // 2 + 1], range(1, len(shape) + 1)
    x = _view(IN, source, batch, half if target.islower() else shape, layouts[0])
    y = _view(OUT, target, batch, half if source.islower() else shape, layouts[1])
    name = "i" * (sign > 0) + "r" * (source != target) + "fftn"
    y[:] = getattr(np.fft, name)(x, shape, axes, norm="forward" if sign > 0 else "backward")


def ExecR2C(plan, IN, OUT):
    ExecC2C(plan, IN, OUT, -1)


def ExecC2R(plan, IN, OUT):
    ExecC2C(plan, IN, OUT, 1)


ExecZ2Z, ExecD2Z, ExecZ2D = ExecC2C, ExecR2C, ExecC2R
