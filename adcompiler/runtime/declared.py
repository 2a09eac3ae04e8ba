"""`ad.Buffer` and `ad.bufferfrom`: arrays whose writes the user declares to be intended."""

from __future__ import annotations

from typing import Any

import numpy as np

from adcompiler.errors import MutationError
from adcompiler.locations import Location
from adcompiler.runtime.device import Marked, is_device, namespace

_ON_DEVICE = Marked()


def _inexact(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return dtype if dtype.kind in "fc" else np.dtype(np.float64)


class DeclaredBuffer(np.ndarray):
    """A writable array of zeros, which may be written under `mutation="reject"`.

    It has the shape and dtype of `like` unless given others; an integer dtype becomes float64.
    Its views are Buffers too. What is computed from it, and its `.copy()`, are plain arrays.
    If `like` is a CuPy array, so is the Buffer.
    """

    def __new__(cls, like: Any, shape: Any = None, dtype: Any = None) -> DeclaredBuffer:
        xp = namespace(like)
        like = xp.asarray(like)
        shape = like.shape if shape is None else shape
        zeros = xp.zeros(shape, _inexact(like.dtype) if dtype is None else dtype)
        return zeros.view(cls) if xp is np else declared(zeros)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        if array is self:
            return self
        return np.asarray(array)[()] if return_scalar else np.asarray(array)

    def __setitem__(self, index: Any, value: Any) -> None:
        try:
            np.ndarray.__setitem__(self, index, value)
        except (IndexError, ValueError) as error:
            error.add_note(
                f"This write does not fit a Buffer of shape {self.shape}, which never grows. Make"
                " it with ad.Buffer(like, shape), or change the index or the value."
            )
            raise

    def copy(self, order: Any = "C") -> Any:
        """The contents, as a plain array."""
        return np.asarray(self).copy(order)

    def __repr__(self) -> str:
        return f"Buffer({np.asarray(self)!r})"


def bufferfrom(a: Any) -> DeclaredBuffer:
    """A Buffer that starts as a copy of `a`. Gradients reach `a`."""
    buffer = DeclaredBuffer(a)
    buffer[...] = a
    return buffer


def declared(array: Any) -> Any:
    """A new array as a Buffer."""
    return _ON_DEVICE.add(array) if is_device(array) else array.view(DeclaredBuffer)


def is_declared(array: Any) -> bool:
    return isinstance(array, DeclaredBuffer) or array in _ON_DEVICE


def same_kind(array: Any, like: Any) -> Any:
    """A new plain array, or a view of it, that is a Buffer if `like` is."""
    if is_device(array):
        return declared(array) if like in _ON_DEVICE else array
    return array if type(array) is type(like) else array.view(type(like))


def rejected_write(where: list[Location] | None = None) -> MutationError:
    return MutationError(
        'this writes to a plain array that holds differentiated values, and mutation="reject"',
        'Make the array with ad.Buffer or ad.bufferfrom, or use mutation="rewrite".',
        where,
    )
