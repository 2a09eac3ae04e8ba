"""What stands for each value of typed IR while it is lowered, and which results are stored."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from adcompiler.ir.nodes import Call, Const, Operand, Pack, Region, Value, calls
from adcompiler.ir.types import Array, Scalar, is_either
from adcompiler.loops.alternatives import Tagged, converted, held
from adcompiler.loops.fusion import Fusion
from adcompiler.loops.orders import ROWS, Order, all_axes
from adcompiler.ops.tensors import Lazy, Strided, Tensors, is_small
from adcompiler.typed.facts import Facts

MOST_REPEATED, _MOST_NESTED = 3, 100  # the cost of a recipe that has several loops, and of any


class Environment:
    """A number is an operand or is Tagged, an array is a Tensor, and a shape is a tuple.

    `orders` has those of the arrays that NumPy would not lay out row by row. It is None if nobody
    could tell. `depths` says how many of the user's loops lie around where an array is made.
    """

    def __init__(
        self, s: Tensors, body: Region, facts: Facts, keeps_order: bool, is_traced: bool
    ) -> None:
        self.s, self.facts, self.fusion = s, facts.copy(), Fusion(body)
        self.is_traced = is_traced
        self.lowered: dict[Value, Any] = {}
        self.pending: list[Value] = []  # recipes that their last use has not yet taken
        self.orders: dict[Value, frozenset[Order]] | None = {} if keeps_order else None
        self.depths: dict[Value, int] = {}
        self.depth = 0
        self.stepped: set[Call] = set()  # the calls that are steps, whatever else they have
        self.numbers = {op: number for number, op in enumerate(calls(body.ops))}

    @property
    def may_step(self) -> bool:
        """Outside loops, only a function that is traced as a whole has no NumPy around it."""
        return self.depth > 0 or self.is_traced

    def read(self, operand: Operand, instead: Mapping[Value, Operand] | None = None) -> Any:
        """What stands for an operand, without tags."""
        if isinstance(operand, Value):
            found = instead[operand] if instead and operand in instead else self.lowered[operand]
            return found.number if isinstance(found, Tagged) else found
        if isinstance(operand, Const):
            return operand
        items = tuple(self.read(item, instead) for item in operand.items)
        return operand.kind(items) if operand.kind in (tuple, list) else Pack(operand.kind, items)

    def flowing(self, operand: Operand, into: Value) -> Any:
        """What stands for an operand that becomes `into`, with a tag if that has one."""
        if not is_either(into.type):
            return self.read(operand)
        found = self.lowered[operand] if isinstance(operand, Value) else operand
        return held(self.s, found, into.type)

    def orders_of(self, operand: Operand) -> frozenset[Order]:
        return self.orders.get(operand, ROWS) if self.orders and type(operand) is Value else ROWS

    def bind(self, value: Value, result: Any, is_view: bool = False) -> None:
        if isinstance(value.type, Array):
            result = self._placed(value, result, is_view)
            self.depths[value] = 0 if is_view else self.depth
        elif isinstance(value.type, Scalar):
            if is_either(value.type):
                result = held(self.s, result, value.type)
            else:
                result = converted(
                    self.s, result[0] if type(result) is Tagged else result, value.type
                )
            if isinstance(number := result[0] if type(result) is Tagged else result, Value):
                number.name = number.name or value.name
        self.lowered[value] = result

    def _placed(self, value: Value, array: Any, is_view: bool) -> Any:
        if not self.facts.is_pinned(value):
            if isinstance(array, Lazy) and self._may_wait(value, array):
                self.pending.append(value)
                return array
            array = self.s.computed(array)
        elif not is_view and self.orders_of(value) != ROWS:
            array = self.in_order(value, array)
        elif not isinstance(array, Strided):
            array = self.s.copied(array)
        if isinstance(array, Strided):
            array.buffer.name = array.buffer.name or value.name
            array = replace(array, storage=self.facts.storage[value])
        return array

    def in_order(self, value: Operand, array: Any) -> Strided:
        """A copy that lies in memory as NumPy's array would."""
        return self.s.copied_in_order(array, all_axes(self.orders_of(value), len(array.shape)))

    def _may_wait(self, value: Value, recipe: Lazy) -> bool:
        """Whether a result is fused into its use, rather than stored.

        A variable computed from memory that changes is stored. Keeping it for the pullback costs
        less than undoing the writes in order to compute it again.
        """
        changing = any(array.storage and array.storage.writes for array, _ in recipe.reads)
        if is_small(recipe.shape) or (value.name and changing):
            return False
        return recipe.cost <= (_MOST_NESTED if value in self.fusion.single else MOST_REPEATED)

    def settle(self, taken: Collection[Value] = ()) -> None:
        """Compute the recipes that still wait, since memory may change or a region begin."""
        waiting, self.pending = self.pending, []
        for value in waiting:
            if value not in taken and value in self.fusion.last_use:
                self.lowered[value] = self.s.computed(self.lowered[value])
