"""Operations in regions. A value is defined once, and leaves a region only as its result."""

from __future__ import annotations

import enum
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from adcompiler.ir.types import Type, type_of
from adcompiler.locations import Location


@dataclass(eq=False, slots=True)
class Value:
    """A result computed at run time. `name` is only a hint for whoever prints it."""

    type: Type | None = None
    name: str | None = None


@dataclass(eq=False, slots=True)
class Const:
    """An object known when compiling."""

    value: Any

    @property
    def type(self) -> Type | None:
        return type_of(self.value)


@dataclass(eq=False, slots=True)
class Pack:
    """A tuple, list, slice or range of operands, built where it is used."""

    kind: type
    items: tuple[Operand, ...]

    @property
    def type(self) -> None:
        return None

    def built(self, items: list[Any]) -> Any:
        """The object that this stands for, given those that its items do."""
        return self.kind(*items) if self.kind in (slice, range) else self.kind(items)


Operand = Value | Const | Pack


class Origin(NamedTuple):
    """The user's expression that an operation came from, and the statement around it.

    The reverse transform numbers the operations in `step`, which their pullbacks then share.
    `is_first_write` marks a write to elements that nothing has read. `ignored` are the kinds of
    floating-point error that a block of `np.errstate` around it ignores. In one that `is_edgeless`
    no tie can hide a slope, as in our own pivoting.
    """

    location: Location
    statement: int
    text: str
    step: int = 0
    is_first_write: bool = False
    ignored: tuple[str, ...] = ()
    is_edgeless: bool = False


class Declined(Exception):
    """An expected refusal: why some code cannot be typed, or be machine code."""

    def __init__(self, reason: str, at: Origin | None = None) -> None:
        super().__init__(reason)
        self.reason, self.at = reason, at


class Effect(enum.IntEnum):
    """What an operation does besides giving its results."""

    NONE = 0  # may be dropped when unused
    RAISES = 1  # must run, and changes nothing
    WRITES = 2  # must run, in order


@dataclass(eq=False, slots=True)
class Region:
    params: list[Value] = field(default_factory=list)
    ops: list[Op] = field(default_factory=list)
    yields: list[Operand] = field(default_factory=list)


@dataclass(eq=False, slots=True)
class Call:
    """Every operation but control flow: `a + b` calls `operator.add`.

    With `unpack`, the callee returns a sequence that holds the results.
    """

    results: list[Value]
    callee: Operand
    args: tuple[Operand, ...]
    kwargs: dict[str, Operand]
    at: Origin
    effect: Effect = Effect.WRITES
    unpack: bool = False

    @property
    def function(self) -> Any:
        """The callee if it is known, else None."""
        return self.callee.value if isinstance(self.callee, Const) else None

    @property
    def result(self) -> Value:
        return self.results[0]


@dataclass(eq=False, slots=True)
class If:
    results: list[Value]
    condition: Operand
    then: Region
    orelse: Region
    at: Origin


@dataclass(eq=False, slots=True)
class Loop:
    """Runs `body` on carried values, which start as `inits` and end as `results`.

    A `for` loop has a `source`, whose item is the body's first parameter: an iterator in untyped
    IR, and in typed IR a Pack of kind `range`. If `guard` is given, the loop ends as soon as the
    carried value at that position is false; a `while` loop has nothing else. The iterations of an
    `unordered` loop, and of its pullback, may run in any order.
    """

    results: list[Value]
    source: Operand | None
    inits: list[Operand]
    body: Region
    guard: int | None
    at: Origin
    unordered: bool = False

    @property
    def carried(self) -> list[Value]:
        return self.body.params[self.source is not None :]


@dataclass(eq=False, slots=True)
class Try:
    """Python's `try` with one handler, which takes the exception. Values leave through cells."""

    body: Region
    handler: Region | None
    orelse: Region
    final: Region
    at: Origin

    @property
    def results(self) -> list[Value]:
        return []


Op = Call | If | Loop | Try


@dataclass(eq=False, slots=True)
class Function:
    """A body that takes the function's parameters, and yields its results."""

    name: str
    body: Region
    at: Origin


def regions(op: Op) -> list[Region]:
    match op:
        case Call():
            return []
        case If():
            return [op.then, op.orelse]
        case Loop():
            return [op.body]
    return [region for region in (op.body, op.handler, op.orelse, op.final) if region is not None]


def operands(op: Op) -> list[Operand]:
    """What an operation takes directly, apart from its regions."""
    match op:
        case Call():
            return [op.callee, *op.args, *op.kwargs.values()]
        case If():
            return [op.condition]
        case Loop():
            return op.inits if op.source is None else [op.source, *op.inits]
    return []


def values_in(items: Iterable[Operand]) -> Iterator[Value]:
    for item in items:
        if type(item) is Value:
            yield item
        elif type(item) is Pack:
            yield from values_in(item.items)


def walk(ops: Iterable[Op]) -> Iterator[Op]:
    """Every operation at any depth, in the order of the source."""
    for op in ops:
        yield op
        if type(op) is not Call:
            for region in regions(op):
                yield from walk(region.ops)


def calls(ops: Iterable[Op]) -> Iterator[Call]:
    return (op for op in walk(ops) if type(op) is Call)


def uses(ops: Iterable[Op]) -> Iterator[Value]:
    """Every use of a value at any depth."""
    for op in walk(ops):
        yield from values_in(operands(op))
        for region in regions(op):
            yield from values_in(region.yields)


def definitions(ops: Iterable[Op]) -> Iterator[Value]:
    for op in walk(ops):
        yield from op.results
        for region in regions(op):
            yield from region.params


def free_values(ops: list[Op]) -> list[Value]:
    """The values that `ops` use and do not define, in order of first use."""
    defined = set(definitions(ops))
    return [value for value in dict.fromkeys(uses(ops)) if value not in defined]


def map_operand(operand: Operand, change: Callable[[Value], Operand]) -> Operand:
    if type(operand) is Value:
        return change(operand)
    if type(operand) is Pack:
        return Pack(operand.kind, tuple(map_operand(item, change) for item in operand.items))
    return operand


def map_call(op: Call, change: Callable[[Value], Operand]) -> Call:
    """A copy of a call with other operands, and the same results."""
    args = tuple(map_operand(arg, change) for arg in op.args)
    kwargs = {name: map_operand(arg, change) for name, arg in op.kwargs.items()}
    callee = map_operand(op.callee, change)
    return Call(op.results, callee, args, kwargs, op.at, op.effect, op.unpack)


def map_regions(op: Op, change: Callable[[Region], Region]) -> Op:
    """A copy of an operation with other regions."""
    match op:
        case Call():
            return op
        case If():
            return replace(op, then=change(op.then), orelse=change(op.orelse))
        case Loop():
            return replace(op, body=change(op.body))
    body, handler = change(op.body), op.handler and change(op.handler)
    return Try(body, handler, change(op.orelse), change(op.final), op.at)


def map_operands(op: Op, change: Callable[[Value], Operand]) -> Op:
    """A copy of an operation with other direct operands."""
    match op:
        case Call():
            return map_call(op, change)
        case If():
            return replace(op, condition=map_operand(op.condition, change))
        case Loop():
            inits = [map_operand(init, change) for init in op.inits]
            return replace(op, source=op.source and map_operand(op.source, change), inits=inits)
    return op


def substitute(region: Region, mapping: Mapping[Value, Operand]) -> Region:
    """A copy of a region in which each use of a key of `mapping` is replaced."""

    def change(value: Value) -> Operand:
        return mapping.get(value, value)

    def copy(inner: Region) -> Region:
        ops = [map_regions(map_operands(op, change), copy) for op in inner.ops]
        return Region(inner.params, ops, [map_operand(item, change) for item in inner.yields])

    return copy(region)


def marked(function: Function, ops: Collection[Op], **marks: Any) -> Function:
    """A copy of a function in which the origin of each of `ops` has the fields `marks`."""

    def mark(op: Op) -> Op:
        return replace(op, at=op.at._replace(**marks)) if op in ops else map_regions(op, copy)

    def copy(region: Region) -> Region:
        return Region(region.params, list(map(mark, region.ops)), region.yields)

    return replace(function, body=copy(function.body)) if ops else function


def operand_key(operand: Operand) -> Any:
    """Something hashable that is equal for operands that are certainly the same."""
    if isinstance(operand, Pack):
        return operand.kind, tuple(map(operand_key, operand.items))
    if isinstance(operand, Value):
        return operand
    value = operand.value
    literal = operand.type is not None or isinstance(value, (str, tuple))
    return (type(value), repr(value)) if literal else id(value)
