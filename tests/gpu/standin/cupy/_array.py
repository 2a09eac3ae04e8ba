"""The array type, and the ways between it and the NumPy array that it holds."""

import functools
import importlib

import numpy as np

import cupy
from cupy._memory import Memory, MemoryPointer, address, count, laid_over, spoiled

SCALARS = (bool, int, float, complex, np.bool_, np.number)
NO_CONVERSION = "Implicit conversion to a NumPy array is not allowed. Please use `.get()`."


def supported(dtype):
    if np.dtype(dtype).char not in "?bhilqBHILQefdFD":
        raise ValueError(f"Unsupported dtype {np.dtype(dtype)}")
    return dtype


def _holding(array, data, base):
    made = object.__new__(ndarray)
    made._array, made.data, made.base = array, data, base
    return made


def wrap(array, sources=()):
    """A NumPy result as a device array: a view if it lies in one of `sources`, or else new."""
    root = array = np.asarray(array)
    while getattr(root, "base", None) is not None:
        root = root.base
    for source in sources:
        if root is source.data.mem._host or root is source._array:
            return view_of(source, array)
    supported(array.dtype)
    if root is not array or not (array.flags.writeable and array.flags.owndata):
        array = array.copy()
    return _holding(array, MemoryPointer(Memory(array), 0), None)


def view_of(source, array):
    offset = address(array) - source.data.ptr if array.size else 0
    data = source.data + offset if offset else source.data
    if not array.flags.writeable:
        array = laid_over(data, array.shape, array.dtype, array.strides)
    return _holding(array, data, source if source.base is None else source.base)


def unwrap(operand):
    """What NumPy computes with in place of a kernel's operand: a device array or a scalar."""
    if isinstance(operand, ndarray):
        return operand._array
    if isinstance(operand, SCALARS):
        return operand
    raise TypeError(f"Unsupported type {type(operand)}")


def upload(value, dtype=None):
    """A new NumPy array of host data, or of nested sequences of nothing but device arrays."""

    def leaves(item):
        is_nested = isinstance(item, (list, tuple))
        return [leaf for part in item for leaf in leaves(part)] if is_nested else [item]

    def held(item):
        return [held(part) for part in item] if isinstance(item, (list, tuple)) else item._array

    found = leaves(value)
    if found and all(isinstance(leaf, ndarray) for leaf in found):
        count("launches")
        return np.array(held(value), dtype)
    array = np.array(value, dtype)
    supported(array.dtype)
    count("uploads", array.size > 0)
    return array


class Flags:
    def __init__(self, array):
        self.c_contiguous = array._array.flags.c_contiguous
        self.f_contiguous = array._array.flags.f_contiguous
        self.owndata = array.base is None
        self.forc = self.c_contiguous or self.f_contiguous
        self.fnc = self.f_contiguous and not self.c_contiguous

    def __getitem__(self, name):
        if name not in ("C_CONTIGUOUS", "F_CONTIGUOUS", "OWNDATA"):
            raise KeyError(f"{name} is not defined for cupy.ndarray.flags")
        return getattr(self, name.lower())


class ndarray:
    """Operators come from `_ufuncs`, indexing from `_indexing`, most methods from `_names`."""

    __module__ = "cupy"
    __slots__ = ("__weakref__", "_array", "base", "data")
    __array_priority__ = 100
    __hash__ = None

    def __new__(cls, shape, dtype=float, memptr=None, strides=None, order="C"):
        if memptr is None:
            memptr = wrap(spoiled(np.empty(shape, supported(dtype)))).data
        return _holding(laid_over(memptr, shape, dtype, strides, order), memptr, None)

    dtype = property(lambda self: self._array.dtype)
    strides = property(lambda self: self._array.strides)
    ndim = property(lambda self: self._array.ndim)
    size = property(lambda self: self._array.size)
    itemsize = property(lambda self: self._array.itemsize)
    nbytes = property(lambda self: self._array.nbytes)
    device = property(lambda self: self.data.device)
    flags = property(Flags)
    flat = property(lambda self: cupy.flatiter(self))
    T = property(lambda self: self if self.ndim < 2 else view_of(self, self._array.T))
    mT = property(lambda self: view_of(self, self._array.mT))
    _c_contiguous = property(lambda self: self._array.flags.c_contiguous)
    _f_contiguous = property(lambda self: self._array.flags.f_contiguous)

    @property
    def shape(self):
        return self._array.shape

    @shape.setter
    def shape(self, shape):
        reshaped = self._array.reshape(shape)
        if self.size and not np.may_share_memory(reshaped, self._array):
            raise AttributeError("incompatible shape for a non-contiguous array")
        self._array = reshaped

    @property
    def real(self):
        return view_of(self, self._array.real) if self.dtype.kind == "c" else self

    @real.setter
    def real(self, value):
        cupy.positive(value, self.real, casting="unsafe")

    @property
    def imag(self):
        return view_of(self, self._array.imag) if self.dtype.kind == "c" else cupy.zeros_like(self)

    @imag.setter
    def imag(self, value):
        if self.dtype.kind != "c":
            raise TypeError("cupy.ndarray does not have imaginary part to set")
        cupy.positive(value, self.imag, casting="unsafe")

    @property
    def __cuda_array_interface__(self):
        described = {key: self._array.__array_interface__[key] for key in ("typestr", "descr")}
        strides = None if self._c_contiguous else self.strides
        placed = {"shape": self.shape, "strides": strides, "data": (self.data.ptr, False)}
        return described | placed | {"stream": 1, "version": 3}

    def get(self, stream=None, order="C", out=None, blocking=True):
        count("syncs", self.size > 0)
        if out is None:
            return self._array.copy(order)
        np.copyto(out, self._array, "no")
        return out

    def set(self, arr, stream=None):
        if not isinstance(arr, np.ndarray) or arr.dtype != self.dtype:
            raise TypeError("Only a numpy.ndarray of the same dtype can be set")
        if arr.shape != self.shape:
            raise ValueError(f"Shape mismatch. Old shape: {self.shape}, new shape: {arr.shape}")
        if not self.flags.forc:
            raise RuntimeError("Cannot set to non-contiguous array")
        self._array[...] = upload(arr)

    def view(self, dtype=None, type=None):
        return view_of(self, self._array.view(self.dtype if dtype in (None, ndarray) else dtype))

    def astype(self, dtype, order="K", casting=None, subok=None, copy=True):
        if casting is not None or subok is not None:
            raise TypeError("casting and subok are not supported yet")
        with np.errstate(all="ignore"):
            cast = self._array.astype(dtype, order or "K", copy=bool(copy))
        if cast is self._array:
            return self
        count("launches", self.size > 0)
        return wrap(cast)

    def copy(self, order="C"):
        return self.astype(self.dtype, order)

    def ravel(self, order="C"):
        flat = wrap(self._array.ravel(order), [self])
        count("launches", flat.base is None)
        return flat

    def conj(self):
        return cupy.conjugate(self) if self.dtype.kind == "c" else self

    def conjugate(self):
        return self.conj()

    def fill(self, value):
        value = value._array if isinstance(value, ndarray) else np.asarray(value, self.dtype)
        if value.ndim:
            raise ValueError("non-scalar numpy.ndarray cannot be used for fill")
        count("launches")
        self._array[...] = value

    def item(self):
        return self.get().item()

    def tolist(self):
        return self.get().tolist()

    def tobytes(self, order="C"):
        return self.get().tobytes(order)

    def __bool__(self):
        return self.size > 0 and bool(self.get())

    def __int__(self):
        return int(self.get())

    def __float__(self):
        return float(self.get())

    def __complex__(self):
        return complex(self.get())

    def __repr__(self):
        return repr(self.get())

    def __str__(self):
        return str(self.get())

    def __format__(self, format_spec):
        return format(self.get(), format_spec)

    def __len__(self):
        return len(self._array)

    def __iter__(self):
        if not self.ndim:
            raise TypeError("iteration over a 0-d array")
        return (self[i] for i in range(len(self)))

    def __copy__(self):
        return self.copy()

    def __deepcopy__(self, memo):
        return self.copy()

    def __reduce__(self):
        return cupy.array, (self.get(order="A"),)

    def __array__(self, dtype=None, copy=None):
        raise TypeError(NO_CONVERSION)

    def __array_ufunc__(self, ufunc, method, *inputs, **kwargs):
        out = kwargs.get("out", ())
        if len(out) > 1:
            raise ValueError("The 'out' parameter must have exactly one array value")
        if out:
            kwargs["out"] = out[0]
        name = ufunc.__name__
        ours = getattr(cupy, name, None)
        ours = ours or getattr(importlib.import_module("cupyx.scipy.special"), name, None)
        ours = ours if method == "__call__" else getattr(ours, method, None)
        known = (ndarray, np.ndarray, *SCALARS)
        if ours is None or not all(isinstance(x, known) for x in inputs + out):
            return NotImplemented
        if name.startswith(("greater", "less", "equal", "not_equal")):
            inputs = [x.item() if isinstance(x, np.ndarray) and not x.ndim else x for x in inputs]
        return ours(*inputs, **kwargs)

    def __array_function__(self, func, types, args, kwargs):
        try:
            path = [*func.__module__.split(".")[1:], func.__name__]
            ours = functools.reduce(getattr, path, cupy)
        except AttributeError:
            return NotImplemented
        if ours is func or not all(issubclass(kind, (ndarray, np.ndarray)) for kind in types):
            return NotImplemented
        return ours(*args, **kwargs)
