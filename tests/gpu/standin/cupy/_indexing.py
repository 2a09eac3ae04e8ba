"""Reading, writing and scattering through an index."""

import numpy as np

import cupy
from cupy._array import ndarray, upload, view_of, wrap
from cupy._memory import MemoryPointer, address, count

SCATTERED = {  # the dtypes that have an atomic form of each ufunc
    "add": "ilqILQefd",
    "subtract": "iI",
    "maximum": "ilqILQfd",
    "minimum": "ilqILQfd",
    **dict.fromkeys(("bitwise_and", "bitwise_or", "bitwise_xor"), "ilqILQ"),
}


def _part(part):
    if part is None or part is Ellipsis:
        return part
    if isinstance(part, slice):
        return slice(*(n if n is None else int(n) for n in (part.start, part.stop, part.step)))
    if np.isscalar(part) and not isinstance(part, (bool, np.bool_)):
        return int(part)
    array = part._array if isinstance(part, ndarray) else upload(part)
    if isinstance(part, (list, tuple)) and not array.size:
        array = array.astype(int)
    if array.dtype.kind not in "biu":
        raise IndexError("arrays used as indices must be of integer or boolean type")
    return array


def _prepared(a, index):
    """The index for NumPy, with its integer arrays wrapped into range, and the arrays in it."""
    parts = [_part(part) for part in (index if isinstance(index, tuple) else [index])]
    if not any(part is Ellipsis for part in parts):
        parts.append(...)
    arrays = [part for part in parts if isinstance(part, np.ndarray)]
    if not arrays:
        return tuple(parts), arrays

    def axes_of(part):
        if isinstance(part, np.ndarray) and part.dtype == bool:
            return part.ndim
        return int(part is not None and part is not Ellipsis)

    axis, spare = 0, a.ndim - sum(map(axes_of, parts))
    for k, part in enumerate(parts if spare >= 0 else ()):
        if isinstance(part, np.ndarray) and part.dtype == bool:
            count("syncs", part.size > 0)
        elif isinstance(part, np.ndarray):
            parts[k] = part.astype(int) % max(a.shape[axis], 1)
        axis += spare if part is Ellipsis else axes_of(part)
    return tuple(parts), arrays


def getitem(a, index):
    index, arrays = _prepared(a, index)
    if arrays:
        count("launches")
        return wrap(np.array(a._array[index], order="C"))
    view = view_of(a, a._array[index])
    view.data = MemoryPointer(view.data.mem, view.data.ptr - view.data.mem.ptr)
    return view


def assign(target, source):
    """Arrays of one contiguous layout are copied by memcpy, and others by a careful kernel."""
    is_alike = (target.shape, target.strides) == (source.shape, source.strides)
    if is_alike and address(target) == address(source):
        return
    is_memcpy = is_alike and target.flags.c_contiguous and target.dtype == source.dtype
    if is_memcpy and np.may_share_memory(target, source):
        raise RuntimeError("undefined on a GPU: a memcpy between overlapping arrays")
    count("launches")
    with np.errstate(all="ignore"):
        target[...] = source.copy()  # in one dimension, NumPy may read what it has written


def _scattered(a, value, write):
    """Run `write(values)` as a kernel that reads its values with no care for what it writes."""
    source = value._array if isinstance(value, ndarray) else upload(value, a.dtype)
    before = source.copy()
    count("launches")
    with np.errstate(all="ignore"):
        write(before.astype(a.dtype, copy=False))
    if np.may_share_memory(source, a._array) and source.tobytes() != before.tobytes():
        raise RuntimeError("undefined on a GPU: a scatter that overwrites its own values")


def setitem(a, index, value):
    index, arrays = _prepared(a, index)

    def first_wins(values):
        places = np.arange(a.size).reshape(a.shape)[index]
        while isinstance(value, ndarray) and values.shape[:1] == (1,):
            values = values[0, ...]
        a._array.flat[places.ravel()[::-1]] = np.broadcast_to(values, places.shape).ravel()[::-1]

    if arrays:
        _scattered(a, value, first_wins)
    elif isinstance(value, ndarray):
        assign(a._array[index], value._array)
    else:
        view_of(a, a._array[index]).fill(value)


def scatter(name, a, index, value):
    if not isinstance(a, ndarray):
        raise AttributeError(f"{type(a).__name__!r} object has no attribute '_scatter_op'")
    index, arrays = _prepared(a, index)
    if not arrays:
        view = view_of(a, a._array[index])
        getattr(cupy, name)(view, value, view)
        return
    is_one_mask = len(arrays) == 1 and arrays[0].dtype == bool
    if not is_one_mask and a.dtype.char not in SCATTERED[name]:
        raise TypeError(f"cupy.{name}.at does not support {a.dtype} as data type")
    _scattered(a, value, lambda values: getattr(np, name).at(a._array, index, values))


class flatiter:
    """It takes integers and slices, and no arrays of indices."""

    __module__ = "cupy"

    def __init__(self, a):
        self.base, self._next = a, 0

    def _checked(self, index):
        if isinstance(index, bool) or not (index is Ellipsis or isinstance(index, (int, slice))):
            raise IndexError("unsupported iterator index")
        return index

    def __getitem__(self, index):
        taken = self.base.ravel()[self._checked(index)]
        return taken if isinstance(index, int) else taken.copy()

    def __setitem__(self, index, value):
        count("launches")
        values = value._array if isinstance(value, ndarray) else upload(value, self.base.dtype)
        self.base._array.flat[self._checked(index)] = values

    def __iter__(self):
        return self

    def __next__(self):
        if self._next >= len(self):
            raise StopIteration
        self._next += 1
        return self[self._next - 1]

    def __len__(self):
        return self.base.size

    def copy(self):
        return self.base.flatten()


ndarray.__getitem__, ndarray.__setitem__ = getitem, setitem
