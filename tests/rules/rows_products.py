"""Products, convolutions, differences and polynomials."""

import numpy as np
from adcompiler.rules.numpy.convolution import chain_convolve
from adcompiler.rules.numpy.einsum import chain_einsum
from adcompiler.rules.numpy.products import chain_matmul
from table import Row, given, is_too_new, normal, number, real, uniform

HAS_PLANAR_CROSS = is_too_new("2.5")
PAIRS = [
    ((3,), (3,)), ((2, 3), (3,)), ((3,), (3, 2)), ((2, 3), (3, 4)), ((2, 2, 3), (3,)),
    ((3,), (2, 3, 2)), ((2, 2, 3), (3, 2)), ((2, 3), (2, 3, 2)), ((2, 1, 2, 3), (2, 3, 1)),
    ((0, 3), (3, 2)), ((2, 2, 0), (0, 2)), ((0,), (0,)),
]  # fmt: skip
SUMS = [
    ("ij,jk->ik", (2, 3), (3, 2)), ("ij,jk", (2, 3), (3, 2)), ("ba,Cb", (2, 3), (2, 2)),
    ("ii", (3, 3)), ("ii->i", (3, 3)), ("ij->", (2, 3)), ("iji->j", (2, 3, 2)), ("ji", (2, 3)),
    ("iij,kj->ik", (2, 2, 3), (2, 3)), ("ij,ij->i", (2, 3), (1, 3)), ("ij,k->k", (2, 3), (2,)),
    ("...ij, ...j -> ...i", (2, 1, 2, 3), (3, 3)), ("i...j,j...", (2, 2, 3), (3, 2, 1)),
    ("i,ij,j", (2,), (2, 3), (3,)), (",i->i", (), (3,)), ("ij,jk", (2, 0), (0, 2)),
    ("ij,j->i", (2, 3), (1,)),
]  # fmt: skip
OUTER = (
    np.add, np.subtract, np.multiply, np.divide, np.power, np.hypot, np.maximum, np.minimum,
    np.logaddexp, np.arctan2,
)  # fmt: skip
MATRIX, CUBE = (3, 4), (2, 3, 2)
KNOTS = normal(4, then=lambda x: np.arange(4) + 0.2 * x.real)
POINTS = given([-1.5, 0.4, 1.6, 2.3, 4.5])
FALLING = np.array([200, 7, 4, 0], np.uint8)  # its differences wrap
FLAGS = np.ones(9000, bool)
GAP = np.array([[0, 0, 0], [0, np.nan, np.inf]])


def summed(subscripts, count):
    return [
        lambda a: np.einsum(subscripts, a),
        lambda a, b: np.einsum(subscripts, a, b),
        lambda a, b, c: np.einsum(subscripts, a, b, c, optimize=True),
    ][count - 1]


def in_every_mode(f):
    return lambda a, v: (f(a, v, "full"), f(a, v, mode="same"), f(a, v, "valid"))


def linear(call, *arguments, **options):
    return Row(call, *arguments, complex=True, **options)


PRODUCTS = [
    *[linear(f, a, b) for f in (np.matmul, np.dot) for a, b in PAIRS],
    linear(chain_matmul, (2, 3), (3, 2)),
    linear(lambda a, b: np.matmul([a, a], [[b], [1]]), (2,), number()),
    linear(lambda a, b: np.matmul(a, b, axes=[(1, 0), (0, 2), (2, 0)]), (3, 2, 2), (3, 2, 4)),
    linear(lambda a, b: np.matmul(a, b, dtype=complex), (3,), (3, 2)),
    linear(lambda a, b: a.dot(b) + np.dot(b, a) + np.dot(b, b), MATRIX, number()),
    linear(lambda a, b: np.dot([a, 1], (b, a)), number(), number()),
    Row(lambda a, b: ((a + GAP) @ b)[0] + np.einsum("ij,j", a + GAP, b)[0], (2, 3), (3,)),
    Row(lambda a, b: np.dot(b, (a + GAP).T)[:, 0] * np.outer(b, a + GAP)[0, 0], (2, 3), (2, 3)),
    *[linear(f, (2, 3), (2, 3), any_shape=True) for f in (np.inner, np.vdot, np.outer, np.kron)],
    linear(lambda a, b: (np.inner(a, b), np.kron(a, b), np.kron(b, a)), CUBE, (2,)),
    linear(lambda a, b: np.vdot(a.T, b), (2, 3), (6,)),
    linear(np.tensordot, CUBE, (3, 2, 2)),
    linear(lambda a, b: (np.tensordot(a, b, 0), np.tensordot(a, b, axes=(1, -1))), CUBE, (3,)),
    linear(lambda a, b: np.tensordot(a, b, ([2, 1], [0, 2])), CUBE, (2, 4, 3)),
    linear(np.vecdot, (2, 3), (3,)),
    linear(lambda a, b: np.vecdot(a, b, axis=0, keepdims=True), (2, 3), (2, 1)),
    linear(lambda a, b: np.vecdot(a, b, axes=[(0,), (1,)]), (2, 3), (3, 2)),
    linear(lambda a, b: np.matvec(a, b), CUBE, (2,), since="2.2"),
    linear(lambda a, b: np.vecmat(a, b), (2, 3), CUBE, since="2.2"),
    linear(lambda a, b: np.matvec(a, b, axes=[(1, 0), 0, 0]), (2, 3), (2, 4), since="2.2"),
    *[Row(u.outer, uniform(1, 2, 2, 1), uniform(1, 2, 3), any_shape=True) for u in OUTER],
    linear(np.multiply.outer, (2,), (3,)),
    linear(lambda a: np.trace(a) * a.trace(1) * np.trace(a, offset=-5), MATRIX),
    linear(lambda a: np.trace(a, -1, axis1=1, axis2=0) * a.trace(0, 0, 2)[:2], CUBE),
    linear(np.trace, (0, 0)),
    linear(np.cross, (3,), (2, 3)),
    *[linear(np.cross, a, b) for a, b in [((2,), (2, 2)), ((2, 2), (3,))] if HAS_PLANAR_CROSS],
    linear(lambda a, b: np.cross(a, b, axis=0) * np.cross(a, b.T, 0, 1, axisc=0), (3, 2), (3, 2)),
    *[linear(summed(text, len(shapes)), *shapes) for text, *shapes in SUMS],
    linear(lambda a, b: np.einsum(a, [0, 30], b, [..., 30], [..., 0]), (2, 3), (2, 3)),
    linear(lambda a, b: np.einsum(a, [27, 1], b, [1, 0], dtype=complex), (2, 3), (3, 2)),
    Row(lambda a: np.einsum("ij,jk->k", np.resize(a, (30, 30)), np.resize(a, (30, 31))), (7,)),
    Row(lambda a: np.einsum("i,j,j", a, FLAGS, FLAGS), (3,), single=False),
    linear(lambda a, b: chain_einsum("ij,j->i", a, b), (2, 3), (3,)),
]

SAMPLES = [
    *[
        linear(in_every_mode(f), (m,), (n,), covers=[f])
        for f in (np.convolve, np.correlate)
        for m, n in [(5, 3), (5, 2), (2, 5), (3, 6), (4, 4), (1, 3)]
    ],
    linear(lambda a, b: np.convolve([a, 1], b), number(), number()),
    linear(lambda a, b: chain_convolve(a, b, 1, 3), (4,), (3,)),
    Row(lambda a, v: np.convolve(a + np.array([0, 0, 0, np.nan]), v)[:3], (4,), (2,)),
    linear(lambda a: (np.diff(a), np.diff(a, 2, axis=0), np.diff(a, 0), np.diff(a, 5)), MATRIX),
    linear(lambda a, b: np.diff(a, prepend=b, append=a[:, :2]), MATRIX, number()),
    linear(np.ediff1d, MATRIX, any_shape=True),
    Row(lambda a, b: np.ediff1d(a, to_end=[b, 1], to_begin=b), MATRIX, number()),
    Row(lambda a, x: np.gradient(a, FALLING) + np.gradient(FALLING, x), (4,), KNOTS),
    Row(lambda x: np.interp(x, np.array([-100, 100], np.int8), FALLING[:2]), POINTS),
    linear(np.gradient, MATRIX),
    linear(np.gradient, (2,)),
    linear(lambda a, h: np.gradient(a, h, edge_order=2), MATRIX, number(1, 2, real=True)),
    linear(lambda a, x: np.gradient(a, 0.5, x), MATRIX, KNOTS),
    Row(lambda a, x: np.gradient(a, x, axis=-1, edge_order=2), MATRIX, KNOTS),
    linear(lambda a, h: np.trapezoid(a, dx=h, axis=0), MATRIX, number()),
    linear(lambda a, x: np.trapezoid(a, x) * np.trapezoid(a.T, x, axis=0), MATRIX, (4,)),
    linear(lambda a, x: np.trapezoid(a, x, axis=0), MATRIX, MATRIX),
    Row(np.trapezoid, (2, 0)),
    linear(np.interp, POINTS, KNOTS, (4,)),
    Row(lambda x, f, e: np.interp(x, [0, 1, 1, 3], f, left=e, right=-e), POINTS, (4,), number()),
    Row(lambda x, xp, f, p: np.interp(x, xp, f, period=p), POINTS, KNOTS, (4,), number(2.4, 2.6)),
    Row(lambda x, f: np.interp(x, [0.5], f[:1]) * np.interp(x, [-3, 3], f), number(), (2,)),
    Row(np.unwrap, uniform(-9, 9, 2, 5)),
    Row(lambda a, p: np.unwrap(a, 2.5, 0, period=p), uniform(-9, 9, 5, 2), number(2, 3)),
]

POLYNOMIALS = [
    linear(np.vander, (3,)),
    Row(lambda a: np.vander(a, 4, increasing=True), given([0, -1, 2])),
    linear(np.polyval, (3,), (2, 2)),
    linear(lambda a, x: np.polyval([a, 1, a], x), number(), number()),
    Row(np.polyval, (0,), (2,)),
    *[linear(f, (2,), (4,)) for f in (np.polyadd, np.polysub, np.polymul)],
    Row(lambda a, b: np.polysub(a, b) + np.polymul(np.append(0, a), b), (3,), number()),
    linear(lambda a: (np.polyder(a), np.polyder(a, m=2), np.polyder(a, 5)), (4,)),
    linear(lambda a, k: (np.polyint(a), np.polyint(a, 2, k), np.polyint(a, 3, k[0])), (3,), (2,)),
    Row(lambda a: np.polyder(np.poly1d(a))[0] * np.polyval(np.poly1d(a), 0.3), (3,)),
    linear(np.poly, (3,)),
    linear(np.poly, (3, 3)),
    linear(np.roots, uniform(1, 2, 4)),
    Row(lambda a: np.roots([0, 1, a[0], -3, a[1], 0]), uniform(0.1, 0.5, 2)),
    linear(lambda x, y: np.polyfit(x, y, 2), real(5), (5, 2)),
    Row(lambda x, y, w: np.polyfit(x, y, 1, w=w, cov=True), KNOTS, (4,), uniform(1, 2, 4)),
    Row(lambda x, y: np.polyfit(x, y, 1, cov="unscaled"), KNOTS, (4, 2)),
    Row(lambda x, y: np.polyfit(x, y, 1, rcond=1e-6, full=True), KNOTS, (4,)),
]

ROWS = [*PRODUCTS, *SAMPLES, *POLYNOMIALS]
