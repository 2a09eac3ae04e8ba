"""Puts a matrix's entries into the array that a user gets."""

from __future__ import annotations

import copy
import importlib
from collections.abc import Callable
from typing import Any

import numpy as np

from adcompiler.matrices.elimination import Entries


def as_vector(call: Callable[..., Any], leaves: list[Any]) -> Any:
    """In the order of `ad.flatten`."""
    parts = [
        call(np.stack, [call(np.real, x), call(np.imag, x)], -1) if np.iscomplexobj(x) else x
        for x in leaves
    ]
    return call(np.concatenate, [call(np.ravel, part) for part in parts]) if parts else np.zeros(0)


def scipy_sparse() -> Any:
    try:
        return importlib.import_module("scipy.sparse")
    except ImportError:
        raise ImportError(
            "a sparse matrix needs SciPy. Install it with `pip install scipy`, or ask for a dense"
            " one with flat=True."
        ) from None


class SparseForm:
    """Each matrix is new. Its indices were checked once, which takes longer than most kernels."""

    def __init__(self, pattern: Entries, shape: tuple[int, int]) -> None:
        kind = np.int32 if len(pattern.columns) < 1 << 31 else np.int64
        parts = np.ones(len(pattern.columns), bool), pattern.columns, pattern.starts.astype(kind)
        self.blank = scipy_sparse().csr_array(parts, shape=shape)
        self.blank.has_canonical_format = True

    def __call__(self, entries: np.ndarray) -> Any:
        blank, matrix = self.blank, copy.copy(self.blank)
        matrix.data, matrix.indices = entries, blank.indices.copy()
        matrix.indptr = blank.indptr.copy()
        return matrix


class DenseForm:
    def __init__(self, pattern: Entries | None, shape: tuple[int, int]) -> None:
        self.shape, self.positions = shape, None
        if pattern and len(pattern.columns) < shape[0] * shape[1]:
            self.positions = pattern.rows * np.int64(shape[1]) + pattern.columns

    def __call__(self, entries: np.ndarray) -> np.ndarray:
        if self.positions is None:
            return entries.reshape(self.shape)
        matrix = np.zeros(self.shape, entries.dtype)
        matrix.reshape(-1)[self.positions] = entries
        return matrix
