"""Whose memory an array lies in, and views through which that memory counts as constant."""

from __future__ import annotations

import mmap
import os
from typing import Any, cast

import numpy as np

from adcompiler.runtime import layout
from adcompiler.runtime.device import IS_DEVICE, Marked, is_device, root_of_views
from adcompiler.structures.trees import bare


def owner_of(array: np.ndarray) -> Any:
    """The object that owns an array's memory, found also through `as_strided` and buffers."""
    owner: Any = array
    if type(owner) is np.ndarray and type(base := owner.base) is np.ndarray and base.base is None:
        return base
    if IS_DEVICE[type(array)]:
        return owner.data.mem
    while (inner := _lender(owner)) is not None:
        owner = inner
    return owner


def _lender(item: Any) -> Any:
    """What lends `item` its memory, or None."""
    if isinstance(item, np.ndarray):
        return item.base
    if type(item) is memoryview:
        return item.obj
    # Any object may have a `base`, and that of Cython's array is itself.
    base = getattr(item, "base", None)
    return base if isinstance(base, np.ndarray) and base.base is not item else None


def is_borrowed(owner: Any) -> bool:
    """Whether another owner may stand for the same memory, and write to it."""
    return not (owner.flags.owndata if isinstance(owner, np.ndarray) else type(owner) is bytes)


def mapped_file(array: np.ndarray) -> str | None:
    """The file whose map an array lies in: None if there is none, and "" if it is not known."""
    item: Any = array
    while item is not None and not isinstance(item, mmap.mmap):
        if isinstance(item, np.memmap) and item.filename:
            return os.path.realpath(item.filename)
        item = _lender(item)
    return None if item is None else ""


def may_share(a: np.ndarray, b: np.ndarray) -> bool:
    """For arrays of different owners. Two maps of one file have different addresses."""
    return layout.overlap(a, b) or (mapped_file(a) is not None and mapped_file(b) is not None)


def covering_array(owner: Any, array: np.ndarray) -> np.ndarray:
    """An array over all the memory of `owner`, in which `array` lies."""
    if isinstance(owner, np.ndarray):
        return cast(np.ndarray, bare(owner))
    if is_device(array):
        root = root_of_views(array)
        return cast(np.ndarray, root) if layout.fills_its_memory(root) else layout.all_bytes(array)
    try:
        return np.frombuffer(owner, np.uint8)
    except (TypeError, ValueError, BufferError):
        while isinstance(array.base, np.ndarray):
            array = array.base
        return array


class _Detached:
    """The base of a view through which the memory of an active array is constant."""

    def __init__(self, base: np.ndarray) -> None:
        self.base, self.__array_interface__ = base, base.__array_interface__


_DETACHED_ON_DEVICE = Marked()


def detached(array: np.ndarray) -> np.ndarray:
    if is_device(array):
        return cast(np.ndarray, _DETACHED_ON_DEVICE.add(layout.view_at(array, 0, array)))
    return np.asarray(_Detached(array))


def is_detached(array: np.ndarray) -> bool:
    if is_device(array):
        return array in _DETACHED_ON_DEVICE
    owner: Any = array.base
    while owner is not None and type(owner) is not _Detached:
        owner = _lender(owner)
    return owner is not None
