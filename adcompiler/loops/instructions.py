"""The loop IR: structured SSA on numbers and pointers, whose callees are the instructions here.

A number has a dtype and no flavour, and nothing is converted but by a cast. A loop counts by a
constant step, or runs while a carried value holds. One whose passes are independent is `unordered`.
"""

from __future__ import annotations

import enum
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from adcompiler.ir.builder import Builder
from adcompiler.ir.nodes import Call, Const, Effect, If, Loop, Op, Operand, Pack, Region, Value
from adcompiler.ir.types import Pointer, Scalar

WORD, TRUTH = Scalar(np.dtype(np.int64)), Scalar(np.dtype(bool))

LARGEST_IN_PIECE = 1 << 12  # elements, of an array that a piece may allocate

# For each name, how many operands it takes, and the kinds of dtype that they may have.
ARITHMETIC: dict[str, tuple[int, str]] = {
    **dict.fromkeys(("add", "sub", "mul"), (2, "iuf")),
    **dict.fromkeys(("div", "copysign"), (2, "f")),
    **dict.fromkeys(("floordiv", "mod"), (2, "iu")),
    **dict.fromkeys(("max", "min", "eq", "ne", "lt", "le", "gt", "ge"), (2, "biuf")),
    **dict.fromkeys(("and", "or", "xor"), (2, "biu")),
    **dict.fromkeys(("sqrt", "floor", "ceil", "trunc", "rint"), (1, "f")),
    **dict.fromkeys(("real", "imag"), (1, "c")),
    "neg": (1, "iuf"),
    "abs": (1, "if"),
    "not": (1, "biu"),
    "cast": (1, "biuf"),
    "complex": (2, "f"),
    "fma": (3, "f"),
    "select": (3, "biufc"),
    "within": (2, "i"),  # whether 0 <= a < b
    "wrap": (2, "i"),  # a + b if a is negative, and else a
}
TESTS = frozenset(("eq", "ne", "lt", "le", "gt", "ge", "within"))


class Freedom(enum.IntEnum):
    """What a back end may do to an operation on floats."""

    EXACT = 0
    CONTRACT = 1  # fuse a product with a sum
    REORDER = 2  # that, and take the terms of a running sum or extreme in any order


@dataclass(frozen=True)
class Symbol:
    """Something outside the kernel, by a name that holds in every process.

    It is a function of C's library, of Python's C interface, the loop of a ufunc for the dtypes
    `types`, or a Python function of numbers of the `types`. Or it serves a step of the kernel's,
    whose number is `module`. Or it is the entry to the pool of threads.
    """

    kind: str
    module: str
    name: str
    types: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.module}.{self.name}".lstrip(".")


class Instruction:
    effect = Effect.WRITES


class Pure(Instruction):
    effect = Effect.NONE


@dataclass(frozen=True)
class Arithmetic(Pure):
    name: str
    freedom: Freedom = Freedom.EXACT


@dataclass(frozen=True)
class Elementary(Pure):
    """A function of floats that has neither branches nor calls, and so vectorises."""

    name: str


@dataclass(frozen=True)
class Foreign(Pure):
    """A call of C's function, or of a ufunc's loop on one element."""

    symbol: Symbol


@dataclass(frozen=True)
class Callback(Instruction):
    """A call of a Python function, which may use the memory that it is given pointers to."""

    symbol: Symbol


@dataclass(frozen=True)
class Draw(Instruction):
    """`(generator, *parameters)`: a call of one of NumPy's C functions, or of a step's method.

    A generator is the address of two words: its `bitgen_t`, if it has one, and the object.
    """

    symbol: Symbol


@dataclass(frozen=True)
class Bulk(Instruction):
    """`(*pointers, *lengths, *steps)`: a ufunc's loop, as NumPy calls it. Steps are in bytes."""

    symbol: Symbol
    lengths: int = 1


@dataclass(frozen=True)
class Offset(Pure):
    """`(pointer, index)`"""


@dataclass(frozen=True)
class Address(Pure):
    """`(pointer)`: as a word, in bytes."""


@dataclass(frozen=True)
class Load(Pure):
    """`(pointer, index)`"""


@dataclass(frozen=True)
class Store(Instruction):
    """`(pointer, index, value)`"""


@dataclass(frozen=True)
class Accumulate(Instruction):
    """`(pointer, index, value)`: an addition, which may change places with any other."""


@dataclass(frozen=True)
class Check(Instruction):
    """`(condition)`: abandons the kernel unless it holds; if `deferred`, at the next Poll."""

    deferred: bool = False
    effect = Effect.RAISES


@dataclass(frozen=True)
class Allocate(Pure):
    """`(count)`: memory that lasts as long as the run, or else until this runs again."""

    lasts: bool = False
    zeroed: bool = False


@dataclass(frozen=True)
class Push(Instruction):
    """`(*values)`: saves them on the tape."""


@dataclass(frozen=True)
class Pop(Instruction):
    """Takes back what the last Push saved."""


@dataclass(frozen=True)
class Reserve(Instruction):
    """`(count)`: for each result, a column on the tape. They may move when the tape next grows."""


@dataclass(frozen=True)
class Release(Instruction):
    """`(count)`: takes back the columns of the last Reserve."""


@dataclass(frozen=True)
class Log(Instruction):
    """`(pointer, index)`: saves an element that is about to be overwritten."""


@dataclass(frozen=True)
class Undo(Instruction):
    """Puts back the element that the last Log saved."""

    pointer: Pointer


@dataclass(frozen=True)
class Forget(Instruction):
    """Lets the memory that was to last be used again."""


@dataclass(frozen=True)
class OwnTape(Instruction):
    """In a piece, begins an empty tape of so many bytes on the thread's stack."""

    size: int


@dataclass(frozen=True)
class Work(Instruction):
    """`(amount)`: counts towards the next look for a signal, in passes of a simple loop."""


@dataclass(frozen=True)
class Poll(Instruction):
    """After enough work, runs Python's signal handlers, and passes on what they raise."""


@dataclass(frozen=True)
class Share(Instruction):
    """Begins the body of a loop whose passes may run at once. It counts from zero to at most 64."""


def word(value: int) -> Const:
    return Const(np.int64(value))


def dtype_of(operand: Operand) -> np.dtype[Any]:
    assert operand.type is not None
    return operand.type.dtype


def instruction_of(op: Op) -> Any:
    """The instruction of a call, and None for a branch or a loop."""
    return op.function if isinstance(op, Call) else None


def bounds(loop: Loop) -> tuple[Operand, ...]:
    """The start, stop and step of a loop that counts."""
    assert isinstance(loop.source, Pack)
    return loop.source.items


_MEMORIES = itertools.count()


def new_pointer(dtype: np.dtype[Any], memory: str, name: str | None = None) -> Value:
    """A value that points into memory of its own. Back ends tell the tape's by `memory`."""
    return Value(Pointer(dtype, f"{memory} {next(_MEMORIES)}"), name)


class Instructions(Builder):
    def emit(self, instruction: Instruction, *args: Operand, into: Sequence[Value] = ()) -> None:
        unpack = isinstance(instruction, (Pop, Reserve, Release)) or len(into) > 1
        self.add(Call([*into], Const(instruction), args, {}, self.at, instruction.effect, unpack))

    def value(self, instruction: Instruction, kind: Any, *args: Operand) -> Value:
        self.emit(instruction, *args, into=[result := Value(kind)])
        return result

    def words(self, name: str, a: Operand | int, b: Operand | int) -> Value:
        """Arithmetic on lengths and indices."""
        sides = (word(side) if isinstance(side, int) else side for side in (a, b))
        return self.value(Arithmetic(name), TRUTH if name in TESTS else WORD, *sides)

    def load(self, pointer: Operand, index: Operand) -> Value:
        return self.value(Load(), Scalar(dtype_of(pointer)), pointer, index)

    def either(self, condition: Operand, a: Operand, b: Operand) -> Value:
        """One of two pointers."""
        sides = Region([], [], [a]), Region([], [], [b])
        self.add(If([result := Value(a.type)], condition, *sides, self.at))
        return result

    def moved(self, pointer: Operand, by: Operand) -> Value:
        return self.value(Offset(), pointer.type, pointer, by)

    def over(
        self, start: Operand, stop: Operand, body: Callable[..., Any], inits: Sequence[Operand] = ()
    ) -> list[Value]:
        """A loop in order. `body` takes the index and the carried values, and gives the next."""
        params = [Value(WORD, "k"), *(Value(init.type) for init in inits)]
        with self.inside(Region(params)) as region:
            region.yields = [*(body(*params) or ())]
        results, source = [Value(init.type) for init in inits], Pack(range, (start, stop, word(1)))
        self.add(Loop(results, source, [*inits], region, None, self.at))
        return results

    def shared(self, count: Operand, body: Callable[[Value], None]) -> None:
        """A loop of so many pieces, which threads share."""

        def piece(number: Value) -> None:
            self.emit(Share())
            body(number)

        self.over(word(0), count, piece)

    def stretch(self, count: Operand, piece: Operand, pieces: Operand) -> tuple[Value, Value]:
        """Where one of so many even parts of `count` starts, and where it stops."""
        ends = (self.words("mul", count, n) for n in (piece, self.words("add", piece, 1)))
        start, stop = (self.words("floordiv", end, pieces) for end in ends)
        return start, stop

    def each(self, count: Operand, body: Callable[[Value], None]) -> None:
        """A loop of independent passes that carries nothing."""
        with self.inside(Region([index := Value(WORD, "k")])) as region:
            body(index)
        source = Pack(range, (word(0), count, word(1)))
        self.add(Loop([], source, [], region, None, self.at, unordered=True))
