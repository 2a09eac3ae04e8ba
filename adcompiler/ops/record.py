"""The record of what an operation does. Passes ask it, and know no function by its name.

A ufunc needs no declaration: it is typed by sampling, and machine code calls its own loop.
"""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

F = TypeVar("F", bound=Callable[..., Any])


class Result(enum.Enum):
    """Where the result lies."""

    UNKNOWN = "its type, and whether it is a view, are checked when the code runs"
    NEW = "a number or a new array, whose type follows from the operands' types"
    RESTRIDE = "a view of the first operand that differs only in strides"
    RESHAPE = "a view or a copy, by the layout, with the elements in the same order"
    WINDOWS = "a view that has each element of the first operand many times"
    INDEXED = "a view if the second operand is a basic index"
    WRAPPED = "the same memory, in a Buffer or out of one"
    PART = "of a complex array, a view that has no Buffer form"
    DIAGONAL = "of a matrix, a view that has no Buffer form"


class Reads(enum.Enum):
    """What is taken from the first operand."""

    ELEMENTS = "its elements"
    COPY = "its elements, for a copy that no pullback reads"
    LIKE = "its shape and type, for a new array"
    SHAPE = "its shape, which is the answer"
    TYPE = "its type, which decides the answer"
    CHECK = "its type or its address, to check what typed code assumed"


class Write(enum.Enum):
    """What is done to the first operand, with the last."""

    ASSIGN = "the elements at an index are replaced"
    UPDATE = "all elements are added to, or subtracted from"
    FIRST = "elements that nothing has read are set or added to, which needs no undoing"


class Cost(enum.IntEnum):
    """What one element takes, beside a store and a load."""

    LESS = 0
    LESS_IN_BULK = 1
    MORE = 2


class Operands(enum.Enum):
    """The dtype in which an instruction takes its operands."""

    RESULT = "that of the result"
    COMMON = "that in which NumPy would compare them"
    OWN = "each its own"
    CHOICE = "a truth value, and then that of the result"


@dataclass(frozen=True)
class Pointwise:
    """How one element is computed. Machine code takes the first of these that serves:

    - `expansion(builder, kind, *operands)`, in terms of other operations; None if it does not apply
    - `instruction`, of the loop IR
    - `vectorised`, a function of our own that is within four units in the last place
    - `c`, in C's library, unless the function is the ufunc itself
    - the loop of `ufunc`
    - a call back into Python

    A kernel for CuPy takes `cuda`, a formula in CUDA C on floats of type {T}, or else the function
    `c`, the expansion or the instruction. With none of them, the operation is CuPy's own call.

    `domain(builder, kind, *operands)` adds the checks under which that is what Python gives. For
    Python's integers, `growth` gives the bits of the result from those of the operands.
    """

    ufunc: np.ufunc | None = None
    operands: Operands = Operands.RESULT
    expansion: Callable[..., Any] | None = None
    instruction: str | None = None
    vectorised: str | None = None
    c: str | None = None
    cuda: str | None = None
    cost: Cost = Cost.MORE
    domain: Callable[..., None] | None = None
    growth: Callable[[int, int], int] | None = None
    raises: bool = False  # where the result would not be finite


@dataclass(frozen=True)
class Operation:
    """`loops(builder, dtype, *args, **kwargs)` lowers a call, whose result has that dtype.

    A derivative flows from the operands at `flows`, or else from all. The result is linear in each
    operand at `linear`, taken alone. One that is `only_in_loops` is left to NumPy elsewhere.
    """

    result: Result = Result.UNKNOWN
    reads: Reads = Reads.ELEMENTS
    write: Write | None = None
    has_effects: bool = False
    flows: slice | None = None
    linear: Sequence[int] = ()
    takes_shape: bool = False  # as its first operand
    pointwise: Pointwise | None = None
    loops: Callable[..., Any] | None = None
    only_in_loops: bool | Callable[[Any], bool] = False  # or what says so of a call
    form: Callable[..., Any] | None = None  # Python code that serves where `loops` does not
    traced: Callable[..., Any] | None = None  # see `traced_form`
    pattern: Callable[..., Any] | None = None  # see `pattern_rule`


_RECORDS: dict[Any, Operation] = {}
_UNDECLARED = Operation()
_OF_PYTHON = Operation(Result.NEW, pointwise=Pointwise())


def declare(functions: Iterable[Any], operation: Operation) -> None:
    _RECORDS.update(dict.fromkeys(functions, operation))


def _amend(function: Any, **facts: Any) -> None:
    operation = operation_of(function)
    assert operation.pointwise is not None
    declare([function], replace(operation, pointwise=replace(operation.pointwise, **facts)))


def in_cuda(function: Any, formula: str) -> None:
    """Give an elementwise function its formula for CuPy's kernels."""
    _amend(function, cuda=formula)


def vectorised(*ufuncs: np.ufunc) -> None:
    """Say that `backends/llvm/elementary.py` has a function of each one's name."""
    for ufunc in ufuncs:
        _amend(ufunc, vectorised=ufunc.__name__)


def lowers(*functions: Any, **facts: Any) -> Callable[[F], F]:
    """Declare `functions`, with the decorated one as their lowering to loops."""

    def decorate(lowering: F) -> F:
        declare(functions, Operation(loops=lowering, **facts))
        return lowering

    return decorate


def loop_form(
    *functions: Any, only_in_loops: bool | Callable[[Any], bool] = False
) -> Callable[[F], F]:
    """Have kernels compile the decorated function in place of `functions`, which give new arrays.

    It writes to no operand. For a call that it does not cover it returns NotImplemented, and where
    it makes the call itself, with the same operands, that is a step.
    """

    def decorate(form: F) -> F:
        for function in functions:
            record = operation_of(function)
            is_kept = record.loops and not callable(only_in_loops)
            is_limited = record.only_in_loops if is_kept else only_in_loops
            _RECORDS[function] = replace(record, form=form, only_in_loops=is_limited)
        return form

    return decorate


def traced_form(*functions: Any) -> Callable[[F], F]:
    """Have a whole matrix differentiate the decorated function in place of `functions`.

    It takes the order of the derivative and then their arguments, and must agree with them to that
    order. It may call anything on constants. For a call that it does not cover it returns
    NotImplemented.
    """

    def decorate(form: F) -> F:
        for function in functions:
            _RECORDS[function] = replace(operation_of(function), traced=form)
        return form

    return decorate


def pattern_rule(*functions: Any) -> Callable[[F], F]:
    """Say on which elements each element of a result depends, for sparse matrices on the tape.

    The decorated function takes a `matrices.sets.Sets`, the function, and the arguments of its
    `pullback_rule`, with the number of a set in place of each float. It gives such numbers for the
    result, or None where each element may depend on all, as it is taken to without a rule.
    """

    def decorate(pattern: F) -> F:
        for function in functions:
            _RECORDS[function] = replace(operation_of(function), pattern=pattern)
        return pattern

    return decorate


def named(names: str, *homes: Any) -> list[Any]:
    """The functions of these names: by default NumPy's, and the methods of its arrays."""
    found = (
        getattr(home, name, None) for name in names.split() for home in homes or (np, np.ndarray)
    )
    return list(dict.fromkeys(filter(callable, found)))


def operation_of(function: Any) -> Operation:
    if (found := _RECORDS.get(function)) is not None:
        return found
    if isinstance(function, np.ufunc):
        return _of_ufunc(function)
    home = getattr(function, "__module__", None)
    return _OF_PYTHON if home in ("_operator", "math", "cmath", "builtins") else _UNDECLARED


@functools.lru_cache(maxsize=1024)
def _of_ufunc(ufunc: np.ufunc) -> Operation:
    return Operation(Result.NEW, pointwise=None if ufunc.signature else Pointwise(ufunc))
