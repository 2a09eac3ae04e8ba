"""Python's syntax as functions, so that the IR needs no operation but the call.

The frontend emits calls of these. None of them computes with a differentiated value.
"""

from __future__ import annotations

import builtins
import enum
import importlib
import itertools
import sys
import types
from collections.abc import Iterator, Mapping
from types import CellType, FunctionType
from typing import Any

from adcompiler.errors import ADError, UnsupportedError
from adcompiler.runtime.descriptors import lookup
from adcompiler.runtime.edges import TIE, count_edges


class Missing(enum.Enum):
    """What a variable holds when it holds nothing."""

    UNBOUND = "reading it is an error"
    UNSET = "it is never read"


UNBOUND, UNSET = Missing.UNBOUND, Missing.UNSET
# From Python 3.15, what a module's variable holds between a `lazy import` and its first use.
LAZY_IMPORT = getattr(types, "LazyImportType", None)


# Variables


def bound(value: Any, variable: str) -> Any:
    """`variable` is as Python's messages have it: "local variable 'x'" or "free variable 'x'"."""
    if value is UNBOUND:
        message = f"cannot access {variable} where it is not associated with a value"
        if variable.startswith("free"):
            raise NameError(f"{message} in enclosing scope")
        raise UnboundLocalError(message)
    return value


def bound_variables(variables: dict[str, Any]) -> dict[str, Any]:
    """What `locals()` gives."""
    return {name: value for name, value in variables.items() if value is not UNBOUND}


def load_global(function: Any, name: str) -> Any:
    for scope in (function.__globals__, function.__builtins__):
        if name in scope:
            if type(value := scope[name]) is LAZY_IMPORT:
                value = scope[name] = value.resolve()
            return value
    raise NameError(f"name {name!r} is not defined", name=name)


def store_global(function: FunctionType, name: str, value: Any) -> None:
    if value is UNBOUND:
        del function.__globals__[name]
    else:
        function.__globals__[name] = value


def new_cell(value: Any) -> CellType:
    return CellType() if value is UNBOUND else CellType(value)


def closure_cell(function: FunctionType, position: int) -> CellType:
    assert function.__closure__ is not None
    return function.__closure__[position]


def load_cell(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return UNBOUND


def store_cell(cell: CellType, value: Any) -> None:
    if value is UNBOUND:
        del cell.cell_contents
    else:
        cell.cell_contents = value


def new_function(
    outer: FunctionType,
    path: tuple[int, ...],
    cells: tuple[CellType, ...],
    defaults: tuple[Any, ...],
    keyword_defaults: dict[str, Any],
) -> FunctionType:
    """The function that a `def` or `lambda` makes. `path` leads to its code in `outer`'s."""
    code = outer.__code__
    for position in path:
        code = code.co_consts[position]
    function = FunctionType(code, outer.__globals__, None, defaults or None, cells)
    function.__kwdefaults__ = keyword_defaults or None
    return function


# Displays and unpacking


def new_tuple(*items: Any) -> tuple[Any, ...]:
    return items


def new_list(*items: Any) -> list[Any]:
    return list(items)


def new_dict(*keys_and_values: Any) -> dict[Any, Any]:
    return dict(zip(keys_and_values[::2], keys_and_values[1::2], strict=True))


def chained(*tuples: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(itertools.chain(*tuples))


def merged_keywords(*groups: dict[str, Any]) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    for group in groups:
        for name in group.keys() & merged.keys():
            raise TypeError(f"got multiple values for keyword argument {name!r}")
        merged.update(group)
    return merged


def apply(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return function(*args, **kwargs)


def unpacked(items: Iterator[Any], count: int, star: int | None) -> list[Any]:
    """The values of `count` targets, of which the one at `star` takes what is left over."""
    if star is None:
        taken = list(itertools.islice(items, count + 1))
        if len(taken) > count:
            raise ValueError(f"too many values to unpack (expected {count})")
        if len(taken) < count:
            raise ValueError(f"not enough values to unpack (expected {count}, got {len(taken)})")
        return taken
    taken = list(items)
    end = len(taken) - (count - star - 1)
    if end < star:
        expected = f"expected at least {count - 1}, got {len(taken)}"
        raise ValueError(f"not enough values to unpack ({expected})")
    return [*taken[:star], taken[star:end], *taken[end:]]


def joined_text(*parts: str) -> str:
    return "".join(parts)


def context_method(manager: Any, name: str) -> Any:
    """`__enter__` or `__exit__`, as the manager's class stores it."""
    if (method := lookup(type(manager), name)) is None:
        protocol = "does not support the context manager protocol"
        raise TypeError(f"{type(manager).__name__!r} object {protocol}")
    return method


def new_template(*parts: Any) -> Any:
    return importlib.import_module("string.templatelib").Template(*parts)


def new_interpolation(value: Any, text: str, conversion: str | None, spec: str) -> Any:
    templatelib = importlib.import_module("string.templatelib")
    return templatelib.Interpolation(value, text, conversion, spec)


# Imports


def import_module(function: FunctionType, name: str, names: tuple[str, ...], level: int) -> Any:
    return builtins.__import__(name, function.__globals__, None, names, level)


def import_name(module: Any, name: str) -> Any:
    if hasattr(module, name):
        return getattr(module, name)
    if f"{module.__name__}.{name}" in sys.modules:
        return sys.modules[f"{module.__name__}.{name}"]
    raise ImportError(f"cannot import name {name!r} from {module.__name__!r}")


# Control flow. The back end prints the last three as the statements they stand for.


def pass_refusal(error: BaseException) -> None:
    """Keep a handler from swallowing a refusal, and taking a path that the plain call does not."""
    for raised in (error, error.__context__):
        if isinstance(raised, ADError):
            raise raised
    count_edges(TIE, isinstance(error, ArithmeticError))  # as of a zero divisor


def unsupported(what: str) -> None:
    raise UnsupportedError(f"{what} cannot be differentiated", "Move it out of the function.")


def throw(*error_and_cause: Any) -> None:
    raise NotImplementedError("printed as `raise`")


def yield_value(value: Any) -> Any:
    raise NotImplementedError("printed as `yield`")


def yield_all(items: Any) -> Any:
    raise NotImplementedError("printed as `yield from`")


# Patterns

_SEQUENCE_FLAG, _MAPPING_FLAG, _MATCH_SELF_FLAG = 1 << 5, 1 << 6, 1 << 22


def matches_sequence(subject: Any) -> bool:
    return bool(type(subject).__flags__ & _SEQUENCE_FLAG)


def matches_mapping(subject: Any) -> bool:
    return bool(type(subject).__flags__ & _MAPPING_FLAG)


def without_keys(subject: Mapping[Any, Any], keys: tuple[Any, ...]) -> dict[Any, Any]:
    return {key: value for key, value in subject.items() if key not in keys}


def match_attribute(cls: type, position: int) -> str | None:
    """The attribute that a class pattern's positional part stands for; None for the subject."""
    names = getattr(cls, "__match_args__", None)
    if names is None and position == 0 and cls.__flags__ & _MATCH_SELF_FLAG:
        return None
    if position >= len(names or ()):
        raise TypeError(f"{cls.__name__}() accepts {len(names or ())} positional sub-patterns")
    return str((names or ())[position])
