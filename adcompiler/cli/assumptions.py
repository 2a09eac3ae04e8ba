"""Takes a function, and returns arguments to compile it for, from annotations and from use."""

from __future__ import annotations

import ast
import dataclasses
import inspect
import itertools
import textwrap
import types
import typing
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from adcompiler.api.conventions import undecorated
from adcompiler.driver.description import typed_program
from adcompiler.ir.nodes import Declined
from adcompiler.runtime.annotations import annotations_of, signature_of
from adcompiler.structures.arguments import Arguments

_LENGTH = 32  # above the lengths that are compiled in, so that the code serves any
_ITEMS = 3  # in a list or a tuple whose annotation gives no length
_MOST_TRIES = 100
_INTEGER = -1  # a kind of argument; the others are ranks, and 0 is a float
_TAKES_ARRAY = {
    "len", "enumerate", "zip", "reversed", "sum", "mean", "prod", "std", "var", "dot", "norm",
    "cumsum", "diff", "copy", "zeros_like", "ones_like", "empty_like",
}  # fmt: skip
_TAKES_INTEGER = {"range", "zeros", "ones", "empty", "eye", "arange"}
_LITERALS = {float: 1.0, int: _LENGTH, bool: True, complex: 1j, str: ""}


class Example(NamedTuple):
    """An argument, and the expression that gives it."""

    text: str
    value: Any


def assumed_arguments(f: Any, argnums: Sequence[int]) -> tuple[list[Example], dict[str, Example]]:
    """Positional and keyword arguments for `f`. Parameters with defaults are left out.

    Where annotations leave a choice, it is the first for which the whole function can be typed.
    """
    f = undecorated(f)
    signature, hints, used = signature_of(f), _hints(inspect.unwrap(f)), _kinds_by_use(f)
    choices: dict[str, list[Example]] = {}
    count = 0
    for position, (name, parameter) in enumerate(signature.parameters.items()):
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        by_position = parameter.kind is not parameter.KEYWORD_ONLY
        if parameter.default is parameter.empty:
            note = hints.get(name, _owner(f) if name == "self" else Any)
            choices[name] = _examples(name, note, used.get(name, 0))
        elif by_position and position <= max(argnums, default=-1):
            choices[name] = [Example(repr(parameter.default), parameter.default)]
        count += by_position and name in choices

    def split(chosen: list[Example]) -> tuple[list[Example], dict[str, Example]]:
        return chosen[:count], dict(list(zip(choices, chosen, strict=True))[count:])

    calls = map(split, itertools.islice(_nearest_first(list(choices.values())), _MOST_TRIES))
    first = next(calls)
    if not all(-count <= number < count for number in argnums):
        return first
    positions = [number % count for number in argnums]
    typed = (call for call in itertools.chain([first], calls) if _is_typed(f, *call, positions))
    return next(typed, first)


def _nearest_first(choices: list[list[Example]]) -> Iterator[list[Example]]:
    """Every combination, in order of how many arguments differ from their likeliest choice."""
    open_ = [i for i, examples in enumerate(choices) if len(examples) > 1]
    for count in range(len(open_) + 1):
        for changed in itertools.combinations(open_, count):
            options = (some[1:] if i in changed else some[:1] for i, some in enumerate(choices))
            yield from map(list, itertools.product(*options))


def _is_typed(f: Any, args: list[Example], named: dict[str, Example], positions: list[int]) -> bool:
    kwargs = {name: example.value for name, example in named.items()}
    try:
        typed_program(f, Arguments(tuple(arg.value for arg in args), positions), kwargs)
    except Declined:
        return False
    return True


def _hints(annotated: Any) -> dict[str, Any]:
    """The annotations that can be evaluated. Some name what only a type checker imports."""
    home = vars(inspect.getmodule(annotated) or types)
    hints: dict[str, Any] = {}
    for name, note in annotations_of(annotated).items():
        try:
            holder = types.SimpleNamespace(__annotations__={name: note})
            hints |= typing.get_type_hints(holder, getattr(annotated, "__globals__", home))
        except (NameError, AttributeError, TypeError, SyntaxError):
            continue
    return hints


def _owner(method: Any) -> Any:
    found = inspect.getmodule(method)
    for part in method.__qualname__.split(".")[:-1]:
        found = getattr(found, part, None)
    return found if isinstance(found, type) else Any


def _of_kind(kind: int, dtype: Any = np.float64) -> Example:
    if kind <= 0:
        return _literal(int if kind == _INTEGER else float)
    shape = (_LENGTH,) * kind
    precision = "" if dtype is np.float64 else f", np.{np.dtype(dtype).name}"
    return Example(f"np.ones({shape if kind > 1 else _LENGTH}{precision})", np.ones(shape, dtype))


def _literal(cls: type) -> Example:
    return Example(repr(_LITERALS[cls]), _LITERALS[cls])


def _examples(name: str, note: Any, kind: int) -> list[Example]:
    """The arguments that an annotation allows, the likeliest first."""
    origin, parts = typing.get_origin(note) or note, typing.get_args(note)
    if note is Any or note is object or note == npt.ArrayLike:
        return [_of_kind(other) for other in dict.fromkeys([kind, 0, 1, 2, _INTEGER])]
    if origin in (typing.Union, types.UnionType):
        return _examples(name, next(part for part in parts if part is not type(None)), kind)
    if note in _LITERALS:
        return [_literal(note)]
    if origin is np.ndarray or origin is npt.NDArray:
        return _arrays(parts, max(kind, 1))
    if isinstance(note, type) and issubclass(note, np.number):
        return [Example(f"np.{note.__name__}(1)", (np.float64 if note is np.floating else note)(1))]
    if origin in (tuple, list, Sequence):
        if origin is not tuple or not parts or ... in parts:
            parts = (parts[:1] or (float,)) * _ITEMS
        items = [_examples(name, part, 0)[0] for part in parts]
        texts = ", ".join(item.text for item in items)
        text = f"[{texts}]" if origin is list else f"({texts}{',' * (len(items) == 1)})"
        return [Example(text, (list if origin is list else tuple)(i.value for i in items))]
    if isinstance(note, type) and note.__module__ != "builtins" and not inspect.isabstract(note):
        return [_instance(name, note)]
    raise TypeError(f"no example can be made of {name}: {inspect.formatannotation(note)}")


def _arrays(parts: tuple[Any, ...], likeliest: int) -> list[Example]:
    """Arrays for `np.ndarray[shape, np.dtype[scalar]]` or `NDArray[scalar]`."""
    scalar = next(iter(typing.get_args(parts[-1])), parts[-1]) if parts else None
    dtype = scalar if scalar in np.sctypeDict.values() else np.float64
    if scalar in (np.integer, np.signedinteger):
        dtype = np.int64
    axes = typing.get_args(parts[0]) if len(parts) == 2 else ()
    ranks = [len(axes)] if axes and ... not in axes else dict.fromkeys([likeliest, 1, 2, 3])
    return [_of_kind(rank, dtype) for rank in ranks]


def _instance(name: str, cls: type) -> Example:
    """An object made from its class's required parameters, which must be annotated."""
    is_record = dataclasses.is_dataclass(cls) or issubclass(cls, tuple)
    hints = _hints(cls if is_record else cls.__init__)  # type: ignore[misc]
    required = [
        parameter.name
        for parameter in signature_of(cls).parameters.values()
        if parameter.default is parameter.empty
        and parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    ]
    if any(hints.get(key, cls) is cls for key in required):
        raise TypeError(f"no example can be made of {name}: {cls.__name__}")
    fields = {key: _examples(f"{name}.{key}", hints[key], 0)[0] for key in required}
    texts = ", ".join(f"{key}={field.text}" for key, field in fields.items())
    made = cls(**{key: field.value for key, field in fields.items()})
    return Example(f"{cls.__name__}({texts})", made)


def _kinds_by_use(f: Any) -> dict[str, int]:
    """What the function's own text suggests for each name: an integer, or an array's rank."""
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(f)))
    except (OSError, TypeError, SyntaxError):
        return {}
    kinds: dict[str, int] = {}
    for node in ast.walk(tree):
        for operand, kind in _uses(node):
            if isinstance(operand, ast.Name):
                kinds[operand.id] = max(kind, kinds.get(operand.id, kind))
    return kinds


def _uses(node: ast.AST) -> list[tuple[ast.AST, int]]:
    match node:
        case ast.Subscript(value, ast.Tuple(indices)):
            return [(value, sum(ast.unparse(index) not in ("None", "...") for index in indices))]
        case ast.Subscript(ast.Subscript(value)) | ast.Attribute(value, "T"):
            return [(value, 2)]
        case ast.Subscript(value) | ast.Attribute(value) | ast.For(iter=value):
            return [(value, 1)]
        case ast.comprehension(iter=value) | ast.Assign([ast.Tuple()], value):
            return [(value, 1)]
        case ast.BinOp(left, ast.MatMult(), right):
            return [(left, 1 if ast.dump(left) == ast.dump(right) else 2), (right, 1)]
        case ast.Call(ast.Name(name) | ast.Attribute(attr=name), args) if name in _TAKES_ARRAY:
            return [(arg, 1) for arg in (args if name in ("zip", "dot") else args[:1])]
        case ast.Call(ast.Name(name) | ast.Attribute(attr=name), args) if name in _TAKES_INTEGER:
            return [(arg, _INTEGER) for arg in (args if name == "range" else args[:1])]
    return []
