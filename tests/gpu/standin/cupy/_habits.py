"""What CuPy's functions take, and when they wait for the device, as its source has it.

A function goes by its name, after that of its submodule if it has one: "sum", "linalg.inv".
"""

import numpy as np

from cupy._array import ndarray
from cupy._memory import count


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
ALWAYS_VIEWS = words("reshape broadcast_to")
KEEP_LAYOUT = words("""array asarray asanyarray asfortranarray astype copy require empty zeros ones
    full eye empty_like zeros_like ones_like full_like""")

HOST = words("shape newshape new_shape axis axes axis1 axis2 source destination reps dims strides")
ARRAYS = words("""a b v x y x1 x2 a1 a2 ar1 ar2 arr arr1 arr2 xp fp weights in1 in2 XB out sos mask
    test_elements sorter w fweights aweights zi choices""")
NOT_ARRAYS = words("""shape n N M start dimensions num number func func1d from_ target window args
    arrays_and_dtypes element""")
KINDS = {
    "array": """take_along_axis:indices put_along_axis:indices digitize:bins putmask:values
        copyto:where linalg.matrix_power:M linalg.matrix_rank:M isin:element
        ediff1d:to_begin ediff1d:to_end""",
    "arrays": """concatenate:tup stack:tup column_stack:tup select:condlist
        select:choicelist ravel_multi_index:multi_index linalg.lu_solve:lu_and_piv""",
    "operand": """where:x where:y clip:a_min clip:a_max clip:min clip:max angle:z kron:a kron:b
        nan_to_num:x isneginf:x isposinf:x iscomplex:x isreal:x broadcast_arrays:args
        special.polygamma:n special.logsumexp:b gradient:varargs
        copyto:src polyadd:a2 polysub:a2 polymul:a2
        fill_diagonal:val put_along_axis:values""",
    "upload": """allclose:a allclose:b atleast_1d:arys atleast_2d:arys atleast_3d:arys round:a
        diagflat:v ix_:args put:v put:values put:ind put:indices compress:condition
        linalg.block_diag:arrs linalg.toeplitz:c linalg.toeplitz:r""",
    "uploads": "hstack:tup vstack:tup dstack:tup row_stack:tup",
    "index": """take:indices repeat:repeats delete:indices percentile:q quantile:q linspace:start
        linspace:stop interp:left interp:right""",
    "setting": """einsum:operands ndim:a shape:a iscomplexobj:x isrealobj:x
        lib.sliding_window_view:window_shape""",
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


SYNCS = dict.fromkeys(
    words("bincount roots trim_zeros polymul linalg.lstsq linalg.expm"), 2
) | dict.fromkeys(
    words("""argwhere array2string array_repr array_str asarray_chkfinite compress delete extract
    flatnonzero histogram histogram2d histogramdd intersect1d mask_indices nanmax nanmin nonzero
    place real_if_close setdiff1d setxor1d tril_indices tril_indices_from triu_indices
    triu_indices_from union1d unique unique_all unique_counts unique_inverse unique_values
    unravel_index shares_memory linalg.bandwidth linalg.cond linalg.pinv polyfit special.logsumexp
    special.log_softmax signal.filtfilt"""),
    1,
)
SYNCS_ON_AN_ARRAY = {
    "repeat": "repeats",
    "average": "weights",
    "percentile": "q",
    "quantile": "q",
    "arange": "start stop step",
    "linspace": "start stop",
    "split": "indices_or_sections",
    "array_split": "indices_or_sections",
}


def syncs(key, given):
    if key == "choose":
        return 2 * (given["mode"] == "raise")
    if key == "where":
        return given["x"] is None
    if key == "lib.sliding_window_view":  # it checks the window's shape on the device
        count("uploads")
        return np.size(given["window_shape"])
    if key in SYNCS_ON_AN_ARRAY:
        return sum(isinstance(given[p], ndarray) for p in SYNCS_ON_AN_ARRAY[key].split())
    return SYNCS.get(key, 0) + bool(given.get("check_finite"))
