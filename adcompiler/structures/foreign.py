"""The arrays and tables of other libraries: their floats as one NumPy array, and the way back.

No such library is imported here: a program that has one of its objects has done that.
"""

from __future__ import annotations

import array
import ctypes
import gc
import math
import sys
from collections.abc import ItemsView, Iterator, Mapping, ValuesView
from typing import Any

import numpy as np

from adcompiler.errors import UnsupportedError
from adcompiler.locations import is_library
from adcompiler.runtime.by_class import by_class
from adcompiler.runtime.device import IS_DEVICE, is_array
from adcompiler.structures import trees

_BUFFERS = (array.array, memoryview, ctypes.Array)


def is_foreign(value: Any) -> bool:
    """Whether `value` is such an object. One with its numbers in attributes is a structure."""
    if not _may_be_foreign(type(value)):
        return False
    parts = trees.children(value)
    return not any(is_array(leaf) or trees.is_float_leaf(leaf) for leaf in trees.leaves(parts))


@by_class
def _may_be_foreign(cls: type) -> bool:
    if trees.table_kind(cls) or issubclass(cls, _BUFFERS):
        return True
    if issubclass(cls, (np.ndarray, np.generic, tuple, list, dict)) or IS_DEVICE[cls]:
        return False
    home = getattr(sys.modules.get(cls.__module__), "__file__", None) or ""
    is_array_like = hasattr(cls, "__array__") or hasattr(cls, "__array_interface__")
    return is_array_like and (is_library(home) or not trees.is_record(cls))


def columns(value: Any) -> list[Any]:
    """The parts of an object that each have one dtype."""
    match trees.table_kind(type(value)):
        case "DataFrame":
            return [column for _, column in value.items()]
        case "Dataset":
            return list(value.data_vars.values())
    return [value]


def kind_of(column: Any) -> str:
    """NumPy's letter for the kind of the numbers, also of those that it cannot convert."""
    dtype = column.dtype if hasattr(column, "dtype") else np.asarray(column).dtype
    if trees.table_kind(type(column)):
        return str(dtype.kind)
    kinds = {"float": "f", "complex": "c", "int": "i", "object": "O"}
    return next((kind for word, kind in kinds.items() if word in str(dtype).lower()), "V")


def float_columns(value: Any) -> list[int]:
    return [i for i, column in enumerate(columns(value)) if kind_of(column) in "fc"]


def is_integer(value: Any) -> bool:
    kinds = set(map(kind_of, columns(value)))
    return bool(kinds) and kinds <= {"i", "u"}


def taken_apart(value: Any) -> tuple[Any, Any]:
    """An object and its `numbers`. One of ints is taken as float64."""
    if not is_integer(value):
        return value, numbers(value)
    if trees.table_kind(type(value)):
        return taken_apart(value.astype(float))
    return value, as_array(value).astype(float)


def numbers(value: Any) -> np.ndarray | None:
    """A copy of the floats, or None if there are none. A table has a column for each of floats."""
    parts = columns(value)
    for part in parts:
        if kind_of(part) == "O" and getattr(part.dtype, "name", "object") == "object":
            check_holds_no_float(np.asarray(part))
    arrays = [as_array(part) for part in parts if kind_of(part) in "fc"]
    if not arrays:
        return None
    match trees.table_kind(type(value)):
        case "DataFrame":
            return np.stack(arrays).T
        case "Dataset":
            return np.concatenate(list(map(np.ravel, arrays)))
    return arrays[0].copy()


def as_array(column: Any) -> np.ndarray:
    try:
        result = np.asarray(column.detach() if hasattr(type(column), "requires_grad") else column)
    except TypeError as error:
        raise _no_gradient(f"a {type(column).__name__} that NumPy cannot read") from error
    if result.dtype.kind not in "iufc":
        raise _no_gradient(f"a {type(column).__name__} of dtype {column.dtype}")
    return result


def check_holds_no_float(value: Any) -> None:
    """Refuse a leaf whose floats can have no gradient."""
    if isinstance(value, (np.ndarray, np.void)) and value.dtype.kind in "OV":
        items = np.ravel(value).tolist() if value.dtype.hasobject or value.dtype.names else ()
        is_refused = "float" in value.dtype.name or any(map(_is_number, trees.leaves(items)))
        if is_refused:
            raise _no_gradient(f"an array of dtype {value.dtype}")
    elif isinstance(value, (set, frozenset, Mapping, ValuesView, ItemsView)):
        items = list(value.values() if hasattr(value, "values") else value)
        if any(map(_is_number, trees.leaves(items))):
            raise _no_gradient(f"a {type(value).__name__}")
    elif _is_compiled_data(value):
        raise _no_gradient(f"a {type(value).__name__}")


def _is_compiled_data(value: Any) -> bool:
    """Whether `value` is a compiled object around arrays of floats, as a k-d tree is."""
    if callable(value) or isinstance(value, Iterator) or trees.is_record(type(value)):
        return False
    return any(is_array(part) and trees.is_float_leaf(part) for part in gc.get_referents(value))


def _is_number(leaf: Any) -> bool:
    """Among objects, NaN stands for one that is missing."""
    return trees.is_float_leaf(leaf) and not (isinstance(leaf, float) and math.isnan(leaf))


def _no_gradient(what: str) -> UnsupportedError:
    return UnsupportedError(
        f"a differentiated argument holds floats in {what}, which can have no gradient",
        "Keep them in a plain array, a list or a dict, or pass them in another argument.",
    )


def holding(like: Any, floats: np.ndarray, is_gradient: bool = False) -> Any:
    """An object like `like` that holds a copy of `floats`, in the order of `numbers`.

    A gradient has None in the other columns of a table, and is NumPy's if it has no labels.
    """
    kind = trees.table_kind(type(like))
    if kind is None and is_gradient:
        return floats
    floats = floats.copy()
    if trees.is_subclassed(like):
        return np.ndarray.__array_wrap__(like, floats)
    match kind:
        case "Series":
            return type(like)(floats, index=like.index, name=like.name)
        case "Index":
            return sys.modules["pandas"].Index(floats, name=like.name)
        case "DataFrame":
            given = dict(zip(float_columns(like), floats.T, strict=True))
            frame = type(like)(dict(enumerate(_filled(like, given, is_gradient))))
            return frame.set_axis(like.index).set_axis(like.columns, axis=1)
        case "Dataset":
            sizes = {i: columns(like)[i].size for i in float_columns(like)}
            given = dict(zip(sizes, np.split(floats, np.cumsum([*sizes.values()])), strict=False))
            return like.copy(data=dict(zip(like, _filled(like, given, is_gradient), strict=True)))
        case "DataArray" | "Variable":
            return like.copy(data=floats)
    if isinstance(like, array.array):
        return array.array(floats.dtype.char, floats.tobytes())
    if hasattr(like, "__array_namespace__"):
        return like.__array_namespace__().asarray(floats)
    library = sys.modules[type(like).__module__.partition(".")[0]]
    return getattr(library, "asarray", np.asarray)(floats)


def _filled(like: Any, given: dict[int, np.ndarray], is_gradient: bool) -> list[Any]:
    """The contents of each column, of which those that are `given` keep their precision."""
    parts = []
    for position, column in enumerate(columns(like)):
        if (part := given.get(position)) is None:
            others = np.full(column.shape, None) if is_gradient else None
            parts.append(getattr(column, "array", column.values) if others is None else others)
        else:
            dtype = as_array(column).dtype
            is_cast = dtype.kind == part.dtype.kind
            parts.append((part.astype(dtype) if is_cast else part).reshape(column.shape))
    return parts


def have_same_labels(a: Any, b: Any) -> bool:
    if hasattr(type(a), "axes"):
        pairs = zip(a.axes, getattr(b, "axes", ()), strict=False)
        return all(first.equals(second) for first, second in pairs)
    if not (hasattr(type(a), "indexes") and hasattr(type(b), "indexes")):
        return True
    same = (index.equals(b.indexes.get(name, index)) for name, index in a.indexes.items())
    names = [[(part.name, part.dims) for part in columns(table)] for table in (a, b)]
    is_dataset = trees.table_kind(type(a)) == "Dataset"
    return all(same) and (names[0] == names[1] if is_dataset else a.dims == b.dims)
