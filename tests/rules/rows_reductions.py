"""Reductions, running totals and statistics."""

import numpy as np
from adcompiler.rules.numpy import quantiles
from adcompiler.rules.numpy.reductions import summed
from table import Row, given, number, real, uniform

MATRIX, CUBE = (3, 4), (2, 3, 2)
MASK = np.array([[1, 0, 1, 1], [1, 1, 1, 0], [0, 1, 1, 1]], bool)
GAPS = np.where(MASK, 0, np.nan).astype(np.float32)
ZEROS = given([[1.5, -2, 0.5, 2], [3, 0, -1, 2], [0, 4, 0, 1]])
TOTALS = (np.sum, np.prod, np.mean, np.var, np.std)
EXTREMES = (np.max, np.min, np.amax, np.amin, np.ptp, np.median)
SKIPPING = (np.nansum, np.nanprod, np.nanmean, np.nanvar, np.nanstd, np.nanmax, np.nanmin)
UFUNCS = (np.add, np.multiply, np.maximum, np.minimum, np.fmax, np.fmin, np.logaddexp)
METHODS = [
    "inverted_cdf",
    "averaged_inverted_cdf",
    "closest_observation",
    "interpolated_inverted_cdf",
    "hazen",
    "weibull",
    "linear",
    "median_unbiased",
    "normal_unbiased",
    "lower",
    "higher",
    "midpoint",
    "nearest",
]


def along_axes(f):
    return lambda a: f(a, axis=(0, -1), keepdims=True) * f(a, 1)[:, None] + f(a)


def with_options(f, **options):
    return lambda a: f(a, **options)


def with_gaps(f, **options):
    return lambda a: f(a + GAPS, **options)


def with_start(f):
    return lambda a, b: f(a, 1, initial=b, where=MASK, keepdims=True)


def by_method(method):
    return lambda a, q: np.quantile(a, q, axis=1, method=method)


ROWS = [
    Row(lambda a: summed(a, 0), (2, 3), complex=True),
    *[Row(f, MATRIX, complex=True, any_shape=True) for f in (*TOTALS, np.cumsum, np.cumprod)],
    *[Row(f, shape) for f in EXTREMES for shape in (MATRIX, ())],
    *[Row(along_axes(f), CUBE, complex=True) for f in (*TOTALS, np.max, np.min, np.ptp, np.median)],
    *[Row(with_options(f, axis=1), (0, 2)) for f in (*TOTALS, np.max, np.median, np.cumprod)],
    *[Row(with_options(f, axis=0), (0, 2)) for f in (np.sum, np.prod, np.cumsum, np.cumprod)],
    *[Row(with_options(f, axis=0, where=MASK), MATRIX, complex=True) for f in TOTALS],
    *[Row(with_options(f, dtype=complex), MATRIX) for f in (*TOTALS, np.cumsum, np.cumprod)],
    *[Row(with_start(f), MATRIX, number(0.2, 0.6)) for f in (np.sum, np.prod, np.max, np.min)],
    Row(lambda a: a.sum(0) * a.prod(axis=0) * a.mean(0, None, None, True), MATRIX, complex=True),
    Row(lambda a: a.max(1) * a.min(-1, None, True) * a.var(1, ddof=1) * a.std(1), MATRIX),
    Row(lambda a: a.sum(where=MASK) * a.max(initial=0) * a.std(where=MASK), MATRIX),
    Row(lambda a: a[0].sum() * a[1].max(0) * a[2].mean() + np.sum([a[0], 1, a[1]]), (3,)),
    Row(lambda a: np.max([a[0], a[1]]) * np.std([a[0], 1, a[2]]) * np.prod((a[1], a[2])), (3,)),
    Row(lambda a: np.sum(a, 0, None, np.zeros(4)) * np.max(a, 0, np.zeros(4)), MATRIX),
    Row(lambda a: np.std(a, 0, ddof=1) * np.var(a, 0, correction=1), MATRIX, complex=True),
    Row(lambda a, m: np.var(a, 1, mean=m) * np.std(a, 1, mean=m), MATRIX, (3, 1), complex=True),
    Row(lambda a: np.std(a, 1) ** 2 + np.nanstd(a, 1) ** 2, given([[0.1] * 3, [2] * 3, [1, 2, 4]])),
    Row(lambda a: (np.prod(a, 1), np.prod(a), np.cumprod(a, 1), a.cumprod(0)), ZEROS),
    Row(lambda a: np.cumprod(a), given([2, 3, -1, 0, 5, 2, 0, 1, 2])),
    Row(lambda a: a.cumsum(-1) * np.cumsum(a, axis=0) * a.cumprod(1), MATRIX, complex=True),
    Row(
        lambda a: np.cumulative_sum(a, axis=1, include_initial=True),
        MATRIX,
        complex=True,
        since="2.1",
    ),
    Row(lambda a: np.cumulative_prod(a, include_initial=True), (3,), complex=True, since="2.1"),
    *[Row(u.reduce, MATRIX, complex=u is not np.logaddexp) for u in UFUNCS],
    *[Row(along_axes(u.reduce), (2, 2, 2)) for u in UFUNCS],
    *[Row(with_start(u.reduce), MATRIX, number(0.2, 0.6)) for u in UFUNCS],
    *[Row(u.accumulate, (7, 2), complex=u is not np.logaddexp) for u in UFUNCS],
    *[Row(with_options(u.accumulate, axis=-1), s) for u in UFUNCS for s in (MATRIX, (2, 0))],
    Row(lambda a: np.logaddexp.reduce(a, axis=None) * np.logaddexp.reduce(a[:0]), (2,)),
    Row(lambda a: np.logaddexp.accumulate(a + np.array([-np.inf, -np.inf, 0, 900, 0])), (5,)),
    Row(lambda a: np.logaddexp.reduce(a + np.where(MASK, -np.inf, 0).T), (4, 3)),
    Row(np.maximum.accumulate, given([1, 1, 0, 2, 1, 2, 3]), twice=False),
    Row(with_gaps(np.fmax.accumulate), MATRIX),
    Row(lambda a: np.add.reduceat(a, [0, 2, 1, 1, 3], axis=1), MATRIX, complex=True),
    *[Row(with_gaps(f, axis=1), MATRIX, covers=[f], complex=True) for f in SKIPPING],
    *[Row(along_axes(f), CUBE) for f in (*SKIPPING, np.nanmedian)],
    *[Row(f, ()) for f in (*SKIPPING, np.nanmedian, np.nancumsum, np.nancumprod)],
    *[Row(with_gaps(f, axis=0), MATRIX) for f in (np.nancumsum, np.nancumprod, np.nanmedian)],
    *[Row(with_gaps(f, ddof=1, where=MASK[0]), MATRIX) for f in (np.nanvar, np.nanstd)],
    *[Row(with_start(f), MATRIX, number(0.2, 0.6)) for f in (np.nansum, np.nanmax)],
    Row(lambda a: np.nanmean(a + np.array([[np.nan], [0]]), axis=1), (2, 3)),
    *[
        Row(by_method(method), (2, 6), given([0.02, 0.31, 0.52, 0.99]), covers=[quantiles.quantile])
        for method in METHODS
    ],
    Row(lambda a: np.quantile(a, [[0, 0.5], [1, 0.3]], (0, 2), keepdims=True), CUBE),
    Row(lambda a, q: np.percentile(a, q), MATRIX, number(10, 90)),
    Row(lambda a: np.percentile(a, 40, method="nearest") * np.quantile(a[0, 0], 0.3), MATRIX),
    Row(lambda a: np.nanquantile(a + GAPS, [0.2, 1], 1), MATRIX),
    Row(lambda a: np.nanpercentile(a + GAPS, 30, 0, method="midpoint"), MATRIX),
    Row(
        lambda a: np.quantile(a, [0.3, 0.8], 1, method="inverted_cdf", weights=[1, 3, 2, 1]), MATRIX
    ),
    Row(lambda a: np.median(a * a, 0, overwrite_input=True), MATRIX, covers=[quantiles.median]),
    Row(lambda a: np.median(a + np.array([0, np.inf, 0, -np.inf, 0])), (5,)),
    Row(np.average, MATRIX, complex=True),
    Row(lambda a: np.average(a, 0, returned=True), MATRIX),
    Row(lambda a, w: np.average(a, weights=w), MATRIX, uniform(1, 2, 3, 4), complex=True),
    Row(lambda a, w: np.average(a, 0, w, returned=True, keepdims=True), MATRIX, uniform(1, 2, 3)),
    Row(lambda a, w: np.average(a, (2, 1), w), CUBE, uniform(1, 2, 2, 3)),
    *[Row(f, shape, complex=True) for f in (np.cov, np.corrcoef) for shape in (MATRIX, (4,))],
    *[Row(f, (2, 4), (4,), complex=True) for f in (np.cov, np.corrcoef)],
    Row(lambda a, b: np.cov(a, b, False, bias=True) * np.corrcoef(a, b, False), (4, 2), (4,)),
    Row(lambda a, b: np.cov(a, b, rowvar=False, ddof=2), (4,), (4, 2)),
    Row(
        lambda a, w: np.cov(a, fweights=[1, 2, 3, 1], aweights=w),
        MATRIX,
        real(4, low=1, high=2),
        complex=True,
    ),
    Row(
        lambda w: np.bincount([2, 0, 2, 3], w) * np.bincount([0], weights=w[:1], minlength=4), (4,)
    ),
]
