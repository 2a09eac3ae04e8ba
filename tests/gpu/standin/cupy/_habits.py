"""Where CuPy's functions depart from NumPy's, as its source has it.

A function goes by its name, after that of its submodule if it has one: "sum", "linalg.inv".
"""

import warnings

import numpy as np

from cupy._array import ndarray
from cupy._indexing import assign
from cupy._memory import count, spoiled


def words(text):
    return frozenset(text.split())


# These call a method of their argument, so a NumPy array or scalar gets NumPy's result.
CALL_A_METHOD = words("""amax amin argpartition argsort clip copy diagonal dot flip fliplr flipud
    matrix_transpose mean prod ravel repeat reshape sort squeeze std sum swapaxes trace transpose
    var""")
HOST_RESULTS = words("""array2string array_repr array_str base_repr binary_repr can_cast
    common_type format_float_positional format_float_scientific iscomplexobj isfortran isrealobj
    isscalar may_share_memory ndim result_type shape shares_memory fft.next_fast_len
    signal.choose_conv_method linalg.bandwidth""")
CONVERSIONS = words("array asarray asanyarray")
ALWAYS_VIEWS = words("reshape squeeze broadcast_to")
KEEP_LAYOUT = words("""array asarray asanyarray asfortranarray astype copy require empty zeros ones
    full eye empty_like zeros_like ones_like full_like""")

HOST = words("shape newshape new_shape axis axes axis1 axis2 source destination reps dims strides")
ARRAYS = words("""a b v x y x1 x2 a1 a2 ar1 ar2 arr arr1 arr2 xp fp weights in1 in2 XB out sos mask
    test_elements sorter w fweights aweights zi choices""")
NOT_ARRAYS = words("""shape n N M start dimensions num number func func1d from_ target window args
    arrays_and_dtypes element""")
KINDS = {
    "array": """take_along_axis:indices put_along_axis:indices digitize:bins putmask:values
        copyto:where linalg.matrix_power:M linalg.matrix_rank:M isin:element""",
    "arrays": """concatenate:tup stack:tup column_stack:tup broadcast_arrays:args select:condlist
        select:choicelist ravel_multi_index:multi_index linalg.lu_solve:lu_and_piv""",
    "operand": """where:x where:y clip:a_min clip:a_max clip:min clip:max angle:z kron:a kron:b
        nan_to_num:x isneginf:x isposinf:x iscomplex:x isreal:x einsum:operands
        special.polygamma:n special.polygamma:x special.logsumexp:b gradient:varargs
        copyto:src fill_diagonal:val put_along_axis:values""",
    "upload": """allclose:a allclose:b atleast_1d:arys atleast_2d:arys atleast_3d:arys round:a
        diagflat:v ix_:args put:v put:values put:ind put:indices compress:condition
        linalg.block_diag:arrs linalg.toeplitz:c linalg.toeplitz:r""",
    "uploads": "hstack:tup vstack:tup dstack:tup row_stack:tup",
    "index": """take:indices repeat:repeats delete:indices percentile:q quantile:q linspace:start
        linspace:stop interp:left interp:right""",
    "setting": "ndim:a shape:a iscomplexobj:x isrealobj:x lib.sliding_window_view:window_shape",
}
KINDS = {tuple(pair.split(":")): kind for kind, text in KINDS.items() for pair in text.split()}


def kind_of(key, parameter, is_first, uploads):
    """What a parameter takes. An "s" at the end means a sequence of such.

    array: a device array. operand: that, or a scalar. upload: anything, which is uploaded.
    index: the same, but a scalar is not. host: no device array. setting: anything, as it is.
    """
    if (key, parameter) in KINDS:
        return KINDS[key, parameter]
    if parameter in uploads:
        return "upload"
    if parameter in HOST:
        return "host"
    is_array = parameter in ARRAYS or (is_first and parameter not in NOT_ARRAYS)
    return "array" if is_array else "setting"


def refuse(key, given):
    if given.get("subok"):
        raise TypeError("subok is not supported yet")
    if key in ("sort", "argsort") and given["kind"] not in (None, "stable"):
        raise ValueError("kind can only be None or 'stable'")
    if (
        given.get("writeable")
        or given.get("plan") is not None
        or (key.startswith("fft.") and given.get("type") in (1, 4))
        or (key == "piecewise" and any(map(callable, given["funclist"])))
        or (key == "put_along_axis" and given["axis"] is None and given["indices"].ndim != 1)
        or (key in ("packbits", "unpackbits") and given["axis"] is not None)
        or (key == "einsum" and given["kwargs"].keys() - {"dtype", "optimize"})
    ):
        raise NotImplementedError(f"these arguments of {key} are not supported")


SYNCS = dict.fromkeys(("bincount", "choose", "roots"), 2) | dict.fromkeys(
    words("""argwhere array2string array_repr array_str asarray_chkfinite compress delete extract
    flatnonzero histogram histogram2d histogramdd intersect1d mask_indices nanmax nanmin nonzero
    place real_if_close setdiff1d setxor1d tril_indices tril_indices_from trim_zeros triu_indices
    triu_indices_from union1d unique unique_all unique_counts unique_inverse unique_values
    unravel_index shares_memory linalg.expm linalg.bandwidth"""),
    1,
)
SYNCS_ON_AN_ARRAY = {
    "repeat": "repeats",
    "average": "weights",
    "percentile": "q",
    "quantile": "q",
    "arange": "start stop step",
    "split": "indices_or_sections",
    "array_split": "indices_or_sections",
}


def syncs(key, given):
    if key == "where":
        return given["x"] is None
    if key == "lib.sliding_window_view":  # it checks the window's shape on the device
        count("uploads")
        return np.size(given["window_shape"])
    if key in SYNCS_ON_AN_ARRAY:
        return sum(isinstance(given[p], ndarray) for p in SYNCS_ON_AN_ARRAY[key].split())
    return SYNCS.get(key, 0) + bool(given.get("check_finite"))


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
    "take": _take,
    "put": _put,
    "copyto": _copyto,
    **dict.fromkeys(CONVERSIONS, lambda function, a, blocking=False, **kw: function(a, **kw)),
    **dict.fromkeys(words("mean std var nanmean nanstd nanvar nanmedian median"), _quiet),
    **{
        f"linalg.{name}": _nan_on_failure
        for name in words("cholesky inv solve eig eigh eigvals eigvalsh svd pinv")
    },
}
