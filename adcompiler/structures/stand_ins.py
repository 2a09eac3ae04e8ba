"""What a differentiated function gets in place of a table, or of another library's array.

A stand-in keeps the floats in a NumPy array, and gives access to that. For any other use it turns
into the library's own object, whose Python the tape follows if it is a table. Any other is
refused while the floats are active.
"""

from __future__ import annotations

import array
import functools
import inspect
import operator
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np

from adcompiler.errors import MutationError, UnsupportedError
from adcompiler.structures import foreign, trees

_LABELS = frozenset(
    """
    attrs axes columns coords device dims dtype dtypes empty index indexes itemsize keys name ndim
    shape size sizes typecode
    """.split()  # noqa: SIM905
)
_INDEXERS, _SELECTORS = ("loc", "iloc", "at", "iat"), ("sel", "isel")
_CHANGING = ("insert", "isetitem", "pop", "update")
_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul")
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
# In a library that follows the array API standard, these mean what NumPy's do.
_STANDARD = frozenset(
    "T astype copy cumsum dot flatten max mean min prod ravel reshape squeeze std sum var".split()  # noqa: SIM905
)


class StandIn:
    """For a structure's sake it is a record, whose one float leaf is `_numbers`."""

    __slots__ = ("_like", "_numbers")

    def __init__(self, like: Any, numbers: np.ndarray) -> None:
        self._like, self._numbers = like, numbers

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._like)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return stand_in, (self._like, self._numbers)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self._numbers, dtype, copy=copy)

    def __len__(self) -> int:
        return len(self._numbers)

    def __iter__(self) -> Iterator[Any]:
        return (self[i] for i in range(len(self)))

    def __float__(self) -> float:
        return float(self._numbers)

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str):
            return realised(self, "a lookup by name")[key]
        part = self._numbers[key]
        if isinstance(self._like, array.array) and not part.ndim:
            return float(part)
        return self._beside(part)

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        cause = f"this writes to a differentiated {type(self._like).__name__}"
        raise MutationError(cause, "Write to a copy of its numbers, from np.array.")

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name in StandIn.__slots__:
            raise AttributeError(name)
        return self._attribute(name)

    def _attribute(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in ("shape", "ndim", "tolist", "item") and hasattr(self._like, name):
            return getattr(self._numbers, name)
        if name in ("numpy", "to_numpy") and hasattr(self._like, name):
            return self._to_numpy
        if name in _LABELS or not hasattr(self._like, name):
            return getattr(self._like, name)
        return getattr(realised(self, f".{name}"), name)

    def _to_numpy(self, dtype: Any = None, copy: bool = False) -> np.ndarray:
        return self.__array__(dtype, copy or None)

    def _beside(self, numbers: Any) -> Any:
        return type(self)(self._like, numbers) if np.ndim(numbers) else numbers

    def _operate(self, function: Callable[..., Any], *operands: Any) -> Any:
        return function(*realised(operands, "arithmetic"))

    def __neg__(self) -> Any:
        return self._operate(operator.neg, self)

    def __abs__(self) -> Any:
        return self._operate(abs, self)

    def __bool__(self) -> bool:
        return bool(realised(trees.stop_gradient(self)))

    def __contains__(self, key: Any) -> bool:
        return key in realised(trees.stop_gradient(self))

    def __repr__(self) -> str:
        return repr(realised(self, "repr"))


def _forward(function: Callable[..., Any], self: StandIn, other: Any) -> Any:
    return self._operate(function, self, other)


def _reflected(function: Callable[..., Any], self: StandIn, other: Any) -> Any:
    return self._operate(function, other, self)


def _compared(function: Callable[..., Any], self: StandIn, other: Any) -> Any:
    return function(*realised(trees.stop_gradient((self, other))))


def _define(name: str, method: Callable[..., Any], operation: str) -> None:
    function = getattr(operator, operation)
    setattr(StandIn, f"__{name}__", lambda self, other: method(function, self, other))


for _name in _ARITHMETIC:
    _define(_name, _forward, _name)
    _define(f"r{_name}", _reflected, _name)
for _name in _COMPARISONS:
    _define(_name, _compared, _name)


class _Standard(StandIn):
    """For an array that follows the array API standard, such as JAX's. NumPy computes for it."""

    __slots__ = ()

    def _attribute(self, name: str) -> Any:
        if name in _STANDARD or name in ("size", "dtype"):
            return getattr(self._numbers, name)
        return super()._attribute(name)

    def _operate(self, function: Callable[..., Any], *operands: Any) -> Any:
        plain = [x._numbers if type(x) is _Standard else x for x in operands]
        return self._beside(function(*plain))


class _Wrapping(StandIn):
    """For an object that has its own version of NumPy's functions, or of their results."""

    __slots__ = ()

    def __array_ufunc__(self, ufunc: Any, method: str, /, *args: Any, **kwargs: Any) -> Any:
        return self.__array_function__(getattr(ufunc, method), (), args, kwargs, ufunc.__name__)

    def __array_function__(
        self, function: Any, types: Any, args: Any, kwargs: Any, name: str = ""
    ) -> Any:
        args, kwargs = realised((args, kwargs), f"numpy.{name or function.__name__}")
        return function(*args, **kwargs)


class _Table(_Wrapping):
    """For an object of pandas or xarray, in which parts are found by their labels."""

    __slots__ = ()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        whole, places = _background(self._like)
        if whole is None:
            return np.array(self._numbers, dtype, copy=copy)
        if places is None:
            return np.array(realised(self, "conversion with columns that are no numbers"), dtype)
        whole[:, places] = self._numbers
        return np.asarray(whole, dtype)

    def __len__(self) -> int:
        return len(self._like)

    def __iter__(self) -> Iterator[Any]:
        kind = trees.table_kind(type(self._like))
        if kind in ("DataFrame", "Dataset"):
            return iter(self._like)
        return iter(self._numbers.tolist()) if kind in ("Series", "Index") else super().__iter__()

    def __getitem__(self, key: Any) -> Any:
        return self._select("__getitem__", key)

    def _attribute(self, name: str) -> Any:
        like = self._like
        if name in _LABELS:
            return getattr(like, name)
        if name in _CHANGING:
            self[name] = None
        if name.startswith("_"):
            return getattr(like if name == "_typ" else realised(self), name)
        if not hasattr(type(like), name):
            return self._select("__getattr__", name)
        if name in ("values", "data") and trees.table_kind(type(like)) != "Dataset":
            return self.__array__()
        if name in _INDEXERS:
            return _Indexer(self, name)
        if name in _SELECTORS:
            return functools.partial(self._select, name)
        if name == "items":
            return lambda: ((key, self[key]) for key in like.keys())  # noqa: SIM118
        found = super()._attribute(name)
        return functools.partial(self._unless_in_place, found) if inspect.ismethod(found) else found

    def _unless_in_place(self, method: Any, /, *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("inplace"):
            self[...] = None
        return method(*args, **kwargs)

    def _select(self, method: str, /, *args: Any, **kwargs: Any) -> Any:
        part, index, dtype = _selection(self._like, self._numbers.shape, method, args, kwargs)
        if dtype is None:
            return part
        if index is None:
            return _pick(realised(self, "this selection"), method, args, kwargs)
        numbers = np.asarray(self._numbers[index], dtype)
        return _Table(part, numbers) if trees.table_kind(type(part)) else numbers[()]


class _Indexer:
    def __init__(self, table: _Table, name: str) -> None:
        self.table, self.name = table, name

    def __getitem__(self, key: Any) -> Any:
        return self.table._select(self.name, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        self.table[key] = value


def _background(like: Any) -> tuple[np.ndarray | None, list[int] | None]:
    """All of a table that has other columns than floats, and where those lie if it is numeric."""
    if not foreign.columns(like)[1:] and trees.table_kind(type(like)) != "Dataset":
        return None, None
    whole, places = np.array(like), foreign.float_columns(like)
    if len(places) == whole.shape[1]:
        return None, None
    return whole, places if whole.dtype.kind in "fc" else None


def _pick(table: Any, method: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    found = getattr(table, method)
    return found[args[0]] if method in _INDEXERS else found(*args, **kwargs)


def _selection(
    like: Any, shape: tuple[int, ...], method: str, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Any, Any, np.dtype | None]:
    """A part of a table, the index of its floats if that can be told, and their dtype if any.

    The same selection is made in a table of positions, whose imaginary part marks them as such.
    """
    if any(map(callable, trees.leaves((args, kwargs)))):
        return None, None, np.dtype(float)
    positions = np.arange(np.prod(shape, dtype=int)).reshape(shape) + 1j
    part = _pick(like, method, args, kwargs)
    if getattr(part, "dtype", None) == np.dtype(object):  # a row of numbers among other things
        return None, None, np.dtype(float)
    found = _floats(_pick(foreign.holding(like, positions), method, args, kwargs))
    if found is None or found.dtype.kind != "c":
        return part, None, None
    dtype = np.result_type(_floats(part))
    if not np.all(found.imag == 1):
        return part, None, dtype
    return part, np.unravel_index(found.real.astype(int), shape) if shape else (), dtype


def _floats(part: Any) -> Any:
    if foreign.is_foreign(part):
        return foreign.numbers(part)
    return np.asarray(part) if trees.is_float_leaf(part) else None


STAND_INS = (StandIn, _Standard, _Wrapping, _Table)


def stand_in(like: Any, numbers: Any) -> Any:
    if trees.is_subclassed(like):  # the tape follows a view of its own class
        return np.ndarray.__array_wrap__(like, numbers)
    cls = type(like)
    if trees.table_kind(cls):
        return _Table(like, numbers)
    if hasattr(cls, "__array_namespace__"):
        return _Standard(like, numbers)
    wraps = any(hasattr(cls, f"__array_{name}__") for name in ("wrap", "ufunc", "function"))
    return (_Wrapping if wraps else StandIn)(like, numbers)


def taken_apart(value: StandIn) -> tuple[Any, np.ndarray]:
    return value._like, value._numbers


def within(value: Any) -> list[StandIn]:
    return [leaf for leaf in trees.leaves(value, whole=STAND_INS) if type(leaf) in STAND_INS]


def realised(value: Any, use: str = "", make: Callable[..., Any] = foreign.holding) -> Any:
    """`value` with the library's own object for each stand-in. `use` is for the tape's refusal."""

    def real(leaf: Any) -> Any:
        return make(leaf._like, leaf._numbers) if type(leaf) in STAND_INS else leaf

    return trees.rebuild(value, real, whole=STAND_INS) if within(value) else value


def derivative(like: Any, numbers: Any, shape: tuple[int, ...], is_recorded: bool) -> Any:
    """A derivative in `like`, whose floats have `shape`: with its labels, if it has that too."""
    fits = isinstance(numbers, np.ndarray) and numbers.shape == shape
    if not (fits and trees.table_kind(type(like))):
        return numbers
    labelled = foreign.holding(like, numbers, is_gradient=True)
    return stand_in(labelled, numbers) if is_recorded else labelled


def refusal(value: StandIn, use: str) -> UnsupportedError:
    name = type(value._like).__name__
    return UnsupportedError(
        f"{use} on a differentiated {name} cannot be followed",
        "Take its numbers out first, with np.asarray or .to_numpy(). If it is data, pass it in"
        " another argument, or wrap it in ad.stop_gradient.",
    )
