"""Where CuPy's results are not NumPy's. Each entry gets NumPy's function, and its arguments."""

import warnings

import numpy as np

from cupy._habits import CONVERSIONS, words
from cupy._indexing import assign
from cupy._memory import count, spoiled


def same(function, *args, **kwargs):
    return function(*args, **kwargs)


def _quiet(function, *args, **kwargs):
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        return function(*args, **kwargs)


def _nan_on_failure(function, a, *args, **kwargs):
    try:
        return function(a, *args, **kwargs)
    except np.linalg.LinAlgError as error:
        if "dimension" in str(error) or "square" in str(error):
            raise
    eye = np.broadcast_to(np.eye(*a.shape[-2:], dtype=a.dtype), a.shape)
    result = function(eye, *args, **kwargs)
    return tuple(part * np.nan for part in result) if isinstance(result, tuple) else result * np.nan


def _always_complex(function, a):
    result, dtype = _nan_on_failure(function, a), np.result_type(a, 1j) if a.size else a.dtype
    return (
        tuple(x.astype(dtype) for x in result)
        if isinstance(result, tuple)
        else result.astype(dtype)
    )


def _listed(function, *args, **kwargs):
    result = function(*args, **kwargs)
    return list(result) if isinstance(result, tuple) else result


def _put_along_axis(function, a, indices, values, axis):
    places = np.take_along_axis(np.arange(a.size).reshape(a.shape), indices, axis)
    a.flat[places.ravel()[::-1]] = np.broadcast_to(values, places.shape).ravel()[::-1]


def _flip(function, a, **kwargs):
    """A view also of an array without axes."""
    flipped = function(a, **kwargs)
    return flipped if a.ndim else a[...]


def _logspace(function, start, stop, base=10.0, dtype=None, axis=0, **kwargs):
    """The base broadcasts against the samples, and not against the ends."""
    y = np.power(base, np.linspace(start, stop, axis=axis, **kwargs))
    return y if dtype is None else y.astype(dtype)


def _by_parts(neutral):
    """Only that part of a complex number which is NaN is replaced."""

    def reduction(function, a, **kwargs):
        if a.dtype.kind == "c":
            a = a.copy()
            for part in (a.real, a.imag):
                part[np.isnan(part)] = neutral
        return function(a, **kwargs)

    return reduction


def _nanvar(function, a, axis=None, ddof=0, keepdims=False, **kwargs):
    """The mean is that of `nansum`."""
    if a.dtype.kind != "c":
        return _quiet(function, a, axis, ddof=ddof, keepdims=keepdims, **kwargs)
    known = ~np.isnan(a)
    mean = _by_parts(0)(np.sum, a, axis=axis, keepdims=True) / known.sum(axis, keepdims=True)
    options = {"where": known, "mean": mean.astype(a.dtype)}
    variance = _quiet(np.var, a, axis, ddof=ddof, keepdims=keepdims, **options)
    return np.sqrt(variance) if function is np.nanstd else variance


def _take(function, a, indices, **kwargs):
    return function(a, np.asarray(indices, int), mode="wrap", **kwargs)


def _put(function, a, indices, values, mode="wrap"):
    count("syncs", mode == "raise")
    function(a, indices.ravel()[::-1], np.resize(values, indices.size)[::-1], mode)


def _copyto(function, dst, src, **kwargs):
    if isinstance(src, np.ndarray) and "where" not in kwargs and src.dtype == dst.dtype:
        count("launches", -1)  # the caller counts one too
        return assign(dst, src)
    return function(dst, src, **kwargs)


DIFFERENT = {
    "empty": lambda function, *args, **kwargs: spoiled(function(*args, **kwargs)),
    "empty_like": lambda function, *args, **kwargs: spoiled(function(*args, **kwargs)),
    "where": lambda function, condition, **xy: function(condition, *xy.values()),
    "arange": lambda function, start, stop=None, step=1, dtype=None: function(
        *((0, start) if stop is None else (start, stop)), step, dtype=dtype
    ),
    "ravel_multi_index": lambda function, *args, mode="wrap", **kwargs: function(
        *args, mode=mode, **kwargs
    ),
    "put_along_axis": _put_along_axis,
    "flip": _flip,
    "logspace": _logspace,
    "nansum": _by_parts(0),
    "nanprod": _by_parts(1),
    "nanvar": _nanvar,
    "nanstd": _nanvar,
    "take": _take,
    **dict.fromkeys(words("atleast_1d atleast_2d atleast_3d gradient"), _listed),
    "linalg.toeplitz": lambda function, c, r=None: function(
        c.ravel(), r if r is None else r.ravel()
    ),
    "put": _put,
    "copyto": _copyto,
    **dict.fromkeys(CONVERSIONS, lambda function, a, blocking=False, **kw: function(a, **kw)),
    **dict.fromkeys(words("mean std var nanmean nanmedian median"), _quiet),
    **{
        f"linalg.{name}": _nan_on_failure
        for name in words("cholesky inv solve eigh eigvalsh svd pinv")
    },
    **dict.fromkeys(words("linalg.eig linalg.eigvals"), _always_complex),
}
