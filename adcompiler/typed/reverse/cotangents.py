"""The cotangent of each value while a pullback is being written, and how to add to it.

A scalar's cotangent is a variable, and so is an array's until it must be added to in place. A view
has none of its own: what reaches it goes straight to the same view of its base's cotangent, which
for a Buffer is the shadow. So reading one element costs one element.
"""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from adcompiler.ir.nodes import Call, Const, Function, Op, Operand, Pack, Value
from adcompiler.ir.types import (
    Array,
    Buffered,
    Flavour,
    Scalar,
    Type,
    array_of,
    is_complex,
    is_on_device,
)
from adcompiler.ops import access, effects
from adcompiler.runtime.device import to_device
from adcompiler.runtime.precision import at_least_single, is_narrow
from adcompiler.runtime.support import add_at, add_into, unbroadcast, unbroadcast_number
from adcompiler.typed.facts import Facts
from adcompiler.typed.reverse.extents import Extents
from adcompiler.typed.specialise.calls import Specialiser
from adcompiler.typed.specialise.outside import World
from adcompiler.typed.specialise.state import Mode

WHOLE = Const(...)


def cotangent_type(kind: Type | None, on_device: bool = False) -> Type:
    """In a function that uses the device, every cotangent is there: so none is waited for."""
    assert kind is not None
    dtype = at_least_single(kind.dtype)
    if on_device:
        return Array(dtype, kind.ndim, device=True)
    if isinstance(kind, Scalar):
        return Scalar(dtype, Flavour.NUMPY if is_narrow(dtype) else Flavour.EITHER)
    return Array(dtype, kind.ndim)


def promoted(*operands: Operand) -> Type:
    kinds = [operand.type for operand in operands if operand.type is not None]
    strong = [k.dtype for k in kinds if getattr(k, "flavour", None) is not Flavour.PYTHON]
    weak = [k.dtype.type(0).item() for k in kinds if getattr(k, "flavour", None) is Flavour.PYTHON]
    dtype, ndim = np.result_type(*strong, *weak), max(kind.ndim for kind in kinds)
    kind = Array(dtype, ndim) if ndim else Scalar(dtype)
    return cotangent_type(kind, any(kind.device for kind in kinds))


def cotangent_name(value: Value) -> str | None:
    return value.name and f"d_{value.name}"


class Cotangents(Specialiser):
    """A builder that can also inline rules. `unshadowed` Buffers get a cotangent like a value's."""

    def __init__(
        self,
        function: Function,
        facts: Facts,
        careful: bool,
        unshadowed: set[Value],
        is_scalar: bool,
    ) -> None:
        super().__init__(function.at, World(lambda _: False), Mode.RULE)
        self.extents = Extents(function.body)
        self.primals: dict[Value, Value] = {}  # for a cotangent, the value that it is named after
        self.facts, self.careful, self.unshadowed = facts, careful, unshadowed
        self.is_scalar = is_scalar  # whether the code is to be a kernel
        self.is_hasty = is_scalar and not careful
        self.definitions: dict[Value, Call] = {}
        self.shapes: dict[Value, Operand | None] = {}  # for each array, one of the same shape
        self.d: dict[Value, Operand] = {}
        self.owned: set[Value] = set()  # whose cotangent is an array that nothing else holds
        # While a loop sums a narrow cotangent in double precision: None, or the array for that.
        self.widened: dict[Value, Value | None] = {}
        self.parts: dict[Value, Call] = {}  # with cotangents of their own, and what they are of
        self.updated: set[Operand] = set()  # arrays that are no longer what their call made

    def add(self, op: Op) -> None:
        super().add(op)
        if isinstance(op, Call):
            self.definitions.update(dict.fromkeys(op.results, op))

    def made_by(self, operand: Operand, function: Any) -> tuple[Operand, ...] | None:
        """The arguments of the call of `function` that defines `operand`, if one does."""
        op = self.definitions.get(operand) if isinstance(operand, Value) else None
        is_made = op is not None and op.function is function and operand not in self.updated
        return op.args if op and is_made else None

    def type_for(self, kind: Type | None) -> Type:
        """The type of the cotangent of a value of this type."""
        return cotangent_type(kind, self.on_device)

    def of_rank(self, dtype: np.dtype[Any], ndim: int) -> Type:
        """The type of a cotangent that NumPy computes."""
        return (
            Array(dtype, ndim, device=self.on_device) if ndim or self.on_device else Scalar(dtype)
        )

    def shape_source(self, operand: Operand) -> Operand | None:
        """An array that is certain to have the shape of `operand`; None for a scalar."""
        if operand.type is None or not operand.type.ndim:
            return None if operand.type else operand
        op = self.definitions.get(operand) if isinstance(operand, Value) else None
        if op is not None and op.function is getattr:
            return op.args[0]
        if op is None or op.kwargs or not effects.is_elementwise(op.function):
            return operand
        if operand not in self.shapes:
            sources = {self.shape_source(arg) for arg in op.args} - {None}
            self.shapes[op.result] = sources.pop() if len(sources) == 1 else operand
        return self.shapes[op.result]

    def has_shape_of(self, operand: Operand, result: Operand) -> bool:
        """Whether an operand is certain not to be broadcast to the result of its operation."""
        source, whole = self.shape_source(operand), self.shape_source(result)
        return source is whole or self.extents.are_equal(source, result)

    def named_after(self, d: Value, primal: Value) -> Value:
        d.name, self.primals[d] = cotangent_name(primal), primal
        return d

    def shape(self, value: Operand) -> Operand:
        """It is asked of an operand that has the same, so that a temporary need not be named."""
        if lengths := self.extents.numbers(value):
            return Pack(tuple, tuple(map(Const, lengths)))
        source = self.shape_source(value)
        return self.call(
            getattr, source if source and isinstance(source.type, Array) else value, "shape"
        )

    def zero(self, value: Value) -> Operand:
        kind = self.type_for(value.type)
        if isinstance(kind, Scalar):
            return Const(0j if is_complex(kind) else 0.0)
        allocation = self.made_by(value, access.allocate)
        shape = allocation[1] if allocation else self.shape(value) if kind.ndim else Pack(tuple, ())
        dtype = () if kind.dtype == np.float64 else (kind.dtype.type,)
        return self.named_after(self.call(np.zeros, shape, *dtype, kind=kind), value)

    def pop(self, value: Value) -> Operand | None:
        """The finished cotangent of a value, or None if it is zero."""
        self.owned.discard(value)
        return self.d.pop(value, None)

    def pop_or_zero(self, value: Value) -> Operand:
        return self.pop(value) or self.zero(value)

    # Places

    def place(self, value: Value) -> tuple[Value, list[Operand]]:
        """The array or Buffer that holds `value`'s cotangent, and the indices that lead there."""
        op = self.definitions.get(value)
        base = None if op is None else effects.viewed(op)
        if op is None or base is None or isinstance(value.type, Buffered) or value in self.parts:
            return value, []
        if op.function is getattr:
            return base, []
        if op.function is not operator.getitem:
            return value, []
        root, path = self.place(base)
        return root, [*path, op.args[1]]

    def accumulator(self, root: Value) -> Operand:
        """The cotangent of an array or a Buffer, as an array that may be added to in place."""
        if wide := self.widened.get(root):
            return wide
        if isinstance(root.type, Buffered) and root not in self.unshadowed:
            return self.call(getattr, root, "shadow", kind=self.type_for(root.type))
        if root not in self.owned:
            earlier, self.d[root] = self.d.get(root), self.zero(root)
            self.owned.add(root)
            if earlier is not None:
                self.do(add_into, self.d[root], WHOLE, self.unspread(earlier))
        self.updated.add(d := self.d[root])
        if isinstance(d, Value):
            d.name = d.name or "d_array"  # so that it is printed as a variable
        return d

    def view_of_cotangent(self, root: Value, path: list[Operand]) -> Operand:
        target = self.accumulator(root)
        for index in path:
            target = self.call(operator.getitem, target, index)
        return target

    def unspread(self, d: Operand) -> Operand:
        """`d` before it was broadcast, for an operation that broadcasts it again."""
        return (self.made_by(d, np.broadcast_to) or (d,))[0]

    # Accumulation

    def send(self, target: Operand, d: Operand, fresh: bool = False) -> None:
        """Add `d`, of `target`'s shape, to its cotangent. Nothing else holds a `fresh` one."""
        if isinstance(target, Pack):
            for position, item in enumerate(target.items):
                if self.facts.is_active(item):
                    self.send(item, self._row(d, position))
            return
        if not isinstance(target, Value) or target not in self.facts.active:
            return
        assert target.type is not None
        if self.on_device and not is_on_device(d.type):
            d, fresh = self.call(to_device, d, kind=self.type_for(d.type or target.type)), False
        if is_complex(d.type) and not is_complex(target.type):
            d, fresh = self.call(np.real, d, kind=self.type_for(target.type)), False
        if target.type.dtype == np.float16 and self._may_be_half(d):
            d = self.call(np.multiply, d, Const(np.float32(1)), kind=self.type_for(target.type))
        if isinstance(target.type, Scalar) and isinstance(d.type, Array) and not self.on_device:
            # A scalar's cotangent is added to with `+=`, which would change an array for all.
            d = self.call(operator.getitem, d, Pack(tuple, ()), kind=Scalar(d.type.dtype))
        root, path = self.place(target)
        if root is not target or target in self.owned:
            index = path.pop() if path else WHOLE
            self.do(add_into, self.view_of_cotangent(root, path), index, self.unspread(d))
            return
        if target in self.d:
            fresh = all(self.unspread(part) is part for part in (d, self.d[target]))
            kind = promoted(self.d[target], d) if fresh else self.type_for(target.type)
            if isinstance(target.type, Array):
                kind = array_of(kind)
            d = self._sum(self.d[target], d, kind)
        if isinstance(d, Value) and not d.name and d in self.definitions:
            self.named_after(d, target if target.name else self.primals.get(d, target))
        self.d[target] = d
        exact = d.type is not None and d.type.dtype == at_least_single(target.type.dtype)
        if fresh and exact and target.type.ndim and not is_complex(target.type):
            self.owned.add(target)

    def _may_be_half(self, d: Operand) -> bool:
        """A seed comes in its output's dtype, and a rule may give that of its operand."""
        return d not in self.definitions or d.type is None or d.type.dtype == np.float16

    def _sum(self, a: Operand, b: Operand, kind: Type) -> Value:
        if opposite := self.made_by(b, operator.neg):
            return self.call(operator.sub, a, opposite[0], kind=kind)
        return self.call(operator.add, a, b, kind=kind)

    def _row(self, d: Operand, position: int) -> Operand:
        if isinstance(d, Pack):
            return d.items[position]
        assert d.type is not None
        kind = self.of_rank(d.type.dtype, d.type.ndim - 1)
        return self.call(operator.getitem, d, position, kind=kind)

    def send_at(self, array: Value, index: Operand, d: Operand) -> None:
        """Add `d` to the cotangent of `array[index]`."""
        add = add_into if effects.is_basic_index(index) else add_at
        self.do(add, self.view_of_cotangent(*self.place(array)), index, d)

    def send_broadcast(self, target: Operand, d: Operand, fits: bool, fresh: bool = False) -> None:
        """Send the cotangent of a result that `target` was broadcast to, unless it `fits`."""
        if not self.facts.is_active(target):
            return
        assert target.type is not None and d.type is not None
        dtype, ndim, has_rows = d.type.dtype, target.type.ndim, d.type.ndim > 1
        if fits if ndim else not d.type.ndim:
            self.send(target, d, fresh)
            return
        spread = self.made_by(d, np.broadcast_to)
        if ndim and spread and isinstance(spread[0].type, Scalar):
            shape = self.shape(target)
            each = self.call(
                unbroadcast_number, *spread, shape, kind=cotangent_type(spread[0].type)
            )
            self.send(target, self.call(np.broadcast_to, each, shape, kind=Array(dtype, ndim)))
            return
        # A sign is put on after the sum, where there is less to negate, or `-=` takes it.
        opposite = self.made_by(d, operator.neg)
        terms, kind = opposite[0] if opposite else d, self.of_rank(dtype, ndim)
        if ndim:
            d = self.call(unbroadcast, terms, self.shape(target), kind=kind)
        elif has_rows and is_narrow(dtype) and not self.on_device:
            d = self.call(unbroadcast, terms, Pack(tuple, ()), kind=kind)
        else:
            d = self.call(np.ndarray.sum, terms, kind=kind)
        self.send(target, self.call(operator.neg, d, kind=kind) if opposite else d, fresh)
