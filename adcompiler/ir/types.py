"""The types of values in typed IR. A value whose type is not known has the type None."""

from __future__ import annotations

import enum
import functools
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from adcompiler.runtime.declared import DeclaredBuffer, is_declared
from adcompiler.runtime.device import IS_DEVICE, cupy


class Flavour(enum.Enum):
    """Whose number a scalar is. Python's adapt to the other operand's precision, and raise."""

    PYTHON = "python"
    NUMPY = "numpy"
    EITHER = "either"


@dataclass(frozen=True)
class Scalar:
    """An immutable number. With flavour EITHER, its type depends on the path that ran.

    It is then Python's or NumPy's number of `dtype`, or else one of the `narrower` types.
    """

    dtype: np.dtype[Any]
    flavour: Flavour = Flavour.NUMPY
    narrower: frozenset[Scalar] = frozenset()
    ndim = 0
    device = False

    @functools.cached_property
    def alternatives(self) -> tuple[Scalar, ...]:
        """The types that it may have, the widest first."""
        if self.flavour is not Flavour.EITHER:
            return (self,)
        python = [kind for kind in _PYTHON_SCALARS.values() if kind.dtype == self.dtype]
        return Scalar(self.dtype), *python, *sorted(self.narrower, key=_width, reverse=True)

    def __str__(self) -> str:
        if self.flavour is Flavour.PYTHON:
            return type(self.dtype.type(0).item()).__name__
        name = self.dtype.name + "?" * (self.flavour is Flavour.EITHER)
        return "|".join([name, *sorted(map(str, self.narrower))])


@dataclass(frozen=True)
class Array:
    """An array of any lengths. `declared` marks an `ad.Buffer`, and `device` an array of CuPy's."""

    dtype: np.dtype[Any]
    ndim: int
    declared: bool = False
    device: bool = False

    def __str__(self) -> str:
        name = "cupy." * self.device + self.dtype.name
        return f"{name}[{','.join(':' * self.ndim)}]" + "!" * self.declared


@dataclass(frozen=True)
class Buffered:
    """A Buffer: an array with its shadow and its undo log."""

    dtype: np.dtype[Any]
    ndim: int
    device: bool = False

    def __str__(self) -> str:
        return f"Buffer({array_of(self)})"


@dataclass(frozen=True)
class Pointer:
    """In the loop IR, an address. Pointers into different `memory` never meet."""

    dtype: np.dtype[Any]
    memory: str
    ndim = 1
    device = False

    def __str__(self) -> str:
        return f"*{self.dtype.name}"


@dataclass(frozen=True)
class Handle:
    """An object of the class `cls` that typed code only hands on, such as a text or a generator."""

    cls: type
    dtype: ClassVar[np.dtype[Any]] = np.dtype(object)
    ndim = 0
    device = False

    def __str__(self) -> str:
        return self.cls.__name__


Type = Scalar | Array | Buffered | Pointer | Handle

BOOL = Scalar(np.dtype(bool), Flavour.PYTHON)
INT = Scalar(np.dtype(np.int64), Flavour.PYTHON)
FLOAT = Scalar(np.dtype(np.float64), Flavour.PYTHON)
COMPLEX = Scalar(np.dtype(np.complex128), Flavour.PYTHON)
TEXT = Handle(str)
_PYTHON_SCALARS: dict[type, Scalar] = {bool: BOOL, int: INT, float: FLOAT, complex: COMPLEX}


def type_of(value: Any) -> Scalar | Array | None:
    """The type of a number or a plain numeric array, and None for anything else."""
    kind = type(value)
    if kind in _PYTHON_SCALARS:
        return _PYTHON_SCALARS[kind]
    if kind is np.ndarray or kind is DeclaredBuffer:
        plain = value.dtype.kind in "biufc" and value.dtype.isnative
        return Array(value.dtype, value.ndim, kind is DeclaredBuffer) if plain else None
    if IS_DEVICE[kind] and kind is cupy().ndarray and value.dtype.kind in "biufc":
        return Array(value.dtype, value.ndim, is_declared(value), device=True)
    if isinstance(value, np.generic) and kind is value.dtype.type and value.dtype.kind in "biufc":
        return Scalar(value.dtype)
    return None


def array_of(kind: Type) -> Array:
    """The plain array with this dtype, rank and library."""
    return Array(kind.dtype, kind.ndim, device=kind.device)


def is_on_device(kind: Type | None) -> bool:
    return kind is not None and kind.device


def is_inexact(kind: Type | None) -> bool:
    """Whether values of this type can have a cotangent."""
    return kind is not None and kind.dtype.kind in "fc"


def is_complex(kind: Type | None) -> bool:
    return kind is not None and kind.dtype.kind == "c"


def join(a: Type | None, b: Type | None) -> Type | None:
    """One type that describes values of both types, or None if there is no useful one."""
    if a == b:
        return a
    if isinstance(a, Array) and isinstance(b, Array) and array_of(a) == array_of(b):
        return array_of(a)
    if not isinstance(a, Scalar) or not isinstance(b, Scalar):
        return None
    low, high = sorted((a, b), key=_width)
    if (_rank(low), _rank(high)) == (0, 1):
        return None  # as an index, a truth value is a mask
    is_weak = low.flavour is Flavour.PYTHON or _rank(low) < 2 <= _rank(high)
    is_widened = _rank(low) < _rank(high) and np.can_cast(low.dtype, high.dtype)
    if not (low.dtype == high.dtype or is_weak or is_widened):
        return None
    narrower = {kind for kind in (*a.alternatives, *b.alternatives) if kind.dtype != high.dtype}
    return Scalar(high.dtype, Flavour.EITHER, frozenset(narrower))


def is_either(kind: Type | None) -> bool:
    return isinstance(kind, Scalar) and kind.flavour is Flavour.EITHER


def _width(scalar: Scalar) -> tuple[int, bool, str]:
    """Python's numbers count as narrower than NumPy's, whose precision they take."""
    return _rank(scalar), scalar.flavour is not Flavour.PYTHON, scalar.dtype.str


def _rank(scalar: Scalar) -> int:
    return {"b": 0, "i": 1, "u": 1, "f": 2, "c": 3}[scalar.dtype.kind]
