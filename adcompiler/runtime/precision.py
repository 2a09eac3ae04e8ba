"""The dtypes in which derivatives are computed and added up. Each takes a dtype, real or complex.

Half precision counts only to 2048 and ends at 65504, so its cotangents and slopes are single.
Single precision is added up in double, once there are more terms than NumPy itself adds in a row.
"""

from __future__ import annotations

from typing import Any

import numpy as np

Dtype = np.dtype[Any]
FEW_TERMS = 128
FEW_PRODUCTS = 8192  # for the inner length of a matrix product, which BLAS sums in several lanes


def is_narrow(dtype: Dtype) -> bool:
    return dtype.char in ("e", "f", "F")


def at_least_single(dtype: Dtype) -> Dtype:
    return np.dtype(np.float32) if dtype.char == "e" else dtype


def at_least_double(dtype: Dtype) -> Dtype:
    return np.promote_types(dtype, np.float64) if is_narrow(dtype) else dtype


def loses_digits(dtype: Dtype, terms: int) -> bool:
    """Whether so many numbers are too many to add one by one."""
    return dtype.char == "e" or (terms > FEW_TERMS and is_narrow(dtype))
