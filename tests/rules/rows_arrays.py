"""Making, viewing, joining and picking from arrays."""

import numpy as np
from adcompiler.rules.numpy.creation import from_items
from adcompiler.rules.numpy.padding import with_margins
from adcompiler.rules.numpy.selection import finite_copy
from table import Row, given, normal, number, real, uniform

MATRIX, CUBE, EMPTY = (2, 3), (2, 3, 2), (0, 2)
FORTRAN = normal(3, 4, then=np.asfortranarray)
MASK = np.array([[True, False, True], [False, False, True]])
PLACES = np.array([[2, 0, 0], [1, -1, 1]])
MANY_ROWS = np.random.default_rng(0).integers(-3, 3, (40, 120), np.int8)
PAD_MODES = [
    "constant",
    "edge",
    "wrap",
    "reflect",
    "symmetric",
    "linear_ramp",
    "maximum",
    "minimum",
    "mean",
    "median",
]


def moving(call, *arguments, **options):
    """A row for a function that only moves elements, and so takes complex ones."""
    return Row(call, *arguments, complex=True, **options)


def padded(mode, **options):
    return lambda a: np.pad(a, ((1, 2), (7, 8)), mode, **options)


def flattened(order):
    return lambda a: np.concatenate(
        [np.ravel(b, order) for b in (a, a.T, a[::2, ::-1], a.T[::2], a[:, ::2].T)]
        + [a[::2].flatten(order), np.broadcast_to(a[0], (2, 4)).T.flatten(order)]
    )


CONVERSIONS = [
    *[
        moving(f, MATRIX, any_shape=True)
        for f in (np.array, np.asarray, np.asanyarray, np.asarray_chkfinite, np.copy, np.require)
    ],
    *[moving(f, MATRIX, any_shape=True) for f in (np.ascontiguousarray, np.asfortranarray)],
    moving(lambda a: np.ascontiguousarray(a[::2]) + np.asfortranarray(a)[1::2], (4, 2)),
    moving(lambda a, b: np.array([[a[0], 1], (b, a[1] * b), a]), (2,), number()),
    moving(lambda a: np.array([a, a], dtype=complex, order="F", ndmin=4), MATRIX),
    moving(lambda a: np.array(a, copy=None, ndmin=3, subok=True), MATRIX),
    moving(lambda a: np.asarray([a[0], 2], complex, "C", device="cpu"), (2,)),
    moving(lambda a: np.ascontiguousarray(a[0], like=a), (2,)),
    moving(lambda a: a.copy() * a.copy(order="F") * np.copy(a, order="C"), MATRIX),
    moving(lambda a: a.astype(complex, order="F") * np.astype(a, complex, copy=False), MATRIX),
    Row(lambda a: a.astype(int) * a + a[0, 0].astype(float), uniform(1, 5, 2, 3)),
    moving(lambda a: a.tolist(), MATRIX),
    moving(lambda a: a.tolist() * a.item() * a[()].item(), ()),
    moving(lambda a: a.item(4) * a.item(-1) + a.item(0, 1) * a.item((1, 0)) + a[0].item(1), MATRIX),
    Row(lambda a: np.fromiter((v * v for v in a), float), (3,), covers=[from_items]),
    moving(lambda a: np.fromiter(a, (complex, 3), count=1), MATRIX),
    moving(lambda a: np.full((2, 3), a), (3,)),
    moving(lambda a: np.full(2, a, complex, device="cpu"), number()),
    moving(
        lambda a, b: np.full_like(a, b) + np.full_like(a, a[0], shape=(4, 1, 3)), MATRIX, real()
    ),
    Row(lambda a: np.nan_to_num(a), MATRIX, covers=[finite_copy]),
]

RANGES = [
    Row(lambda a, b: np.arange(a, 3.0, b), number(0.1, 0.2), number(0.6, 0.65)),
    Row(lambda a: np.arange(a) * a + np.arange(start=a, stop=a + 2.5), number(2.2, 2.8)),
    Row(lambda a, b: np.linspace(a, b, 4), (2,), (2,), complex=True, any_shape=True),
    Row(lambda a, b: np.linspace(a, b, 3, False, retstep=True, axis=-1), (2, 1), (3,)),
    Row(lambda a, b: np.linspace(a, b, 1) + np.sum(np.linspace(a, b, 0)), number(), number()),
    Row(lambda a, b: np.logspace(a, b, 4), real(2), real(2), any_shape=True),
    Row(lambda a, b: np.logspace(a, 1, 3, False, base=b, axis=1), (2,), uniform(2, 3, 2)),
    Row(
        lambda a, b: np.geomspace(a, b, 4),
        *[uniform(1, 3, 2)] * 2,
        complex=True,
        any_shape=True,
    ),
    Row(lambda a: np.geomspace(a, -9, 3, endpoint=False, axis=1), uniform(-3, -1, 2)),
    Row(lambda b: np.logspace(np.uint8(2), np.uint8(1), 3, base=b), number(2, 3)),
    Row(lambda a: np.geomspace(a, -9, 3, dtype=complex), number(1, 3)),
    moving(np.meshgrid, (2,), (3,), (2,)),
    moving(lambda a, b: np.meshgrid(a, b, [1, 2], indexing="ij", copy=False), (2,), number()),
    moving(lambda a, b: np.meshgrid(a, b, sparse=True), (2,), (3,)),
    moving(lambda a: np.diag(a) + np.diag(a[1:], 1) + np.diag(a[2:], k=-2), (3,)),
    moving(lambda a: np.diag(a) + np.diag(a, 1) + np.diag([a[0], a[1]], -1), MATRIX),
    moving(lambda a: np.diag(np.diag(a)), EMPTY),
    moving(lambda a: np.diagflat(a, -1), MATRIX, any_shape=True),
    moving(lambda a: np.diagonal(a, -1, 1, 2) + a.diagonal(axis1=2, axis2=1), CUBE),
    moving(lambda a: np.tril(a) + 2 * np.triu(a, k=1) + np.tril(a[0, 0], -1)[0], CUBE),
    moving(lambda a: np.tril(a) + np.triu(a), EMPTY),
]

VIEWS = [
    *[
        moving(f, MATRIX, any_shape=True)
        for f in (np.ravel, np.squeeze, np.transpose, np.flip, np.atleast_1d, np.atleast_2d)
    ],
    *[moving(f, CUBE) for f in (np.fliplr, np.flipud, np.matrix_transpose, np.rot90)],
    moving(lambda a: np.unstack(a), CUBE, since="2.1"),
    moving(np.atleast_3d, MATRIX, any_shape=True),
    moving(lambda a, b: np.atleast_3d(a, b, [b, 1], 1.0), (2,), number()),
    moving(lambda a, b: np.atleast_1d(a, b) + np.atleast_2d(b, a), (2,), number()),
    moving(lambda a, b: np.broadcast_arrays(a, b, [[b], [b]], np.ones(3)), (3,), number()),
    moving(lambda a, b: np.broadcast_to(a, (2, 2, 3)) * np.broadcast_to(b, 3), (2, 1), number()),
    moving(lambda a: np.broadcast_to([a[0], a[1]], (3, 2)), (2,)),
    moving(lambda a: np.expand_dims(a, (0, -1)), MATRIX, any_shape=True),
    moving(lambda a: np.squeeze(a, 0) + a.squeeze(axis=-1) + a[0, 0, 0].squeeze(), (1, 2, 1)),
    moving(lambda a: np.reshape(a, (3, 2)) * np.reshape(a, (-1, 2), order="F"), MATRIX),
    moving(lambda a: a.T.reshape(6) * a.reshape((6,), order="F") * a.ravel() * a.T.ravel(), MATRIX),
    moving(lambda a: a[0].reshape(1, 1) * a[1].flatten() * np.reshape([a[0], 1], (2, 1)), (2,)),
    moving(lambda a: a.flatten(), EMPTY),
    *[Row(flattened(order), layout) for order in "CFAK" for layout in ((3, 4), FORTRAN)],
    moving(lambda a: np.transpose(a, (1, 2, 0)) * a.transpose(1, 0, 2) + a.T[0, 1, 1], CUBE),
    moving(lambda a: np.swapaxes(a, 0, 1) * a.swapaxes(-3, 1) + a.mT[0, 1, 2], CUBE),
    moving(lambda a: np.moveaxis(a, [0, 1], [-1, 0]) * np.rollaxis(a, 1), CUBE),
    moving(lambda a: np.flip(a, axis=(0, 2)) * np.rot90(a, 3, axes=(0, 2)), CUBE),
    moving(lambda a: np.flip(m=a) * np.flip(a[0]), (3,)),
    moving(lambda a: np.split(a, [1, 1], axis=1) + np.array_split(a, 2, -2), CUBE),
    moving(lambda a: np.hsplit(a, 3) + np.vsplit(a, 2) + np.dsplit(a, [1]), CUBE),
    moving(lambda a: np.array_split([a[0], a[1], 3.0], 2) + list(np.unstack(a)), (2,), since="2.1"),
    moving(lambda a: np.unstack(a, axis=1), MATRIX, since="2.1"),
    moving(lambda a: np.lib.stride_tricks.sliding_window_view(a, (2, 2)), (3, 4)),
    moving(lambda a: np.lib.stride_tricks.sliding_window_view(a, 2, axis=0).ravel(), (3, 2)),
    moving(lambda a: np.lib.stride_tricks.sliding_window_view([a[0], a[1], a[2]], 2), (3,)),
    moving(lambda a: np.roll(a, 1), MATRIX, any_shape=True),
    moving(
        lambda a: np.roll(a, (1, -2), axis=(0, 1)) * np.roll(a, np.uint8(1), 1), MATRIX, since="2.1"
    ),
    moving(lambda a: np.tile(a, 2), MATRIX, any_shape=True),
    moving(lambda a: (np.tile(a, (2, 1, 3)), np.tile(a, (0, 2))), MATRIX),
    moving(lambda a: np.repeat(a, 2), MATRIX, any_shape=True),
    moving(lambda a: np.repeat(a, [2, 0, 1], axis=-1) * a.repeat(1, 0), MATRIX),
    moving(lambda a: np.resize(a, (4, 2)), MATRIX, any_shape=True),
    moving(lambda a: np.trim_zeros(a * [0, 1, 0, 1, 0]), (5,)),
    moving(lambda a: np.trim_zeros([0, a[0], 0, a[1], 0], "b"), (2,)),
    moving(lambda a: np.trim_zeros(np.pad(a, 1), "f", axis=1), MATRIX, since="2.2"),
    moving(lambda a: np.trim_zeros(a * 0), (2,)),
]

JOINS = [
    moving(lambda a, b: np.concatenate([a, np.ones((1, 3)), b, a]), MATRIX, (0, 3)),
    moving(lambda a, b: np.concatenate((a, b), axis=-1, dtype=complex), MATRIX, (2, 1)),
    moving(lambda a, b: np.concat([a, b, [b, 1]], axis=None), MATRIX, number()),
    moving(np.concatenate, CUBE),
    moving(lambda a: np.concatenate([a, a], 0, np.zeros(4, a.dtype)), (2,)),
    moving(lambda a, b: np.stack([a, b, a], axis=-1), MATRIX, MATRIX, any_shape=True),
    moving(np.stack, MATRIX),
    *[
        moving(lambda a, b, join=join: join((a, b)), *[shape] * 2, covers=[join], any_shape=True)
        for join in (np.hstack, np.vstack, np.dstack, np.column_stack)
        for shape in [(2,)]
    ],
    *[moving(join, (2, 1, 2, 2)) for join in (np.hstack, np.vstack, np.dstack, np.column_stack)],
    moving(lambda a, b: (np.vstack([a, b]), np.column_stack([a.T, b])), MATRIX, (3,)),
    moving(lambda a, b: np.hstack([a, b, [1, b]], dtype=complex), (2,), number()),
    moving(lambda a, b: np.block([[a, a[:, :1]], [np.zeros(3), b]]), MATRIX, number()),
    moving(np.block, MATRIX, any_shape=True),
    moving(np.append, MATRIX, (2,), any_shape=True),
    moving(lambda a, b: np.append(a, [b], axis=0), MATRIX, (3,)),
    moving(lambda a, b: np.insert(a, [1, 1, -1], b[0]), MATRIX, real(1)),
    Row(lambda a, b: (np.insert(a, 1, b, axis=1), np.insert(a, slice(2), b, 1)), MATRIX, (2,)),
    moving(lambda a: (np.delete(a, 1), np.delete(a, [0, -1], axis=1)), MATRIX),
    moving(lambda a, b: np.r_[a, 1, b, [b, 2]], (2,), number()),
    Row(lambda a, b: np.r_[a:b:3j, a:3:0.7], number(0.3, 0.5), number()),
    moving(lambda a, b: (np.c_[a, b], np.r_["0,2,0", b, b], np.r_["1", a, a]), MATRIX, (2,)),
    *[moving(padded(mode), MATRIX) for mode in PAD_MODES],
    *[moving(padded(mode, reflect_type="odd"), MATRIX) for mode in ("reflect", "symmetric")],
    *[Row(padded(mode, stat_length=(2, 1)), (3, 4)) for mode in ("maximum", "mean", "median")],
    Row(lambda a, b: np.pad(a, (1, 2), constant_values=((b, 1), (2, b * b))), MATRIX, number()),
    Row(lambda a, b: np.pad(a, (2, 0), "linear_ramp", end_values=b), MATRIX, (2,)),
    Row(lambda a: np.pad(a, 1), MATRIX, any_shape=True, covers=[with_margins]),
    Row(lambda a: np.pad(a, {-1: (0, 2)}, "empty")[:, :3], MATRIX, since="2.4"),
]

SELECTIONS = [
    moving(lambda a: a[PLACES % 2, PLACES] + a[MASK] + a[::-1, None, 1] + a.flat[4], MATRIX),
    moving(lambda a: np.take(a, PLACES) * a.take(1) * np.take([a[0, 0], 2], 0), MATRIX),
    moving(
        lambda a: np.take(a, [7, -5], 1, mode="wrap") * a.take([7, -5], -1, None, "clip"), MATRIX
    ),
    Row(lambda a: np.take(a, [7, -9], mode=0) * np.take(a, [7, -9], mode=1), MATRIX),
    moving(lambda a: np.mean(a[MANY_ROWS] * a[MANY_ROWS.T, :, ...][0, 0], (0, 1)), (3, 2, 2)),
    Row(lambda a: np.mean(np.sin(a.T[MANY_ROWS] + a.T[MANY_ROWS, ::-1]), 0), MATRIX),
    moving(lambda a: np.take(a, [], axis=0), MATRIX),
    moving(lambda a: np.take_along_axis(a, PLACES, 1), MATRIX),
    moving(lambda a: np.take_along_axis(a, PLACES[:1], axis=-1), MATRIX),
    moving(lambda a: np.take_along_axis(a, PLACES[0], None), MATRIX),
    moving(lambda a: np.compress([1, 0, 1], a, axis=1) * a.compress([0, 1, 1]), MATRIX),
    moving(lambda a: np.extract(MASK, a), MATRIX),
    moving(lambda a, b: np.choose(PLACES % 3, [a, b, 1.0]), MATRIX, (3,)),
    moving(
        lambda a: np.choose(PLACES, a, mode="clip") * PLACES.copy().choose(a, mode="wrap"), MATRIX
    ),
    moving(lambda a, b: np.select([MASK, PLACES > 0], [a, 2 * a], default=b), MATRIX, number()),
    moving(np.sort, (2, 5)),
    Row(np.sort, EMPTY),
    moving(
        lambda a: np.sort(a, 0, descending=True) * np.sort(a, None, descending=False)[2],
        (4, 2),
        since="2.5",
    ),
    moving(lambda a: np.partition(a, 1, 0, descending=True), (4, 2), since="2.6"),
    Row(lambda a: np.sort(a, axis=0, kind="stable") * np.sort(a, None, stable=True)[2], (4, 2)),
    Row(lambda a: np.sort([a[0], 0.1, a[1]]), (2,)),
    Row(np.sort, given([[2, 1, 2], [3, 4, 3]]), twice=False),
    moving(np.sort_complex, (4,)),
    moving(lambda a: np.partition(a, 7), (2, 40)),
    Row(lambda a: (np.partition(a, (0, 2), axis=0), np.partition(a, -2, None)), (4, 2)),
    moving(np.unique, MATRIX, any_shape=True),
    moving(lambda a: np.unique(a[[0, 1, 0]], True, return_counts=True, axis=0), MATRIX),
    Row(lambda a: np.unique(a[:, [0, 1, 0]], return_inverse=True, axis=-1), CUBE),
    Row(lambda a: np.unique(a[[0, 1, 0, 2]], equal_nan=False, sorted=False), (3,), since="2.3"),
]

ROWS = [*CONVERSIONS, *RANGES, *VIEWS, *JOINS, *SELECTIONS]
