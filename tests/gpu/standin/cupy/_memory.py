"""Allocations, pointers into them, and the counts of what crosses to and from the device."""

import numpy as np

COUNTS = {"syncs": 0, "uploads": 0, "launches": 0}


def count(kind, times=1):
    COUNTS[kind] += times
    get_current_stream()._work += times


def totals():
    return tuple(COUNTS.values())


def address(array):
    return array.__array_interface__["data"][0]


class Device:
    def __init__(self, device=None):
        self.id = int(device or 0)

    def __eq__(self, other):
        return isinstance(other, Device) and self.id == other.id

    def __int__(self):
        return self.id

    def __repr__(self):
        return f"<CUDA Device {self.id}>"

    def __enter__(self):
        return self

    def __exit__(self, *error):
        pass

    def synchronize(self):
        count("syncs")


class Stream:
    """`_work` counts what it was given, and `_awaited` how much of each other's it waits for."""

    def __init__(self, null=False, non_blocking=False, ptds=False, priority=None):
        self._work, self._awaited = 0, {}

    def __enter__(self):
        _STREAMS.append(self)
        return self

    def __exit__(self, *error):
        _STREAMS.pop()

    def use(self):
        _STREAMS[-1] = self
        return self

    def record(self, event=None):
        return {self: self._work}

    def wait_event(self, event):
        self._awaited |= event

    def synchronize(self):
        count("syncs")


_STREAMS = [Stream()]


def get_current_stream(device_id=-1):
    return _STREAMS[-1]


class Memory:
    """One allocation. `_host` is the NumPy array that owns its bytes, which have no gaps."""

    __slots__ = ("__weakref__", "_host", "ptr", "size")
    device_id = 0
    device = property(lambda self: Device())

    def __init__(self, host):
        self._host, self.size = host, host.nbytes
        self.ptr = address(host) if host.size else 0


class MemoryPointer:
    __slots__ = ("mem", "ptr")
    device_id = 0
    device = property(lambda self: Device())

    def __init__(self, mem, offset):
        self.mem, self.ptr = mem, mem.ptr + offset

    def __int__(self):
        return self.ptr

    def __add__(self, offset):
        return MemoryPointer(self.mem, self.ptr - self.mem.ptr + int(offset))

    __radd__ = __add__

    def __sub__(self, offset):
        return self + -offset


def laid_over(pointer, shape, dtype, strides, order="C"):
    """A NumPy array on the bytes at a pointer. NumPy refuses one that leaves the allocation."""
    if 0 in (shape if np.iterable(shape) else [shape]):
        return np.empty(shape, dtype)
    buffer = pointer.mem._host.ravel("K").view(np.uint8)
    return np.ndarray(shape, dtype, buffer, pointer.ptr - pointer.mem.ptr, strides, order)


def spoiled(array):
    """A new array, filled with what shows if it is read before it is written."""
    array[...] = {"f": np.nan, "c": complex(np.nan, np.nan)}.get(array.dtype.kind, 113)
    return array


def overlaps_itself(array):
    if array.flags.forc:
        return False
    axes = sorted((abs(s), n) for s, n in zip(array.strides, array.shape, strict=True) if n > 1)
    reach = 0
    for stride, length in axes:
        if stride <= reach:
            offsets = sum(np.ix_(*(s * np.arange(n) for s, n in axes)))
            return np.unique(offsets).size < offsets.size
        reach += stride * (length - 1)
    return False
