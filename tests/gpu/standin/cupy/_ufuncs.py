"""Ufuncs, `matmul`, and the operators of arrays."""

import importlib

import numpy as np

import cupy
from cupy._array import ndarray, unwrap, upload, wrap
from cupy._indexing import SCATTERED, scatter
from cupy._memory import count, overlaps_itself


def _store(out, result, casting):
    if not isinstance(out, ndarray):
        raise TypeError("Output arguments type must be cupy.ndarray")
    if overlaps_itself(out._array):
        raise RuntimeError(
            "undefined on a GPU: threads race to write an array that overlaps itself"
        )
    np.copyto(out._array, result, casting)
    return out


class ufunc:
    __module__ = "cupy._core._kernel"

    def __init__(self, name, nin, nout, host, is_real):
        self.name = self.__name__ = name
        self.nin, self.nout, self.nargs = nin, nout, nin + nout
        self._host, self._is_real = host, is_real

    def __repr__(self):
        return f"<ufunc '{self.name}'>"

    def __call__(self, *args, out=None, dtype=None, casting="same_kind"):
        if not self.nin <= len(args) <= self.nargs:
            raise TypeError(f"Wrong number of arguments for {self.name!r}")
        inputs, outs = [unwrap(x) for x in args[: self.nin]], args[self.nin :]
        if out is not None:
            if outs:
                raise ValueError("Cannot specify 'out' as both a positional and keyword argument")
            outs = out if isinstance(out, tuple) else (out,)
        if self._is_real and any(map(np.iscomplexobj, inputs)):
            raise TypeError(f"Wrong type of arguments for {self.name}")
        host = getattr(importlib.import_module(self._host[0]), self._host[1])
        with np.errstate(all="ignore"):
            results = host(*inputs, **({} if dtype is None else {"dtype": dtype}))
            results = list(results) if self.nout > 1 else [results]
            count("launches", np.size(results[0]) > 0)
            for k, result in enumerate(results):
                if k < len(outs) and outs[k] is not None:
                    results[k] = _store(outs[k], result, casting)
                else:
                    results[k] = wrap(np.asarray(result, order="C"))
        return tuple(results) if self.nout > 1 else results[0]

    def _only_for(self, method, *names):
        name = self.name.removeprefix("cupy_")
        if name not in names:
            raise NotImplementedError(f"`{self.name}.{method}` is not supported yet")
        return name

    def outer(self, A, B, **kwargs):
        A, B = cupy.array(A), cupy.array(B)
        return self(A.reshape(A.shape + (1,) * B.ndim), B, **kwargs)

    def at(self, a, indices, b=None):
        scatter(self._only_for("at", *SCATTERED), a, indices, b)

    def reduce(self, array, axis=0, dtype=None, out=None, keepdims=False):
        is_sum = self._only_for("reduce", "add", "multiply") == "add"
        return (array.sum if is_sum else array.prod)(axis, dtype, out, keepdims)

    def accumulate(self, array, axis=0, dtype=None, out=None):
        is_sum = self._only_for("accumulate", "add", "multiply") == "add"
        return (array.cumsum if is_sum else array.cumprod)(axis, dtype, out)

    def reduceat(self, array, indices, axis=0, dtype=None, out=None):
        self._only_for("reduceat", "add")
        indices = indices._array if isinstance(indices, ndarray) else upload(indices)
        count("launches")
        result = np.add.reduceat(array._array, indices, axis, dtype)
        return wrap(result) if out is None else _store(out, result, "same_kind")


class _GUFunc:
    """CuPy's `matmul` is neither a function nor a `cupy.ufunc`."""

    __module__ = "cupy._core._gufuncs"

    def __init__(self):
        self.__name__ = "matmul"

    def __call__(self, x1, x2, /, out=None, **kwargs):
        if not (isinstance(x1, ndarray) and isinstance(x2, ndarray)):
            raise TypeError(f"matmul takes cupy.ndarray, not {type(x1)} and {type(x2)}")
        count("launches")
        with np.errstate(all="ignore"):
            result = np.asarray(np.matmul(x1._array, x2._array, **kwargs), order="C")
        return wrap(result) if out is None else _store(out, result, "same_kind")


matmul = _GUFunc()


def _defers_to(other):
    if hasattr(other, "__array_ufunc__"):
        return other.__array_ufunc__ is None
    return getattr(other, "__array_priority__", 0) > ndarray.__array_priority__


def _binary(name, is_reflected=False):
    def operator(self, other):
        operands = (other, self) if is_reflected else (self, other)
        if isinstance(other, (ndarray, int, float, complex)):
            return getattr(cupy, name)(*operands)
        if name in ("equal", "not_equal") and type(other).__eq__ is object.__eq__:
            return cupy.full(self.shape, name == "not_equal")
        return NotImplemented if _defers_to(other) else getattr(np, name)(*operands)

    return operator


def _in_place(name):
    return lambda self, other: getattr(cupy, name)(self, other, self)


def _unary(name):
    return lambda self: getattr(cupy, name)(self)


def _pairs(text):
    return (pair.split(":") for pair in text.split())


for short, name in _pairs(
    "add:add sub:subtract mul:multiply truediv:true_divide floordiv:floor_divide mod:remainder "
    "pow:power lshift:left_shift rshift:right_shift and:bitwise_and or:bitwise_or xor:bitwise_xor "
    "matmul:matmul divmod:divmod"
):
    setattr(ndarray, f"__{short}__", _binary(name))
    setattr(ndarray, f"__r{short}__", _binary(name, is_reflected=True))
    if short not in ("matmul", "divmod"):  # so `a @= b` makes a new array
        setattr(ndarray, f"__i{short}__", _in_place(name))
for short, name in _pairs(
    "lt:less le:less_equal gt:greater ge:greater_equal eq:equal ne:not_equal"
):
    setattr(ndarray, f"__{short}__", _binary(name))
for short, name in _pairs("neg:negative pos:positive abs:absolute invert:invert"):
    setattr(ndarray, f"__{short}__", _unary(name))
