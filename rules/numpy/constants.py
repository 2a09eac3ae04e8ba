"""NumPy's functions whose results have no derivative. They accept differentiated values."""

from typing import Any

import numpy as np

from adcompiler import nondifferentiable


def _declare(owner: Any, names: str) -> None:
    # Some names exist only in some of the supported versions of NumPy.
    for name in names.split():
        if hasattr(owner, name):
            nondifferentiable(getattr(owner, name))


_SHAPES_AND_TYPES = """
    shape ndim size broadcast_shapes result_type promote_types can_cast common_type
    min_scalar_type finfo iinfo issubdtype isdtype iscomplexobj isrealobj isscalar isfortran
    iterable may_share_memory shares_memory einsum_path
"""
_NEW_ARRAYS = """
    zeros ones empty zeros_like ones_like empty_like eye identity tri
    bartlett blackman hamming hanning
"""
_TESTS = """
    equal not_equal less less_equal greater greater_equal isclose allclose array_equal array_equiv
    isnan isinf isfinite isposinf isneginf isreal iscomplex signbit isin in1d all any
    logical_and logical_or logical_not logical_xor
"""
_INDICES = """
    argmax argmin nanargmax nanargmin argsort argpartition lexsort argwhere nonzero flatnonzero
    count_nonzero searchsorted digitize indices ix_ unravel_index ravel_multi_index
    diag_indices diag_indices_from tril_indices tril_indices_from triu_indices triu_indices_from
"""
_STEPS = "floor ceil trunc fix rint round around floor_divide spacing"
_INTEGERS = """
    bool_ byte short intc int_ long longlong intp int8 int16 int32 int64
    ubyte ushort uintc uint ulong ulonglong uintp uint8 uint16 uint32 uint64
    bitwise_and bitwise_or bitwise_xor invert left_shift right_shift gcd lcm
"""
for _names in (_SHAPES_AND_TYPES, _NEW_ARRAYS, _TESTS, _INDICES, _STEPS, _INTEGERS):
    _declare(np, _names)

_declare(np.ndarray, "all any argmax argmin argsort argpartition nonzero searchsorted round")
for _scalar in (np.float16, np.float32, np.float64, np.longdouble):
    _declare(_scalar, "is_integer")
for _test in (np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal):
    _declare(_test, "outer")
for _logic in (np.logical_and, np.logical_or, np.logical_xor):
    _declare(_logic, "outer reduce accumulate")
