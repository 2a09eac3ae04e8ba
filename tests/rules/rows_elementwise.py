"""NumPy's functions of each element."""

import numpy as np
from table import STEP, Row, given, number, real, uniform

POSITIVE, UNIT, WIDE = uniform(0.5, 2, 3), uniform(-0.9, 0.9, 3), uniform(0.5, 2, 2, 3)
ANYWHERE = (
    np.sin, np.cos, np.sinh, np.cosh, np.arcsinh, np.exp, np.exp2, np.expm1, np.square,
    np.negative, np.positive, np.absolute, np.conjugate, np.real, np.imag, np.angle, np.sign,
    np.sinc, np.real_if_close, np.nan_to_num,
)  # fmt: skip
WITHIN_ONE = (np.tan, np.tanh, np.arcsin, np.arccos, np.arctan, np.arctanh, np.log1p)
REAL_ONLY = (
    np.cbrt, np.fabs, np.degrees, np.rad2deg, np.radians, np.deg2rad, np.i0, np.frexp, np.modf,
)  # fmt: skip
ARITHMETIC = (np.add, np.subtract, np.multiply, np.divide, np.power, np.float_power)
EXTREMES = (np.maximum, np.minimum, np.fmax, np.fmin)
OF_TWO_REALS = (np.arctan2, np.hypot, np.logaddexp, np.logaddexp2, np.copysign, np.nextafter)
MASK = np.array([True, False, True])
MISSING = np.array([0.0, np.nan, 0.0])
UNBOUNDED = np.array([0.0, np.nan, np.inf, -np.inf])


def into_an_array(a, b):
    out = np.ones((2, 3))
    np.multiply(a, b, out)
    np.sin(out, out=out, where=MASK)
    return out


def into_two_arrays(a):
    fraction, whole = np.zeros(3), np.zeros(3)
    np.modf(a, out=(fraction, whole))
    return fraction * (1 + whole)


def replaced_in_place(a):
    b = a + MISSING
    np.nan_to_num(b, copy=False)
    return b


def rounding(narrow):
    """A conversion that is exact at the points that finite differences take around zero."""
    return lambda a: narrow(a / STEP)


ROWS = [
    *[Row(f, (3,), complex=True, any_shape=True) for f in ANYWHERE],
    *[Row(f, UNIT, complex=True, any_shape=True) for f in WITHIN_ONE],
    *[
        Row(f, POSITIVE, complex=True, any_shape=True)
        for f in (np.log, np.log2, np.log10, np.sqrt, np.reciprocal)
    ],
    *[Row(f, uniform(-3, 3, 4), any_shape=True) for f in REAL_ONLY],
    *[Row(f, WIDE, POSITIVE, complex=True, any_shape=True) for f in ARITHMETIC],
    *[Row(f, (2, 3), (3,), complex=True, any_shape=True) for f in EXTREMES],
    *[Row(f, (2, 3), (3,), any_shape=True) for f in OF_TWO_REALS],
    *[
        Row(f, uniform(-9, 9, 2, 3), uniform(-2, 2, 3), any_shape=True)
        for f in (np.remainder, np.fmod, np.divmod)
    ],
    Row(np.arccosh, uniform(1.5, 3, 3), complex=True, any_shape=True),
    Row(lambda z: np.arccosh(z + 0.1j), uniform(-4, 4, 8), complex=True),
    Row(lambda z: np.arcsin(z + 0.1j) + 2 * np.arccos(z - 0.1j), uniform(-4, 4, 8), complex=True),
    Row(np.sinc, given([0, 1e-9, 1e-3, -0.099, 0.101])),
    Row(lambda a: np.i0(a) / np.exp(np.abs(a)), given([-30, 0.5, 9, 60])),
    Row(lambda a: np.ldexp(a, [2, -1, 0]), (2, 3)),
    Row(lambda a: np.heaviside([0, 1, -1], a), (3,)),
    Row(lambda a: np.angle(a, deg=True), (3,), complex=True),
    Row(lambda a: np.real_if_close(a + 0j), (3,)),
    Row(lambda a: a.conj() + 2 * a.conjugate() + a.real * a.imag, (3,), complex=True),
    Row(lambda a: a[0].conj() * a[1].real * a[2].clip(-9, 9), (3,), complex=True),
    Row(lambda a, b: np.where(MASK, a, b), (2, 3), (), complex=True),
    Row(lambda a, b: np.where(a > b, a, b * b), (3,), (3,), any_shape=True),
    Row(lambda a: a[np.where(a)], (3,)),
    Row(lambda a: np.where(a > 0, np.sqrt(a) * np.log(a), a), given([-1, 2])),
    Row(lambda a, b: np.fmax(a + MISSING, b) + 2 * np.fmin(b, a + MISSING), (3,), (3,)),
    Row(lambda a: np.logaddexp(a + np.array([-np.inf, 0, 0]), [-np.inf, -np.inf, 900]), (3,)),
    Row(np.clip, (8,), real(8, low=-1, high=0), real(low=0.2, high=0.6)),
    Row(np.clip, (3,), (3,), (3,), any_shape=True),
    Row(lambda a, b: np.clip(a, b, None) + 2 * np.clip(a, None, b), (6,), number(-0.3, 0.3)),
    Row(
        lambda a, b: np.clip(a, a_min=b, a_max=1) + np.clip(a, max=b),
        (6,),
        number(-0.3, 0.3),
        since="2.1",
    ),
    Row(lambda a, b: a.clip(b) + 2 * a.clip(max=b) + a.clip(-0.1, 0.2), (6,), (6,)),
    Row(lambda a, b: np.nan_to_num(a + UNBOUNDED, nan=b, posinf=2 * b, neginf=-3), (4,), number()),
    Row(replaced_in_place, (3,), complex=True),
    Row(lambda a, b: np.add([a, 1.0], (b, a)), number(), number(), complex=True),
    Row(lambda a: np.exp(a, dtype=np.complex128, order="F", where=True), (2, 3)),
    Row(lambda a: np.exp(a, out=None, casting="same_kind"), (2, 3)),
    Row(lambda a: np.sqrt(a, dtype=complex) * np.power(a, 1.5, dtype=complex), uniform(-2, -1, 2)),
    Row(lambda z: np.exp(z, dtype=float, casting="unsafe"), (2,), complex=True),
    Row(into_an_array, (2, 3), (3,)),
    Row(into_two_arrays, uniform(1, 5, 3)),
    *[Row(f, (3,), any_shape=True) for f in (np.float64, np.longdouble)],
    *[Row(f, (3,), complex=True, any_shape=True) for f in (np.complex128, np.clongdouble)],
    Row(np.complex128, number(), number()),
    *[
        Row(rounding(f), given([0, 0]), covers=[f], twice=False)
        for f in (np.float16, np.float32, np.complex64)
    ],
]
