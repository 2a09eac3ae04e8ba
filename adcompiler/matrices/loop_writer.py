"""Writes and runs the loops that each call runs on the weights of a graph, in the loop IR.

They check no index, since theirs come from a graph that has been gone over with checks.
"""

from __future__ import annotations

import functools
import math
import struct
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from adcompiler.driver import machines, modules
from adcompiler.driver.marshalling import Machine
from adcompiler.ir.nodes import Const, Function, If, Operand, Origin, Region, Value
from adcompiler.locations import Location
from adcompiler.loops import instructions as ir
from adcompiler.loops.instructions import TRUTH, WORD, Freedom
from adcompiler.loops.wellformed import verify_loops
from adcompiler.runtime import layout
from adcompiler.runtime.workspace import Workspace

ZERO = Const(np.float64(0))
_AT = Origin(Location(__name__, "sweep", 0), 0, "")


class Writer(ir.Instructions):
    """A subclass writes its kernel when it is made. With `careful`, zero cancels infinity."""

    def __init__(self, careful: bool) -> None:
        super().__init__(_AT)
        self.careful = careful

    def words_in(self, names: str) -> list[Value]:
        self.region.params += (made := [Value(WORD, name) for name in names.split()])
        return made

    def arrays(self, dtype: type, names: str) -> list[Value]:
        made = [ir.new_pointer(np.dtype(dtype), name, name) for name in names.split()]
        self.region.params += made
        return made

    def index(self, pointer: Operand, at: Operand) -> Value:
        return self.value(ir.Arithmetic("cast"), WORD, self.load(pointer, at))

    def span(self, starts: Operand, at: Operand) -> tuple[Value, Value]:
        return self.load(starts, at), self.load(starts, self.words("add", at, 1))

    def if_listed(self, positions: Operand, at: Operand, body: Callable[[Value], None]) -> None:
        position = self.index(positions, at)
        with self.inside() as region:
            body(position)
        self.add(If([], self.words("ge", position, 0), region, Region(), self.at))

    def floats(self, name: str, *args: Operand, freedom: Freedom = Freedom.CONTRACT) -> Value:
        kind = TRUTH if name in ir.TESTS else args[-1].type
        return self.value(ir.Arithmetic(name, freedom), kind, *args)

    def times(self, a: Operand, b: Operand) -> Value:
        product = self.floats("mul", a, b)
        if not self.careful:
            return product
        cancels = self.floats("or", self.floats("eq", a, ZERO), self.floats("eq", b, ZERO))
        return self.floats("select", cancels, ZERO, product)


@functools.cache
def _machine(writer: Callable[..., Writer], settings: tuple[Any, ...]) -> Machine:
    def lower() -> machines.Lowered:
        function = Function("forward", writer(*settings).region, _AT)
        return machines.Lowered([verify_loops(function)])

    with modules.compiling():
        key = modules.key_of(Function(writer.__name__, Region(), _AT), settings)
        made = machines.machine_for(key, lower, math.inf)
    assert isinstance(made, Machine)
    return made


def launch(
    writer: Callable[..., Writer],
    settings: tuple[Any, ...],
    numbers: Sequence[int],
    arrays: list[np.ndarray],
) -> bool:
    """False if a check has failed."""
    code, words = _machine(writer, settings), (*numbers, *layout.addresses(arrays))
    blocks = (_held := Workspace(code.serial, code.needs)).blocks
    return not code.forward(blocks.address, struct.pack(f"={len(words)}q", *words))
